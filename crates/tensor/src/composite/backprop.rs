//! The gradients of convolution, pooling, resizing and slicing. Images are `[batch, spatial.., channels]`.
//! No step holds a copy of its input for every tap of a window.

use crate::{
    Binary, Comparison, Contraction, DType, Dim, Error, Extreme, Interpolation, Result, Sampling,
    Shape, Span, Subscript, Term, Window, ensure,
};

/// A longer window is searched as a whole where that is possible, and not tap by tap.
const MAX_UNROLLED: usize = 8;
/// Bounds the steps of a formula that has some for each tap.
const MAX_TAPS: usize = 1 << 12;

impl Term {
    /// The gradient of [`convolve`](Self::convolve) for a filter of the sizes `filter`. This is its input.
    pub fn filter_gradient(
        &self,
        gradient: &Term,
        filter: &[Dim],
        windows: &[Window],
    ) -> Result<Term> {
        let like = Term::unknown(self.dtype(), Shape::new(filter.iter().copied()));
        let gradient = gradient.with_shape(self.convolve(&like, windows)?.shape())?;
        if self.is_opaque() || gradient.is_opaque() {
            return Ok(like);
        }
        let taps = filter[..windows.len()].iter().map(|dim| dim.known());
        let taps = taps.collect::<Result<Vec<_>>>()?;
        limit_taps(Dim::product(&filter[..windows.len()]).known()?)?;
        let mut x = self.clone();
        for (axis, (&taps, &window)) in (1..).zip(taps.iter().zip(windows)) {
            x = x.padded_for(axis, taps, window, &self.literal(0.0))?;
        }
        // What each tap sees, in the filter's order.
        let mut views = vec![x];
        for (axis, (&taps, &window)) in (1..).zip(taps.iter().zip(windows)) {
            let spans = || (0..taps).map(move |tap| window.span_of(tap, taps));
            let each = views.iter().flat_map(|x| spans().map(|span| x.slice_axis(axis, span)));
            views = each.collect::<Result<_>>()?;
        }
        let depth = filter[windows.len()];
        let groups = self.dim(-1)?.divide(depth.known()?)?;
        let per_group = filter[windows.len() + 1].divide(groups.known()?)?;
        let pixels = Dim::product(&gradient.dims()?[..=windows.len()]);
        let gradient = gradient.reshape(&[pixels, groups, per_group])?;
        let mut sums = Vec::new();
        if depth == Dim::ONE && groups != Dim::ONE {
            // Depthwise: one matrix product per channel would be far slower.
            let gradient = gradient.unstack(2, per_group.known()?)?;
            for view in views {
                let view = view.reshape(&[pixels, groups])?;
                let each = gradient.iter().map(|own| view.mul(own)?.sum(&[0], false));
                sums.push(Term::stack(&each.collect::<Result<Vec<_>>>()?, 1)?);
            }
        } else {
            // One matrix product for each row of the filter.
            for row in views.chunks(taps.last().copied().unwrap_or(1)) {
                let row = row.iter().map(|view| view.reshape(&[pixels, groups, depth]));
                let row = Term::concat(&row.collect::<Result<Vec<_>>>()?, 2)?;
                sums.push(sum_over_pixels(&row, &gradient)?);
            }
        }
        Term::concat(&sums, 0)?.reshape(filter)
    }

    /// The gradient of [`max_pool`](Self::max_pool), which gave `pooled` for this image. Of equal maxima,
    /// the first in row-major order gets it.
    pub fn max_pool_gradient(
        &self,
        pooled: &Term,
        gradient: &Term,
        windows: &[(usize, Window)],
    ) -> Result<Term> {
        ensure!(self.dtype().is_float(), "expected floats, not {}", self.dtype());
        let image = self.with_rank(windows.len() + 2)?;
        let pooled = pooled.with_shape(image.max_pool(windows)?.shape())?;
        let mut gradient = gradient.with_shape(pooled.shape())?;
        if [self, &pooled, &gradient].iter().any(|term| term.is_opaque()) {
            return Ok(Term::unknown(self.dtype(), image.shape().clone()));
        }
        // Pooling is separable: the first row that holds the maximum, and then the first column in it.
        let mut stages = vec![image];
        for (axis, &(taps, window)) in windows.iter().enumerate().skip(1).rev() {
            stages.insert(0, stages[0].slide(Binary::Max, axis + 1, taps, window)?);
        }
        stages.insert(0, pooled);
        for (axis, (pair, &(taps, window))) in (1..).zip(stages.windows(2).zip(windows)) {
            gradient = pair[1].route_to_maxima(&pair[0], &gradient, (axis, taps, window))?;
        }
        Ok(gradient)
    }

    fn route_to_maxima(
        &self,
        maxima: &Term,
        gradient: &Term,
        (axis, taps, window): (usize, usize, Window),
    ) -> Result<Term> {
        let zero = self.literal(0.0);
        let size = self.dims()?[axis].known()?;
        let positions = gradient.dims()?[axis].known()?;
        let [before, after] = window.padding_amounts(size, taps);
        let is_tiled = [before, after] == [0, 0] && (window.stride == taps || positions == 1);
        let spread = if is_tiled && taps > MAX_UNROLLED {
            let grid = [Dim::new(positions), Dim::new(taps)];
            let tiles = self.slice_axis(axis, Span::at(0, positions * taps))?;
            let tiles = tiles.regrouped(axis..axis + 1, &grid)?;
            let best = tiles.arg_reduce(Extreme::Max, axis + 1, DType::I32)?;
            let shares = gradient.expand_dims(axis as i64 + 1)?;
            best.one_hot(grid[1], axis as i64 + 1, &shares, &zero)?.merged(axis..axis + 2)?
        } else {
            limit_taps(taps)?;
            // No maximum equals this padding.
            let padded = self.padded_for(axis, taps, window, &self.literal(f64::NAN))?;
            let mut rest = gradient.clone();
            let mut shares = Vec::new();
            for tap in 0..taps - 1 {
                let view = padded.slice_axis(axis, window.span_of(tap, taps))?;
                let is_maximum = view.compare(Comparison::Equal, maxima)?;
                let share = rest.masked(&is_maximum)?.with_shape(gradient.shape())?;
                rest = rest.sub(&share)?;
                shares.push(share);
            }
            shares.push(rest);
            overlap_add(&shares, axis, if positions == 1 { taps } else { window.stride })?
        };
        spread.placed(axis, -before, size)
    }

    /// The gradient of [`average_pool`](Self::average_pool) for its input, which has the sizes `input`.
    pub fn average_pool_gradient(
        &self,
        input: &[Dim],
        windows: &[(usize, Window)],
    ) -> Result<Term> {
        let like = Term::unknown(self.dtype(), Shape::new(input.iter().copied()));
        let mut gradient = self.with_shape(like.max_pool(windows)?.shape())?;
        if self.is_opaque() {
            return Ok(like);
        }
        for (axis, &(taps, window)) in (1..).zip(windows) {
            let ones = self.literal(1.0).broadcast_to(&[input[axis]])?;
            let counts = ones.slide(Binary::Add, 0, taps, window)?.spread(&[axis], input.len())?;
            gradient = gradient.div(&counts)?;
        }
        for (axis, &(taps, window)) in (1..).zip(windows) {
            let positions = gradient.dims()?[axis];
            let back = window.transposed(input[axis], Dim::new(taps), positions)?;
            gradient = gradient.padded_for(axis, taps, back, &self.literal(0.0))?;
        }
        let still =
            |&(taps, window): &(usize, Window)| (taps, Window { stride: 1, ..window.unpadded() });
        (1..).zip(windows.iter().map(still)).try_fold(gradient, |sums, (axis, (taps, window))| {
            sums.slide(Binary::Add, axis, taps, window)
        })
    }

    /// The gradient of [`resize`](Self::resize) for its input, which has the height and width `plane`.
    pub fn resize_gradient(
        &self,
        plane: [Dim; 2],
        interpolation: Interpolation,
        sampling: Sampling,
    ) -> Result<Term> {
        let [batch, _, _, channels] = self.dims_array()?;
        if self.is_opaque() {
            return Ok(Term::unknown(
                self.dtype(),
                Shape::new([batch, plane[0], plane[1], channels]),
            ));
        }
        (1..).zip(plane).try_fold(self.clone(), |gradient, (axis, size)| {
            let resized = gradient.dims()?[axis].known()?;
            let [on, off] = [1.0, 0.0].map(|number| self.literal(number));
            let identity = Term::iota(DType::I32, size)?.one_hot(size, 1, &on, &off)?;
            let matrix = identity.resize_axis(0, resized, interpolation, sampling)?;
            let contraction = Contraction { batch: Vec::new(), summed: vec![[axis, 0]] };
            gradient.dot(&matrix, contraction)?.move_axis(3, axis)
        })
    }

    /// The gradient of [`subscript`](Self::subscript) for its input, which has the sizes `input`.
    pub fn subscript_gradient(&self, input: &[Dim], subscripts: &[Subscript]) -> Result<Term> {
        let like = Term::unknown(self.dtype(), Shape::new(input.iter().copied()));
        let mut gradient = self.with_shape(like.subscript(subscripts)?.shape())?;
        if self.is_opaque() {
            return Ok(like);
        }
        let zero = self.literal(0.0);
        let mut axis = 0;
        for &subscript in subscripts {
            let span = match subscript {
                Subscript::NewAxis => {
                    gradient = gradient.squeeze(&[axis as i64])?;
                    continue;
                }
                Subscript::Span(span) => span,
                Subscript::Index(index) => {
                    gradient = gradient.expand_dims(axis as i64)?;
                    index.map(Span::only)
                }
            };
            let span = span.ok_or(Error::Unknown("a bound of the slice"))?;
            if let Some(size) = input[axis].get() {
                let (first, count) = span.resolve(size);
                let mut start = if count == 0 { 0 } else { first };
                if span.step < 0 && count > 1 {
                    gradient = gradient.reverse(&[axis])?;
                    start += (count as i64 - 1) * span.step;
                }
                let gap = span.step.unsigned_abs() as usize - 1;
                gradient = gradient.dilate(axis, gap, &zero)?.placed(axis, start, size)?;
            } else if span != Span::ALL {
                let rows = gradient.move_axis(axis, 0)?;
                let places = Term::iota(DType::I32, input[axis])?.slice_axis(0, span)?;
                let zeros = zero.broadcast_to(&[&[input[axis]], &rows.dims()?[1..]].concat())?;
                gradient = zeros.scatter(&places, &rows, Some(Binary::Add))?.move_axis(0, axis)?;
            }
            axis += 1;
        }
        Ok(gradient)
    }

    /// These numbers times 1 or 0, as `mask` says. LiteRT does that ten times as fast as it selects.
    pub fn masked(&self, mask: &Term) -> Result<Term> {
        self.mul(&mask.convert(self.dtype())?)
    }

    /// An axis of `size` zeros with this tensor's from `start` on. What falls outside is dropped.
    pub fn placed(&self, axis: usize, start: i64, size: usize) -> Result<Term> {
        let mut amounts = vec![[0, 0]; self.rank()?];
        amounts[axis] = [start, size as i64 - start - self.dims()?[axis].known()? as i64];
        self.pad_or_trim(&amounts, &self.literal(0.0))
    }
}

fn limit_taps(count: usize) -> Result<()> {
    match count {
        ..=MAX_TAPS => Ok(()),
        _ => Err(Error::Unsupported(format!("the gradient of a window of over {MAX_TAPS} taps"))),
    }
}

/// From `[pixels, groups, features]` and `[pixels, groups, outputs]` to `[features, groups, outputs]`.
fn sum_over_pixels(x: &Term, gradient: &Term) -> Result<Term> {
    let summed = vec![[0, 0]];
    if x.dim(1)? == Dim::ONE {
        return x.squeeze(&[1])?.dot(gradient, Contraction { batch: Vec::new(), summed });
    }
    x.dot(gradient, Contraction { batch: vec![[1, 1]], summed })?.transpose(&[1, 0, 2])
}

/// Adds element `i` of share `tap` at `i * stride + tap` along `axis`. The shares of a stride do not
/// overlap, so they are interleaved.
fn overlap_add(shares: &[Term], axis: usize, stride: usize) -> Result<Term> {
    let dims = shares[0].dims()?;
    let length = (dims[axis].known()? + shares.len().div_ceil(stride) - 1) * stride;
    let rows = [Dim::product(&dims[..=axis]), Dim::ONE, Dim::product(&dims[axis + 1..])];
    let spread = [&dims[..axis], &[dims[axis] * Dim::new(stride)], &dims[axis + 1..]].concat();
    let mut sum = None;
    for (number, run) in shares.chunks(stride).enumerate() {
        let run = run.iter().map(|share| share.reshape(&rows)).collect::<Result<Vec<_>>>()?;
        let interleaved = Term::concat(&run, 1)?.placed(1, 0, stride)?.reshape(&spread)?;
        sum = Some(interleaved.placed(axis, (number * stride) as i64, length)?.plus(&sum)?);
    }
    sum.ok_or(Error::Invalid("a window must not be empty".into()))
}
