//! Fuses the dequantize casts before an op, and the quantize casts after it, into the op.

use crate::quantize::annotations;
use rustc_hash::FxHashSet;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{At, Ir, OpId, Value};

/// The values that an op would take and give if the casts around it were part of it.
pub(crate) struct Absorbed {
    pub(crate) op: OpId,
    pub(crate) operands: Vec<Value>,
    pub(crate) results: Vec<Value>,
}

impl Absorbed {
    /// `None` if there is no cast, or if some `f32` has none and the op is not `hybrid`.
    pub(crate) fn of(ir: &Ir, op: OpId, is_hybrid: bool) -> Option<Self> {
        let across = |values: &[Value], cast: fn(&Ir, Value) -> Option<Value>| {
            let may_stay = |&value: &Value| is_hybrid || ir.ty(value).dtype() != Some(DType::F32);
            values
                .iter()
                .map(|&value| cast(ir, value).or(Some(value).filter(may_stay)))
                .collect::<Option<Vec<_>>>()
        };
        let operands = across(ir.operands(op), annotations::source)?;
        let results = across(ir.results(op), annotations::destination)?;
        (operands != ir.operands(op) || results != ir.results(op)).then_some(Self {
            op,
            operands,
            results,
        })
    }

    /// Adds a copy of the op that takes and gives what lies beyond its casts.
    pub(crate) fn copy(&self, ir: &mut Ir) -> OpId {
        let copy = ir.copy_op(self.op, At::Before(self.op), &mut Default::default());
        ir.set_operands(copy, &self.operands);
        for (at, &result) in self.results.iter().enumerate() {
            ir.set_type(ir.results(copy)[at], ir.ty(result));
        }
        copy
    }

    /// Replaces the op and the casts of its results with `values`.
    pub(crate) fn replace(self, ir: &mut Ir, values: &[Value]) {
        for (result, &value) in self.results.into_iter().zip(values) {
            ir.replace_uses(result, value);
            if let Some(cast) = ir.defining_op(result).filter(|&producer| producer != self.op) {
                ir.erase(cast);
            }
        }
        ir.erase(self.op);
    }

    /// Like [`replace`](Self::replace), with the results of `op`.
    pub(crate) fn replace_with(self, ir: &mut Ir, op: OpId) {
        let results = ir.results(op).to_vec();
        self.replace(ir, &results);
    }

    /// The ops on the far side of its casts.
    pub(crate) fn neighbours(&self, ir: &Ir) -> impl Iterator<Item = OpId> {
        let is_cast = |value: &&Value| ir.ty(**value).quantization().is_some();
        let before =
            self.operands.iter().filter(is_cast).filter_map(|&operand| ir.defining_op(operand));
        before.chain(self.results.iter().filter(is_cast).flat_map(|&result| ir.users(result)))
    }
}

/// Offers each op in `scope` to `absorb`, which gives the values that took its place. An op that it declines
/// is offered again once a neighbour has changed.
pub(crate) fn absorb_casts(
    ir: &mut Ir,
    scope: OpId,
    mut absorb: impl FnMut(&mut Ir, OpId) -> Option<Vec<Value>>,
) {
    let mut pending = ir.walk(scope);
    let mut seen = FxHashSet::default();
    while let Some(op) = pending.pop() {
        let sources: Vec<_> = ir
            .operands(op)
            .iter()
            .filter_map(|&operand| annotations::source(ir, operand))
            .collect();
        let Some(values) = (!ir.is_erased(op)).then(|| absorb(ir, op)).flatten() else { continue };
        // Each of these now has a quantized op at one end, which is all that those at the other wait for.
        for value in sources.into_iter().chain(values).filter(|&value| seen.insert(value)) {
            let floats = ir.users(value).filter(|&user| ir.is::<annotations::Dequantize>(user));
            pending.extend(floats.flat_map(|cast| ir.users(ir.result(cast))));
            pending.extend(
                ir.producer(value).and_then(|annotations::Quantize { arg }| ir.defining_op(arg)),
            );
        }
    }
}

/// Whether `op` has quantized tensors, and no floats.
pub(crate) fn is_on_integers(ir: &Ir, op: OpId) -> bool {
    let mut types = ir.operands(op).iter().chain(ir.results(op)).map(|&value| ir.ty(value));
    types.clone().any(|ty| ty.quantization().is_some())
        && !types.any(|ty| ty.dtype().is_some_and(DType::is_float))
}
