//! The ops that stay in floats because no one scale would serve their numbers.

use tensorkiln_ir::dialects::func::Return;
use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId, Value};

use crate::Target;
use crate::groups::Records;
use crate::layers::{computing_ops, is_float};
use crate::ties::Kernels;

/// Kernels overflow on the scale of a greater constant.
const MAX_CONSTANT: f32 = 1e6;
/// A part that gets fewer steps than this of a joined tensor's range is as good as lost.
const LEAST_STEPS: f64 = 16.0;
/// The most ops that rearrange a joined tensor on its way out.
const MAX_PATH: usize = 4;

/// Exempts the ops on tensors that hold infinities, or stand-ins for those.
pub(crate) fn unbounded(ir: &Ir, target: &dyn Target, records: &Records, kernels: &mut Kernels) {
    let is_vast = |it: &Tensor| {
        it.unrepeated().to_vec::<f32>().iter().any(|x| x.is_nan() || x.abs() > MAX_CONSTANT)
    };
    for (&op, kernel) in kernels {
        // A vast constant that is only selected saturates, and weights have scales of their own.
        let is_exposed = matches!(kernel, Ok((_, scaling)) if *scaling != Scaling::Selects)
            && target.weights(ir, op).is_empty();
        let is_unbounded = |value: &Value| match ir.constant(*value) {
            Some(constant) => is_exposed && is_float(ir, *value) && is_vast(constant),
            None => records.get(value).is_some_and(|it| it.is_unbounded()),
        };
        if ir.operands(op).iter().chain(ir.results(op)).any(is_unbounded) {
            *kernel = Err("its numbers span too many orders of magnitude");
        }
    }
}

/// The ops that join very unlike tensors, such as boxes and scores, into an output.
pub(crate) fn unlike_outputs(ir: &Ir, records: &Records, kernels: &Kernels) -> Vec<OpId> {
    let mut found = Vec::new();
    for op in computing_ops(ir) {
        let Some(&Ok((width, Scaling::Selects))) = kernels.get(&op) else { continue };
        let width_of =
            |value: &Value| Some(records.get(value)?.range.width()).filter(|&it| it > 0.0);
        let (finest, whole) = (
            ir.operands(op).iter().filter_map(width_of).reduce(f64::min),
            ir.results(op).first().and_then(width_of),
        );
        let is_lost = finest
            .zip(whole)
            .is_some_and(|(part, whole)| part / whole * f64::from(1 << width.bits) < LEAST_STEPS);
        found.extend(
            is_lost.then(|| way_out(ir, kernels, op, MAX_PATH)).flatten().unwrap_or_default(),
        );
    }
    found
}

/// `op` and the ops after it, if all that it gives leaves the function by way of selections.
fn way_out(ir: &Ir, kernels: &Kernels, op: OpId, depth: usize) -> Option<Vec<OpId>> {
    let selects = matches!(kernels.get(&op), Some(Ok((_, Scaling::Selects))))
        && ir.regions(op).is_empty()
        && !ir.results(op).is_empty();
    let mut path = selects.then(|| vec![op])?;
    for user in
        ir.results(op).iter().flat_map(|&it| ir.users(it)).filter(|&it| !ir.is::<Return>(it))
    {
        path.extend(way_out(ir, kernels, user, depth.checked_sub(1)?)?);
    }
    Some(path)
}
