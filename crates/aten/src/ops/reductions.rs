//! Reductions along axes. An empty list of axes stands for all.

use tensorkiln_ir::tensor::Extreme;

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure)];
    Sum "sum"(x: Num) { dim: Ints = Ints::default(), keepdim: bool = false } =
        reduce(x, if x.dtype() == DType::Bool { Binary::Or } else { Binary::Add }, &dim, keepdim);
    Prod "prod"(x: Num) { dim: Ints = Ints::default(), keepdim: bool = false } = reduce(x, Binary::Mul, &dim, keepdim);
    Mean "mean"(x: Num) { dim: Ints = Ints::default(), keepdim: bool = false } = x.mean(&all_axes(x, &dim)?, keepdim);
    Nansum "nansum"(x: Num) { dim: Ints = Ints::default(), keepdim: bool = false } = nansum(x, &dim, keepdim);
    Nanmean "nanmean"(x: Num) { dim: Ints = Ints::default(), keepdim: bool = false } =
        nansum(x, &dim, keepdim)?.div(&reduce(&x.is_nan()?.not()?.convert(x.dtype())?, Binary::Add, &dim, keepdim)?);
    SumToSize "sum_to_size"(x: Num, size) = {
        let dims = size.to_dims()?;
        let added = x.rank()?.saturating_sub(dims.len());
        let axes = (0..x.rank()?).filter(|&axis| axis < added || dims[axis - added] == Dim::ONE);
        x.sum(&Vec::from_iter(axes), false)?.reshape(&dims)
    };
    CountNonzero "count_nonzero"(x) { dim: Ints = Ints::default() } =
        reduce(&x.convert(DType::Bool)?.convert(DType::I32)?, Binary::Add, &dim, false);
    /// Here an empty list of axes stands for none.
    All "all"(x) { dim: Option<Ints>, keepdim: bool = false } = logical(x, Binary::And, dim, keepdim);
    /// Here an empty list of axes stands for none.
    Any "any"(x) { dim: Option<Ints>, keepdim: bool = false } = logical(x, Binary::Or, dim, keepdim);
    #[op(with = Role::Exact)] Amax "amax"(x) { dim: Ints = Ints::default(), keepdim: bool = false } = reduce(x, Binary::Max, &dim, keepdim);
    #[op(with = Role::Exact)] Amin "amin"(x) { dim: Ints = Ints::default(), keepdim: bool = false } = reduce(x, Binary::Min, &dim, keepdim);
    #[op(with = Role::Exact)] Aminmax "aminmax"(x) { dim: Ints = Ints::default(), keepdim: bool = false } =
        Ok([reduce(x, Binary::Min, &dim, keepdim)?, reduce(x, Binary::Max, &dim, keepdim)?]);
    #[op(with = Role::Exact)] Max "max"(x) { dim: Option<i64>, keepdim: bool = false } =
        Ok([reduce(x, Binary::Max, dim.as_slice(), keepdim)?, position(x, Extreme::Max, dim, keepdim)?]);
    #[op(with = Role::Exact)] Min "min"(x) { dim: Option<i64>, keepdim: bool = false } =
        Ok([reduce(x, Binary::Min, dim.as_slice(), keepdim)?, position(x, Extreme::Min, dim, keepdim)?]);
    Argmax "argmax"(x) { dim: Option<i64>, keepdim: bool = false } = position(x, Extreme::Max, dim, keepdim);
    Argmin "argmin"(x) { dim: Option<i64>, keepdim: bool = false } = position(x, Extreme::Min, dim, keepdim);
    /// `var` has only the first result.
    VarMean "var_mean"(x: Wide) {
        dim: Ints = Ints::default(), unbiased: bool = true, correction: Option<Real>, keepdim: bool = false
    } = variance(x, &dim, correction.unwrap_or(Real(unbiased.into())), keepdim);
    /// `std` has only the first result.
    StdMean "std_mean"(x: Wide) {
        dim: Ints = Ints::default(), unbiased: bool = true, correction: Option<Real>, keepdim: bool = false
    } = {
        let [variance, mean] = variance(x, &dim, correction.unwrap_or(Real(unbiased.into())), keepdim)?;
        Ok([variance.unary(Unary::Sqrt)?, mean])
    };
    Logsumexp "logsumexp"(x: Num) { dim: Ints = Ints::default(), keepdim: bool = false } =
        log_sum_exp(x, &all_axes(x, &dim)?, keepdim);
}

fn reduce(x: &Term, function: Binary, dims: &[i64], keep_axes: bool) -> Result<Term> {
    x.reduce(function, &all_axes(x, dims)?, keep_axes)
}

fn nansum(x: &Term, dims: &[i64], keep_axes: bool) -> Result<Term> {
    reduce(&x.is_nan()?.select(&x.literal(0.0), x)?, Binary::Add, dims, keep_axes)
}

fn logical(x: &Term, function: Binary, dims: Option<Ints>, keep_axes: bool) -> Result<Term> {
    let truths = x.convert(DType::Bool)?;
    match dims {
        Some(dims) if dims.is_empty() => Ok(truths),
        dims => reduce(&truths, function, &dims.unwrap_or_default(), keep_axes),
    }
}

fn position(x: &Term, extreme: Extreme, dim: Option<i64>, keep_axes: bool) -> Result<Term> {
    let (searched, axis) = along_or_flat(x, dim)?;
    let found = searched.arg_reduce(extreme, axis, DType::I64)?;
    match dim {
        _ if !keep_axes || x.rank()? == 0 => Ok(found),
        Some(_) => found.expand_dims(axis as i64),
        None => found.reshape(&vec![Dim::ONE; x.rank()?]),
    }
}

/// The variance, and the mean.
pub(super) fn variance(
    x: &Term,
    dims: &[i64],
    Real(correction): Real,
    keep_axes: bool,
) -> Result<[Term; 2]> {
    let axes = all_axes(x, dims)?;
    let mean = x.mean(&axes, true)?;
    let deviations = x.sub(&mean)?;
    let squares =
        if x.dtype().is_complex() { deviations.abs()?.square()? } else { deviations.square()? };
    let variance = if correction == 0.0 {
        squares.mean(&axes, keep_axes)?
    } else {
        let sizes = axes.iter().map(|&axis| x.dim(axis as i64)).collect::<Result<Vec<_>>>()?;
        let count = Term::of_size(squares.dtype(), Dim::product(&sizes));
        squares
            .sum(&axes, keep_axes)?
            .div(&count.offset(-correction)?.clamp(0.0, f64::INFINITY)?)?
    };
    let mean = mean.reshape(variance.dims()?)?;
    Ok([variance, mean])
}
