//! Pooling along the last axes.

use tensorkiln_ir::tensor::{Extreme, Padding, Window};

use super::*;

/// The tables of adaptive windows, and those for the positions of maxima, are built eagerly.
const MAX_TABLE: usize = 1 << 26;

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Slide {
    axis: usize,
    length: usize,
    /// It reaches past the end as far as its last position needs.
    window: Window,
    /// The padding that was asked for.
    amounts: [i64; 2],
}

impl Slide {
    /// A `window` of `length` taps along `axis` of `x`. In `ceil_mode` a last window counts that fits only in part.
    pub fn new(
        x: &Term,
        axis: usize,
        length: usize,
        mut window: Window,
        ceil_mode: bool,
    ) -> Result<Self> {
        let size = x.dim(axis as i64)?;
        if window.padding == Padding::Same && !size.is_known() {
            return Ok(Self { axis, length, window, amounts: [0, 0] });
        }
        let amounts @ [before, after] = window.amounts_for(size, length)?;
        let stride = window.stride as i64;
        let reach = (length as i64 - 1) * window.dilation as i64;
        // The last window must not start in the padding.
        let after = if ceil_mode { (after + stride - 1).min(reach) } else { after };
        window.padding = Padding::Explicit(before, after);
        if let Some(count) = window.positions(size, Dim::new(length))?.get() {
            let end = (count as i64 - 1).saturating_mul(stride).saturating_add(reach + 1 - before);
            window.padding = Padding::Explicit(before, end.saturating_sub(size.signed()).max(0));
        }
        Ok(Self { axis, length, window, amounts })
    }

    /// The number of taps.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Whether the last window may reach past the padding that was asked for.
    pub fn overhangs(&self) -> bool {
        matches!(self.window.padding, Padding::Explicit(_, after) if after > self.amounts[1])
    }

    /// How many elements a mean counts at each position, in a shape that broadcasts to the result.
    fn counts(&self, m: &Math, x: &Term, counts_padding: bool) -> Result<Term> {
        let counted = if counts_padding { self.amounts } else { [0, 0] };
        let padding = match self.window.padding {
            Padding::Explicit(before, after) if before > counted[0] || after > counted[1] => {
                Padding::Explicit(before - counted[0], after - counted[1])
            }
            Padding::Same if !counts_padding => Padding::Same,
            _ => return Ok(x.literal(self.length as f64)),
        };
        let size = m.size(&x.size(self.axis)?.offset((counted[0] + counted[1]) as f64)?)?;
        let ones = x.literal(1.0).broadcast_to(&[size])?;
        let counts = ones.slide(Binary::Add, 0, self.length, Window { padding, ..self.window })?;
        m.resolved(&counts)?.spread(&[0], x.rank()? - self.axis)
    }

    /// For each position, the element under each tap. One in the padding gives way to the nearest inside.
    fn taps(&self, x: &Term) -> Result<Term> {
        let size = x.dims()?[self.axis];
        let count = self.window.positions(size, Dim::new(self.length))?.known()?;
        let [stride, dilation] = [self.window.stride, self.window.dilation].map(|step| step as i64);
        index_table(count, self.length, |position, tap| {
            let start = position * stride - self.amounts[0];
            let first = (dilation - 1 - start.min(0)) / dilation;
            let last = (size.signed() - 1 - start) / dilation;
            start + tap.max(first).min(last) * dilation
        })
    }
}

/// Combines the elements under each position of the window that `slides` make.
pub fn pool(x: &Term, slides: &[Slide], function: Binary) -> Result<Term> {
    let is_idle =
        |slide: &Slide| (slide.length, slide.window.stride, slide.amounts) == (1, 1, [0, 0]);
    let mut moving = slides.iter().filter(|slide| !is_idle(slide));
    moving.try_fold(x.clone(), |x, slide| x.slide(function, slide.axis, slide.length, slide.window))
}

/// What a mean divides each sum of [`pool`] by.
pub fn pooled_counts(m: &Math, x: &Term, slides: &[Slide], counts_padding: bool) -> Result<Term> {
    slides
        .iter()
        .try_fold(x.literal(1.0), |all, slide| all.mul(&slide.counts(m, x, counts_padding)?))
}

/// The matrix of `i32` that has `entry(row, column)`.
pub fn index_table(rows: usize, columns: usize, entry: impl Fn(i64, i64) -> i64) -> Result<Term> {
    ensure!(
        rows.saturating_mul(columns) <= MAX_TABLE,
        "{rows} windows of {columns} elements are too many"
    );
    let entries = (0..rows * columns).map(|at| entry((at / columns) as i64, (at % columns) as i64));
    ints(entries).reshape(&[rows, columns].map(Dim::new))
}

/// Where in its plane the first maximum is, under each position of the window that `slides` make.
pub fn max_pool_indices(x: &Term, slides: &[Slide]) -> Result<Term> {
    positions_of_maxima(x, slides.iter().map(|slide| slide.taps(x)).collect::<Result<_>>()?)
}

/// Where in its plane the first maximum of each window is. `taps` has a matrix for each of the last axes.
pub fn positions_of_maxima(x: &Term, taps: Vec<Term>) -> Result<Term> {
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
