//! The delegate computes in half precision by default, where the square of 256 overflows. It has a
//! kernel in `f32` for one spelling of a layer norm. Every other root of a sum of squares, as in an
//! RMS, group or L2 norm, is taken of elements that were divided by the largest of them.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpId, Value, require, rules};

use super::views::RANK;
use crate::halves;
use crate::target::composites;
use crate::target::views::{replace_reshaped, reshaped, sizes};
use crate::{
    Abs, Activation, Add, Div, Maximum, Mean, Mul, ReduceMax, Reshape, Rsqrt, Sqrt, Square,
    SquaredDifference, Sub, Sum, build,
};

/// The least normal number of half precision. A GPU may take smaller ones for zero.
const LEAST_HALF: f64 = 1.0 / 16384.0;

pub(super) fn rules() -> Vec<Rule> {
    rules![scale_before_squaring]
}

/// What keeps a sum of squares away from zero.
#[derive(Clone, Copy)]
enum Epsilon {
    Added(f64),
    Least(f64),
}

/// `sqrt(mean(x²) + e)` becomes `p * sqrt(mean((x / p)²) + e / p²)`, with `p = max(|x|, sqrt(e))`.
fn scale_before_squaring(rw: &mut Rewriter, root: OpId) -> Rewrite {
    require!((rw.is::<Rsqrt>(root) || rw.is::<Sqrt>(root)) && !composites::is_unread(rw, root));
    require!(rw.ty(rw.output()).dtype() == Some(DType::F32) && layer_norm(rw, root).is_none());
    let (total, epsilon) = without_epsilon(rw, unviewed(rw, rw.operands(root)[0]));
    let reduction = rw.defining_op(unviewed(rw, total)).matched()?;
    require!(rw.is::<Mean>(reduction) || rw.is::<Sum>(reduction));
    let &[squares, axes] = rw.operands(reduction) else { return Err(Declined::NO_MATCH) };
    let own = sizes(rw, squares)?;
    require!(own.len() <= RANK);
    let x = match rw.producer(unviewed(rw, squares)) {
        Ok(SquaredDifference { lhs, rhs }) => rw.add(Sub::of(lhs, rhs))?,
        Err(_) => Square::base(rw, unviewed(rw, squares)).matched()?,
    };
    require!(!is_scaled(rw, x));
    let x = if sizes(rw, x)? == own { x } else { reshaped(rw, x, &own)? };
    let least = match epsilon {
        Some(Epsilon::Added(number) | Epsilon::Least(number)) => number.sqrt(),
        None => 0.0,
    };

    let magnitudes = rw.add(Abs { x })?;
    let largest = rw.add(ReduceMax { input: magnitudes, axes, keep_dims: true })?;
    let floor = build::scalar(rw, x, least.max(LEAST_HALF))?;
    let peak = rw.add(Maximum { lhs: largest, rhs: floor })?;
    let scaled = rw.add(Div::of(x, peak))?;
    let input = rw.add(Square { x: scaled })?;
    let mut total = match rw.is::<Mean>(reduction) {
        true => rw.add(Mean { input, axes, keep_dims: true })?,
        false => rw.add(Sum { input, axes, keep_dims: true })?,
    };
    if let Some(epsilon) = epsilon {
        let least = build::scalar(rw, x, least)?;
        let ratio = rw.add(Div::of(least, peak))?;
        let share = rw.add(Square { x: ratio })?;
        total = match epsilon {
            Epsilon::Added(_) => rw.add(Add::of(total, share))?,
            Epsilon::Least(_) => rw.add(Maximum { lhs: total, rhs: share })?,
        };
    }
    let result = if rw.is::<Sqrt>(root) {
        let length = rw.add(Sqrt { x: total })?;
        rw.add(Mul::of(length, peak))?
    } else {
        let reciprocal = rw.add(Rsqrt { x: total })?;
        rw.add(Div::of(reciprocal, peak))?
    };
    if rw.ty(result) == rw.ty(rw.output()) {
        rw.replace(result)
    } else {
        replace_reshaped(rw, result)
    }
}

/// Whether `x` is divided by its peak already.
fn is_scaled(ir: &Ir, x: Value) -> bool {
    let largest = || {
        let Div { rhs: peak, .. } = ir.producer(unviewed(ir, x))?;
        let Maximum { lhs, .. } = ir.producer(unviewed(ir, peak))?;
        ir.producer::<ReduceMax>(unviewed(ir, lhs))
    };
    largest().is_some()
}

/// The product that ends a layer norm around `root`, if the delegate has a kernel for that:
/// `d * rsqrt(mean(d²) + e)` with `d = x - mean(x)` along the channels, and no other readers.
fn layer_norm(ir: &Ir, root: OpId) -> Option<Mul> {
    let private = |value: Value| ir.has_one_use(value).then_some(value);
    let averaged = |value| {
        let Mean { input, axes, keep_dims: true } = ir.producer(private(value)?)? else {
            return None;
        };
        let term = ir.ty(input).term().ok()?;
        let axes = term.axes(&ir.term(axes).ok()?.ints().ok()?).ok()?;
        matches!(axes[..], [axis] if axis > 0 && Ok(axis + 1) == term.rank()).then_some(input)
    };
    let Rsqrt { x: shifted } = ir.get(root)?;
    let (variance, Some(Epsilon::Added(_))) = without_epsilon(ir, private(shifted)?) else {
        return None;
    };
    let squares = private(averaged(variance)?)?;
    let deviations = Square::base(ir, squares)?;
    let Sub { lhs: x, rhs: mean, activation: Activation::None } = ir.producer(deviations)? else {
        return None;
    };
    let last = ir.users(private(ir.result(root))?).next()?;
    let is_inside = |reader| reader == last || Some(reader) == ir.defining_op(squares);
    let is_closed = ir.operands(last).contains(&deviations) && ir.users(deviations).all(is_inside);
    ir.get(last).filter(|_| is_closed && averaged(mean) == Some(x))
}

fn without_epsilon(ir: &Ir, value: Value) -> (Value, Option<Epsilon>) {
    let (operands, kind): (_, fn(f64) -> Epsilon) = match (ir.producer(value), ir.producer(value)) {
        (Some(Add { lhs, rhs, activation: Activation::None }), _) => ([lhs, rhs], Epsilon::Added),
        (_, Some(Maximum { lhs, rhs })) => ([lhs, rhs], Epsilon::Least),
        _ => return (value, None),
    };
    let split = |at: usize| Some((operands[1 - at], Some(kind(small_number(ir, operands[at])?))));
    split(1).or_else(|| split(0)).unwrap_or((value, None))
}

/// The number that `value` is or is widened from, if half precision holds it and it is not negative.
fn small_number(ir: &Ir, value: Value) -> Option<f64> {
    let tensor = halves::constant(ir, unviewed(ir, value))
        .filter(|tensor| tensor.len() == 1 && tensor.dtype().is_float());
    tensor?.uniform_value().filter(|number| (0.0..1.0 / LEAST_HALF).contains(number))
}

fn unviewed(ir: &Ir, value: Value) -> Value {
    ir.producer(value).map_or(value, |Reshape { input, .. }| input)
}
