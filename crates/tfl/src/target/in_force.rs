//! The active targets: a setting of the running pass, which limits the kernels that lowering and the quantizer use.

use std::iter::successors;

use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::rewrite::{Rewrite, Rewriter};
use tensorkiln_ir::{Ir, OpId, require};

use super::{Target, Targets};
use crate::Weighted;
use crate::kernels::{self, Usage};

/// The GPU delegate has rules of its own, and no column in the table of kernels.
fn all(ir: &Ir) -> impl Iterator<Item = Target> {
    Targets::of(ir).iter().copied().filter(|&target| target != Target::Gpu)
}

pub(crate) fn is_any(ir: &Ir) -> bool {
    all(ir).next().is_some()
}

/// Whether each target that the module is being fitted to can run `op`.
pub fn is_supported(ir: &Ir, op: OpId) -> bool {
    all(ir).all(|target| target.check(ir, op).is_ok())
}

/// Whether LiteRT has a kernel that takes `op`, and every target can run it.
pub(crate) fn has_kernel(ir: &Ir, op: OpId) -> bool {
    kernels::exists_for(ir, op) && is_supported(ir, op)
}

/// Whether LiteRT, and each target that the module is being fitted to, runs `usage` rightly.
pub fn runs_rightly(ir: &Ir, usage: &Usage<'_>) -> bool {
    usage.fault().is_none() && all(ir).all(|target| target.check_usage(usage).is_ok())
}

/// What the kernel of `op` for quantized tensors of `bits` bits asks of their scales, or why `op` cannot run
/// on those, on LiteRT or on a target that the module is being fitted to.
pub fn integer_kernel(ir: &Ir, op: OpId, bits: u32) -> Result<Scaling, &'static str> {
    const NO_KERNEL: &str = "LiteRT has no such integer kernel";
    let usage = Usage::of(ir, op).ok_or(NO_KERNEL)?.on_integers(bits);
    let scaling = usage.kernel().integer_scaling(bits).ok_or(NO_KERNEL)?;
    usage.fault().map_or(Ok(()), Err)?;
    if !runs_rightly(ir, &usage) {
        return Err("the target has no such integer kernel");
    }
    // The scales of constant weights are chosen so that their sums fit.
    let weights = ir.def(op).get().map(|roles: &Weighted| ir.operands(op)[roles.filter]);
    if usage.may_overflow() && weights.is_none_or(|weights| ir.constant(weights).is_none()) {
        return Err("so long a sum can overflow the integer kernel");
    }
    let is_for_micro = all(ir).any(|target| target.is_microcontroller());
    Ok(usage.micro_scaling().filter(|_| is_for_micro).unwrap_or(scaling))
}

/// Runs `rule`, and declines unless each op that it has added before the root `fits`.
pub(super) fn only_adding(
    rw: &mut Rewriter,
    rule: impl FnOnce(&mut Rewriter) -> Rewrite,
    fits: impl Fn(&Rewriter, OpId) -> bool,
) -> Rewrite {
    let last_old = rw.previous_op(rw.root());
    let replacement = rule(rw)?;
    let earlier = successors(rw.previous_op(rw.root()), |&op| rw.previous_op(op));
    require!(earlier.take_while(|&op| Some(op) != last_old).all(|op| fits(rw, op)));
    Ok(replacement)
}
