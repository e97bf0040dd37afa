//! Recognizes scaled dot-product attention where exporters spell it out.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{Binary, Tensor, Term};
use tensorkiln_ir::{Ir, Value, require};
use tensorkiln_nn::{self as nn, frontend::require_f32};

use crate::*;

/// `softmax(scores + mask)` along the last axis.
struct Weights {
    scores: Value,
    /// One that may hide all of a row, for which the model then puts zeros.
    mask: Option<Value>,
}

impl Weights {
    /// Matches `where(isnan(softmax(s)), 0, softmax(s))`, by which PyTorch gives zeros for a row that is all masked.
    fn of_guarded(
        rw: &Rewriter,
        Where { condition, x: zero, y: weights }: Where,
    ) -> Result<Self, Declined> {
        let Softmax { x: logits, axis } = rw.producer(weights)?;
        let like = rw.ty(logits).term()?;
        require!(
            rw.producer::<IsNaN>(condition)?.x == weights && like.axis(axis)? == like.axis(-1)?
        );
        require!(number(rw, zero) == Some(0.0));
        let is_product = |value| rw.producer::<MatMul>(value).is_ok();
        match rw.producer(logits) {
            Ok(Add { a: scores, b: mask }) if is_product(scores) => match may_hide(rw, mask, 4) {
                true => Ok(Self { scores, mask: Some(mask) }),
                false => Ok(Self { scores: logits, mask: None }),
            },
            _ => is_product(logits).then_some(Self { scores: logits, mask: None }).matched(),
        }
    }
}

fn number(ir: &Ir, value: Value) -> Option<f64> {
    ir.constant(value)
        .filter(|known| known.len() == 1 && known.sizes().len() <= 1)
        .and_then(Tensor::uniform_value)
}

/// Whether a row of `mask` may be all `-inf`.
fn may_hide(ir: &Ir, mask: Value, depth: usize) -> bool {
    if let Some(known) = ir.constant(mask) {
        let least = || {
            let (rows, axis) = Term::from(known.unrepeated()).along(-1)?;
            let greatest = rows.reduce(Binary::Max, &[axis], false)?.flat()?;
            greatest.reduce(Binary::Min, &[0], false)
        };
        return !least().is_ok_and(|least| least.number().is_some_and(f64::is_finite));
    }
    let is_finite = |value| number(ir, value).is_some_and(f64::is_finite);
    match (ir.producer(mask), ir.producer(mask), depth.checked_sub(1)) {
        (Some(Where { x, y, .. }), ..) => !(is_finite(x) && is_finite(y)),
        (_, Some(Expand { x, .. }), Some(depth)) => may_hide(ir, x, depth),
        _ => true,
    }
}

/// `where(isnan(w), 0, w)` with `w = softmax(scores + mask)` becomes `nn.masked_softmax`, or `nn.softmax` if the mask
/// cannot hide a whole row.
pub(super) fn safe_softmax(rw: &mut Rewriter, guard: Where) -> Rewrite {
    let Weights { scores, mask } = Weights::of_guarded(rw, guard)?;
    require_f32(rw, [scores])?;
    match mask {
        Some(mask) => rw.replace_with(nn::MaskedSoftmax { scores, mask, axis: -1 }),
        None => rw.replace_with(nn::Softmax { logits: scores, axis: -1 }),
    }
}

/// `x` without the scalar that it was multiplied by, and that scalar.
fn unscaled(rw: &Rewriter, x: Value) -> (Value, f64) {
    let factors = rw.single_use_producer(x).ok().and_then(|Mul { a, b }| Some((a, number(rw, b)?)));
    factors.filter(|&(a, _)| rw.ty(a) == rw.ty(x)).unwrap_or((x, 1.0))
}

/// `safe_softmax((query * s) · (keyᵀ * s) + mask) · value` becomes `nn.attention`, which scales once and guards only
/// its result.
pub(super) fn attention(rw: &mut Rewriter, MatMul { a: weights, b: value }: MatMul) -> Rewrite {
    let Weights { scores, mask } = Weights::of_guarded(rw, rw.single_use_producer(weights)?)?;
    let MatMul { a, b } = rw.single_use_producer(scores)?;
    let (query, first) = unscaled(rw, a);
    let (transposed_key, second) = unscaled(rw, b);
    require_f32(rw, [query, transposed_key, value])?;
    require!(mask.is_some());
    let operands = [query, transposed_key, value].map(|operand| rw.ty(operand).term());
    let [heads, others @ ..] = operands.map(|like| Ok::<_, Declined>(like?.dims_array::<4>()?[1]));
    let heads = heads?;
    require!(heads.is_known() && others.into_iter().all(|own| own.is_ok_and(|own| own == heads)));
    let key = rw.add(Transpose { x: transposed_key, perm: Some(vec![0, 1, 3, 2]) })?;
    rw.replace_with(nn::Attention {
        query,
        key,
        value,
        mask,
        scale: Some(first * second),
        causal: false,
    })
}
