//! JAX writes `erfc`, and so the exact GELU, into artifacts as some sixty ops: rational functions
//! on three ranges. Their order varies by release, so they are recognized by what they compute.

use std::collections::HashMap;

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::{self, Binary, DType, Tensor, Term, Unary};

use super::prelude::*;
use crate::quantized::repeated_number;

const MAX_OPS: usize = 200;
/// The formula is tried on multiples of 1/64 up to this. Past it, `erfc` is constant in `f32`.
const REACH: i32 = 11;
const TOLERANCE: f32 = 1e-5;

/// `select(abs(x) < 1, f(x), g(x))` becomes `chlo.erfc(x)` if it computes that on a dense grid of
/// points.
pub(super) fn raise_erfc(rw: &mut Rewriter, select: Select) -> Rewrite {
    let near_zero: Compare = rw.producer(select.pred)?;
    let Abs { operand } = rw.producer(near_zero.lhs)?;
    require!(
        rw.ty(operand).dtype() == Some(DType::F32)
            && repeated_number(rw, near_zero.rhs) == Some(1.0)
    );
    let steps = (-REACH * 64..=REACH * 64).map(|step| step as f32 / 64.0);
    let far = (4..60).flat_map(|power| [1.0, -1.0].map(|sign| sign * 2.0_f32.powi(power)));
    let points = Term::from(Tensor::vector(DType::F32, steps.chain(far).collect()));
    let mut known = HashMap::from([(operand, points.clone())]);
    let found = compute(rw, rw.output(), &points, &mut known, &mut { MAX_OPS }).matched()?;
    let [found, wanted] =
        [found.tensor()?.to_vec::<f32>(), points.unary(Unary::Erfc)?.tensor()?.to_vec()];
    let agree = |(found, wanted): (&f32, f32)| (found - wanted).abs() <= TOLERANCE * wanted + 1e-37;
    require!(found.iter().zip(wanted).all(agree));
    rw.replace_with(chlo::Erfc { operand })
}

/// `value` at `points`, if it is a piecewise smooth function of them, with breaks only where the
/// expansion has them. Nothing can then hide between the points.
fn compute(
    ir: &Ir,
    value: Value,
    points: &Term,
    known: &mut HashMap<Value, Term>,
    budget: &mut usize,
) -> Option<Term> {
    if let Some(term) = known.get(&value) {
        return Some(term.clone());
    }
    if let Some(number) =
        repeated_number(ir, value).filter(|_| ir.ty(value).dtype() == Some(DType::F32))
    {
        return points.literal(number).broadcast_to(points.dims().ok()?).ok();
    }
    let op = ir.defining_op(value)?;
    let is_smooth = matches!(
        ir.def(op).get(),
        Some(
            Pointwise::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)
                | Pointwise::Unary(Unary::Neg | Unary::Abs | Unary::Exp)
        )
    );
    let is_break = ir
        .get(op)
        .and_then(|compare: Compare| {
            repeated_number(ir, compare.rhs)
                .filter(|_| compare.comparison_direction == Direction::Lt)
        })
        .is_some_and(|bound| [0.0, 1.0, 2.0].contains(&bound) || bound < -88.0);
    *budget = budget.checked_sub(1).filter(|_| is_smooth || is_break || ir.is::<Select>(op))?;
    let operand = |value| {
        compute(ir, value, points, known, budget).ok_or(tensor::Error::Unknown("an operand"))
    };
    let term = ir.evaluate(op, operand).ok()?.pop()?.computed();
    known.insert(value, term.clone());
    Some(term)
}
