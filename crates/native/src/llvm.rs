//! Adds the weights and the C interface to what MLIR gives, and optimizes it all.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::values::{BasicMetadataValueEnum, FunctionValue, GlobalValue, PointerValue};
use inkwell::{AddressSpace, IntPredicate};

use crate::emit::{MAIN, Source};
use crate::memory::ALIGNMENT;
use crate::{Error, Machine, Name, Result, mlir};

/// The module that defines `NAME_workspace_size` and `NAME_run`, and holds the weights.
pub(crate) fn build<'c>(
    context: &'c Context,
    source: &Source,
    name: &Name,
    machine: &Machine,
) -> Result<Module<'c>> {
    let module = translate(context, source, machine)?;
    let data = machine.inner.get_target_data();
    // Code must reach its data within 32 bits on any target.
    let reach = if data.get_pointer_byte_size(None) < 8 {
        source.weights_size + source.workspace_size
    } else {
        source.weights_size
    };
    if reach > i32::MAX as usize - (64 << 20) {
        return Err(Error::TooLarge(reach as u128));
    }
    let bytes = context.const_string(&source.weight_bytes(), false);
    let weights = module.add_global(bytes.get_type(), None, "tensorkiln.weights");
    weights.set_initializer(&bytes);
    weights.set_constant(true);
    weights.set_linkage(Linkage::Private);
    weights.set_alignment(ALIGNMENT as u32);
    interface(&module, source, name, weights, machine)
        .map_err(Error::during("writing the interface"))?;
    optimize(module, machine)
}

/// The module in which [`MAIN`] is all that is visible.
pub(crate) fn translate<'c>(
    context: &'c Context,
    source: &Source,
    machine: &Machine,
) -> Result<Module<'c>> {
    let module = mlir::translate(&source.text, context)?;
    module.set_triple(&machine.inner.get_triple());
    module.set_data_layout(&machine.inner.get_target_data().get_data_layout());
    let is_kernel = |function: &FunctionValue| {
        function.count_basic_blocks() > 0 && function.get_name().to_bytes() != MAIN.as_bytes()
    };
    for kernel in module.get_functions().filter(is_kernel) {
        kernel.set_linkage(Linkage::Internal);
        // One vast function would take long to compile, and a profile could not tell its layers apart.
        mark(kernel, "noinline");
    }
    Ok(module)
}

fn interface<'c>(
    module: &Module<'c>,
    source: &Source,
    name: &Name,
    weights: GlobalValue<'c>,
    machine: &Machine,
) -> Result<(), BuilderError> {
    let context = module.get_context();
    let main = module.get_function(MAIN).expect("each source has it");
    let builder = context.create_builder();
    let pointer = context.ptr_type(AddressSpace::default());
    let int = context.i32_type();
    let size = context.ptr_sized_int_type(&machine.inner.get_target_data(), None);
    main.set_linkage(Linkage::Internal);

    let function = module.add_function(&name.of_workspace_size(), size.fn_type(&[], false), None);
    builder.position_at_end(context.append_basic_block(function, ""));
    builder.build_return(Some(&size.const_int(source.workspace_size as u64, false)))?;

    let function =
        module.add_function(&name.of_run(), int.fn_type(&[pointer.into(); 3], false), None);
    let [entry, refuse, run] = [(); 3].map(|()| context.append_basic_block(function, ""));
    let given: Vec<_> =
        function.get_param_iter().map(|parameter| parameter.into_pointer_value()).collect();
    builder.position_at_end(entry);
    let excess = builder.build_and(
        builder.build_ptr_to_int(given[2], size, "")?,
        size.const_int(ALIGNMENT as u64 - 1, false),
        "",
    )?;
    builder.build_conditional_branch(
        builder.build_int_compare(IntPredicate::EQ, excess, size.const_zero(), "")?,
        run,
        refuse,
    )?;
    builder.position_at_end(refuse);
    builder.build_return(Some(&int.const_int(1, false)))?;

    builder.position_at_end(run);
    let mut arguments = load_pointers(&builder, given[0], source.inputs)?;
    arguments.extend(load_pointers(&builder, given[1], source.parameters - source.inputs)?);
    arguments.extend([given[2], weights.as_pointer_value()].map(BasicMetadataValueEnum::from));
    arguments.push(context.i64_type().const_zero().into());
    builder.build_call(main, &arguments, "")?;
    builder.build_return(Some(&int.const_zero())).map(drop)
}

/// The first `count` entries of an array of pointers.
pub(crate) fn load_pointers<'c>(
    builder: &Builder<'c>,
    array: PointerValue<'c>,
    count: usize,
) -> Result<Vec<BasicMetadataValueEnum<'c>>, BuilderError> {
    let pointer = array.get_type();
    let entries = pointer.get_context().struct_type(&vec![pointer.into(); count], false);
    (0..count as u32)
        .map(|at| {
            Ok(builder
                .build_load(pointer, builder.build_struct_gep(entries, array, at, "")?, "")?
                .into())
        })
        .collect()
}

pub(crate) fn optimize<'c>(module: Module<'c>, machine: &Machine) -> Result<Module<'c>> {
    let context = module.get_context();
    let cpu = machine.inner.get_cpu();
    let features = machine.inner.get_feature_string();
    // The JIT takes the processor from these, and from nowhere else.
    for (key, value) in
        [("target-cpu", cpu.to_string_lossy()), ("target-features", features.to_string_lossy())]
    {
        let attribute = context.create_string_attribute(key, &value);
        module
            .get_functions()
            .for_each(|function| function.add_attribute(AttributeLoc::Function, attribute));
    }
    module.get_functions().for_each(|function| mark(function, "nounwind"));
    module.verify().map_err(Error::during("verifying LLVM IR"))?;
    // The code is vectorized already.
    let options = PassBuilderOptions::create();
    options.set_loop_vectorization(false);
    options.set_loop_slp_vectorization(false);
    options.set_loop_interleaving(false);
    module
        .run_passes("default<O2>", &machine.inner, options)
        .map_err(Error::during("optimizing"))?;
    Ok(module)
}

fn mark(function: FunctionValue, property: &str) {
    let attribute = function
        .get_type()
        .get_context()
        .create_enum_attribute(Attribute::get_named_enum_kind_id(property), 0);
    function.add_attribute(AttributeLoc::Function, attribute);
}
