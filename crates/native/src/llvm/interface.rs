//! The C functions that the [header](crate::header) declares.

use inkwell::builder::{Builder, BuilderError};
use inkwell::context::ContextRef;
use inkwell::module::{Linkage, Module};
use inkwell::types::{BasicMetadataTypeEnum, FunctionType, IntType, PointerType};
use inkwell::values::{BasicValue, BasicValueEnum, FunctionValue, IntValue, PointerValue};
use inkwell::{AddressSpace, IntPredicate};

use super::{add_default, add_flag};
use crate::emit::{MAIN, SHARE, Slot};
use crate::machine::Architecture;
use crate::plan::Memory;
use crate::{ALIGNMENT, Machine, Name, Status};

pub(super) type Built<T> = Result<T, BuilderError>;

/// The words of a `tensorkiln_pool`.
const POOL_THREADS: usize = 0;
const POOL_RUN: usize = 1;
const POOL_CONTEXT: usize = 2;

pub(super) struct Interface<'a, 'c> {
    pub(super) module: &'a Module<'c>,
    pub(super) machine: &'a Machine,
    pub(super) context: ContextRef<'c>,
    pub(super) builder: Builder<'c>,
    pub(super) pointer: PointerType<'c>,
    pub(super) word: IntType<'c>,
    pub(super) int: IntType<'c>,
}

impl<'a, 'c> Interface<'a, 'c> {
    pub(super) fn new(module: &'a Module<'c>, machine: &'a Machine) -> Self {
        let context = module.get_context();
        Self {
            module,
            machine,
            builder: context.create_builder(),
            pointer: context.ptr_type(AddressSpace::default()),
            word: context.ptr_sized_int_type(&machine.inner.get_target_data(), None),
            int: context.i32_type(),
            context,
        }
    }

    fn pointers(&self, count: usize) -> Vec<BasicMetadataTypeEnum<'c>> {
        vec![self.pointer.into(); count]
    }

    fn size(&self, number: usize) -> IntValue<'c> {
        self.word.const_int(number as u64, false)
    }

    /// Adds a function that any processor of the architecture can run, and starts its body.
    pub(super) fn begin(
        &self,
        name: &str,
        ty: FunctionType<'c>,
        linkage: Linkage,
    ) -> FunctionValue<'c> {
        let function = self.module.add_function(name, ty, Some(linkage));
        if self.machine.architecture() == Architecture::X86 {
            add_default(function, "target-features", "");
        }
        self.builder.position_at_end(self.context.append_basic_block(function, ""));
        function
    }

    /// Has `inside` end a block that runs if `condition` holds, and goes on with the block that runs otherwise.
    pub(super) fn leave_if(
        &self,
        condition: IntValue<'c>,
        inside: impl FnOnce() -> Built<()>,
    ) -> Built<()> {
        let here = self.builder.get_insert_block().ok_or(BuilderError::UnsetPosition)?;
        let [goes_on, leaves] = [(); 2].map(|()| self.context.insert_basic_block_after(here, ""));
        self.builder.build_conditional_branch(condition, leaves, goes_on)?;
        self.builder.position_at_end(leaves);
        inside()?;
        self.builder.position_at_end(goes_on);
        Ok(())
    }

    pub(super) fn return_value(&self, value: impl BasicValue<'c>) -> Built<()> {
        self.builder.build_return(Some(&value)).map(drop)
    }

    /// Calls a function that gives an integer.
    pub(super) fn call(
        &self,
        function: FunctionValue<'c>,
        arguments: &[BasicValueEnum<'c>],
    ) -> Built<IntValue<'c>> {
        let arguments = Vec::from_iter(arguments.iter().map(|&argument| argument.into()));
        let call = self.builder.build_call(function, &arguments, "")?;
        Ok(call.try_as_basic_value().unwrap_basic().into_int_value())
    }

    /// The word at `position` after `start`.
    fn slot(&self, start: PointerValue<'c>, position: usize) -> Built<PointerValue<'c>> {
        let words = self.context.struct_type(&vec![self.word.into(); position + 1], false);
        self.builder.build_struct_gep(words, start, position as u32, "")
    }

    fn pointer_at(&self, start: PointerValue<'c>, position: usize) -> Built<PointerValue<'c>> {
        Ok(self
            .builder
            .build_load(self.pointer, self.slot(start, position)?, "")?
            .into_pointer_value())
    }

    fn word_at(&self, start: PointerValue<'c>, position: usize) -> Built<IntValue<'c>> {
        Ok(self.builder.build_load(self.word, self.slot(start, position)?, "")?.into_int_value())
    }

    fn at_least_one(&self, count: IntValue<'c>) -> Built<IntValue<'c>> {
        let is_zero = self.builder.build_int_compare(IntPredicate::EQ, count, self.size(0), "")?;
        Ok(self.builder.build_select(is_zero, self.size(1), count, "")?.into_int_value())
    }

    /// Gives [`SHARE`] its body. A single thread needs no pool.
    pub(super) fn define_sharing(&self) -> Built<()> {
        let Some(share) = self.module.get_function(SHARE) else { return Ok(()) };
        let b = &self.builder;
        let void = self.context.void_type();
        let [frame, task] = [0, 1].map(|at| share.get_params()[at].into_pointer_value());
        add_flag(share, "noinline");
        b.position_at_end(self.context.append_basic_block(share, ""));
        let threads = self.word_at(frame, Slot::Threads as usize)?;
        self.leave_if(b.build_int_compare(IntPredicate::EQ, threads, self.size(1), "")?, || {
            let ty = void.fn_type(&[self.pointer.into(), self.word.into()], false);
            b.build_indirect_call(ty, task, &[frame.into(), self.size(0).into()], "")?;
            b.build_return(None).map(drop)
        })?;
        let pool = self.pointer_at(frame, Slot::Pool as usize)?;
        let ty = void.fn_type(
            &[self.pointer.into(), self.word.into(), self.pointer.into(), self.pointer.into()],
            false,
        );
        let arguments = [
            self.pointer_at(pool, POOL_CONTEXT)?.into(),
            threads.into(),
            task.into(),
            frame.into(),
        ];
        b.build_indirect_call(ty, self.pointer_at(pool, POOL_RUN)?, &arguments, "")?;
        b.build_return(None).map(drop)
    }

    pub(super) fn add_functions(
        &self,
        name: &Name,
        memory: &Memory,
        [weights, first_state]: [PointerValue<'c>; 2],
    ) -> Built<()> {
        let b = &self.builder;
        let has_state = memory.has_state();
        let enter = self.add_entry(weights)?;
        let is_supported = self.add_detection()?;
        let sizes = [("workspace_size", memory.workspace_size), ("state_size", memory.state.size)];
        for &(suffix, size) in &sizes[..1 + usize::from(has_state)] {
            self.begin(&name.with(suffix), self.word.fn_type(&[], false), Linkage::External);
            self.return_value(self.size(size))?;
        }
        if has_state {
            let ty = self.context.void_type().fn_type(&self.pointers(1), false);
            let state = self.begin(&name.with("reset"), ty, Linkage::External).get_params()[0];
            b.build_memcpy(
                state.into_pointer_value(),
                1,
                first_state,
                1,
                self.size(memory.state.size),
            )?;
            b.build_return(None)?;
        }
        self.add_run(&name.with("run"), [has_state, false], enter, is_supported)?;
        if self.machine.is_microcontroller() {
            return Ok(());
        }
        self.add_run(&name.with("run_parallel"), [has_state, true], enter, is_supported)?;
        let ty = self.word.fn_type(&[self.word.into()], false);
        let threads = self
            .begin(&name.with("parallel_workspace_size"), ty, Linkage::External)
            .get_params()[0];
        let further =
            b.build_int_sub(self.at_least_one(threads.into_int_value())?, self.size(1), "")?;
        let scratch = b.build_int_mul(further, self.size(memory.scratch_size), "")?;
        self.return_value(b.build_int_add(scratch, self.size(memory.workspace_size), "")?)
    }

    /// A function that makes a frame of the inputs, outputs, workspace, state and pool, and runs the model. It is
    /// apart from its callers, which must use no register that the processor may lack.
    fn add_entry(&self, weights: PointerValue<'c>) -> Built<FunctionValue<'c>> {
        let b = &self.builder;
        let parameters = [self.pointers(5), vec![self.word.into()]].concat();
        let enter = self.module.add_function(
            "tensorkiln.enter",
            self.int.fn_type(&parameters, false),
            Some(Linkage::Internal),
        );
        add_flag(enter, "noinline");
        b.position_at_end(self.context.append_basic_block(enter, ""));
        let frame = b.build_alloca(self.word.array_type(Slot::COUNT as u32), "frame")?;
        let given =
            [Slot::Inputs, Slot::Outputs, Slot::Workspace, Slot::State, Slot::Pool, Slot::Threads];
        let fixed = [(Slot::Weights, weights.into()), (Slot::Status, self.size(0).into())];
        for (slot, value) in given.into_iter().zip(enter.get_param_iter()).chain(fixed) {
            b.build_store(self.slot(frame, slot as usize)?, value)?;
        }
        let main = self.module.get_function(MAIN).expect("each module has it");
        b.build_call(main, &[frame.into(), self.size(0).into()], "")?;
        self.return_value(b.build_int_cast(
            self.word_at(frame, Slot::Status as usize)?,
            self.int,
            "",
        )?)?;
        Ok(enter)
    }

    fn add_run(
        &self,
        name: &str,
        [has_state, has_pool]: [bool; 2],
        enter: FunctionValue<'c>,
        is_supported: FunctionValue<'c>,
    ) -> Built<()> {
        let b = &self.builder;
        let count = 3 + usize::from(has_state) + usize::from(has_pool);
        let run =
            self.begin(name, self.int.fn_type(&self.pointers(count), false), Linkage::External);
        let given = Vec::from_iter(run.get_param_iter().map(BasicValueEnum::into_pointer_value));
        let null = self.pointer.const_null();
        let state = if has_state { given[3] } else { null };
        let pool = if has_pool { given[count - 1] } else { null };
        let fail =
            |status: Status| move || self.return_value(self.int.const_int(status as u64, false));

        let [workspace_bits, state_bits] =
            [given[2], state].map(|block| b.build_ptr_to_int(block, self.word, ""));
        let excess = b.build_and(
            b.build_or(workspace_bits?, state_bits?, "")?,
            self.size(ALIGNMENT - 1),
            "",
        )?;
        self.leave_if(
            b.build_int_compare(IntPredicate::NE, excess, self.size(0), "")?,
            fail(Status::Misaligned),
        )?;
        self.leave_if(
            b.build_not(self.call(is_supported, &[])?, "")?,
            fail(Status::UnsupportedProcessor),
        )?;
        let enter_with = |threads: IntValue<'c>| {
            let pointers = [given[0], given[1], given[2], state, pool].map(BasicValueEnum::from);
            self.return_value(self.call(enter, &[&pointers[..], &[threads.into()]].concat())?)
        };
        if !has_pool {
            return enter_with(self.size(1));
        }
        self.leave_if(b.build_is_null(pool, "")?, || enter_with(self.size(1)))?;
        enter_with(self.at_least_one(self.word_at(pool, POOL_THREADS)?)?)
    }
}
