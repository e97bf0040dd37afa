//! Op versions. An op that a rewrite leaves as it is keeps its version, and asks for no later runtime than its file
//! did.

use tensorkiln_ir::{Ir, OpId, Value};
use tensorkiln_tfl::kernels::{Release, Usage, Version};
use tensorkiln_tfl::{FullyConnected, VERSION};

use crate::details::{OpDetails, Sparsity};

/// The version of `FULLY_CONNECTED` for sparse weights. With any other, XNNPACK takes them for dense ones.
pub(crate) const SPARSE_LAYER: i32 = 8;

/// What an op needs by the table of kernels.
fn needed(usage: Usage<'_>) -> Version {
    Version { since: usage.oldest_release(), ..usage.version() }
}

/// All that selects the kernel of `op`, as in `f32, i8 per channel, none -> f32; 12; 2.17.0`.
fn kernel(ir: &Ir, op: OpId, Version { number, since }: Version) -> String {
    let kind = |&value: &Value| {
        let scales = match ir.ty(value).quantization() {
            None => "",
            Some(uniform) if uniform.blocks.is_some() => " per block",
            Some(uniform) if uniform.axis.is_some() => " per channel",
            Some(_) => " per tensor",
        };
        format!("{}{scales}", ir.ty(value).stored().element())
    };
    let kinds = |values: &[Value]| Vec::from_iter(values.iter().map(kind)).join(", ");
    format!("{} -> {}; {number}; {since}", kinds(ir.operands(op)), kinds(ir.results(op)))
}

/// Notes that a file which asks for the runtime `stated` gave `op` this `version`, where the writer
/// would not find the same.
pub(crate) fn remember(
    ir: &mut Ir,
    op: OpId,
    version: i32,
    stated: Option<Release>,
    details: &mut OpDetails,
) {
    let Some(needed) = Usage::of(ir, op).map(needed) else { return };
    if version > needed.number {
        ir.attrs_mut(op).set(VERSION, version);
    }
    if version < needed.number || stated.is_some_and(|stated| stated < needed.since) {
        details.version = Some(version);
        details.kernel = Some(kernel(ir, op, needed));
    }
}

/// The version with which `op` is written.
pub(crate) fn written(
    ir: &Ir,
    op: OpId,
    usage: Usage<'_>,
    stated: Option<Release>,
    details: &OpDetails,
) -> Version {
    let needed = needed(usage);
    let kept = match details.version.filter(|_| details.kernel == Some(kernel(ir, op, needed))) {
        Some(number) => Version { number, since: stated.unwrap_or(needed.since).min(needed.since) },
        None => {
            Version { number: needed.number.max(ir.attrs(op).get(VERSION).unwrap_or(1)), ..needed }
        }
    };
    // With weights that have become dense, that version would only keep the layer from XNNPACK.
    let is_dense = |FullyConnected { filter, .. }| {
        let weight = ir.defining_op(filter).filter(|_| ir.constant(filter).is_some());
        weight.is_some_and(|weight| Sparsity::of(ir, weight).is_none())
    };
    if kept.number == SPARSE_LAYER && ir.get(op).is_some_and(is_dense) { needed } else { kept }
}
