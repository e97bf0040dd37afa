//! The ops that stay in floats because no single scale covers their dynamic range.

use std::iter::{successors, zip};

use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId, Value};

use crate::Backend;
use crate::groups::Records;
use crate::program::{computing_ops, is_float, tensors_of};
use crate::statistics::Record;
use crate::ties::{Kernels, keep_in_floats, only_selects};

/// Kernels overflow on the scale of a greater constant.
const MAX_CONSTANT: f32 = 1e6;
/// A part that gets fewer steps than this of a joined tensor's range is as good as lost.
const LEAST_STEPS: f64 = 16.0;
/// The most ops that rearrange a joined tensor on its way out.
const MAX_PATH: usize = 4;

const UNBOUNDED: &str = "its numbers span too many orders of magnitude";

/// Exempts the ops on tensors that hold infinities, or stand-ins for those.
pub(crate) fn unbounded(ir: &Ir, backend: &dyn Backend, records: &Records, kernels: &mut Kernels) {
    let is_vast = |constant: &Tensor| {
        constant.unrepeated().to_vec::<f32>().iter().any(|x| x.is_nan() || x.abs() > MAX_CONSTANT)
    };
    for op in computing_ops(ir) {
        let Some(kernel) = kernels.get(&op) else { continue };
        // A vast constant that is only selected saturates, and weights have scales of their own.
        let is_exposed = matches!(kernel, Ok((_, scaling)) if *scaling != Scaling::Selects)
            && backend.weights(ir, op).is_empty();
        let is_unbounded = |value: Value| match ir.constant(value) {
            Some(constant) => is_exposed && is_float(ir, value) && is_vast(constant),
            None => records.get(&value).is_some_and(|record| record.is_unbounded()),
        };
        // Calibration drops the vast scores before a softmax, but rounding them would overflow.
        let is_exempt = |&operand: &Value| {
            ir.defining_op(operand)
                .is_some_and(|maker| kernels.get(&maker) == Some(&Err(UNBOUNDED)))
        };
        let takes_masked_scores =
            backend.depth_that_matters(ir, op).is_some() && ir.operands(op).iter().any(is_exempt);
        if takes_masked_scores || tensors_of(ir, op).any(is_unbounded) {
            kernels.insert(op, Err(UNBOUNDED));
        }
    }
}

/// Exempts the ops that normalize an input whose features differ by orders of magnitude. With `accepts_16_bits`, ops
/// that have 16 bits keep them.
pub(crate) fn unlike_features(
    ir: &Ir,
    backend: &dyn Backend,
    records: &Records,
    kernels: &mut Kernels,
    accepts_16_bits: bool,
) {
    let is_uneven =
        |value: Value| records.get(&value).is_some_and(|record| has_lost_channel(record));
    let range = |value: Value| records.get(&value).map(|record| record.range);
    let bodies = Func::all_public(ir).into_iter().filter_map(|function| ir.body(function));
    for &input in bodies.flat_map(|body| ir.arguments(body)).filter(|&&input| is_uneven(input)) {
        for first in ir.users(input) {
            let selects = |&op: &OpId| only_selects(kernels, op);
            let is_step = |&op: &OpId| {
                ir.results(op).len() == 1 && (selects(&op) || backend.is_elementwise(ir, op))
            };
            let next = |&op: &OpId| {
                let result = *ir.results(op).first()?;
                ir.users(result).next().filter(|_| ir.has_one_use(result) && is_uneven(result))
            };
            let steps = successors(Some(first), next).take_while(is_step).take(2 * MAX_PATH);
            let steps = Vec::from_iter(steps);
            let Some(end) = steps.last().map(|&last| ir.result(last)) else { continue };
            // A reshape only hides the features, and leaves them their one range.
            let is_hidden = steps.iter().all(selects) && range(end) == range(input);
            let is_wide =
                |op: &OpId| matches!(kernels.get(op), Some(Ok((width, _))) if width.bits == 16);
            let is_good_enough = accepts_16_bits && steps.iter().all(is_wide);
            if !is_uneven(end) && !is_hidden && !is_good_enough {
                keep_in_floats(
                    kernels,
                    &steps,
                    "the features of its input are too unlike for one scale",
                );
            }
        }
    }
}

/// Whether a channel that varies would get few steps of 8 bits that cover all channels.
fn has_lost_channel(record: &Record) -> bool {
    let channels = record.channels.iter().flat_map(|channels| zip(&channels.min, &channels.max));
    let mut widths = channels.map(|(min, max)| f64::from(max - min));
    widths.any(|width| width > 0.0 && width / record.range.width() * 256.0 < LEAST_STEPS / 2.0)
}

/// The ops that join very unlike tensors, such as boxes and scores, into an output.
pub(crate) fn unlike_outputs(ir: &Ir, records: &Records, kernels: &Kernels) -> Vec<OpId> {
    let mut found = Vec::new();
    for op in computing_ops(ir) {
        let Some(&Ok((width, Scaling::Selects))) = kernels.get(&op) else { continue };
        let width_of =
            |value: &Value| Some(records.get(value)?.range.width()).filter(|&width| width > 0.0);
        let finest = ir.operands(op).iter().filter_map(width_of).reduce(f64::min);
        let whole = ir.results(op).first().and_then(width_of);
        let is_lost = finest
            .zip(whole)
            .is_some_and(|(part, whole)| part / whole * f64::from(1 << width.bits) < LEAST_STEPS);
        if is_lost {
            found.extend(path_to_output(ir, kernels, op, MAX_PATH).unwrap_or_default());
        }
    }
    found
}

/// `op` and the ops after it, if all that it gives leaves the function by way of selections.
fn path_to_output(ir: &Ir, kernels: &Kernels, op: OpId, depth: usize) -> Option<Vec<OpId>> {
    let selects =
        only_selects(kernels, op) && ir.regions(op).is_empty() && !ir.results(op).is_empty();
    let mut path = selects.then(|| vec![op])?;
    for user in ir
        .results(op)
        .iter()
        .flat_map(|&result| ir.users(result))
        .filter(|&user| !ir.is::<Return>(user))
    {
        path.extend(path_to_output(ir, kernels, user, depth.checked_sub(1)?)?);
    }
    Some(path)
}
