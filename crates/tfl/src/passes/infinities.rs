//! Preserves the infinities and NaNs that a model tests for. A forward data-flow analysis finds where they may arise,
//! and a backward one which ops lead to a test.
//!
//! LiteRT's arithmetic clamps an infinity to the greatest float, even without an activation. Its
//! extrema and XNNPACK's `exp` and `log` drop a NaN, and XNNPACK's `rsqrt(0)` is one. Its `log` of an
//! infinity is finite on most processors. That matters once a model asks `is_inf`, `is_finite` or
//! `is_nan`, so only the ops that lead to such a test are corrected.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Declined, Lowering, Matched, Rewriter};
use tensorkiln_ir::tensor::{Binary, Comparison, DType, Term};
use tensorkiln_ir::{Ir, OpId, Owner, Use, Value};

use super::optimize::is_float;
use crate::builtin::Opcode;
use crate::kernels::{Fusion, Kernel};
use crate::{Add, Log, LogicalOr, NotEqual, Rsqrt, SelectV2, Sub, TARGET, Weighted};

/// Corrects the ops whose kernels would hide an infinity or a NaN from a test for one.
pub static KEEP_INFINITIES: Pass = Pass::new(
    "tfl-keep-infinities",
    Anchor::Function,
    "Restore the infinities and NaNs that kernels lose, where the model tests for them",
    run,
);

/// Corrects a `log` between the inputs and an output. Its kernel gives about 88 for an infinity, which the caller would
/// take for a result. It is not for a model that will be quantized: integers hold no infinity, and the selection would
/// tie the scales of both sides.
pub static GUARD_LOGARITHMS: Pass = Pass::new(
    "tfl-guard-logarithms",
    Anchor::Function,
    "Let an input's infinity or NaN through a logarithm that is returned",
    guard_logarithms,
);

/// How many ops back a divisor is searched for the constant that keeps it from 0.
const MAX_GUARD_DEPTH: usize = 4;
/// A larger constant is taken for weights, which are finite.
const MAX_MASK_ELEMENTS: usize = 1 << 24;

/// Why a value may be extreme. Of several reasons, the last one here counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    /// Only by overflow, as after a layer.
    Overflow,
    /// The caller may pass anything.
    Input,
    /// A pole, such as that of a quotient, or an infinite constant.
    Pole,
    /// A constant holds the greatest float itself, so that stands for no infinity here.
    Mask,
}

/// How a test sees a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Observation {
    /// An infinity then matters only if arithmetic may turn it into a NaN.
    is_for_nan: bool,
    /// Whether no op that clamps, and no softmax, lies between.
    is_direct: bool,
}

impl Observation {
    fn needs_infinity(self, origin: Origin) -> bool {
        match (self.is_for_nan, self.is_direct) {
            (false, true) => origin != Origin::Mask,
            (false, false) => matches!(origin, Origin::Input | Origin::Pole),
            (true, true) => false,
            (true, false) => origin == Origin::Pole,
        }
    }
}

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let ops = ir.walk(function);
    let mut pending: Vec<_> = ops.iter().filter_map(|&op| tested(ir, op)).collect();
    if pending.is_empty() {
        return Ok(());
    }
    let origins = origins(ir, &ops);
    let mut seen = FxHashSet::default();
    // Each op on the way, and whether its infinities are needed.
    let mut observed = FxHashMap::<OpId, bool>::default();
    while let Some((value, mut observation)) = pending.pop() {
        let Owner::Result(op, index) = ir.owner(value) else { continue };
        if !is_float(ir, value) || is_softmax_shift(ir, op) || !seen.insert((value, observation)) {
            continue;
        }
        *observed.entry(op).or_default() |=
            clamps(ir, op) && observation.needs_infinity(origins[&value]);
        observation.is_direct &= !clamps(ir, op) && !is_softmax(ir, op);
        let sources = match ir.flow_of(op, index) {
            Some([sources, _]) => sources,
            None if is_layer(ir, op) => Vec::new(),
            None => ir.operands(op).to_vec(),
        };
        pending.extend(sources.into_iter().map(|source| (source, observation)));
    }
    for op in ops {
        let Some(&needs_infinity) = observed.get(&op) else { continue };
        let may_see_nan = matches!(origins[&ir.result(op)], Origin::Input | Origin::Pole);
        correct(ir, op, needs_infinity, may_see_nan);
    }
    Ok(())
}

fn guard_logarithms(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let outputs = ir.body(function).map_or(&[][..], |body| ir.yielded(body));
    let sides = |&output: &Value| match ir.producer(output) {
        Some(SelectV2 { x, y, .. }) => [x, y],
        None => [output; 2],
    };
    let returned = FxHashSet::from_iter(outputs.iter().flat_map(sides));
    let ops = ir.walk(function);
    let is_returned = |&op: &OpId| ir.is::<Log>(op) && returned.contains(&ir.result(op));
    let logarithms = Vec::from_iter(ops.iter().copied().filter(is_returned));
    if !logarithms.is_empty() {
        let origins = origins(ir, &ops);
        for op in logarithms {
            if origins.get(&ir.operands(op)[0]) == Some(&Origin::Input) {
                correct(ir, op, false, true);
            }
        }
    }
    Ok(())
}

fn correct(ir: &mut Ir, op: OpId, needs_infinity: bool, may_see_nan: bool) {
    let uses: Vec<Use> = ir.uses(ir.result(op)).collect();
    let Some(next) = ir.next_op(op) else { return };
    let build = |rw: &mut Rewriter| corrected(rw, op, needs_infinity, may_see_nan);
    if let Ok(corrected) = Rewriter::before(ir, next, build) {
        uses.into_iter().for_each(|used| ir.set_operand(used, corrected));
    }
}

/// The value that `op` tests, if it compares one with an infinity or with itself.
fn tested(ir: &Ir, op: OpId) -> Option<(Value, Observation)> {
    let &[lhs, rhs] = ir.operands(op) else { return None };
    if ir.is::<NotEqual>(op) && lhs == rhs {
        let is_guard = !ir.users(ir.result(op)).all(|user| only_propagates_nan(ir, user, lhs));
        return is_guard.then_some((lhs, Observation { is_for_nan: true, is_direct: true }));
    }
    let is_infinite =
        |value| is_float(ir, value) && number(ir, value).is_some_and(f64::is_infinite);
    let compares = ir.def(op).is_in(&crate::DIALECT)
        && ir.results(op).first().is_some_and(|&flags| ir.ty(flags).dtype() == Some(DType::Bool));
    let (value, _) =
        [(lhs, rhs), (rhs, lhs)].into_iter().find(|pair| compares && is_infinite(pair.1))?;
    Some((value, Observation { is_for_nan: false, is_direct: true }))
}

/// Whether `op` uses the test of `x` as a maximum does, in `x > y or is_nan(x)`, or as `logaddexp(a, b)`
/// does, in `where(is_nan(a - b), a + b, ..)`. Neither is a guard.
fn only_propagates_nan(ir: &Ir, op: OpId, x: Value) -> bool {
    if let Some(SelectV2 { x: chosen, .. }) = ir.get(op) {
        let tested = ir.producer(x).map_or(x, |difference: Sub| difference.lhs);
        return chosen == x || ir.producer(chosen).is_some_and(|sum: Add| sum.lhs == tested);
    }
    let ordering = ir.get(op).and_then(|either: LogicalOr| ir.defining_op(either.lhs));
    ordering.is_some_and(|ordering| {
        matches!(Opcode::of(ir, ordering), Some(Opcode::Greater | Opcode::Less))
    })
}

/// A log-sum-exp tests the maximum that it subtracts, and does as well with a clamped one.
fn is_softmax_shift(ir: &Ir, op: OpId) -> bool {
    let shifts = |logits: Value| {
        ir.users(logits).any(|user| ir.get(user).is_some_and(|sub: Sub| sub.lhs == logits))
    };
    ir.get(op).is_some_and(|max: crate::ReduceMax| shifts(max.input))
}

fn origins(ir: &Ir, ops: &[OpId]) -> FxHashMap<Value, Origin> {
    let mut origins = FxHashMap::default();
    for &op in ops {
        let of_operand = |operand: &Value| {
            of_constant(ir, *operand)
                .or(origins.get(operand).copied())
                .filter(|_| is_float(ir, *operand))
        };
        let origin = if is_layer(ir, op) {
            Origin::Overflow
        } else if !ir.regions(op).is_empty() || ir.is::<crate::ReadVariable>(op) {
            Origin::Input
        } else {
            let own = if has_pole(ir, op) { Origin::Pole } else { Origin::Overflow };
            ir.operands(op).iter().filter_map(of_operand).fold(own, Origin::max)
        };
        origins.extend(ir.defined_by(op).into_iter().map(|value| (value, origin)));
    }
    origins
}

fn of_constant(ir: &Ir, value: Value) -> Option<Origin> {
    let distinct = ir.constant(value).filter(|_| is_float(ir, value))?.unrepeated();
    let origin = |element: f32| match element.abs() {
        f32::MAX => Origin::Mask,
        f32::INFINITY => Origin::Pole,
        _ => Origin::Overflow,
    };
    (distinct.len() <= MAX_MASK_ELEMENTS)
        .then(|| distinct.to_vec().into_iter().map(origin).max())?
}

fn has_pole(ir: &Ir, op: OpId) -> bool {
    match (Opcode::of(ir, op), ir.operands(op)) {
        (Some(Opcode::Div), &[_, x]) | (Some(Opcode::Rsqrt | Opcode::Log), &[x]) => {
            !is_guarded(ir, x, MAX_GUARD_DEPTH)
        }
        (code, _) => matches!(code, Some(Opcode::Exp | Opcode::Pow)),
    }
}

/// Whether the model keeps `x` from 0, as it does a variance by its epsilon.
fn is_guarded(ir: &Ir, x: Value, depth: usize) -> bool {
    if let Some(known) = ir.constant(x) {
        return !known.unrepeated().to_vec::<f64>().contains(&0.0);
    }
    let Some(op) = ir.defining_op(x).filter(|_| depth > 0) else { return false };
    let is_positive = |&operand: &Value| number(ir, operand).is_some_and(|number| number > 0.0);
    match Opcode::of(ir, op) {
        Some(Opcode::Add | Opcode::Maximum) => ir.operands(op).iter().any(is_positive),
        Some(Opcode::Sqrt | Opcode::Reshape) => is_guarded(ir, ir.operands(op)[0], depth - 1),
        _ => false,
    }
}

fn number(ir: &Ir, value: Value) -> Option<f64> {
    ir.constant(value)?.uniform_value()
}

fn is_softmax(ir: &Ir, op: OpId) -> bool {
    matches!(Opcode::of(ir, op), Some(Opcode::Softmax | Opcode::LogSoftmax))
}

fn is_layer(ir: &Ir, op: OpId) -> bool {
    ir.def(op).get::<Weighted>().is_some() || ir.is::<crate::BatchMatMul>(op)
}

/// A reduction to an extremum starts from the opposite finite one.
fn clamps(ir: &Ir, op: OpId) -> bool {
    Kernel::fusion(ir, op) == Some(Fusion::Clamp)
        || matches!(Opcode::of(ir, op), Some(Opcode::ReduceMax | Opcode::ReduceMin))
}

/// What to use in place of the result of `op`.
fn corrected(
    rw: &mut Rewriter,
    op: OpId,
    needs_infinity: bool,
    may_see_nan: bool,
) -> Result<Value, Declined> {
    let result = Some(rw.result(op)).filter(|&result| rw.ty(result).dtype() == Some(DType::F32));
    let result = result.matched()?;
    let l = &mut Lowering::new(rw, &TARGET);
    if let Some(Rsqrt { x }) = l.get(op).filter(|_| has_pole(l, op)) {
        let x = l.trace(x)?;
        return l.write(&x.binary(Binary::Pow, &x.literal(-0.5))?);
    }
    let mut y = l.trace(result)?;
    if let Some(Log { x }) = l.get(op) {
        // An infinity and a NaN are their own logarithms.
        let x = l.trace(x)?;
        let is_finite = x.compare(Comparison::LessEqual, &x.literal(f32::MAX.into()))?;
        return l.write(&is_finite.select(&y, &x)?);
    }
    if needs_infinity {
        for (relation, sign) in [(Comparison::GreaterEqual, 1.0), (Comparison::LessEqual, -1.0)] {
            let is_clamped = y.compare(relation, &y.literal(sign * f64::from(f32::MAX)))?;
            y = is_clamped.select(&y.literal(sign * f64::INFINITY), &y)?;
        }
    }
    if may_see_nan {
        for flags in dropped_nans(l, op)? {
            y = flags.select(&y.literal(f64::NAN), &y)?;
        }
    }
    l.write(&y)
}

/// Where the result of `op` is a NaN that its kernel may drop.
fn dropped_nans(l: &mut Lowering, op: OpId) -> Result<Vec<Term>, Declined> {
    let operands = l.operands(op).to_vec();
    match Opcode::of(l, op) {
        // An infinite bound is dropped later.
        _ if operands.iter().any(|&x| number(l, x).is_some_and(f64::is_infinite)) => Ok(Vec::new()),
        Some(Opcode::Exp | Opcode::Maximum | Opcode::Minimum) => {
            let computed =
                Vec::from_iter(operands.into_iter().filter(|&x| l.constant(x).is_none()));
            computed.into_iter().map(|x| Ok(l.trace(x)?.is_nan()?)).collect()
        }
        _ if is_softmax(l, op) => {
            let x = l.trace(operands[0])?;
            let is = |relation, bound| x.compare(relation, &x.literal(bound));
            let last = [x.axis(-1)?];
            let is_spoilt =
                x.is_nan()?.binary(Binary::Or, &is(Comparison::Equal, f64::INFINITY)?)?;
            let is_masked = is(Comparison::Equal, f64::NEG_INFINITY)?;
            Ok(vec![
                is_spoilt.reduce(Binary::Or, &last, true)?,
                is_masked.reduce(Binary::And, &last, true)?,
            ])
        }
        Some(Opcode::ReduceMax | Opcode::ReduceMin) => {
            let x = l.trace(operands[0])?;
            let axes = x.axes(&l.term(operands[1])?.ints()?)?;
            let keeps_axes = l.attrs(op).get("keep_dims") == Some(true);
            Ok(vec![x.is_nan()?.reduce(Binary::Or, &axes, keeps_axes)?])
        }
        _ => Ok(Vec::new()),
    }
}
