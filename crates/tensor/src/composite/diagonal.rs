//! The diagonals of the matrices in the last two axes.

use crate::{DType, Dim, Result, Tensor, Term, ensure};

/// The tables of positions are built eagerly.
const MAX_ELEMENTS: usize = 1 << 24;

/// A run of diagonals, stored as the rows of a matrix from the highest down. A single one is a vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Band {
    /// The lowest and the highest diagonal. The main one is 0, and those above it are positive.
    pub offsets: [i64; 2],
    /// Whether a short diagonal ends its row instead of starting it, below and above the main one.
    pub ends_row: [bool; 2],
}

impl Band {
    /// The shape in which the band of a matrix is stored, and for each element of the band its
    /// position there and in the matrix.
    fn layout(self, [rows, columns]: [Dim; 2]) -> Result<(Vec<Dim>, Vec<[usize; 2]>)> {
        let [low, high] = self.offsets;
        let rows = rows.known()?;
        let columns = columns.known()?;
        ensure!(
            rows.saturating_mul(columns) <= MAX_ELEMENTS,
            "a matrix of {rows}x{columns} is too large"
        );
        let rows = rows as i64;
        let columns = columns as i64;
        let fits = low <= high && low > -rows.max(1) && high < columns.max(1);
        ensure!(fits, "a matrix of {rows}x{columns} has no diagonals from {low} to {high}");
        let length = |offset: i64| (rows + offset.min(0)).min(columns - offset.max(0));
        let longest = length(0_i64.clamp(low, high));
        let mut pairs = Vec::new();
        for offset in low..=high {
            let gap =
                if self.ends_row[usize::from(offset > 0)] { longest - length(offset) } else { 0 };
            let stored = (high - offset) * longest + gap;
            let corner = offset.max(-offset * columns);
            pairs.extend(
                (0..length(offset)).map(|at| {
                    [stored + at, corner + at * (columns + 1)].map(|index| index as usize)
                }),
            );
        }
        let sizes = [high - low + 1, longest].map(Dim::from_signed);
        Ok((sizes[usize::from(low == high)..].to_vec(), pairs))
    }

    /// The side of the least square matrix whose band has diagonals of at most `longest` elements.
    pub fn least_sizes(self, longest: Dim) -> [Dim; 2] {
        let [low, high] = self.offsets;
        [-high.min(0), low.max(0)].map(|more| longest + Dim::from_signed(more))
    }
}

impl Term {
    /// Picks from the last `axes` axes into the shape `sizes`, by pairs of target and source
    /// position. Other elements come from `rest`.
    fn rearranged(
        &self,
        axes: usize,
        sizes: &[Dim],
        pairs: impl Iterator<Item = [usize; 2]>,
        rest: &Term,
    ) -> Result<Term> {
        let mut sources = vec![-1; Dim::product(sizes).known()?];
        pairs.for_each(|[target, source]| sources[target] = source as i64);
        let has_gaps = sources.contains(&-1);
        let sources = Term::from(Tensor::vector(DType::I32, sources)).reshape(sizes)?;
        let (batch, own) = self.dims()?.split_at(self.axis(-(axes as i64))?);
        let flat = self.reshape(&[batch, &[Dim::product(own)]].concat())?;
        let picked = flat.gather(&sources.max(&sources.integer(0))?, batch.len(), 0)?;
        if has_gaps { sources.is_below(0.0)?.select(rest, &picked) } else { Ok(picked) }
    }

    fn matrix_sizes(&self) -> Result<[Dim; 2]> {
        Ok([self.dim(-2)?, self.dim(-1)?])
    }

    /// The `band` of each matrix, with short diagonals padded by the scalar `filler`.
    pub fn band(&self, band: Band, filler: &Term) -> Result<Term> {
        let (sizes, pairs) = band.layout(self.matrix_sizes()?)?;
        self.rearranged(2, &sizes, pairs.into_iter(), filler)
    }

    /// Matrices of `sizes` that have this tensor as their `band`, and the elements of `rest` elsewhere.
    pub fn as_band(&self, band: Band, sizes: [Dim; 2], rest: &Term) -> Result<Term> {
        let (stored, pairs) = band.layout(sizes)?;
        ensure!(self.dims()?.ends_with(&stored), "the diagonals must have the shape {stored:?}");
        self.rearranged(stored.len(), &sizes, pairs.into_iter().map(|[from, to]| [to, from]), rest)
    }

    /// These matrices with another `band`.
    pub fn with_band(&self, band: Band, diagonals: &Term) -> Result<Term> {
        let sizes = self.matrix_sizes()?;
        if sizes.iter().any(|size| !size.is_known()) {
            return Ok(Term::unknown(self.dtype(), self.shape().clone()));
        }
        diagonals.as_band(band, sizes, self)
    }

    /// Square matrices that have the vectors along the last axis as their diagonals.
    pub fn to_diagonal_matrices(&self) -> Result<Term> {
        let positions = Term::iota(DType::I32, self.dim(-1)?)?;
        let is_diagonal =
            positions.expand_dims(1)?.compare(crate::Comparison::Equal, &positions)?;
        is_diagonal.select(&self.expand_dims(-1)?, &self.literal(0.0))
    }
}
