//! Sparse segment reductions, and the product of a sparse and a dense matrix.

use tensorkiln_ir::tensor::{Binary, Dim, Shape, Unary};

use super::places::segment_sizes;
use super::prelude::*;

/// The sum of the picked rows that have each id, divided by what `divisor` makes of their number.
fn pooled([data, indices, ids]: [&Term; 3], divisor: fn(Term) -> Result<Term>) -> Result<Term> {
    let rows = data.gather(indices, 0, 0)?;
    let counts = segment_sizes(&rows, ids)?;
    rows.sorted_segments(Binary::Add, ids)?.div(&divisor(counts.max(&rows.literal(1.0))?)?)
}

formulas! { OPS, "tf.", m;
    /// [`SegmentSum`](super::SegmentSum) of the rows at `indices`.
    SparseSegmentSum(data, indices, segment_ids) = data.gather(indices, 0, 0)?.sorted_segments(Binary::Add, segment_ids);
    /// [`SparseSegmentSum`] divided by the number of rows.
    SparseSegmentMean(data, indices, segment_ids) = pooled([data, indices, segment_ids], Ok);
    /// [`SparseSegmentSum`] divided by the square root of the number of rows.
    SparseSegmentSqrtN(data, indices, segment_ids) =
        pooled([data, indices, segment_ids], |count| count.unary(Unary::Sqrt));
    /// The product of a sparse and a dense matrix.
    SparseTensorDenseMatMul(a_indices, a_values, a_shape, b) {
        #[op(default)] adjoint_a: bool,
        #[op(default)] adjoint_b: bool,
    } = {
        ensure!(b.dtype().complex_part().is_none(), "complex matrices are not supported");
        let places = a_indices.convert(DType::I32)?.unstack(1, 2)?;
        let kept = usize::from(adjoint_a);
        let b = if adjoint_b { b.transpose(&[1, 0])? } else { b.clone() };
        let terms = b.gather(&places[1 - kept], 0, 0)?.mul(&a_values.expand_dims(1)?)?;
        let height: Dim = a_shape.with_shape(&Shape::of(&[2]))?.to_dims()?[kept];
        terms.segments(Binary::Add, &places[kept], &Term::of_size(DType::I32, height))
    };
}
