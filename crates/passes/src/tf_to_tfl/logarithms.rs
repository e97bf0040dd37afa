//! `log1p` and softplus. LiteRT has only `log`, and `log(1 + x)` loses the digits of a small `x`. The
//! definitions keep them but take many ops, so the form follows from what the result is used for.

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::{Ir, Use, ops};

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    rules![lower_log1p, lower_softplus]
}

/// How many ops far, and to how many users of each, a result is followed.
const REACH: usize = 5;
const MAX_USERS: usize = 6;
/// A bound on the absolute error of `log(logistic(x))` for `x ≥ 0`.
const KERNEL_ERROR: f64 = 2e-7;

const MAGNIFY: OpList =
    ops![tf::Log, tf::Sqrt, tf::Rsqrt, tf::Reciprocal, tf::Inv, tf::Lgamma, tf::Digamma];
/// These magnify only their second operand.
const MAGNIFY_SECOND: OpList = ops![tf::Div, tf::RealDiv, tf::DivNoNan, tf::Xlogy, tf::Xdivy];
#[rustfmt::skip]
const ABSORB: OpList = ops![
    tf::MatMul, tf::BatchMatMulV2, tf::Einsum, tf::Conv2D, tf::Conv3D, tf::DepthwiseConv2dNative,
    tf::Conv2DBackpropInput, tf::FusedBatchNormV3, tf::Shape,
];

/// How much the digits of a tiny result matter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tail {
    /// A layer adds it to larger numbers.
    Absorbed,
    /// The caller may see it.
    Visible,
    /// A logarithm, a root or a quotient makes a large number of it.
    Magnified,
}

impl Tail {
    fn of(ir: &Ir, value: Value, reach: usize) -> Self {
        let crowded = ir.uses(value).nth(MAX_USERS).map(|_| Self::Visible);
        let each = ir.uses(value).take(MAX_USERS).map(|used| Self::at(ir, used, reach));
        each.chain(crowded).max().unwrap_or(Self::Absorbed)
    }

    fn at(ir: &Ir, used: Use, reach: usize) -> Self {
        let results = ir.results(used.user);
        let is = |kinds| ir.is_any(used.user, kinds);
        if is(MAGNIFY)
            || is(ops![tf::Pow]) && used.index() == 0
            || is(MAGNIFY_SECOND) && used.index() == 1
        {
            Self::Magnified
        } else if is(ABSORB) {
            Self::Absorbed
        } else if reach == 0 || results.is_empty() || !ir.regions(used.user).is_empty() {
            Self::Visible
        } else {
            let each = results.iter().map(|&result| Self::of(ir, result, reach - 1));
            each.fold(Self::Absorbed, Self::max)
        }
    }
}

/// `log1p(x)` becomes `log(1 + x)` where only layers consume it, which absorb the error near 0.
fn lower_log1p(rw: &mut Rewriter, tf::Log1p { x }: tf::Log1p) -> Rewrite {
    require!(Tail::of(rw, rw.output(), REACH) == Tail::Absorbed);
    let one = build::scalar(rw, x, 1.0)?;
    let sum = rw.add(tfl::Add::of(x, one))?;
    rw.replace_with(tfl::Log { x: sum })
}

/// `softplus(x)` becomes `relu(x) - log(logistic(|x|))`, in which nothing overflows.
fn lower_softplus(rw: &mut Rewriter, tf::Softplus { x }: tf::Softplus) -> Rewrite {
    let tail = Tail::of(rw, rw.output(), REACH);
    require!(tail != Tail::Magnified);
    let magnitude = rw.add(tfl::Abs { x })?;
    let near_one = rw.add(tfl::Logistic { x: magnitude })?;
    let log = rw.add(tfl::Log { x: near_one })?;
    if tail == Tail::Absorbed {
        let positive = rw.add(tfl::Relu { x })?;
        return rw.replace_with(tfl::Sub::of(positive, log));
    }
    // The logistic function is a lower bound that is tight in the tail. The difference is made to
    // err downwards, so the greater of the two is the better, and has three digits everywhere.
    let bias = build::scalar(rw, x, -KERNEL_ERROR)?;
    let positive = rw.add(tfl::Maximum { lhs: x, rhs: bias })?;
    let lhs = rw.add(tfl::Sub::of(positive, log))?;
    let rhs = rw.add(tfl::Logistic { x })?;
    rw.replace_with(tfl::Maximum { lhs, rhs })
}
