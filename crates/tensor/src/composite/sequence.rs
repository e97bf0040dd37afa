//! Ranges and the tensors built from them.

use crate::shape::resolve_axis;
use crate::{Comparison, DType, Dim, Result, Shape, Term, ensure};

impl Term {
    /// The numbers from `start` up to but excluding `limit`, `delta` apart.
    pub fn range(start: &Term, limit: &Term, delta: &Term) -> Result<Term> {
        let dtype = start.dtype();
        let start = start.reshape(&[])?;
        let limit = limit.reshape(&[])?;
        let delta = delta.reshape(&[])?;
        if [&start, &limit, &delta].iter().any(|bound| bound.tensor().is_err()) {
            return Ok(Term::unknown(dtype, Shape::of_rank(1)));
        }
        // Floats count their steps in their own precision, as TensorFlow and LiteRT do.
        let working = if dtype.is_float() { dtype } else { DType::F64 };
        let distance = limit.convert(working)?.sub(&start.convert(working)?)?;
        let steps = distance.div(&delta.convert(working)?)?.tensor()?.to_vec::<f64>()[0];
        ensure!(steps.is_finite() && steps >= 0.0, "the range never reaches its limit");
        Term::iota(dtype, Dim::new(steps.ceil() as usize))?.mul(&delta)?.add(&start)
    }

    /// The positions along `axis`, with size 1 on all other of the `rank` axes.
    pub fn positions(dtype: DType, length: Dim, axis: usize, rank: usize) -> Result<Term> {
        Term::iota(dtype, length)?.spread(&[axis], rank)
    }

    /// Expands these indices along a new `axis` of size `depth`: `on` at the index, `off` elsewhere.
    pub fn one_hot(&self, depth: Dim, axis: i64, on: &Term, off: &Term) -> Result<Term> {
        let rank = self.rank()? + 1;
        let mut dims = vec![Dim::ONE; rank - resolve_axis(axis, rank)?];
        dims[0] = depth;
        let positions = Term::iota(DType::I64, depth)?.reshape(&dims)?;
        self.convert(DType::I64)?
            .expand_dims(axis)?
            .compare(Comparison::Equal, &positions)?
            .select(on, off)
    }

    /// Gathers with `axis` and `batch_axes` counted from the end when negative.
    pub fn take(&self, indices: &Term, axis: i64, batch_axes: i64) -> Result<Term> {
        let batch_axes =
            if batch_axes < 0 { indices.axis(batch_axes)? } else { batch_axes as usize };
        self.gather(indices, self.axis(axis)?, batch_axes)
    }
}
