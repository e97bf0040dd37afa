//! Lowers the primitives that count, search, reduce and index.

use tensorkiln_ir::rewrite::{Declined, Lowering};
use tensorkiln_ir::tensor::primitive as p;
use tensorkiln_ir::tensor::{Binary, DType, Dim, Extreme, Shape, Term};
use tensorkiln_ir::{OpState, Type, require};

use super::{Written, add, add_state, int32, resume, write_all};
use crate::{build, ops};

pub(super) fn iota(l: &mut Lowering, result: &Term) -> Written {
    let [length] = result.dims_array()?;
    let limit = Term::of_size(DType::I32, length);
    let [start, limit, delta] = write_all(l, [&limit.integer(0), &limit, &limit.integer(1)])?;
    let counted = add(
        l,
        ops::Range { start, limit, delta },
        &Term::unknown(DType::I32, result.shape().clone()),
    )?;
    let converted = l.trace(counted)?.convert(result.dtype())?;
    l.write(&converted)
}

pub(super) fn gather(
    l: &mut Lowering,
    gather: &p::Gather,
    x: &Term,
    indices: &Term,
    result: &Term,
) -> Written {
    let [params, indices] = write_all(l, [x, &indices.to_index()?])?;
    add(
        l,
        ops::Gather {
            params,
            indices,
            axis: int32(gather.axis)?,
            batch_dims: int32(gather.batch_axes)?,
        },
        result,
    )
}

/// Combines the updates of each row first, and then those with the rows.
pub(super) fn scatter(
    l: &mut Lowering,
    function: Binary,
    [x, rows, updates]: [&Term; 3],
) -> Written {
    let function = match function {
        Binary::Or if x.dtype() == DType::Bool => {
            return l.write(&x.scatter(rows, updates, Some(Binary::Max))?);
        }
        Binary::And if x.dtype() == DType::Bool => {
            return l.write(&x.scatter(rows, updates, Some(Binary::Min))?);
        }
        other => other,
    };
    let count = Term::of_size(DType::I32, x.dim(0)?);
    let [input, segment_ids, num_segments] =
        write_all(l, [updates, &rows.convert(DType::I32)?, &count])?;
    let state = match function {
        Binary::Add => OpState::of(ops::UnsortedSegmentSum { input, segment_ids, num_segments }),
        Binary::Mul => OpState::of(ops::UnsortedSegmentProd { input, segment_ids, num_segments }),
        Binary::Max => OpState::of(ops::UnsortedSegmentMax { input, segment_ids, num_segments }),
        Binary::Min => OpState::of(ops::UnsortedSegmentMin { input, segment_ids, num_segments }),
        _ => return Err(Declined::NO_MATCH),
    };
    let combined = add_state(l, state, x)?;
    let mut combined = resume(l, combined, x)?;
    let identity = Term::from(function.identity(x.dtype())?);
    if x.dtype().is_float() && matches!(function, Binary::Max | Binary::Min) {
        // Where nothing arrives the kernel leaves a finite extreme, which would replace an infinity.
        let untouched = identity.clamp(f32::MIN.into(), f32::MAX.into())?;
        combined =
            combined.compare(p::Comparison::Equal, &untouched)?.select(&identity, &combined)?;
    }
    let is_blank = x.tensor().is_ok_and(|known| known.uniform().as_ref() == identity.tensor().ok());
    l.write(&if is_blank { combined } else { x.binary(function, &combined)? })
}

pub(super) fn dynamic_update_slice(
    l: &mut Lowering,
    [x, block, start]: [&Term; 3],
    result: &Term,
) -> Written {
    if block.shape().element_count() == Some(0) {
        return l.write(x);
    }
    if block.shape() == x.shape() && !x.dims()?.contains(&Dim::UNKNOWN) {
        return l.write(block);
    }
    let [operand, update, start_indices] = write_all(l, [x, block, &start.to_index()?])?;
    add(l, ops::DynamicUpdateSlice { operand, update, start_indices }, result)
}

pub(super) fn ranking(l: &mut Lowering, x: &Term, count: Dim, result: &Term) -> Written {
    require!(ops::TopKV2::DTYPES.contains(&x.dtype()));
    let [input, k] = write_all(l, [x, &Term::of_size(DType::I32, count)])?;
    let types =
        [x.dtype(), DType::I32].map(|dtype| Type::tensor(Shape::clone(result.shape()), dtype));
    let top = l.add_state(OpState::of(ops::TopKV2 { input, k }).returning(&types));
    require!(crate::target::in_force::is_supported(l, top));
    Ok(l.results(top)[1])
}

pub(super) fn reduce(l: &mut Lowering, reduce: &p::Reduce, x: &Term, result: &Term) -> Written {
    let dims = x.dims()?;
    if reduce.axes.iter().all(|&axis| dims[axis] == Dim::ONE) {
        return l.write(&x.reshape(result.dims()?)?);
    }
    let input = l.write(x)?;
    let axes = build::axes(l, &reduce.axes)?;
    let keep_dims = false;
    match reduce.function {
        Binary::Add => add(l, ops::Sum { input, axes, keep_dims }, result),
        Binary::Mul => add(l, ops::ReduceProd { input, axes, keep_dims }, result),
        Binary::Max => add(l, ops::ReduceMax { input, axes, keep_dims }, result),
        Binary::Min => add(l, ops::ReduceMin { input, axes, keep_dims }, result),
        Binary::And => add(l, ops::ReduceAll { input, axes, keep_dims }, result),
        Binary::Or => add(l, ops::ReduceAny { input, axes, keep_dims }, result),
        _ => Err(Declined::NO_MATCH),
    }
}

pub(super) fn arg_reduce(
    l: &mut Lowering,
    search: &p::ArgReduce,
    x: &Term,
    result: &Term,
) -> Written {
    if !matches!(result.dtype(), DType::I32 | DType::I64) {
        return l.write(
            &x.arg_reduce(search.extreme, search.axis, DType::I32)?.convert(result.dtype())?,
        );
    }
    let input = l.write(x)?;
    let dim = build::axes(l, &[search.axis])?;
    match search.extreme {
        Extreme::Max => add(l, ops::ArgMax { input, dim }, result),
        Extreme::Min => add(l, ops::ArgMin { input, dim }, result),
    }
}
