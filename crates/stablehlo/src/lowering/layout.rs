//! Lowers the primitives that reshape, transpose, broadcast, slice, pad and gather.

use tensorkiln_ir::require;
use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::{DType, Dim, Span, Tensor, Term, primitive as p};

use super::{Written, add, may_be_sizes};
use crate::*;

fn is_static(term: &Term) -> bool {
    term.shape().element_count().is_some()
}

pub(super) fn reshape(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    let operand = l.write(x)?;
    let mut dims = result.dims()?.to_vec();
    if x.dims()? == dims {
        return Ok(operand);
    } else if is_static(result) {
        return add(l, Reshape { operand }, result);
    }
    let own = l.resolved(x)?.dims()?.to_vec();
    let open = |dims: &[Dim]| dims.iter().filter(|&&dim| dim == Dim::UNKNOWN).count();
    if open(&dims) == 1 {
        let others: Vec<Dim> = dims.iter().copied().filter(|&dim| dim != Dim::UNKNOWN).collect();
        let count = |dims: &[Dim]| {
            dims.iter().try_fold(Term::of_size(DType::I32, Dim::ONE), |all, &dim| {
                all.mul(&Term::of_size(DType::I32, dim))
            })
        };
        let rest = l.as_size(&count(&own)?.div(&count(&others)?.clamp(1.0, f64::INFINITY)?)?)?;
        dims.iter_mut().filter(|dim| **dim == Dim::UNKNOWN).for_each(|dim| *dim = rest);
    } else if open(&dims) > 1 {
        // Only axes of size 1 can come and go without naming the others.
        let real = |dims: &[Dim]| {
            dims.iter().map(|dim| dim.signed()).filter(|&size| size != 1).collect::<Vec<_>>()
        };
        require!(real(&own) == real(&dims), "more than one size is unknown");
        let sizes = own.into_iter().filter(|&dim| dim != Dim::ONE);
        dims.iter_mut()
            .filter(|dim| **dim != Dim::ONE)
            .zip(sizes)
            .for_each(|(dim, size)| *dim = size);
    }
    let output_shape = l.write_sizes(&dims)?;
    add(l, DynamicReshape { operand, output_shape }, result)
}

pub(super) fn broadcast(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    let operand = l.write(x)?;
    let mut dims = result.dims()?.to_vec();
    if x.dims()? == dims {
        return Ok(operand);
    }
    let broadcast_dimensions = (dims.len() - x.rank()?..dims.len()).collect();
    if is_static(result) && is_static(x) {
        return add(l, BroadcastInDim { operand, broadcast_dimensions }, result);
    }
    for (dim, &own) in dims.iter_mut().rev().zip(l.resolved(x)?.dims()?.iter().rev()) {
        *dim = if *dim == Dim::UNKNOWN && !own.is_known() { own } else { *dim };
    }
    let output_dimensions = l.write_sizes(&dims)?;
    let known_expanding_dimensions = None;
    let known_nonexpanding_dimensions = None;
    let op = DynamicBroadcastInDim {
        operand,
        output_dimensions,
        broadcast_dimensions,
        known_expanding_dimensions,
        known_nonexpanding_dimensions,
    };
    add(l, op, result)
}

pub(super) fn transpose(l: &mut Lowering, x: &Term, order: &[usize], result: &Term) -> Written {
    let operand = l.write(x)?;
    if order.is_sorted() {
        return Ok(operand);
    }
    add(l, Transpose { operand, permutation: order.iter().copied().collect() }, result)
}

pub(super) fn iota(l: &mut Lowering, result: &Term) -> Written {
    if is_static(result) {
        return add(l, Iota { iota_dimension: 0 }, result);
    }
    let output_shape = l.write_sizes(result.dims()?)?;
    add(l, DynamicIota { output_shape, iota_dimension: 0 }, result)
}

pub(super) fn slice(l: &mut Lowering, x: &Term, spans: &[Span], result: &Term) -> Written {
    let dims = x.dims()?;
    let mut spans = spans.to_vec();
    let is_open =
        |axis: usize| !dims[axis].is_known() && ![Span::ALL, Span::REVERSED].contains(&spans[axis]);
    if let Some(axis) = (0..dims.len()).find(|&axis| is_open(axis)) {
        let Span { begin, end, step } = std::mem::replace(&mut spans[axis], Span::ALL);
        let bounds = [begin, end].map(|bound| Some(Tensor::scalar(DType::I64, bound?).into()));
        let cut = l.span(x, axis, bounds, step)?.slice(&spans)?;
        return l.write(&cut);
    }
    if let Some(axis) = spans.iter().position(|span| span.step < 0) {
        let forward = |size: usize| {
            let (first, length) = spans[axis].resolve(size);
            let step = -spans[axis].step;
            Span {
                step,
                ..Span::at((size as i64 - 1 - first) as usize, (length * step as usize).min(size))
            }
        };
        let operand = l.write(x)?;
        let span = dims[axis].get().map_or(Span::ALL, forward);
        let reversed = add(l, Reverse { operand, dimensions: [axis].into_iter().collect() }, x)?;
        spans[axis] = span;
        let cut = l.trace(reversed)?.slice(&spans)?;
        return l.write(&cut);
    }
    let x = l.resolved(x)?;
    let operand = l.write(&x)?;
    let dims = x.dims()?;
    let bounds = |(span, dim): (&Span, &Dim)| match dim.get().map(|size| span.resolve(size)) {
        Some((start, length)) => {
            let extent = (length * span.step as usize + 1).saturating_sub(span.step as usize);
            (Dim::from_signed(start), Dim::new(start as usize + extent))
        }
        None => (Dim::new(0), *dim),
    };
    let (starts, limits): (Vec<Dim>, Vec<Dim>) = spans.iter().zip(dims).map(bounds).unzip();
    if limits == dims
        && starts.iter().zip(&spans).all(|(start, span)| (start.signed(), span.step) == (0, 1))
    {
        return Ok(operand);
    }
    let lists = [starts, limits, spans.iter().map(|span| Dim::from_signed(span.step)).collect()];
    if is_static(&x) {
        let [start_indices, limit_indices, strides] =
            lists.map(|list| Ints(list.iter().map(|dim| dim.signed()).collect()));
        return add(l, Slice { operand, start_indices, limit_indices, strides }, result);
    }
    let [start_indices, limit_indices, strides] = lists.map(|list| l.write_sizes(&list));
    add(
        l,
        RealDynamicSlice {
            operand,
            start_indices: start_indices?,
            limit_indices: limit_indices?,
            strides: strides?,
        },
        result,
    )
}

pub(super) fn pad(
    l: &mut Lowering,
    x: &Term,
    amounts: &[[usize; 2]],
    filler: &Term,
    result: &Term,
) -> Written {
    let operand = l.write(x)?;
    if amounts.iter().all(|&pair| pair == [0, 0]) {
        return Ok(operand);
    }
    let [edge_padding_low, edge_padding_high] =
        [0, 1].map(|side| amounts.iter().map(|pair| pair[side]).collect());
    let padding_value = l.write(filler)?;
    let interior_padding = Ints(vec![0; amounts.len()]);
    add(
        l,
        Pad { operand, padding_value, edge_padding_low, edge_padding_high, interior_padding },
        result,
    )
}

pub(super) fn gather(
    l: &mut Lowering,
    gather: &p::Gather,
    x: &Term,
    indices: &Term,
    result: &Term,
) -> Written {
    if let Some(known) =
        indices.sizes().ok().filter(|known| may_be_sizes(x) && (1..=8).contains(&known.len()))
    {
        let picked = known
            .into_iter()
            .map(|at| x.slice_axis(0, Span::at(at, 1)))
            .collect::<Result<Vec<_>, _>>()?;
        return l.write(&Term::concat(&picked, 0)?.reshape(result.dims()?)?);
    }
    let &p::Gather { axis, batch_axes } = gather;
    let x = l.resolved(x)?;
    let dims = x.dims()?;
    let index_rank = indices.rank()?;
    let after = axis + index_rank - batch_axes;
    let dimension_numbers = GatherDims {
        offset_dims: (batch_axes..axis).chain(after..after + dims.len() - axis - 1).collect(),
        collapsed_slice_dims: (axis..=axis).collect(),
        operand_batching_dims: (0..batch_axes).collect(),
        start_indices_batching_dims: (0..batch_axes).collect(),
        start_index_map: (axis..=axis).collect(),
        index_vector_dim: index_rank as i64,
    };
    let size =
        |(at, &dim): (usize, &Dim)| if at < batch_axes || at == axis { Dim::ONE } else { dim };
    let sizes: Vec<Dim> = dims.iter().enumerate().map(size).collect();
    let operand = l.write(&x)?;
    let start_indices = l.write(indices)?;
    let indices_are_sorted = false;
    if let Some(slice_sizes) = sizes.iter().map(|size| size.get()).collect() {
        return add(
            l,
            Gather { operand, start_indices, dimension_numbers, slice_sizes, indices_are_sorted },
            result,
        );
    }
    let slice_sizes = l.write_sizes(&sizes)?;
    add(
        l,
        DynamicGather {
            operand,
            start_indices,
            slice_sizes,
            dimension_numbers,
            indices_are_sorted,
        },
        result,
    )
}

pub(super) fn dynamic_update_slice(
    l: &mut Lowering,
    [x, block, start]: [&Term; 3],
    result: &Term,
) -> Written {
    let start_indices =
        start.unstack(0, x.rank()?)?.iter().map(|at| l.write(at)).collect::<Result<_, _>>()?;
    let operand = l.write(x)?;
    let update = l.write(block)?;
    add(l, DynamicUpdateSlice { operand, update, start_indices }, result)
}
