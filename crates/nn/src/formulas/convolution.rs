//! Convolutions, and the patches that they are made of.

use tensorkiln_ir::tensor::{Padding, Window};

use super::*;

/// Correlates `[batch, channels, spatial..]` with `[outputs, channels / groups, taps..]`.
pub fn convolution(
    x: &Term,
    filter: &Term,
    bias: &Option<Term>,
    windows: &[Window],
) -> Result<Term> {
    let last = windows.len() + 1;
    let filter = filter.transpose(&Vec::from_iter((2..=last).chain([1, 0])))?;
    x.with_rank(last + 1)?
        .move_axis(1, last)?
        .convolve(&filter, windows)?
        .plus(bias)?
        .move_axis(last, 1)
}

/// The window of a transposed convolution, seen as a plain one over the dilated input. `crops` are cut off the
/// full result.
pub fn transposed_window(window: Window, taps: Dim, crops: [i64; 2]) -> Result<Window> {
    let reach = (taps.known()? as i64 - 1).saturating_mul(window.dilation as i64);
    let [before, after] = crops.map(|crop| reach.saturating_sub(crop));
    Ok(Window {
        stride: 1,
        input_dilation: window.stride,
        padding: Padding::Explicit(before, after),
        ..window
    })
}

/// The filter of a transposed convolution, seen as a plain one: flipped, with inputs and outputs swapped in each group.
pub fn forward_filter(weight: &Term, groups: i64) -> Result<Term> {
    let reversed = weight.reverse(&Vec::from_iter(2..weight.rank()?))?;
    if groups == 1 {
        return reversed.swapped(0, 1);
    }
    let groups = Dim::from_signed(groups);
    reversed
        .regrouped(0..1, &[groups, weight.dim(0)?.divide(groups.known()?)?])?
        .swapped(1, 2)?
        .merged(0..2)
}

/// Each patch of an image as a column. `along` has the kernel size and the window of each spatial axis.
pub fn im2col(m: &Math, x: &Term, along: &[(i64, Window)], filler: &Term) -> Result<Term> {
    let count = along.len();
    let amounts = along.iter().map(|(taps, window)| window.padding_amounts(1, *taps as usize));
    let amounts = Vec::from_iter([[0, 0]; 2].into_iter().chain(amounts));
    let mut x = m.resolved(&x.pad_or_trim(&amounts, filler)?)?;
    for (axis, &(taps, window)) in along.iter().enumerate().rev() {
        x = windows(m, &x, axis + 2, [taps, window.stride as i64, window.dilation as i64])?;
    }
    let every_other = |first| (0..count).map(move |axis| first + 2 * axis);
    let order = Vec::from_iter([0, 1].into_iter().chain(every_other(3)).chain(every_other(2)));
    x.transpose(&order)?.merged(count + 2..2 * count + 2)?.merged(1..count + 2)
}

/// The adjoint of [`im2col`]: the image of `sizes` in which the patches `x` are summed where they overlap.
pub fn col2im(m: &Math, x: &Term, sizes: &[Dim], along: &[(i64, Window)]) -> Result<Term> {
    let area = Dim::product(sizes);
    let pixels = Term::iota(DType::I32, area)?.reshape(&[&[Dim::ONE; 2], sizes].concat())?;
    let targets = im2col(m, &pixels, along, &pixels.integer(-1))?;
    let taps = targets.dim(1)?;
    let [_, depth, count] = x.dims_array()?;
    let rows = x.regrouped(1..3, &[depth.divide(taps.known()?)?, taps * count])?.move_axis(2, 0)?;
    let zeros = x.literal(0.0).broadcast_to(&[&[area], &rows.dims()?[1..]].concat())?;
    zeros
        .scatter(&targets.flat()?, &rows, Some(Binary::Add))?
        .move_axis(0, 2)?
        .regrouped(2..3, sizes)
}
