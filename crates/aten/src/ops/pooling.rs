//! Pooling along the last `spatial` axes.

use std::ops::Range;

use tensorkiln_ir::tensor::{Padding, Window};

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Layer)];
    /// The second result has the position of each maximum in its plane.
    MaxPool "max_pool"(x: Num) {
        spatial: i64, kernel_size: Ints, stride: Ints = Ints::default(), padding: Ints = Ints::default(),
        dilation: Ints = Ints::default(), ceil_mode: bool = false,
    } = {
        let slides = slides(x, spatial, [&kernel_size, &stride, &padding, &dilation], ceil_mode)?;
        let mut results = vec![pool(x, &slides, Binary::Max)?];
        if has_result(m, 1) {
            results.push(max_pool_indices(x, &slides)?);
        }
        Ok(results)
    };
    AvgPool "avg_pool"(x: Num) {
        spatial: i64, kernel_size: Ints, stride: Ints = Ints::default(), padding: Ints = Ints::default(),
        ceil_mode: bool = false, count_include_pad: bool = true, divisor_override: Option<i64>,
    } = {
        let slides = slides(x, spatial, [&kernel_size, &stride, &padding, &Ints::default()], ceil_mode)?;
        let sums = pool(x, &slides, Binary::Add)?;
        let divisor = match divisor_override {
            Some(divisor) => x.literal(divisor as f64),
            None => pooled_counts(m, x, &slides, count_include_pad)?,
        };
        sums.div(&divisor)
    };
    AdaptiveAvgPool "adaptive_avg_pool"(x: Num, output_size) { spatial: i64 } = {
        let axes = adaptive_axes(x, output_size, spatial)?;
        if axes.iter().all(|&(_, size)| size == Dim::ONE) {
            x.mean(&Vec::from_iter(axes.iter().map(|&(axis, _)| axis)), true)
        } else if let Some(slides) = dividing(x, &axes) {
            let count = slides.iter().map(|slide| slide.length() as f64).product();
            pool(x, &slides, Binary::Add)?.div(&x.literal(count))
        } else {
            axes.iter().rev().try_fold(x.clone(), |x, &(axis, size)| adaptive_mean(&x, axis, size))
        }
    };
    /// The second result has the position of each maximum in its plane.
    AdaptiveMaxPool "adaptive_max_pool"(x: Num, output_size) { spatial: i64 } = {
        let axes = adaptive_axes(x, output_size, spatial)?;
        let taps = |&(axis, size): &(usize, Dim)| adaptive_taps(x.dims()?[axis].known()?, size.known()?);
        let mut results = vec![if axes.iter().all(|&(_, size)| size == Dim::ONE) {
            x.reduce(Binary::Max, &Vec::from_iter(axes.iter().map(|&(axis, _)| axis)), true)?
        } else if let Some(slides) = dividing(x, &axes) {
            pool(x, &slides, Binary::Max)?
        } else {
            axes.iter().try_fold(x.clone(), |x, entry| {
                x.gather(&taps(entry)?, entry.0, 0)?.reduce(Binary::Max, &[entry.0 + 1], false)
            })?
        }];
        if has_result(m, 1) {
            results.push(positions_of_maxima(x, axes.iter().map(taps).collect::<Result<_>>()?)?);
        }
        Ok(results)
    };
}

fn spatial_axes(x: &Term, spatial: i64) -> Result<Range<usize>> {
    ensure!((1..=3).contains(&spatial), "pooling takes one to three axes");
    Ok(x.axis(-spatial)?..x.rank()?)
}

fn slides(
    x: &Term,
    spatial: i64,
    [kernel, stride, padding, dilation]: [&Ints; 4],
    ceil_mode: bool,
) -> Result<Vec<Slide>> {
    let axes = spatial_axes(x, spatial)?;
    let lengths = kernel.each(axes.len(), 1)?;
    let strides = if stride.is_empty() { lengths.clone() } else { stride.each(axes.len(), 1)? };
    let amounts = padding.each(axes.len(), 0)?;
    let dilations = dilation.each(axes.len(), 1)?;
    let slide = |(at, axis): (usize, usize)| {
        let window =
            Window::new(strides[at], dilations[at], Padding::Explicit(amounts[at], amounts[at]))?;
        Slide::new(x, axis, lengths[at] as usize, window, ceil_mode)
    };
    axes.enumerate().map(slide).collect()
}

/// The windows of adaptive pooling, if the new sizes divide the old ones.
fn dividing(x: &Term, axes: &[(usize, Dim)]) -> Option<Vec<Slide>> {
    let slide = |&(axis, size): &(usize, Dim)| {
        let length = x.dims().ok()?[axis].divide(size.get()?).ok()?.get()?;
        Slide::new(x, axis, length, Window::new(length as i64, 1, Padding::Valid).ok()?, false).ok()
    };
    axes.iter().map(slide).collect()
}

/// Each pooled axis, with its new size.
fn adaptive_axes(x: &Term, sizes: &Term, spatial: i64) -> Result<Vec<(usize, Dim)>> {
    let axes = spatial_axes(x, spatial)?;
    let sizes = sizes.to_dims()?;
    ensure!([1, axes.len()].contains(&sizes.len()), "each axis needs a size");
    Ok(axes.zip(sizes.into_iter().cycle()).collect())
}

fn adaptive_taps(from: usize, to: usize) -> Result<Term> {
    ensure!((1..1 << 26).contains(&from) && to > 0, "cannot pool {from} elements to {to}");
    let longest = from.div_ceil(to) + 1;
    let [from, to] = [from, to].map(|size| size as i64);
    index_table(to as usize, longest, |position, tap| {
        (position * from / to + tap).min(((position + 1) * from - 1) / to)
    })
}

/// Element `j` is in window `i` if `[j, j + 1) / from` overlaps `[i, i + 1) / to`.
fn adaptive_mean(x: &Term, axis: usize, to: Dim) -> Result<Term> {
    let from = x.dims()?[axis];
    if from == to && to.is_known() {
        return Ok(x.clone());
    }
    let [old, new] = [from, to].map(|size| Term::of_size(DType::I32, size));
    resampled(x, axis, to, || {
        let starts = Term::positions(DType::I32, to, 0, 2)?.mul(&old)?;
        let gaps = Term::iota(DType::I32, from)?.mul(&new)?.sub(&starts)?;
        let is_inside =
            gaps.compare(Comparison::Less, &old)?.and(&gaps.add(&new)?.is_above(0.0)?)?;
        is_inside.convert(x.dtype())
    })
}
