//! Pooling and the variants of convolution, on tensors laid out as `[batch, spatial.., channels]`.

use crate::{Binary, Dim, Error, Result, Shape, Term, Window};

impl Term {
    /// The greatest element under a window, given per spatial axis with its number of taps.
    pub fn max_pool(&self, windows: &[(usize, Window)]) -> Result<Term> {
        self.pool(Binary::Max, windows)
    }

    /// The mean under a window, not counting padding.
    pub fn average_pool(&self, windows: &[(usize, Window)]) -> Result<Term> {
        let sums = self.pool(Binary::Add, windows)?;
        let image = self.with_rank(windows.len() + 2)?;
        let plane = [&[Dim::ONE], &image.dims()?[1..=windows.len()], &[Dim::ONE]].concat();
        sums.div(&self.literal(1.0).broadcast_to(&plane)?.pool(Binary::Add, windows)?)
    }

    fn pool(&self, function: Binary, windows: &[(usize, Window)]) -> Result<Term> {
        let image = self.with_rank(windows.len() + 2)?;
        (1..)
            .zip(windows)
            .try_fold(image, |x, (axis, &(taps, window))| x.slide(function, axis, taps, window))
    }

    /// The gradient of [`convolve`](Self::convolve) for its input, which has the shape `output`.
    /// `filter` and `windows` are those of the forward convolution.
    pub fn convolve_transposed(
        &self,
        filter: &Term,
        windows: &[Window],
        output: &[Dim],
    ) -> Result<Term> {
        let spatial = windows.len();
        let x = self.with_rank(spatial + 2)?;
        let filter = filter.with_rank(spatial + 2)?;
        let dims = x.dims()?;
        let taps = filter.dims()?;
        let known_so_far =
            [&dims[..1], &vec![Dim::UNKNOWN; spatial], &taps[spatial..=spatial]].concat();
        let shape = Shape::new(output.iter().copied()).unify(&Shape::new(known_so_far))?;
        let mut backward = Vec::new();
        for (axis, window) in windows.iter().enumerate() {
            match window.transposed(output[axis + 1], taps[axis], dims[axis + 1]) {
                Err(Error::Unknown(_)) => return Ok(Term::unknown(self.dtype(), shape)),
                transposed => backward.push(transposed?),
            }
        }
        let axes: Vec<usize> = (0..spatial).collect();
        let flipped =
            filter.reverse(&axes)?.transpose(&[&axes[..], &[spatial + 1, spatial]].concat())?;
        x.convolve(&flipped, &backward)?.with_shape(&shape)
    }
}
