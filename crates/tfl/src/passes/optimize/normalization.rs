//! Folds the gain and the offset of a normalization into the float layers that follow it. That comes after
//! quantization, for which they even out the ranges of a layer's inputs.

use std::iter::zip;

use rayon::prelude::*;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{Dim, Tensor, Term};
use tensorkiln_ir::{Value, require, rules};

use super::arithmetic::differences;
use super::layer::Layer;
use super::scales::{scale_last, three_factors};
use super::{dims, is_float, keeps_shape};
use crate::{
    Activation, Add, FullyConnected, Mul, Padding, Square, SquaredDifference, Sub, TransposeConv,
};

/// Folds gains and offsets into the layers that follow them. It does no constant folding, so quantized weights stay as
/// they are.
pub static FOLD_NORMALIZATION: Pass = Pass::new(
    "tfl-fold-normalization",
    Anchor::Function,
    "Fold the gain and offset of a normalization into the float layers that follow",
    |ir, function, _| {
        let rules = rules![
            apply_gain_last,
            fuse_input_shift_into_bias,
            fuse_shared_scale_into_filter,
            square_the_deviations
        ];
        Driver::new(rules).without_folding().run(ir, function)?;
        Ok(())
    },
);

/// `squared_difference(x, m)` becomes `square(x - m)` if `x - m` is computed anyway. XNNPACK is quicker to square that
/// than to subtract again.
fn square_the_deviations(
    rw: &mut Rewriter,
    SquaredDifference { lhs, rhs }: SquaredDifference,
) -> Rewrite {
    require!(is_float(rw, lhs) && rw.constant(rhs).is_none() && differences(rw, lhs, rhs) > 0);
    let x = rw.add(Sub::of(lhs, rhs))?;
    rw.replace_with(Square { x })
}

/// `x * (r * gain)` becomes `(x * r) * gain`, for one `r` per row as in a layer norm. That spares a product as large as
/// `x`, and lets the gain fold into the next layer.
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

/// `layer(x + c, w, b)` becomes `layer(x, w, b + w · c)`, if every user of the sum is such a layer.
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
    let [sums, squares] = weighted_sums(&filter, &shift)?;
    require!(squares.iter().all(|sum| sum.sqrt() <= MAX_CANCELLED));
    layer.shift_bias(rw, &Tensor::vector(filter.dtype(), sums).into())?;
    layer.state.operands[layer.roles.input] = add.lhs;
    rw.replace_with_state(layer.state)
}

/// For each position of the last axis, the sum of `filter * shift` and the sum of its squares. This reads most of a
/// transformer's weights, so it makes one pass and stores no product.
fn weighted_sums(filter: &Term, shift: &Term) -> Result<[Vec<f64>; 2], Declined> {
    let (&channels, leading) = filter.dims()?.split_last().matched()?;
    let (filter, shift) = match shift.dim(-1)? {
        Dim::ONE => (filter.clone(), shift.clone()),
        _ => (filter.mul(shift)?, shift.literal(1.0)),
    };
    let channels = channels.get().filter(|&count| count > 0).matched()?;
    // A filter that repeats one weight can be of any size.
    require!(filter.tensor()?.unrepeated().len().max(1 << 24) >= filter.tensor()?.len());
    let factors = shift.broadcast_to(&[leading, &[Dim::ONE]].concat())?.tensor()?.to_vec::<f64>();
    let slabs = filter.tensor()?.slabs();
    let zeros = || [vec![0.0; channels], vec![0.0; channels]];
    let of_slab = |index| {
        let [mut sums, mut squares] = zeros();
        let starts = (slabs.start(index)..).step_by(channels);
        for (at, row) in zip(starts, slabs.get(index).to_vec::<f32>().chunks(channels)) {
            let factor = factors[at / channels];
            let totals = zip(&mut sums[at % channels..], &mut squares[at % channels..]);
            for ((sum, square), &weight) in zip(totals, row) {
                let product = f64::from(weight) * factor;
                *sum += product;
                *square += product * product;
            }
        }
        [sums, squares]
    };
    // Few parts are held at once. They are added in order, so the bits do not depend on the number of threads.
    let batch = 4 * rayon::current_num_threads();
    let mut totals = zeros();
    for first in (0..slabs.count()).step_by(batch) {
        let indices = first..slabs.count().min(first + batch);
        for part in indices.into_par_iter().map(of_slab).collect::<Vec<_>>() {
            zip(totals.iter_mut().flatten(), part.iter().flatten()).for_each(|(sum, x)| *sum += x);
        }
    }
    Ok(totals)
}

/// `layer(x * c, w)` becomes `layer(x, w * c)`, also if several layers share the product, as the projections of
/// attention do.
fn fuse_shared_scale_into_filter(rw: &mut Rewriter, layer: Layer) -> Rewrite {
    let mul: Mul = rw.producer(layer.input())?;
    check_users(rw, layer.input(), mul.rhs, false)?;
    super::weights::take_input_scale(rw, layer, mul)
}
