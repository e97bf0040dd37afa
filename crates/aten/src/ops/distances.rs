//! Vector norms and distances.

use super::joining::combinations;
use super::prelude::*;

/// With more rows, PyTorch too takes Euclidean distances from a matrix product.
const MAX_DIRECT_ROWS: usize = 25;

operators! { OPS, "aten.", op, m, #[op(pure)];
    LinalgVectorNorm "linalg_vector_norm"(x: Wide) { ord: Real = Real(2.0), dim: Ints = Ints::default(), keepdim: bool = false } =
        norm(x, ord, &all_axes(x, &dim)?, keepdim);
    Dist "dist"(x: Num, other: Num) { p: Real = Real(2.0) } = norm(&x.sub(other)?.flat()?, p, &[0], false);
    PairwiseDistance "pairwise_distance"(x1: Num, x2: Num) { p: Real = Real(2.0), eps: Real = Real(1e-6), keepdim: bool = false } = {
        let gaps = x1.sub(x2)?.offset(eps.0)?;
        norm(&gaps, p, &all_axes(&gaps, &[-1])?, keepdim)
    };
    /// A `compute_mode` of 2 asks for differences, which keep more digits than the matrix product.
    Cdist "cdist"(x1: Num, x2: Num) { p: Real = Real(2.0), compute_mode: Option<i64> } = {
        let has_many = |x: &Term| x.dim(-2).is_ok_and(|rows| rows.get().is_none_or(|rows| rows > MAX_DIRECT_ROWS));
        if p == Real(2.0) && compute_mode != Some(2) && (has_many(x1) || has_many(x2)) {
            let squares = |x: &Term| x.square()?.sum(&[x.axis(-1)?], true);
            let sums = squares(x1)?.add(&squares(x2)?.swapped(-2, -1)?)?;
            sums.sub(&x1.batch_product(x2, true)?.scale(2.0)?)?.clamp(0.0, f64::INFINITY)?.unary(Unary::Sqrt)
        } else {
            let gaps = x1.expand_dims(-2)?.sub(&x2.expand_dims(-3)?)?;
            norm(&gaps, p, &[gaps.axis(-1)?], false)
        }
    };
    Pdist "pdist"(x: Num) { p: Real = Real(2.0) } = {
        let pairs = x.gather(&combinations(x.dim(0)?.known()?, 2, false)?, 0, 0)?.unstack(1, 2)?;
        norm(&pairs[0].sub(&pairs[1])?, p, &[1], false)
    };
    CosineSimilarity "cosine_similarity"(x1: Num, x2: Num) { dim: i64 = 1, eps: Real = Real(1e-8) } = {
        let dims = Dim::common([x1.dims()?, x2.dims()?])?;
        let axes = all_axes(&x1.expand(&dims)?, &[dim])?;
        let unit = |x: &Term| {
            let x = x.expand(&dims)?;
            x.div(&norm(&x, Real(2.0), &axes, true)?.clamp(eps.0, f64::INFINITY)?)
        };
        unit(x1)?.mul(&unit(x2)?)?.sum(&axes, false)
    };
    Renorm "renorm"(x: Num) { p: Real, dim: i64, maxnorm: Real } =
        limited(x, &Vec::from_iter((0..x.rank()?).filter(|&axis| Ok(axis) != x.axis(dim))), p, maxnorm);
    /// Limits the norms of the rows that `indices` name.
    EmbeddingRenorm "embedding_renorm"(x: Num, indices) { max_norm: Real, norm_type: Real } = {
        let rows = Term::positions(indices.dtype(), x.dim(0)?, 0, 2)?;
        let is_named = rows.compare(Comparison::Equal, &indices.flat()?)?.reduce(Binary::Or, &[1], true)?;
        is_named.select(&limited(x, &[1], norm_type, max_norm)?, x)
    };
    WeightNorm "weight_norm"(v: Num, g: Num) { dim: i64 = 0 } = {
        // Here -1 stands for no axis, and not for the last.
        let kept = (dim != -1).then(|| v.axis(dim)).transpose()?;
        let others = Vec::from_iter((0..v.rank()?).filter(|&axis| Some(axis) != kept));
        v.mul(&g.div(&norm(v, Real(2.0), &others, true)?)?)
    };
}

fn norm(x: &Term, Real(order): Real, axes: &[usize], keep_axes: bool) -> Result<Term> {
    if order == 2.0 && !x.dtype().is_complex() {
        return x.square()?.sum(axes, keep_axes)?.unary(Unary::Sqrt);
    }
    let sizes = x.abs()?;
    match order {
        0.0 => sizes.convert(DType::Bool)?.convert(sizes.dtype())?.sum(axes, keep_axes),
        f64::INFINITY => sizes.reduce(Binary::Max, axes, keep_axes),
        f64::NEG_INFINITY => sizes.reduce(Binary::Min, axes, keep_axes),
        _ => power(
            &power(&sizes, &sizes.literal(order))?.sum(axes, keep_axes)?,
            &sizes.literal(order.recip()),
        ),
    }
}

/// `x`, shrunk where its norm along `axes` exceeds `limit`.
fn limited(x: &Term, axes: &[usize], order: Real, Real(limit): Real) -> Result<Term> {
    let norms = norm(x, order, axes, true)?;
    x.mul(
        &norms
            .is_above(limit)?
            .select(&x.literal(limit).div(&norms.offset(1e-7)?)?, &x.literal(1.0))?,
    )
}
