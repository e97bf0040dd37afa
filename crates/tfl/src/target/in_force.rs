//! The targets that a module is being fitted to. It carries them as an attribute, so that lowering
//! and the quantizer keep to their kernels, wherever those are called from.

use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::{Ir, OpId};

use super::{Target, micro, release};
use crate::Relu6;
use crate::builtin::Builtin;

const ATTRIBUTE: &str = "tfl.targets";

fn all(ir: &Ir) -> Vec<Target> {
    let names: Vec<String> = ir.attrs(ir.root()).get(ATTRIBUTE).unwrap_or_default();
    names.iter().filter_map(|name| name.parse().ok()).collect()
}

pub(super) fn add(ir: &mut Ir, target: Target) {
    let names: Vec<String> = all(ir).iter().chain([&target]).map(Target::to_string).collect();
    ir.attrs_mut(ir.root()).set(ATTRIBUTE, names);
}

pub(super) fn clear(ir: &mut Ir) {
    ir.attrs_mut(ir.root()).remove(ATTRIBUTE);
}

pub(crate) fn is_any(ir: &Ir) -> bool {
    !all(ir).is_empty()
}

/// Whether every target can run `op`.
pub(crate) fn allow(ir: &Ir, op: OpId) -> bool {
    all(ir).into_iter().all(|target| target.check(ir, op).is_ok())
}

/// Whether LiteRT has a kernel that takes `op`, and every target can run it.
pub(crate) fn has_kernel(ir: &Ir, op: OpId) -> bool {
    Builtin::of(ir, op).is_some_and(|builtin| builtin.check(ir, op).is_ok()) && allow(ir, op)
}

/// What the kernel of `op` for quantized tensors of `bits` bits asks of their scales, if LiteRT has
/// one and so has each target that the module is being fitted to.
pub fn integer_kernel(ir: &Ir, op: OpId, bits: u32) -> Option<Scaling> {
    let builtin = Builtin::of(ir, op)?;
    let since = builtin.quantized_version(bits)?.since;
    let has_it = |target| match target {
        Target::Gpu => true,
        Target::LiteRt(release) => {
            since <= release && release::has_integer_kernel(ir, op, bits, release)
        }
        Target::Micro => micro::has_integer_kernel(ir, op, bits),
    };
    let targets = all(ir);
    let scaling = builtin.integer_kernel(bits).filter(|_| targets.iter().copied().all(has_it))?;
    let keeps_scale = targets.contains(&Target::Micro) && ir.is::<Relu6>(op);
    Some(if keeps_scale { Scaling::Selects } else { scaling })
}

/// Whether the targets that the module is being fitted to take a scale per channel for the weights
/// of a dense layer that runs on `bits` bits.
pub fn allow_dense_scales_per_channel(ir: &Ir, bits: u32) -> bool {
    all(ir).into_iter().all(|target| match target {
        Target::LiteRt(release) => release::has_dense_scales_per_channel(bits, release),
        Target::Gpu | Target::Micro => true,
    })
}

/// Whether the targets that the module is being fitted to have what LiteRT has for running `op` on
/// floats with weights of `bits` bits.
pub fn allow_hybrid_kernel(ir: &Ir, op: OpId, bits: u32) -> bool {
    all(ir).into_iter().all(|target| match target {
        Target::Gpu => true,
        Target::LiteRt(release) => release::has_hybrid_kernel(ir, op, bits, release),
        Target::Micro => false,
    })
}
