//! Lowers primitives to StableHLO ops, so that any op with a definition can be converted.

mod elementwise;
mod layout;
mod windows;

use tensorkiln_ir::rewrite::{Declined, Lowering, LoweringTarget, Step};
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{Op, OpState, Value};

use crate::*;

/// StableHLO as the target of a [`Lowering`].
pub static TARGET: LoweringTarget = LoweringTarget {
    dialect: &DIALECT,
    step,
    size: |rw, operand, axis| rw.add(GetDimensionSize { operand, dimension: axis as i64 }),
};

type Written = Result<Value, Declined>;

fn step(l: &mut Lowering, step @ Step { primitive, operands, result, .. }: Step) -> Written {
    if result.dtype() == DType::String {
        return Err(Declined::because("StableHLO has no strings"));
    }
    match (primitive, operands) {
        (
            Primitive::Unary(_)
            | Primitive::Binary(_)
            | Primitive::Select(_)
            | Primitive::Comparison(_),
            _,
        ) => elementwise::apply(l, step),
        (Primitive::Convert(_), [x]) => {
            l.write(x).and_then(|operand| add(l, Convert { operand }, result))
        }
        (Primitive::Bitcast(_), [x]) => elementwise::bitcast(l, x, result),
        (Primitive::Reshape(_), [x]) => layout::reshape(l, x, result),
        (Primitive::Broadcast(_), [x]) => layout::broadcast(l, x, result),
        (Primitive::Transpose(p::Transpose(order)), [x]) => layout::transpose(l, x, order, result),
        (Primitive::Iota(_), []) => layout::iota(l, result),
        (&Primitive::Concat(p::Concat(axis)), parts) => {
            let inputs = parts.iter().map(|part| l.write(part)).collect::<Result<_, _>>()?;
            add(l, Concatenate { inputs, dimension: axis as i64 }, result)
        }
        (Primitive::Slice(p::Slice(spans)), [x]) => layout::slice(l, x, spans, result),
        (Primitive::Pad(p::Pad(amounts)), [x, filler]) => {
            layout::pad(l, x, amounts, filler, result)
        }
        (Primitive::Gather(gather), [x, indices]) => layout::gather(l, gather, x, indices, result),
        (Primitive::DynamicUpdateSlice(_), [x, block, start]) => {
            layout::dynamic_update_slice(l, [x, block, start], result)
        }
        (&Primitive::Scatter(p::Scatter(function @ Some(_))), [x, rows, updates]) => {
            windows::scatter(l, function, [x, rows, updates], result)
        }
        (Primitive::Ranking(ranking), [keys]) => windows::rank(l, keys, ranking.count),
        (Primitive::Reduce(reduce), [x]) => windows::reduce(l, reduce, x, result),
        (Primitive::Slide(slide), [x]) => windows::slide(l, slide, x, result),
        (Primitive::Contraction(contraction), [x, y]) => {
            windows::dot(l, contraction, [x, y], result)
        }
        (Primitive::Convolution(p::Convolution(all)), [x, filter]) => {
            windows::convolve(l, x, filter, all, result)
        }
        (Primitive::Fourier(transform), [x]) => {
            let fft_type = if transform.inverse { FftType::Inverse } else { FftType::Forward };
            let operand = l.write(x)?;
            let length = x.dim(-1)?.known()?;
            add(l, Fft { operand, fft_type, fft_length: [length].into_iter().collect() }, result)
        }
        _ => Err(Declined::NO_MATCH),
    }
}

fn add(l: &mut Lowering, op: impl Op, result: &Term) -> Written {
    add_state(l, OpState::of(op), result)
}

fn add_state(l: &mut Lowering, state: OpState, result: &Term) -> Written {
    let op = l.add_state(state.returning(&[result.into()]));
    Ok(l.result(op))
}

/// Whether `x` may be sizes. Readers of dynamic programs fold those only through the simplest ops.
fn may_be_sizes(x: &Term) -> bool {
    x.dtype().is_integer()
        && x.rank() == Ok(1)
        && x.shape().element_count().is_some_and(|count| count <= 8)
}
