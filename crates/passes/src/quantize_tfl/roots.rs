//! Square roots and quotients on integers. Their kernels fail on negative operands, and are imprecise near 0.

use tensorkiln_quantize::{Range, RangeOf};
use tensorkiln_tfl::kernels::Kernel;
use tensorkiln_tfl::target::ethos_u::falls_back_to_cpu;

use super::Rule;
use super::prelude::*;

pub(super) const RULES: &[Rule] = &[&guard_root];

/// The most ops that are followed to show that a tensor is not negative.
const MAX_PROOF: usize = 8;
/// The table of `rsqrt` in 16 bits is good from this segment on.
const FIRST_GOOD_SEGMENT: usize = 8;
/// In 16 bits, a divisor may be this many times smaller than in calibration.
const DIVISOR_ROOM: f32 = 4.0;

/// How many times its least operand the greatest may be, for the table of `rsqrt` to serve. Half of its
/// segments are for negative numbers.
fn max_table_span() -> f32 {
    let segments = Kernel::of(tfl::Rsqrt::def()).and_then(Kernel::table_segments);
    segments.map_or(f32::INFINITY, |count| (count / 2 / FIRST_GOOD_SEGMENT) as f32)
}

/// `x / y` is `x * rsqrt(y)²` if `y` was seen to stay well above 0. Unlike division, that saturates there.
/// `added` gets the ranges in between.
pub(super) fn divide_by_positive(
    rw: &mut Rewriter,
    scheme: Scheme,
    range: RangeOf,
    added: &mut Vec<(Value, Range)>,
) -> Replaced {
    let tfl::Div { lhs, rhs, activation } = integer_root(rw, scheme)?;
    let seen = range(rw, rhs).matched()?;
    let max_span = if scheme.activation_bits() == Some(8) { 16.0 } else { max_table_span() };
    require!(seen.low > 0.0 && seen.low * max_span >= seen.high);
    let x = rw.add(tfl::Relu { x: rhs })?;
    let root = rw.add(tfl::Rsqrt { x })?;
    let rhs = rw.add(tfl::Mul::of(root, root))?;
    // A divisor below all that were seen must not saturate, and 16 bits have steps to spare for that.
    let least =
        if scheme.activation_bits() == Some(8) { seen.low } else { seen.low / DIVISOR_ROOM };
    added.extend([(x, seen.high), (root, least.sqrt().recip()), (rhs, least.recip())].map(up_to));
    finish(rw, tfl::Mul { lhs, rhs, activation })
}

/// For an NPU without roots, `sqrt(x)` becomes `exp(log(x) / 2)`. The logarithm of 0 saturates, at a number whose root
/// is below one step of 8 bits. `added` gets the ranges in between.
pub(super) fn root_by_logarithm(
    rw: &mut Rewriter,
    scheme: Scheme,
    range: RangeOf,
    added: &mut Vec<(Value, Range)>,
) -> Replaced {
    let tfl::Sqrt { x } = integer_root(rw, scheme)?;
    require!(falls_back_to_cpu(rw, rw.root(), scheme.activation_bits().matched()?));
    let seen = range(rw, x).filter(|seen| seen.high > 0.0).matched()?;
    let logarithm = rw.add(tfl::Log { x })?;
    let half = build::scalar(rw, x, 0.5)?;
    let exponent = rw.add(tfl::Mul::of(logarithm, half))?;
    let [low, high] = [seen.low.max(seen.high / 65_536.0), seen.high].map(f32::ln);
    let times = |factor: f32| Range { low: low.min(0.0) * factor, high: high.max(0.0) * factor };
    added.extend([(logarithm, times(1.0)), (exponent, times(0.5))]);
    finish(rw, tfl::Exp { x: exponent })
}

/// In 16 bits `rsqrt(x)` becomes `rsqrt(sqrt(x))²` if `x` comes near 0. The kernel interpolates in a table of 256 even
/// steps, which is far off in the first few. `added` gets the ranges of the intermediates.
pub(super) fn narrow_table(
    rw: &mut Rewriter,
    scheme: Scheme,
    range: RangeOf,
    added: &mut Vec<(Value, Range)>,
) -> Replaced {
    let tfl::Rsqrt { x } = integer_root(rw, scheme)?;
    let (seen, result) = range(rw, x).zip(range(rw, rw.output())).matched()?;
    require!(scheme.activation_bits() == Some(16) && seen.low * max_table_span() < seen.high);
    let root = finish(rw, tfl::Sqrt { x })?;
    require!(!falls_back_to_cpu(rw, rw.defining_op(root).matched()?, 16));
    let half = finish(rw, tfl::Rsqrt { x: root })?;
    added.extend(
        [(root, seen), (half, result)]
            .map(|(value, bounds)| up_to((value, bounds.high.abs().sqrt()))),
    );
    finish(rw, tfl::Mul::of(half, half))
}

/// The range from 0 to `high`, with headroom for what calibration has not seen.
pub(super) fn up_to((value, high): (Value, f32)) -> (Value, Range) {
    (value, Range { low: 0.0, high: high * 1.25 })
}

/// `sqrt(x)` becomes `sqrt(relu(x))`, and `rsqrt` likewise. The kernels for roots fail on a negative operand, which
/// rounding can make of one near 0.
fn guard_root(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let of_reciprocal = integer_root(rw, scheme).map(|tfl::Rsqrt { x }| x);
    let x = of_reciprocal.or_else(|_| integer_root(rw, scheme).map(|tfl::Sqrt { x }| x))?;
    require!(!is_never_negative(rw, x, MAX_PROOF));
    let mut state = rw.state(rw.root());
    state.operands[0] = finish(rw, tfl::Relu { x })?;
    let added = rw.add_state(state);
    Ok(rw.result(added))
}

fn is_never_negative(rw: &Rewriter, value: Value, depth: usize) -> bool {
    let Some(op) = rw.defining_op(value).filter(|_| depth > 0) else { return false };
    let holds = |at: usize| is_never_negative(rw, rw.operands(op)[at], depth - 1);
    let rearranges = matches!(
        Movement::of(rw, op),
        Some(Movement::Reshape | Movement::Transpose | Movement::Broadcast)
    );
    let is_rectified = matches!(Activation::fused_in(rw, op), Activation::Relu | Activation::Relu6);
    match Opcode::of(rw, op) {
        _ if is_rectified || tfl::Square::base(rw, value).is_some() => true,
        _ if let Some(known) = rw.constant(value) => {
            known.to_vec::<f64>().iter().all(|&x| x >= 0.0)
        }
        Some(
            Opcode::Abs
            | Opcode::Exp
            | Opcode::Logistic
            | Opcode::Relu
            | Opcode::Relu6
            | Opcode::Rsqrt
            | Opcode::Softmax
            | Opcode::Sqrt
            | Opcode::SquaredDifference,
        ) => true,
        Some(Opcode::Cast) => rw.ty(rw.operands(op)[0]).dtype() == Some(DType::Bool),
        Some(Opcode::Maximum) => holds(0) || holds(1),
        Some(Opcode::Add | Opcode::Mul | Opcode::Minimum) => holds(0) && holds(1),
        Some(Opcode::Sum | Opcode::Mean | Opcode::ReduceMax) => holds(0),
        _ => rearranges && holds(0),
    }
}
