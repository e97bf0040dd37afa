//! Builds MLIR through melior, with scoped value numbering: an op that is in scope is reused, not built again.
//! Since the lanes of a tile then share their loads and addresses, each can be written as if it were alone.

use std::cell::RefCell;

use melior::Context;
use melior::dialect::arith;
use melior::dialect::llvm;
use melior::ir::attribute::{
    DenseElementsAttribute, DenseI32ArrayAttribute, FloatAttribute, IntegerAttribute,
    StringAttribute,
};
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::r#type::IntegerType;
use melior::ir::{
    self as mlir, Attribute, AttributeLike, Block, BlockLike, BlockRef, Identifier, Location,
    Operation, Region, RegionLike, Type, TypeLike, ValueLike,
};
use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{DType, Tensor};

use super::value::Value;

pub(super) type Raw<'c> = mlir::Value<'c, 'c>;

pub(crate) struct Builder<'c> {
    pub(super) context: &'c Context,
    pub(super) location: Location<'c>,
    /// The type of counters and distances.
    pub(super) word: DType,
    /// The open blocks, from the module's on.
    scopes: RefCell<Vec<Scope<'c>>>,
}

pub(super) struct Scope<'c> {
    block: BlockRef<'c, 'c>,
    /// The results of its pure ops, by all that such an op is made of.
    known: FxHashMap<Vec<usize>, Raw<'c>>,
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

    pub(super) fn pointer_type(&self) -> Type<'c> {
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
    pub(super) fn shared(&self, op: Operation<'c>) -> Raw<'c> {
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

    pub(super) fn intrinsic_call(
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

    /// Sets aside all open blocks but the module's, so that ops go there until [`resume`](Self::resume).
    pub(super) fn leave_to_module(&self) -> Vec<Scope<'c>> {
        self.scopes.borrow_mut().split_off(1)
    }

    pub(super) fn resume(&self, scopes: Vec<Scope<'c>>) {
        self.scopes.borrow_mut().extend(scopes);
    }

    /// A region of one block, which `body` fills and ends.
    pub(super) fn region(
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
}
