//! Pooling along the last `spatial` axes.

use std::ops::Range;

use tensorkiln_ir::tensor::{Contraction, Extreme, Padding, Window};

use super::prelude::*;

/// The tables of adaptive windows, and those for the positions of maxima, are built eagerly.
const MAX_TABLE: usize = 1 << 26;

aten_ops! { OPS, m, #[op(pure, with = Role::Layer)];
    /// The second result has the position of each maximum in its plane.
    MaxPool "max_pool"(x: Num) {
        spatial: i64, kernel_size: Ints, stride: Ints = Ints::default(), padding: Ints = Ints::default(),
        dilation: Ints = Ints::default(), ceil_mode: bool = false,
    } = {
        let slides = Slide::each(x, spatial, [&kernel_size, &stride, &padding, &dilation], ceil_mode)?;
        let mut results = vec![slides.iter().try_fold(x.clone(), |x, slide| slide.apply(&x, Binary::Max))?];
        if wants(m, 1) {
            results.push(positions_of_maxima(x, slides.iter().map(|slide| slide.taps(x)).collect::<Result<_>>()?)?);
        }
        Ok(results)
    };
    AvgPool "avg_pool"(x: Num) {
        spatial: i64, kernel_size: Ints, stride: Ints = Ints::default(), padding: Ints = Ints::default(),
        ceil_mode: bool = false, count_include_pad: bool = true, divisor_override: Option<i64>,
    } = {
        let slides = Slide::each(x, spatial, [&kernel_size, &stride, &padding, &Ints::default()], ceil_mode)?;
        let sums = slides.iter().try_fold(x.clone(), |x, slide| slide.apply(&x, Binary::Add))?;
        let divisor = match divisor_override {
            Some(divisor) => x.literal(divisor as f64),
            None => slides.iter().try_fold(x.literal(1.0), |all, slide| all.mul(&slide.counts(m, x, count_include_pad)?))?,
        };
        sums.div(&divisor)
    };
    AdaptiveAvgPool "adaptive_avg_pool"(x: Num, output_size) { spatial: i64 } = {
        let axes = adaptive_axes(x, output_size, spatial)?;
        if axes.iter().all(|&(_, size)| size == Dim::ONE) {
            x.mean(&Vec::from_iter(axes.iter().map(|&(axis, _)| axis)), true)
        } else if let Some(slides) = Slide::dividing(x, &axes) {
            let count = slides.iter().map(|slide| slide.length as f64).product();
            slides.iter().try_fold(x.clone(), |x, slide| slide.apply(&x, Binary::Add))?.div(&x.literal(count))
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
        } else if let Some(slides) = Slide::dividing(x, &axes) {
            slides.iter().try_fold(x.clone(), |x, slide| slide.apply(&x, Binary::Max))?
        } else {
            axes.iter().try_fold(x.clone(), |x, entry| {
                x.gather(&taps(entry)?, entry.0, 0)?.reduce(Binary::Max, &[entry.0 + 1], false)
            })?
        }];
        if wants(m, 1) {
            results.push(positions_of_maxima(x, axes.iter().map(taps).collect::<Result<_>>()?)?);
        }
        Ok(results)
    };
}

fn spatial_axes(x: &Term, spatial: i64) -> Result<Range<usize>> {
    ensure!((1..=3).contains(&spatial), "pooling takes one to three axes");
    Ok(x.axis(-spatial)?..x.rank()?)
}

/// How a window moves along one axis.
struct Slide {
    axis: usize,
    length: usize,
    /// It reaches past the end as far as its last position needs.
    window: Window,
    /// The padding that was asked for.
    amount: i64,
}

impl Slide {
    fn each(
        x: &Term,
        spatial: i64,
        [kernel, stride, padding, dilation]: [&Ints; 4],
        ceil_mode: bool,
    ) -> Result<Vec<Self>> {
        let axes = spatial_axes(x, spatial)?;
        let lengths = kernel.each(axes.len(), 1)?;
        let strides =
            if stride.is_empty() { lengths.clone() } else { stride.each(axes.len(), 1)? };
        let amounts = padding.each(axes.len(), 0)?;
        let dilations = dilation.each(axes.len(), 1)?;
        let slide = |(at, axis): (usize, usize)| {
            let [length, stride, amount] = [lengths[at], strides[at], amounts[at]];
            let reach = (length - 1) * dilations[at];
            // The last window must not start in the padding.
            let after = if ceil_mode { (amount + stride - 1).min(reach) } else { amount };
            let mut window = Window::new(stride, dilations[at], Padding::Explicit(amount, after))?;
            let size = x.dims()?[axis];
            if let Some(count) = window.positions(size, Dim::from_signed(length))?.get() {
                let end =
                    (count as i64 - 1).saturating_mul(stride).saturating_add(reach + 1 - amount);
                window.padding =
                    Padding::Explicit(amount, end.saturating_sub(size.signed()).max(0));
            }
            Ok(Self { axis, length: length as usize, window, amount })
        };
        axes.enumerate().map(slide).collect()
    }

    /// The windows of adaptive pooling, if the new sizes divide the old ones.
    fn dividing(x: &Term, axes: &[(usize, Dim)]) -> Option<Vec<Self>> {
        let slide = |&(axis, size): &(usize, Dim)| {
            let length = x.dims().ok()?[axis].divide(size.get()?).ok()?.get()?;
            Some(Self {
                axis,
                length,
                window: Window::new(length as i64, 1, Padding::Valid).ok()?,
                amount: 0,
            })
        };
        axes.iter().map(slide).collect()
    }

    fn apply(&self, x: &Term, function: Binary) -> Result<Term> {
        let is_idle = (self.length, self.window.stride, self.amount) == (1, 1, 0);
        if is_idle { Ok(x.clone()) } else { x.slide(function, self.axis, self.length, self.window) }
    }

    /// How many elements a mean counts at each position, in a shape that broadcasts to the result.
    fn counts(&self, m: &Math, x: &Term, counts_padding: bool) -> Result<Term> {
        let [before, after] = self.window.padding_amounts(0, self.length);
        let counted = if counts_padding { self.amount } else { 0 };
        if before.max(after) <= counted {
            return Ok(x.literal(self.length as f64));
        }
        let size = m.size(&x.size(self.axis)?.offset(2.0 * counted as f64)?)?;
        let window =
            Window { padding: Padding::Explicit(before - counted, after - counted), ..self.window };
        let counts =
            x.literal(1.0).broadcast_to(&[size])?.slide(Binary::Add, 0, self.length, window)?;
        m.resolved(&counts)?.spread(&[0], x.rank()? - self.axis)
    }

    /// For each position, the element under each tap. One in the padding gives way to the nearest inside.
    fn taps(&self, x: &Term) -> Result<Term> {
        let size = x.dims()?[self.axis];
        let count = self.window.positions(size, Dim::new(self.length))?.known()?;
        let [stride, dilation] = [self.window.stride, self.window.dilation].map(|step| step as i64);
        table(count, self.length, |position, tap| {
            let start = position * stride - self.amount;
            let first = (dilation - 1 - start.min(0)) / dilation;
            let last = (size.signed() - 1 - start) / dilation;
            start + tap.max(first).min(last) * dilation
        })
    }
}

fn table(rows: usize, columns: usize, entry: impl Fn(i64, i64) -> i64) -> Result<Term> {
    ensure!(
        rows.saturating_mul(columns) <= MAX_TABLE,
        "{rows} windows of {columns} elements are too many"
    );
    let entries = (0..rows * columns).map(|at| entry((at / columns) as i64, (at % columns) as i64));
    ints(entries).reshape(&[rows, columns].map(Dim::new))
}

/// Where in its plane the first maximum of each window is. `taps` has a matrix for each of the last axes.
fn positions_of_maxima(x: &Term, taps: Vec<Term>) -> Result<Term> {
    let count = taps.len();
    let first = x.rank()? - count;
    let mut places = ints([0]).reshape(&[])?;
    for (at, taps) in taps.iter().enumerate() {
        let size = Term::of_size(DType::I32, x.dims()?[first + at]);
        places = places.mul(&size)?.add(&taps.spread(&[at, count + at], 2 * count)?)?;
    }
    let sizes = places.dims()?[..count].to_vec();
    let places = places.merged(count..2 * count)?.merged(0..count)?;
    let best = x.merged(first..x.rank()?)?.gather(&places, first, 0)?.arg_reduce(
        Extreme::Max,
        first + 1,
        DType::I32,
    )?;
    let rows =
        Term::iota(DType::I32, places.dim(0)?)?.mul(&Term::of_size(DType::I32, places.dim(1)?))?;
    places.flat()?.gather(&best.add(&rows)?, 0, 0)?.regrouped(first..first + 1, &sizes)
}

/// Each pooled axis, with its new size.
fn adaptive_axes(x: &Term, sizes: &Term, spatial: i64) -> Result<Vec<(usize, Dim)>> {
    let axes = spatial_axes(x, spatial)?;
    let sizes = sizes.to_dims()?;
    ensure!([1, axes.len()].contains(&sizes.len()), "each axis needs a size");
    Ok(axes.zip(sizes.into_iter().cycle()).collect())
}

fn adaptive_taps(from: usize, to: usize) -> Result<Term> {
    ensure!((1..=MAX_TABLE).contains(&from) && to > 0, "cannot pool {from} elements to {to}");
    let longest = from.div_ceil(to) + 1;
    let [from, to] = [from, to].map(|size| size as i64);
    table(to as usize, longest, |position, tap| {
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
    let gaps = Term::iota(DType::I32, from)?
        .mul(&new)?
        .sub(&Term::positions(DType::I32, to, 0, 2)?.mul(&old)?)?;
    let is_inside = gaps
        .compare(Comparison::Less, &old)?
        .and(&gaps.add(&new)?.is_above(0.0)?)?
        .convert(x.dtype())?;
    resampled(x, axis, &is_inside)
}

/// Multiplies `axis` by a matrix with a row of weights per new position, each scaled to a sum of 1.
pub(super) fn resampled(x: &Term, axis: usize, weights: &Term) -> Result<Term> {
    let weights = weights.div(&weights.sum(&[1], true)?)?.computed();
    x.dot(&weights, Contraction { batch: Vec::new(), summed: vec![[axis, 1]] })?
        .move_axis(x.rank()? - 1, axis)
}
