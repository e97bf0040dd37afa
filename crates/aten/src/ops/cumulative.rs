//! Running sums and differences along an axis.

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure)];
    Cumsum "cumsum"(x: Num) { dim: i64 } = {
        let (vector, axis) = x.along(dim)?;
        running_sum(&vector, axis)?.ranked_like(x)
    };
    Cumprod "cumprod"(x: Num) { dim: i64 } = running_reduce(x, dim, Term::mul);
    Logcumsumexp "logcumsumexp"(x: Num) { dim: i64 } = running_reduce(x, dim, log_add_exp);
    Cummax "cummax"(x) { dim: i64 } = running_extreme(x, dim, Comparison::GreaterEqual);
    Cummin "cummin"(x) { dim: i64 } = running_extreme(x, dim, Comparison::LessEqual);
    Diff "diff"(x: Num, prepend: Option<Num>, append: Option<Num>) { n: i64 = 1, dim: i64 = -1 } = {
        ensure!((0..=1024).contains(&n), "the order {n} is out of range");
        let parts = Vec::from_iter(prepend.iter().chain([x]).chain(append).cloned());
        let whole = if n == 0 { x.clone() } else { Term::concat(&parts, dim)? };
        (0..n).try_fold(whole, |x, _| {
            let [earlier, later] = neighbours(m, &x, dim, 1)?;
            if x.dtype() == DType::Bool { later.xor(&earlier) } else { later.sub(&earlier) }
        })
    };
    Trapezoid "trapezoid"(y: Num, x: Option<Num>, dx: Option<Num>) { dim: i64 = -1 } = {
        let areas = trapezoids(m, y, x, dx, dim)?;
        areas.sum(&[areas.axis(y.axis(dim)? as i64 - y.rank()? as i64)?], false)
    };
    CumulativeTrapezoid "cumulative_trapezoid"(y: Num, x: Option<Num>, dx: Option<Num>) { dim: i64 = -1 } = {
        let areas = trapezoids(m, y, x, dx, dim)?;
        running_sum(&areas, areas.axis(y.axis(dim)? as i64 - y.rank()? as i64)?)
    };
    /// The positions are evenly spaced.
    Gradient "gradient"(x: Num, spacing: Option<Num>) { dim: Ints = Ints::default(), edge_order: i64 = 1 } = {
        let axes = if dim.is_empty() { Vec::from_iter(0..x.rank()? as i64) } else { dim.0 };
        let spacings = spacing.clone().unwrap_or(x.literal(1.0)).expand(&[Dim::new(axes.len())])?.unstack(0, axes.len())?;
        axes.iter().zip(spacings).map(|(&dim, spacing)| gradient(m, x, dim, edge_order)?.div(&spacing)).collect::<Result<Vec<_>>>()
    };
}

/// The extreme so far, and its last position.
fn running_extreme(x: &Term, dim: i64, beats: Comparison) -> Result<[Term; 2]> {
    let (vector, axis) = x.along(dim)?;
    let dims = vector.dims()?;
    let positions = Term::positions(DType::I32, dims[axis], axis, dims.len())?.expand(dims)?;
    let [values, positions] = associative_scan([vector, positions], axis, |earlier, later| {
        let wins = later[0].compare(beats, &earlier[0])?.or(&later[0].is_nan()?)?;
        Ok([wins.select(&later[0], &earlier[0])?, wins.select(&later[1], &earlier[1])?])
    })?;
    Ok([values.ranked_like(x)?, positions.ranked_like(x)?])
}

/// Each element that has another `distance` after it, and that other.
fn neighbours(m: &Math, x: &Term, dim: i64, distance: i64) -> Result<[Term; 2]> {
    let axis = x.axis(dim)?;
    Ok([
        slice(m, x, axis, [None, Some(index(-distance))], 1)?,
        slice(m, x, axis, [Some(index(distance)), None], 1)?,
    ])
}

fn trapezoids(m: &Math, y: &Term, x: &Option<Term>, dx: &Option<Term>, dim: i64) -> Result<Term> {
    let from_end = y.axis(dim)? as i64 - y.rank()? as i64;
    let [left, right] = neighbours(m, y, dim, 1)?;
    let heights = left.add(&right)?.scale(0.5)?;
    let Some(x) = x else { return heights.times(dx) };
    let x = if x.rank()? == 1 { x.spread(&[y.axis(dim)?], y.rank()?)? } else { x.clone() };
    let [left, right] = neighbours(m, &x, from_end, 1)?;
    heights.mul(&right.sub(&left)?)
}

/// Central differences, and one-sided ones of the given order at the ends.
fn gradient(m: &Math, x: &Term, dim: i64, edge_order: i64) -> Result<Term> {
    let axis = x.axis(dim)?;
    let weights: &[f64] = if edge_order == 1 { &[-1.0, 1.0] } else { &[-1.5, 2.0, -0.5] };
    let edge = |x: &Term| {
        let term = |at: usize| x.slice_axis(axis, Span::at(at, 1))?.scale(weights[at]);
        (1..weights.len()).try_fold(term(0)?, |sum, at| sum.add(&term(at)?))
    };
    let [earlier, later] = neighbours(m, x, dim, 2)?;
    Term::concat(
        &[edge(x)?, later.sub(&earlier)?.scale(0.5)?, edge(&x.reverse(&[axis])?)?.neg()?],
        dim,
    )
}
