//! Reductions and running sums.

use tensorkiln_ir::tensor::Extreme;

use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure)];
    ReduceSum(x: Wide, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        x.sum(&reduced(x, axes, noop_with_empty_axes)?, keepdims);
    ReduceProd(x: Wide, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        x.reduce(Binary::Mul, &reduced(x, axes, noop_with_empty_axes)?, keepdims);
    ReduceMean(x: Wide, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        x.mean(&reduced(x, axes, noop_with_empty_axes)?, keepdims);
    #[op(with = Role::Exact)] ReduceMax(x, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        x.reduce(if x.dtype() == DType::Bool { Binary::Or } else { Binary::Max }, &reduced(x, axes, noop_with_empty_axes)?, keepdims);
    #[op(with = Role::Exact)] ReduceMin(x, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        x.reduce(if x.dtype() == DType::Bool { Binary::And } else { Binary::Min }, &reduced(x, axes, noop_with_empty_axes)?, keepdims);
    ReduceSumSquare(x: Wide, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        x.square()?.sum(&reduced(x, axes, noop_with_empty_axes)?, keepdims);
    ReduceL1(x: Wide, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        x.abs()?.sum(&reduced(x, axes, noop_with_empty_axes)?, keepdims);
    ReduceL2(x: Wide, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        floats(x)?.square()?.sum(&reduced(x, axes, noop_with_empty_axes)?, keepdims)?.unary(Unary::Sqrt);
    ReduceLogSum(x: Wide, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        floats(x)?.sum(&reduced(x, axes, noop_with_empty_axes)?, keepdims)?.log();
    ReduceLogSumExp(x: Wide, axes: Option<Plain>) { keepdims: bool = true, noop_with_empty_axes: bool = false } =
        log_sum_exp(&floats(x)?, &reduced(x, axes, noop_with_empty_axes)?, keepdims);
    #[op(with = INDICES)] ArgMax(x) { axis: i64 = 0, keepdims: bool = true, select_last_index: bool = false } =
        position(x, Extreme::Max, axis, keepdims, select_last_index);
    #[op(with = INDICES)] ArgMin(x) { axis: i64 = 0, keepdims: bool = true, select_last_index: bool = false } =
        position(x, Extreme::Min, axis, keepdims, select_last_index);
    CumSum(x: Wide, axis) { exclusive: bool = false, reverse: bool = false } =
        cumulative(x, axis, exclusive.then_some(0.0), reverse, running_sum);
    CumProd(x: Wide, axis) { exclusive: bool = false, reverse: bool = false } =
        cumulative(x, axis, exclusive.then_some(1.0), reverse, |x, axis| running_reduce(x, axis as i64, Term::mul));
    LogCumSumExp(x: Wide) { axis: i64 = 0 } = running_reduce(x, axis, log_add_exp);
}

fn reduced(x: &Term, axes: &Option<Term>, none_means_none: bool) -> Result<Vec<usize>> {
    let listed = axes.as_ref().map_or(Ok(Vec::new()), Term::ints)?;
    if listed.is_empty() && !none_means_none {
        Ok((0..x.rank()?).collect())
    } else {
        x.axes(&listed)
    }
}

fn position(
    x: &Term,
    extreme: Extreme,
    axis: i64,
    keeps_axis: bool,
    is_last: bool,
) -> Result<Term> {
    let axis = x.axis(axis)?;
    let found = match is_last {
        true => x.size(axis)?.offset(-1.0)?.sub(&x.reverse(&[axis])?.arg_reduce(
            extreme,
            axis,
            DType::I64,
        )?)?,
        false => x.arg_reduce(extreme, axis, DType::I64)?,
    };
    if keeps_axis { found.expand_dims(axis as i64) } else { Ok(found) }
}

/// An exclusive scan starts with the number `first`.
fn cumulative(
    x: &Term,
    axis: &Term,
    first: Option<f64>,
    is_reversed: bool,
    scan: fn(&Term, usize) -> Result<Term>,
) -> Result<Term> {
    let axis = x.axis(axis.int()?)?;
    let ordered = |x: &Term| if is_reversed { x.reverse(&[axis]) } else { Ok(x.clone()) };
    let mut sequence = ordered(x)?;
    if let Some(first) = first {
        let mut shift = vec![[0, 0]; x.rank()?];
        shift[axis] = [1, -1];
        sequence = sequence.pad_or_trim(&shift, &x.literal(first))?.with_shape(x.shape())?;
    }
    ordered(&scan(&sequence, axis)?)
}
