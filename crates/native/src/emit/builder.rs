//! Builds MLIR through melior, with scoped value numbering: an op that is in scope is reused, not built again.
//! Since the lanes of a tile then share their loads and addresses, each can be written as if it were alone.

use std::cell::RefCell;

use melior::Context;
use melior::dialect::llvm::{self, LoadStoreOptions};
use melior::dialect::{arith, func, scf};
use melior::ir::attribute::{
    ArrayAttribute, DenseElementsAttribute, DenseI32ArrayAttribute, DenseI64ArrayAttribute,
    DictionaryAttribute, FlatSymbolRefAttribute, FloatAttribute, IntegerAttribute, StringAttribute,
    TypeAttribute,
};
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::r#type::{FunctionType, IntegerType};
use melior::ir::{
    self as mlir, Attribute, AttributeLike, Block, BlockLike, BlockRef, Identifier, Location,
    Operation, Region, RegionLike, Type, TypeLike, ValueLike,
};
use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{DType, Tensor};

use super::value::Value;

type Raw<'c> = mlir::Value<'c, 'c>;

pub(crate) struct Builder<'c> {
    pub(super) context: &'c Context,
    pub(super) location: Location<'c>,
    /// The type of counters and distances.
    pub(super) word: DType,
    /// The open blocks, from the module's on.
    scopes: RefCell<Vec<Scope<'c>>>,
}

struct Scope<'c> {
    block: BlockRef<'c, 'c>,
    /// The results of its pure ops, by all that such an op is made of.
    known: FxHashMap<Vec<usize>, Raw<'c>>,
}

/// The address of a byte.
#[derive(Clone, Copy)]
pub(crate) struct Pointer<'c> {
    builder: &'c Builder<'c>,
    raw: Raw<'c>,
}

/// Every function takes pointers and then one word.
pub(super) struct Signature<'a> {
    pub(super) name: &'a str,
    /// For each pointer, whether nothing writes to what it points to.
    pub(super) constant: &'a [bool],
}

impl<'c> Builder<'c> {
    pub(super) fn new(context: &'c Context, module: BlockRef<'c, 'c>, word: DType) -> Self {
        let scopes = vec![Scope { block: module, known: FxHashMap::default() }].into();
        Self { context, location: Location::unknown(context), word, scopes }
    }

    /// A scalar for one lane, and else a vector.
    pub(super) fn ty(&self, dtype: DType, lanes: usize) -> Type<'c> {
        let element = match dtype {
            DType::F16 => Type::float16(self.context),
            DType::F32 => Type::float32(self.context),
            DType::F64 => Type::float64(self.context),
            _ => IntegerType::new(self.context, dtype.bits() as u32).into(),
        };
        if lanes == 1 { element } else { Type::vector(&[lanes as u64], element) }
    }

    fn pointer_type(&self) -> Type<'c> {
        llvm::r#type::pointer(self.context, 0)
    }

    /// An op that melior has no function for.
    pub(super) fn op(
        &self,
        name: &str,
        operands: &[Raw<'c>],
        attributes: &[(&str, Attribute<'c>)],
        results: &[Type<'c>],
    ) -> Operation<'c> {
        let named =
            attributes.iter().map(|&(name, value)| (Identifier::new(self.context, name), value));
        OperationBuilder::new(name, self.location)
            .add_operands(operands)
            .add_attributes(&Vec::from_iter(named))
            .add_results(results)
            .build()
            .expect("only the inference of types can fail")
    }

    pub(super) fn append(&self, op: Operation<'c>) -> Vec<Raw<'c>> {
        let block = self.scopes.borrow().last().expect("the module is open").block;
        block.append_operation(op).results().map(Raw::from).collect()
    }

    /// The result of `op`, which must give the same wherever it is in scope.
    fn shared(&self, op: Operation<'c>) -> Raw<'c> {
        let name = StringAttribute::new(
            self.context,
            op.name().as_string_ref().as_str().unwrap_or_default(),
        );
        let key = Vec::from_iter(
            [name.to_raw().ptr]
                .into_iter()
                .chain(op.operands().map(|operand| operand.to_raw().ptr))
                .chain(op.attributes().map(|(_, value)| value.to_raw().ptr))
                .chain(op.results().map(|result| result.r#type().to_raw().ptr))
                .map(<*const _>::addr),
        );
        let known =
            self.scopes.borrow().iter().rev().find_map(|scope| scope.known.get(&key).copied());
        known.unwrap_or_else(|| {
            let result = self.append(op)[0];
            self.scopes.borrow_mut().last_mut().map(|scope| scope.known.insert(key, result));
            result
        })
    }

    pub(super) fn pure(&'c self, op: Operation<'c>, dtype: DType, lanes: usize) -> Value<'c> {
        Value { builder: self, raw: self.shared(op), dtype, lanes }
    }

    /// `scalar` in each lane.
    pub(super) fn literal(&'c self, scalar: &Tensor, lanes: usize) -> Value<'c> {
        let dtype = scalar.dtype();
        let element = self.ty(dtype, 1);
        let value: Attribute = match dtype {
            DType::F16 | DType::F32 | DType::F64 => {
                FloatAttribute::new(self.context, element, scalar.to_vec()[0]).into()
            }
            _ => {
                let bytes = scalar.to_bytes();
                let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | i64::from(byte));
                let unused = 64 - dtype.bits();
                IntegerAttribute::new(element, bits << unused >> unused).into()
            }
        };
        let value = match lanes {
            1 => value,
            _ => DenseElementsAttribute::splat(self.ty(dtype, lanes), value).into(),
        };
        self.pure(arith::constant(self.context, value, self.location), dtype, lanes)
    }

    pub(super) fn integer(&'c self, dtype: DType, number: i64) -> Value<'c> {
        self.literal(&Tensor::scalar(dtype, number), 1)
    }

    pub(super) fn index(&'c self, number: impl TryInto<i64>) -> Value<'c> {
        self.integer(self.word, number.try_into().unwrap_or(i64::MAX))
    }

    fn intrinsic_call(
        &self,
        name: &str,
        operands: &[Raw<'c>],
        results: &[Type<'c>],
    ) -> Operation<'c> {
        let counts = |counts: &[i32]| DenseI32ArrayAttribute::new(self.context, counts).into();
        let attributes = [
            ("intrin", StringAttribute::new(self.context, name).into()),
            ("operandSegmentSizes", counts(&[operands.len() as i32, 0])),
            ("op_bundle_sizes", counts(&[])),
        ];
        self.op("llvm.call_intrinsic", operands, &attributes, results)
    }

    /// The result of one of LLVM's pure intrinsics, which finds its own overload.
    pub(super) fn intrinsic(
        &'c self,
        name: &str,
        operands: &[Value<'c>],
        dtype: DType,
        lanes: usize,
    ) -> Value<'c> {
        let operands = Vec::from_iter(operands.iter().map(|operand| operand.raw));
        self.pure(self.intrinsic_call(name, &operands, &[self.ty(dtype, lanes)]), dtype, lanes)
    }

    /// A region of one block, which `body` fills and ends.
    fn region(
        &self,
        arguments: &[Type<'c>],
        body: impl FnOnce(Vec<Raw<'c>>) -> Operation<'c>,
    ) -> Region<'c> {
        let region = Region::new();
        let located = Vec::from_iter(arguments.iter().map(|&ty| (ty, self.location)));
        let block = region.append_block(Block::new(&located));
        self.scopes.borrow_mut().push(Scope { block, known: FxHashMap::default() });
        let arguments =
            (0..arguments.len()).filter_map(|at| block.argument(at).ok()).map(Raw::from);
        self.append(body(arguments.collect()));
        self.scopes.borrow_mut().pop();
        region
    }

    fn plain_region(&self, body: impl FnOnce()) -> Region<'c> {
        self.region(&[], |_| {
            body();
            scf::r#yield(&[], self.location)
        })
    }

    /// A loop from `start` up to `end`. Its `body` gets the counter and what it carries, and gives the next of those.
    pub(super) fn fold(
        &'c self,
        [start, end]: [Value<'c>; 2],
        step: usize,
        initial: &[Value<'c>],
        body: impl FnOnce(Value<'c>, Vec<Value<'c>>) -> Vec<Value<'c>>,
    ) -> Vec<Value<'c>> {
        let raw = |values: &[Value<'c>]| Vec::from_iter(values.iter().map(|value| value.raw));
        let carried = |raw: &[Raw<'c>]| {
            Vec::from_iter(initial.iter().zip(raw).map(|(&like, &raw)| Value { raw, ..like }))
        };
        let bounds = raw(&[start, end, self.index(step)]);
        let types = Vec::from_iter([start].iter().chain(initial).map(|value| value.raw.r#type()));
        let region = self.region(&types, |arguments| {
            let next = body(Value { raw: arguments[0], ..start }, carried(&arguments[1..]));
            scf::r#yield(&raw(&next), self.location)
        });
        let op = OperationBuilder::new("scf.for", self.location)
            .add_operands(&[bounds, raw(initial)].concat())
            .add_results(&types[1..])
            .add_regions([region]);
        carried(&self.append(op.build().expect("only the inference of types can fail")))
    }

    pub(super) fn repeat(
        &'c self,
        bounds: [Value<'c>; 2],
        step: usize,
        body: impl FnOnce(Value<'c>),
    ) {
        self.fold(bounds, step, &[], |counter, nothing| {
            body(counter);
            nothing
        });
    }

    pub(super) fn when(&self, condition: Value<'c>, body: impl FnOnce()) {
        self.append(scf::r#if(
            condition.raw,
            &[],
            self.plain_region(body),
            Region::new(),
            self.location,
        ));
    }

    pub(super) fn repeat_while(&self, test: impl FnOnce() -> Value<'c>, body: impl FnOnce()) {
        let test = self.region(&[], |_| scf::condition(test().raw, &[], self.location));
        self.append(scf::r#while(&[], &[], test, self.plain_region(body), self.location));
    }

    /// Has `arm` write each of so many arms. The one at `index` runs, or else the last.
    pub(super) fn switch(&self, index: Value<'c>, count: usize, arm: impl Fn(usize)) {
        let index =
            self.shared(arith::index_cast(index.raw, Type::index(self.context), self.location));
        let last = count - 1;
        let cases = DenseI64ArrayAttribute::new(self.context, &Vec::from_iter(0..last as i64));
        let arms = [last].into_iter().chain(0..last).map(|at| self.plain_region(|| arm(at)));
        self.append(scf::index_switch(
            self.context,
            index,
            &[],
            cases,
            arms.collect(),
            self.location,
        ));
    }

    fn function_type(&self, pointers: usize) -> FunctionType<'c> {
        let inputs = [vec![self.pointer_type(); pointers], vec![self.ty(self.word, 1)]].concat();
        FunctionType::new(self.context, &inputs, &[])
    }

    fn add_function(
        &self,
        name: &str,
        ty: FunctionType<'c>,
        region: Region<'c>,
        attribute: (&str, Attribute<'c>),
    ) {
        let attributes = [(Identifier::new(self.context, attribute.0), attribute.1)];
        let name = StringAttribute::new(self.context, name);
        self.append(func::func(
            self.context,
            name,
            TypeAttribute::new(ty.into()),
            region,
            &attributes,
            self.location,
        ));
    }

    /// Adds a function to the module, whatever else is open.
    pub(super) fn function(
        &'c self,
        signature: Signature<'_>,
        body: impl FnOnce(Vec<Pointer<'c>>, Value<'c>),
    ) {
        let count = signature.constant.len();
        let ty = self.function_type(count);
        let inputs = Vec::from_iter((0..=count).filter_map(|at| ty.input(at).ok()));
        let interrupted = self.scopes.borrow_mut().split_off(1);
        let region = self.region(&inputs, |arguments| {
            let pointers = arguments[..count].iter().map(|&raw| Pointer { builder: self, raw });
            body(
                pointers.collect(),
                Value { builder: self, raw: arguments[count], dtype: self.word, lanes: 1 },
            );
            func::r#return(&[], self.location)
        });
        let unaliased =
            [(Identifier::new(self.context, "llvm.noalias"), Attribute::unit(self.context))];
        let of_input = |&is_constant: &bool| {
            DictionaryAttribute::new(self.context, &unaliased[..is_constant.into()]).into()
        };
        let of_inputs = Vec::from_iter(signature.constant.iter().chain([&false]).map(of_input));
        self.add_function(
            signature.name,
            ty,
            region,
            ("arg_attrs", ArrayAttribute::new(self.context, &of_inputs).into()),
        );
        self.scopes.borrow_mut().extend(interrupted);
    }

    fn call_with(&self, name: &str, operands: &[Raw<'c>]) {
        self.append(func::call(
            self.context,
            FlatSymbolRefAttribute::new(self.context, name),
            operands,
            &[],
            self.location,
        ));
    }

    pub(super) fn call(&self, name: &str, pointers: &[Pointer<'c>], word: Value<'c>) {
        self.call_with(
            name,
            &Vec::from_iter(pointers.iter().map(|pointer| pointer.raw).chain([word.raw])),
        );
    }

    /// Declares a function that takes a pointer, and a function of one pointer to call with it.
    pub(super) fn declare_dispatcher(&self, name: &str) {
        let ty = FunctionType::new(
            self.context,
            &[self.pointer_type(), self.function_type(1).into()],
            &[],
        );
        let private = StringAttribute::new(self.context, "private").into();
        self.add_function(name, ty, Region::new(), ("sym_visibility", private));
    }

    pub(super) fn dispatch(&self, dispatcher: &str, argument: Pointer<'c>, task: &str) {
        let task = FlatSymbolRefAttribute::new(self.context, task);
        let task =
            self.shared(func::constant(self.context, task, self.function_type(1), self.location));
        self.call_with(dispatcher, &[argument.raw, task]);
    }
}

impl<'c> Pointer<'c> {
    pub(super) fn plus(self, bytes: Value<'c>) -> Self {
        let b = self.builder;
        let op = llvm::get_element_ptr_dynamic(
            b.context,
            self.raw,
            &[bytes.raw],
            b.ty(DType::I8, 1),
            b.pointer_type(),
            b.location,
        );
        Self { raw: b.shared(op), ..self }
    }

    pub(super) fn offset(self, bytes: impl TryInto<i64>) -> Self {
        match bytes.try_into().unwrap_or(i64::MAX) {
            0 => self,
            bytes => self.plus(self.builder.index(bytes)),
        }
    }

    /// Tensors have only the alignment of their elements.
    fn options(self, dtype: DType) -> LoadStoreOptions<'c> {
        let bytes = if dtype.is_complex() { dtype.size() / 2 } else { dtype.size() };
        let alignment = IntegerAttribute::new(self.builder.ty(DType::I64, 1), bytes as i64);
        LoadStoreOptions::new().align(Some(alignment))
    }

    fn load_op(self, ty: Type<'c>, dtype: DType) -> Operation<'c> {
        llvm::load(self.builder.context, self.raw, ty, self.builder.location, self.options(dtype))
    }

    /// Elements that nothing in scope has written since an equal load.
    pub(super) fn load(self, dtype: DType, lanes: usize) -> Value<'c> {
        self.builder.pure(self.load_op(self.builder.ty(dtype, lanes), dtype), dtype, lanes)
    }

    /// One element, which may have changed.
    pub(super) fn load_afresh(self, dtype: DType) -> Value<'c> {
        let raw = self.builder.append(self.load_op(self.builder.ty(dtype, 1), dtype))[0];
        Value { builder: self.builder, raw, dtype, lanes: 1 }
    }

    /// The entry at `position` of an array of pointers.
    pub(super) fn entry(self, position: usize) -> Self {
        let b = self.builder;
        let slot = self.offset(position * b.word.size());
        Self { raw: b.shared(slot.load_op(b.pointer_type(), b.word)), ..self }
    }

    pub(super) fn store(self, value: Value<'c>) {
        let b = self.builder;
        b.append(llvm::store(
            b.context,
            value.raw,
            self.raw,
            b.location,
            self.options(value.dtype),
        ));
    }

    /// Copies so many `bytes` from `source`, which may overlap them.
    pub(super) fn move_from(self, source: Self, bytes: usize) {
        let b = self.builder;
        let is_volatile = b.integer(DType::Bool, 0);
        b.append(b.intrinsic_call(
            "llvm.memmove",
            &[self.raw, source.raw, b.index(bytes).raw, is_volatile.raw],
            &[],
        ));
    }

    /// Asks for the line to be fetched into the second-level cache. Any address will do.
    pub(super) fn prefetch(self) {
        let b = self.builder;
        let [reading, locality, data] = [0, 2, 1].map(|flag| b.integer(DType::I32, flag).raw);
        b.append(b.intrinsic_call("llvm.prefetch", &[self.raw, reading, locality, data], &[]));
    }
}
