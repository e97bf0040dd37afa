//! Folds the scale and the shift of a normalization into the layers that follow it, and brings
//! a layer norm to the one spelling for which the GPU delegate has a kernel.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{Binary, Dim, Term, sparingly};
use tensorkiln_ir::{Value, require, rules};

use super::layer::Layer;
use super::scales::{scale_last, three_factors};
use super::statistics::{self, differences};
use super::{dims, is_float, keeps_shape};
use crate::{
    Activation, Add, Div, FullyConnected, Mean, Mul, Padding, Rsqrt, Sqrt, Square,
    SquaredDifference, Sub, TransposeConv,
};

/// Spells each layer norm as `d * rsqrt(mean(d²) + epsilon)` with `d = x - mean(x)`, and then its gain.
/// The GPU delegate runs that as one kernel in `f32`. Op by op, the squares overflow half precision.
pub static CANONICALIZE_NORMS: Pass = Pass::new(
    "tfl-canonicalize-norms",
    Anchor::Function,
    "Spell each layer norm in the way for which the GPU delegate has a kernel",
    |ir, function, _| {
        let own = rules![apply_gain_last, multiply_by_reciprocal_deviation, square_each_row];
        Driver::new(statistics::rules().into_iter().chain(own))
            .without_folding()
            .run(ir, function)?;
        Ok(())
    },
);

pub(super) fn rules() -> Vec<Rule> {
    rules![
        apply_gain_last,
        fuse_input_shift_into_bias,
        fuse_shared_scale_into_filter,
        square_the_deviations
    ]
}

/// They are needed anyway, and XNNPACK is quicker to square them than to subtract again.
fn square_the_deviations(
    rw: &mut Rewriter,
    SquaredDifference { lhs, rhs }: SquaredDifference,
) -> Rewrite {
    require!(is_float(rw, lhs) && rw.constant(rhs).is_none() && differences(rw, lhs, rhs) > 0);
    let x = rw.add(Sub::of(lhs, rhs))?;
    rw.replace_with(Square { x })
}

/// Other norms keep their squared difference, which the quantizer rounds only once.
fn square_each_row(rw: &mut Rewriter, difference: SquaredDifference) -> Rewrite {
    require!(is_row_mean(rw, difference.rhs));
    square_the_deviations(rw, difference)
}

/// `d / sqrt(variance + epsilon)`.
fn multiply_by_reciprocal_deviation(rw: &mut Rewriter, div: Div) -> Rewrite {
    let Sqrt { x } = rw.single_use_producer(div.rhs)?;
    let shifted: Add = rw.producer(x)?;
    require!(is_float(rw, x) && is_row_mean(rw, shifted.lhs));
    require!(is_row_mean(rw, rw.producer::<Sub>(div.lhs)?.rhs));
    let rhs = rw.add(Rsqrt { x })?;
    rw.replace_with(Mul { lhs: div.lhs, rhs, activation: div.activation })
}

/// Whether `value` is a mean along the last axis alone.
fn is_row_mean(rw: &Rewriter, value: Value) -> bool {
    let Ok(Mean { input, .. }) = rw.producer(value) else { return false };
    let (Ok(rows), Ok(means)) = (dims(rw, input), dims(rw, value)) else { return false };
    rows.split_last().is_some_and(|(_, leading)| means.split_last() == Some((&Dim::ONE, leading)))
}

/// A layer norm multiplies a number per row by its gain, which only makes that as large as the rows.
fn apply_gain_last(rw: &mut Rewriter, outer: Mul) -> Rewrite {
    let factors @ [rows, per_row, gain] = three_factors(rw, &outer)?;
    let rows = dims(rw, rows)?;
    let per_row = dims(rw, per_row)?;
    let gain = dims(rw, gain)?;
    let channels = *rows.last().filter(|&&size| size != Dim::ONE).matched()?;
    require!(per_row.split_last() == Some((&Dim::ONE, &rows[..rows.len() - 1])));
    require!(gain.last() == Some(&channels) && Dim::product(gain) == channels);
    scale_last(rw, outer, factors)
}

/// Whether each weight meets an element of the input for each result, and never padding.
fn sees_only_input(rw: &Rewriter, layer: &Layer) -> bool {
    let is_pointwise = matches!(dims(rw, layer.filter()), Ok([_, Dim::ONE, Dim::ONE, _]));
    let is_unpadded = is_pointwise || layer.state.attrs.get("padding") == Some(Padding::Valid);
    layer.is::<FullyConnected>() || is_unpadded && !layer.is::<TransposeConv>()
}

/// Declines unless all users of `input` are layers that can take `constant` into their weights.
fn check_users(rw: &Rewriter, input: Value, constant: Value, shifts: bool) -> Result<(), Declined> {
    let takes = |layer: &Layer| {
        layer.is_editable(rw)
            && layer.per_input_channel(rw, constant).is_ok()
            && (!shifts || sees_only_input(rw, layer))
    };
    require!(is_float(rw, input) && Layer::all_taking(rw, input).matched()?.iter().all(takes));
    Ok(())
}

fn fuse_input_shift_into_bias(rw: &mut Rewriter, mut layer: Layer) -> Rewrite {
    /// The products that now cancel in the layer's sum leave an error of this times 2⁻²⁴ or so.
    const MAX_CANCELLED: f64 = 16.0;
    let add: Add = rw.producer(layer.input())?;
    require!(add.activation == Activation::None && keeps_shape(rw, add.lhs, add.rhs));
    check_users(rw, layer.input(), add.rhs, true)?;
    let filter = rw.known(layer.filter())?;
    let shift = layer.per_input_channel(rw, add.rhs)?;
    // With the channels last, weights mostly lie as their source stores them.
    let last = filter.rank()? - 1;
    let stored = |term: &Term| term.move_axis(layer.roles.channel_axis, last);
    let filter = stored(&filter)?;
    let shift = stored(&shift.spread(&[last], last + 1)?)?;
    let sum = |terms: Term| terms.reduce(Binary::Add, &Vec::from_iter(0..last), false);
    let squares = sparingly(|| sum(filter.mul(&shift)?.square()?))?.tensor()?.to_vec::<f64>();
    require!(squares.iter().all(|sum| sum.sqrt() <= MAX_CANCELLED));
    layer.shift_bias(rw, &sum(filter.mul(&shift)?)?.computed())?;
    layer.state.operands[layer.roles.input] = add.lhs;
    rw.replace_with_state(layer.state)
}

/// Queries, keys and values share their input.
fn fuse_shared_scale_into_filter(rw: &mut Rewriter, layer: Layer) -> Rewrite {
    let mul: Mul = rw.producer(layer.input())?;
    check_users(rw, layer.input(), mul.rhs, false)?;
    super::weights::take_input_scale(rw, layer, mul)
}
