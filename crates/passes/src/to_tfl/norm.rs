//! LiteRT has no kernel for a normalization, so each gets one spelling: `d * rsqrt(mean(d²) + epsilon)`.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Rewrite, Rewriter};
use tensorkiln_ir::{Location, Op, Value, rules};
use tensorkiln_nn::{self as nn, NormLocations};
use tensorkiln_tfl::target::{Target, Targets};
use tensorkiln_tfl::{self as tfl, build};

use super::layers::require_floats;

/// Gives each norm that spelling with the gain last, which the GPU delegate runs as one kernel in `f32`. Op by op, the
/// squares overflow half precision.
pub(crate) static CANONICALIZE_NORMS: Pass = Pass::new(
    "tfl-canonicalize-norms",
    Anchor::Function,
    "Spell each layer norm in the way for which the GPU delegate has a kernel",
    |ir, function, _| {
        nn::raise_norms(ir, function);
        Driver::new(rules![lower_with_gain_last]).without_folding().run(ir, function)?;
        Ok(())
    },
);

/// Where the gain of a norm is multiplied in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gain {
    /// `d * (factor * gain)`, as the source had it. One op then stands for both, in recipes and statistics.
    InFactor,
    /// `(d * factor) * gain`, which is less work.
    Last,
}

pub(super) fn lower(rw: &mut Rewriter, norm: nn::Norm) -> Rewrite {
    let result = spell(rw, &norm, Gain::InFactor)?;
    rw.replace(result)
}

fn lower_with_gain_last(rw: &mut Rewriter, norm: nn::Norm) -> Rewrite {
    let result = spell(rw, &norm, Gain::Last)?;
    rw.replace(result)
}

fn add_at(rw: &mut Rewriter, location: &Location, op: impl Op) -> Result<Value, Declined> {
    let value = rw.add(op)?;
    rw.locate(value, location);
    Ok(value)
}

/// Adds the first steps of `norm`. Gives its axes as an operand, its mean if it is centered, and `d`.
pub(crate) fn center(
    rw: &mut Rewriter,
    norm: &nn::Norm,
) -> Result<(Value, Option<Value>, Value), Declined> {
    let at = NormLocations::from(rw.location(rw.root()));
    let input = norm.input;
    let like = rw.ty(input).term()?;
    let listed = like.axes(&norm.axes)?;
    let axes = build::axes(rw, &listed)?;
    if !norm.centered {
        return Ok((axes, None, input));
    }
    // Ops that are there already keep their names, by which stored statistics know them.
    let is_mean = |value| {
        rw.producer(value).is_ok_and(|mean: tfl::Mean| {
            let own = rw.known(mean.axes).ok().and_then(|own| like.axes(&own.ints().ok()?).ok());
            mean.input == input && mean.keep_dims && own.as_ref() == Some(&listed)
        })
    };
    let existing = rw.users(input).find_map(|user| {
        let tfl::Sub { lhs, rhs, activation } = rw.get(user)?;
        let is_earlier =
            rw.parent_block(user) == rw.parent_block(rw.root()) && rw.is_before(user, rw.root());
        let fits = lhs == input && activation == tfl::Activation::None && is_mean(rhs);
        (fits && is_earlier).then(|| (rhs, rw.result(user)))
    });
    if let Some((mean, d)) = existing {
        return Ok((axes, Some(mean), d));
    }
    let mean = add_at(rw, &at.mean, tfl::Mean { input, axes, keep_dims: true })?;
    Ok((axes, Some(mean), add_at(rw, &at.deviations, tfl::Sub::of(input, mean))?))
}

/// Adds the ops of `norm`, which the root computes.
pub(crate) fn spell(rw: &mut Rewriter, norm: &nn::Norm, gain: Gain) -> Result<Value, Declined> {
    require_floats(rw)?;
    let at = NormLocations::from(rw.location(rw.root()));
    let x = norm.input;
    let like = rw.ty(x).term()?;
    let (axes, mean, d) = center(rw, norm)?;
    // The quantizer has a better form for rows. Of other norms, it rounds a squared difference only once.
    // An Ethos-U takes several times as long for that op as for a square.
    let squares = match mean.filter(|_| !Targets::of(rw).contains(&Target::EthosU)) {
        Some(mean) if like.axes(&norm.axes)? != [like.axis(-1)?] && like.rank()? <= 4 => {
            add_at(rw, &at.squares, tfl::SquaredDifference { lhs: x, rhs: mean })?
        }
        _ => add_at(rw, &at.squares, tfl::Square { x: d })?,
    };
    let variance = add_at(rw, &at.variance, tfl::Mean { input: squares, axes, keep_dims: true })?;
    let epsilon = build::scalar(rw, x, norm.epsilon.into())?;
    let padded = add_at(rw, &at.padded, tfl::Add::of(variance, epsilon))?;
    let mut factor = add_at(rw, &at.factor, tfl::Rsqrt { x: padded })?;
    if let Some(gain) = norm.gain.filter(|_| gain == Gain::InFactor) {
        factor = add_at(rw, &at.factor, tfl::Mul::of(factor, gain))?;
    }
    let mut y = add_at(rw, &at.result, tfl::Mul::of(d, factor))?;
    if let Some(gain) = norm.gain.filter(|_| gain == Gain::Last) {
        y = add_at(rw, &at.result, tfl::Mul::of(y, gain))?;
    }
    norm.offset.map_or(Ok(y), |offset| add_at(rw, &at.result, tfl::Add::of(y, offset)))
}
