//! The rules that `canonicalize` applies to `tf` ops.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{Value, require, rules};

use crate::{Add, AddV2, Cast, Div, Mul, RealDiv, Sub};

pub(crate) fn rules() -> Vec<Rule> {
    let mut rules = rules![drop_cast_to_same_type];
    rules.extend([
        Rule::new("drop_added_zero", |rw, Add { x, y }| drop_neutral_on_either_side(rw, x, y, 0.0)),
        Rule::new("drop_added_zero", |rw, AddV2 { x, y }| {
            drop_neutral_on_either_side(rw, x, y, 0.0)
        }),
        Rule::new("drop_subtracted_zero", |rw, Sub { x, y }| drop_neutral(rw, x, y, 0.0)),
        Rule::new("drop_factor_one", |rw, Mul { x, y }| drop_neutral_on_either_side(rw, x, y, 1.0)),
        Rule::new("drop_divisor_one", |rw, Div { x, y }| drop_neutral(rw, x, y, 1.0)),
        Rule::new("drop_divisor_one", |rw, RealDiv { x, y }| drop_neutral(rw, x, y, 1.0)),
    ]);
    rules
}

/// `Cast(x)` to the type that `x` has is `x`.
fn drop_cast_to_same_type(rw: &mut Rewriter, cast: Cast) -> Rewrite {
    require!(rw.ty(cast.x) == rw.ty(rw.output()));
    rw.replace(cast.x)
}

/// `x + 0`, `0 + x`, `x * 1` and `1 * x` are `x`.
fn drop_neutral_on_either_side(rw: &mut Rewriter, x: Value, y: Value, neutral: f64) -> Rewrite {
    drop_neutral(rw, x, y, neutral).or_else(|_| drop_neutral(rw, y, x, neutral))
}

/// `op(kept, other)` is `kept` if every element of `other` is `neutral`, and `other` cannot
/// broadcast `kept` to a larger shape.
fn drop_neutral(rw: &mut Rewriter, kept: Value, other: Value, neutral: f64) -> Rewrite {
    let constant = rw.constant(other).matched()?;
    require!(constant.uniform_value().map(f64::to_bits) == Some(neutral.to_bits()));
    require!(rw.ty(kept) == rw.ty(rw.output()));
    let shape = rw.ty(kept).shape().matched()?;
    let stays =
        || shape.sizes().is_some() && shape.broadcast(&constant.shape()).as_ref() == Ok(shape);
    require!(constant.sizes().is_empty() || stays());
    rw.replace(kept)
}
