//! Writes formulas as StableHLO ops. It has the primitives that CHLO's definitions use.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::rewrite::{Declined, Lowering, Matched, Step, Target};
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{Binary, DType, Dim, Shape, Term};
use tensorkiln_ir::{Op, OpDef, OpState, Type, Value, require};

use crate::*;

pub(crate) static TARGET: Target = Target {
    dialect: &DIALECT,
    step,
    size: |rw, operand, axis| rw.add(GetDimensionSize { operand, dimension: axis as i64 }),
};

fn step(
    l: &mut Lowering,
    Step { primitive, operands, result, .. }: Step,
) -> Result<Value, Declined> {
    let (dims, ty) = (result.dims()?, Type::from(result));
    let is_static = result.shape().element_count().is_some();
    let values = operands.iter().map(|operand| l.write(operand)).collect::<Result<Vec<_>, _>>()?;
    let state = match (primitive, &values[..]) {
        (Primitive::Binary(Binary::ShiftRight), _) if result.dtype().is_signed() => {
            elementwise(l, ShiftRightArithmetic::def(), operands, dims)?
        }
        (Primitive::Binary(Binary::ShiftRight), _) => {
            elementwise(l, ShiftRightLogical::def(), operands, dims)?
        }
        (&Primitive::Binary(function), _) => {
            elementwise(l, applying(Pointwise::Binary(function))?, operands, dims)?
        }
        (&Primitive::Unary(function), _) => {
            elementwise(l, applying(Pointwise::Unary(function))?, operands, dims)?
        }
        (Primitive::Select(_), _) => elementwise(l, Select::def(), operands, dims)?,
        (&Primitive::Comparison(relation), _) => {
            use Direction::*;
            let direction = [Eq, Ne, Ge, Gt, Le, Lt]
                .into_iter()
                .find(|it| it.relation() == relation)
                .matched()?;
            let mut state = elementwise(l, Compare::def(), operands, dims)?;
            state.attrs.set("comparison_direction", direction);
            state
        }
        (Primitive::Convert(_), &[operand]) => OpState::of(Convert { operand }),
        (Primitive::Bitcast(_), _)
            if operands[0].dtype().is_complex() != result.dtype().is_complex() =>
        {
            return regroup_parts(l, &operands[0], result);
        }
        (Primitive::Bitcast(_), &[operand]) => OpState::of(BitcastConvert { operand }),
        (Primitive::Reshape(_) | Primitive::Broadcast(_), &[operand])
            if operands[0].dims()? == dims =>
        {
            return Ok(operand);
        }
        (Primitive::Reshape(_), &[operand]) if is_static => OpState::of(Reshape { operand }),
        (Primitive::Reshape(_), &[operand]) => {
            OpState::of(DynamicReshape { operand, output_shape: l.write_sizes(dims)? })
        }
        (Primitive::Broadcast(_), &[operand]) => {
            let broadcast_dimensions = (dims.len() - operands[0].rank()?..dims.len()).collect();
            if is_static {
                OpState::of(BroadcastInDim { operand, broadcast_dimensions })
            } else {
                OpState::of(DynamicBroadcastInDim {
                    operand,
                    output_dimensions: l.write_sizes(dims)?,
                    broadcast_dimensions,
                    known_expanding_dimensions: None,
                    known_nonexpanding_dimensions: None,
                })
            }
        }
        (Primitive::Transpose(p::Transpose(order)), &[operand]) if order.is_sorted() => {
            return Ok(operand);
        }
        (Primitive::Transpose(p::Transpose(order)), &[operand]) => {
            OpState::of(Transpose { operand, permutation: order.iter().copied().collect() })
        }
        (Primitive::Iota(_), []) if is_static => OpState::of(Iota { iota_dimension: 0 }),
        (Primitive::Iota(_), []) => {
            OpState::of(DynamicIota { output_shape: l.write_sizes(dims)?, iota_dimension: 0 })
        }
        (&Primitive::Concat(p::Concat(axis)), _) => {
            OpState::of(Concatenate { inputs: values, dimension: axis as i64 })
        }
        (Primitive::Slice(p::Slice(spans)), &[operand]) => {
            slice(l, operand, operands[0].dims()?, spans, dims)?
        }
        (Primitive::Gather(gather), &[x, indices]) => {
            OpState::of(take(gather, [x, indices], operands)?)
        }
        (Primitive::Ranking(ranking), _) => return rank(l, &operands[0], ranking.count),
        _ => return Err(Declined::NO_MATCH),
    };
    let op = l.add_state(state.returning(&[ty]));
    Ok(l.result(op))
}

fn applying(function: Pointwise) -> Result<&'static OpDef, Declined> {
    DIALECT.op_defs().find(|def| def.get() == Some(&function)).matched()
}

/// StableHLO does not broadcast by itself.
fn elementwise(
    l: &mut Lowering,
    def: &'static OpDef,
    operands: &[Term],
    dims: &[Dim],
) -> Result<OpState, Declined> {
    let mut state = OpState::new(def);
    for operand in operands {
        state.operands.push(l.write(&operand.broadcast_to(dims)?)?);
    }
    Ok(state)
}

/// Between complex numbers and a last axis of their two parts.
fn regroup_parts(l: &mut Lowering, x: &Term, result: &Term) -> Result<Value, Declined> {
    if result.dtype().is_complex() {
        let parts = x.unstack(-1, 2)?;
        let (lhs, rhs) = (l.write(&parts[0])?, l.write(&parts[1])?);
        return l.add(Complex { lhs, rhs });
    }
    let operand = l.write(x)?;
    let (real, imaginary) = (l.add(Real { operand })?, l.add(Imag { operand })?);
    let parts = Term::stack(&[l.trace(real)?, l.trace(imaginary)?], -1)?;
    l.write(&parts)
}

fn slice(
    l: &mut Lowering,
    operand: Value,
    from: &[Dim],
    spans: &[p::Span],
    to: &[Dim],
) -> Result<OpState, Declined> {
    require!(spans.iter().all(|span| span.step > 0));
    let (mut starts, mut limits) = (Vec::new(), Vec::new());
    for ((&span, &size), &length) in spans.iter().zip(from).zip(to) {
        let start = if span == p::Span::ALL { 0 } else { span.resolve(size.known()?).0 as usize };
        starts.push(Dim::new(start));
        limits.push(if span == p::Span::ALL {
            size
        } else {
            length.map(|n| start + (n * span.step as usize + 1).saturating_sub(span.step as usize))
        });
    }
    let strides = spans.iter().map(|span| Dim::from_signed(span.step)).collect();
    let lists: [Vec<Dim>; 3] = [starts, limits, strides];
    if lists[1].iter().all(|limit| limit.is_known()) {
        let [start_indices, limit_indices, strides] =
            lists.map(|list| Ints(list.iter().map(|dim| dim.signed()).collect()));
        return Ok(OpState::of(Slice { operand, start_indices, limit_indices, strides }));
    }
    let [start_indices, limit_indices, strides] = lists.map(|list| l.write_sizes(&list));
    Ok(OpState::of(RealDynamicSlice {
        operand,
        start_indices: start_indices?,
        limit_indices: limit_indices?,
        strides: strides?,
    }))
}

fn take(
    &p::Gather { axis, batch_axes }: &p::Gather,
    [operand, start_indices]: [Value; 2],
    terms: &[Term],
) -> Result<Gather, Declined> {
    let (dims, index_rank) = (terms[0].dims()?, terms[1].rank()?);
    let after = axis + index_rank - batch_axes;
    let size =
        |(at, dim): (usize, &Dim)| if at < batch_axes || at == axis { Ok(1) } else { dim.known() };
    let dimension_numbers = GatherDims {
        offset_dims: (batch_axes..axis).chain(after..after + dims.len() - axis - 1).collect(),
        collapsed_slice_dims: (axis..=axis).collect(),
        operand_batching_dims: (0..batch_axes).collect(),
        start_indices_batching_dims: (0..batch_axes).collect(),
        start_index_map: (axis..=axis).collect(),
        index_vector_dim: index_rank as i64,
    };
    let slice_sizes = dims.iter().enumerate().map(size).collect::<Result<_, _>>()?;
    Ok(Gather { operand, start_indices, dimension_numbers, slice_sizes, indices_are_sorted: false })
}

/// Sorts the positions by the keys, and keeps the first.
fn rank(l: &mut Lowering, keys: &Term, count: Dim) -> Result<Value, Declined> {
    let (dims, last) = (keys.dims()?, keys.axis(-1)?);
    let positions = Term::iota(DType::I32, dims[last])?.broadcast_to(dims)?;
    let inputs = vec![l.write(keys)?, l.write(&positions)?];
    let scalars = [keys.dtype(), keys.dtype(), DType::I32, DType::I32]
        .map(|dtype| Type::tensor(Shape::of(&[]), dtype));
    let comparator = l.add_body(&scalars, |rw, arguments| {
        let (lhs, rhs) = (arguments[0], arguments[1]);
        Ok(Return {
            results: vec![rw.add(Compare {
                lhs,
                rhs,
                comparison_direction: Direction::Gt,
                compare_type: None,
            })?],
        })
    })?;
    let types = l.types(&inputs);
    let sort = l.add_state(
        OpState::of(Sort { inputs, dimension: last as i64, is_stable: true, comparator })
            .returning(&types),
    );
    let sorted = l.results(sort)[1];
    let first = l.trace(sorted)?.slice_axis(last, p::Span::at(0, count.known()?))?;
    l.write(&first)
}
