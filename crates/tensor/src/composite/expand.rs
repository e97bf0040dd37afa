//! Static broadcasting, as an exported PyTorch program has it: only an axis that is known to have size 1 is
//! repeated, and open sizes that meet are equal.

use crate::{Contraction, Dim, Result, Shape, Term, ensure};

impl Dim {
    /// The sizes to which [`Term::expand`] takes tensors of all these `shapes`.
    pub fn common<'a>(shapes: impl IntoIterator<Item = &'a [Dim]>) -> Result<Vec<Dim>> {
        let mut common = Vec::new();
        for dims in shapes {
            common.resize(common.len().max(dims.len()), Dim::ONE);
            for (so_far, &dim) in common.iter_mut().zip(dims.iter().rev()) {
                *so_far = match (*so_far, dim) {
                    (Dim::ONE, other) | (other, Dim::ONE) => other,
                    _ => so_far.unify(dim)?,
                };
            }
        }
        common.reverse();
        Ok(common)
    }
}

impl Term {
    /// Repeats this tensor along new leading axes, and along those that are known to have size 1.
    pub fn expand(&self, dims: &[Dim]) -> Result<Term> {
        let own = self.dims()?;
        let target = Shape::new(dims.iter().copied());
        ensure!(own.len() <= dims.len(), "cannot expand {} to {target}", self.shape());
        let mut expanded = dims.to_vec();
        for (dim, &own) in expanded.iter_mut().rev().zip(own.iter().rev()) {
            if own != Dim::ONE {
                *dim = own.unify(*dim)?;
            }
        }
        if expanded == own { Ok(self.clone()) } else { self.broadcast_to(&expanded) }
    }

    /// Like [`matmul`](Self::matmul), with the axes before the matrices [expanded](Self::expand).
    pub fn batch_product(&self, other: &Term, is_transposed: bool) -> Result<Term> {
        let (left, rows) = self.dims()?.split_at(self.axis(-2)?);
        let (right, columns) = other.dims()?.split_at(other.axis(-2)?);
        let batch = Dim::common([left, right])?;
        let count = batch.len();
        let contraction = Contraction {
            batch: (0..count).map(|axis| [axis, axis]).collect(),
            summed: vec![[count + 1, count + usize::from(is_transposed)]],
        };
        let other = other.expand(&[&batch, columns].concat())?;
        self.expand(&[&batch, rows].concat())?.dot(&other, contraction)
    }
}
