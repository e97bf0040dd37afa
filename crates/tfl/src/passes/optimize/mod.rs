//! Fusion and simplification, a file per kind of rule.
//!
//! Rules may change a float's rounding, but not by cancellation or overflow. So scales move freely,
//! whereas a shift passes a product only if what would cancel is small.

mod activations;
mod arithmetic;
mod broadcasts;
mod compounds;
mod counters;
mod dilation;
mod heads;
mod layer;
mod layout;
mod masks;
mod normalization;
mod parts;
mod reshapes;
mod reversals;
mod rows;
mod scales;
mod sinking;
mod variables;
mod weights;

use tensorkiln_ir::pass::{Anchor, Pass, PassResult};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::{Ir, OpId, OpState, Value};

pub use activations::clamp_fusion;
pub(super) use arithmetic::replaceable;
pub(super) use broadcasts::before_broadcast;
pub use normalization::FOLD_NORMALIZATION;

use crate::Reshape;

/// Fuses batch norms, biases, padding and activations into their ops, and drops needless ones.
pub static OPTIMIZE: Pass = Pass::new(
    "tfl-optimize",
    Anchor::Function,
    "Fuse and simplify TFLite ops",
    |ir, function, _| run(ir, function),
);

fn run(ir: &mut Ir, function: OpId) -> PassResult {
    let rules = [
        arithmetic::rules(),
        activations::rules(),
        compounds::rules(),
        weights::rules(),
        scales::rules(),
        dilation::rules(),
        reshapes::rules(),
        layout::rules(),
        reversals::rules(),
        rows::rules(),
        counters::rules(),
        heads::rules(),
        masks::rules(),
        parts::rules(),
        variables::rules(),
        broadcasts::rules(),
        sinking::rules(),
    ];
    Driver::new(rules.into_iter().flatten()).run(ir, function)?;
    Driver::new(broadcasts::final_rules()).without_folding().run(ir, function)?;
    Ok(())
}

/// The sizes of `value`, which must have a rank.
fn dims(ir: &Ir, value: Value) -> Result<&'static [Dim], Declined> {
    ir.ty(value).shape().and_then(|shape| shape.dims().ok()).matched()
}

pub(super) fn is_float(ir: &Ir, value: Value) -> bool {
    ir.ty(value).dtype().is_some_and(|dtype| dtype.is_float())
}

/// Whether combining `x` with the constant `other` certainly gives a tensor of the shape of `x`.
fn keeps_shape(ir: &Ir, x: Value, other: Value) -> bool {
    let (Ok(x), Ok(other)) = (dims(ir, x), dims(ir, other)) else { return false };
    other.len() <= x.len()
        && other.iter().rev().zip(x.iter().rev()).all(|(&a, &b)| a == Dim::ONE || a == b)
}

/// Replaces the root with the op into which it was fused, and the reshape between them, if any.
fn replace_before_reshape(rw: &mut Rewriter, fused: OpState, reshape: Option<Reshape>) -> Rewrite {
    let Some(reshape) = reshape else { return rw.replace_with_state(fused) };
    let fused = rw.add_state(fused);
    rw.replace_with(Reshape { input: rw.result(fused), ..reshape })
}
