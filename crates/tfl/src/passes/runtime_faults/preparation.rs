//! What LiteRT finds when it prepares a region, and how to make it wait until the region runs.
//!
//! Preparation stops at a result whose size is known only once its op has run. A reshape to a copy of the tensor's own
//! shape is such an op.

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{self, DType, Dim, Error, Term};
use tensorkiln_ir::{At, BlockId, Ir, OpId, Type, Use, Value};

use crate::{Cast, Reshape, Shape};

/// The shapes within a block, for one choice of the sizes that it takes from outside.
pub(super) struct Prepared {
    terms: FxHashMap<Value, tensor::Result<Term>>,
    /// The ops whose shape rules fail on those.
    pub(super) failed: Vec<OpId>,
}

impl Prepared {
    /// `size` gives each unknown size of the `open` values, by its axis.
    pub(super) fn of(
        ir: &Ir,
        block: BlockId,
        open: &[Value],
        size: impl Fn(Value, usize) -> usize,
    ) -> Self {
        let sized = |value: Value| {
            let declared = ir.ty(value).stored().term()?;
            let dims = declared.dims()?.iter().enumerate();
            let dims =
                dims.map(|(axis, dim)| Dim::new(dim.get().unwrap_or_else(|| size(value, axis))));
            Ok(Term::unknown(declared.dtype(), tensor::Shape::new(dims)))
        };
        let mut this = Self {
            terms: open.iter().map(|&value| (value, sized(value))).collect(),
            failed: Vec::new(),
        };
        for op in ir.ops(block) {
            match ir.evaluate(op, |value| this.term(ir, value)) {
                Ok(results) => this
                    .terms
                    .extend(ir.results(op).iter().copied().zip(results.into_iter().map(Ok))),
                Err(Error::Invalid(_)) if ir.infer_types(op).is_ok() => this.failed.push(op),
                Err(_) => {}
            }
        }
        this
    }

    pub(super) fn term(&self, ir: &Ir, value: Value) -> tensor::Result<Term> {
        match (self.terms.get(&value), ir.constant(value)) {
            (Some(term), _) => term.clone(),
            (_, Some(known)) if known.is_small() => Ok(known.clone().into()),
            _ => ir.ty(value).stored().term(),
        }
    }
}

pub(super) fn is_open(ir: &Ir, value: Value) -> bool {
    let ty = ir.ty(value).expressed();
    ty.dtype().is_some()
        && ty.shape().is_some_and(|shape| shape.rank().is_some() && shape.sizes().is_none())
}

/// The uses of `value` by the ops of `block`. Passing it on is none.
fn uses_in(ir: &Ir, block: BlockId, value: Value) -> Vec<Use> {
    let is_inside = |used: &Use| {
        ir.ancestor_in(block, used.user).is_some() && ir.last_op(block) != Some(used.user)
    };
    ir.uses(value).filter(is_inside).collect()
}

/// What `block` takes from outside, and has unknown sizes.
pub(super) fn open_values(ir: &Ir, block: BlockId) -> Vec<Value> {
    let captured = ir.parent_region(block).map(|region| ir.captures(region)).unwrap_or_default();
    let given = ir.arguments(block).iter().copied().chain(captured);
    given.filter(|&value| is_open(ir, value) && !uses_in(ir, block, value).is_empty()).collect()
}

/// Whether a shape is already [hidden](hide_shape) in `block`.
pub(super) fn is_deferred(ir: &Ir, block: BlockId) -> bool {
    ir.ops(block).any(|op| is_deferral(ir, op))
}

fn is_deferral(ir: &Ir, op: OpId) -> bool {
    let measured = |view: &Reshape| {
        let Cast { input } = ir.producer(view.shape)?;
        ir.producer(input).map(|shape: Shape| shape.input)
    };
    ir.get(op).is_some_and(|view: Reshape| measured(&view) == Some(view.input))
}

/// In `block`, `input` becomes `reshape(input, cast(shape(input)))`. A cast is the one copy that no kernel makes while
/// it is prepared.
pub(super) fn hide_shape(ir: &mut Ir, block: BlockId, input: Value) {
    let uses = uses_in(ir, block, input);
    let location = ir.value_location(input).clone();
    let ty = ir.ty(input);
    let rank = ty.shape().and_then(|shape| shape.rank()).unwrap_or_default();
    let sizes = [Type::tensor(tensor::Shape::of(&[rank]), DType::I32)];
    let shape = ir.build(At::Start(block), &location, Shape { input }, &sizes);
    let copy = ir.build(At::After(shape), &location, Cast { input: ir.result(shape) }, &sizes);
    let view =
        ir.build(At::After(copy), &location, Reshape { input, shape: ir.result(copy) }, &[ty]);
    uses.into_iter().for_each(|used| ir.set_operand(used, ir.result(view)));
}
