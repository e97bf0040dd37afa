//! Writes formulas as `tfl` ops, so that any op with a definition can be converted.
//!
//! A step is written as LiteRT's kernel for it if there is one for its element type. Failing that,
//! it is written in a type or a rank that the kernel takes, or else as its expansion. While a
//! module is being fitted to a target, only the kernels that the target has count.

mod carriers;
mod elementwise;
mod indexing;
mod layout;
mod product;
mod ranks;
mod substitutes;
mod window;

use tensorkiln_ir::rewrite::{Declined, Lowering, LoweringTarget, Rewriter, Step};
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{Op, OpState, Value, require};

use crate::build::{self, int32};
use crate::target::in_force;

/// `tfl` as the target of a [`Lowering`].
pub static TARGET: LoweringTarget = LoweringTarget { dialect: &crate::DIALECT, step, size };

type Written = Result<Value, Declined>;

fn step(l: &mut Lowering, step: Step) -> Written {
    directly(l, step).or_else(|declined| {
        if in_force::is_any(l)
            && let Ok(value) = substitutes::write(l, step)
        {
            return Ok(value);
        }
        let detour = carriers::in_other_type(step)
            .transpose()
            .or_else(|| ranks::in_fewer_axes(step).transpose());
        l.write(&detour.ok_or(declined)??)
    })
}

fn directly(l: &mut Lowering, Step { primitive, operands, result, .. }: Step) -> Written {
    match (primitive, operands) {
        (&Primitive::Unary(function), [x]) => elementwise::unary(l, function, x, result),
        (&Primitive::Binary(function), [x, y]) => elementwise::binary(l, function, [x, y], result),
        (&Primitive::Comparison(relation), [x, y]) => {
            elementwise::compare(l, relation, [x, y], result)
        }
        (Primitive::Select(_), [condition, x, y]) => {
            elementwise::select(l, [condition, x, y], result)
        }
        (Primitive::Convert(_), [x]) => elementwise::convert(l, x, result),
        (Primitive::Bitcast(_), [x]) => elementwise::bitcast(l, x, result),
        (Primitive::Reshape(_), [x]) => layout::reshape(l, x, result),
        (Primitive::Transpose(p::Transpose(order)), [x]) => layout::transpose(l, x, order, result),
        (Primitive::Broadcast(_), [x]) => layout::broadcast(l, x, result),
        (Primitive::Slice(p::Slice(spans)), [x]) => layout::slice(l, x, spans, result),
        (Primitive::Pad(p::Pad(amounts)), [x, filler]) => {
            layout::pad(l, x, amounts, filler, result)
        }
        (&Primitive::Concat(p::Concat(axis)), parts) => layout::concat(l, parts, axis, result),
        (Primitive::Nonzero(_), [x]) => {
            let condition = l.write(x)?;
            add(l, crate::Where { condition }, result)
        }
        (Primitive::Iota(_), []) => indexing::iota(l, result),
        (Primitive::Gather(gather), [x, indices]) => {
            indexing::gather(l, gather, x, indices, result)
        }
        (&Primitive::Scatter(p::Scatter(Some(function))), [x, rows, updates]) => {
            indexing::scatter(l, function, [x, rows, updates])
        }
        (Primitive::DynamicUpdateSlice(_), [x, block, start]) => {
            indexing::dynamic_update_slice(l, [x, block, start], result)
        }
        (Primitive::Ranking(ranking), [x]) => indexing::ranking(l, x, ranking.count, result),
        (Primitive::Reduce(reduce), [x]) => indexing::reduce(l, reduce, x, result),
        (Primitive::ArgReduce(search), [x]) => indexing::arg_reduce(l, search, x, result),
        (Primitive::Contraction(contraction), [x, y]) => {
            product::dot(l, contraction, [x, y], result)
        }
        (Primitive::Convolution(p::Convolution(windows)), [x, filter]) => {
            window::convolve(l, x, filter, windows, result)
        }
        (Primitive::Slide(slide), [x]) => window::slide(l, slide, x, result),
        _ => Err(Declined::NO_MATCH),
    }
}

/// Adds `op` with the type of `result`, unless its kernel does not take the element type or the rank.
fn add(l: &mut Lowering, op: impl Op, result: &Term) -> Written {
    add_state(l, OpState::of(op), result)
}

fn add_state(l: &mut Lowering, state: OpState, result: &Term) -> Written {
    let op = l.add_state(state.returning(&[result.into()]));
    require!(in_force::has_kernel(l, op));
    Ok(l.result(op))
}

fn write_all<const N: usize>(l: &mut Lowering, terms: [&Term; N]) -> Result<[Value; N], Declined> {
    let values = terms.iter().map(|term| l.write(term)).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|at| values[at]))
}

/// Goes on with `value`, which an op gave in place of `like`, and keeps what is known of its sizes.
fn resume(l: &mut Lowering, value: Value, like: &Term) -> Result<Term, Declined> {
    let traced = l.trace(value)?;
    Ok(traced.with_shape(like.shape())?)
}

fn size(rw: &mut Rewriter, input: Value, axis: usize) -> Written {
    let params = build::shape_of(rw, input, DType::I32)?;
    let indices = build::scalar(rw, params, axis as f64)?;
    rw.add(crate::Gather::rows(params, indices))
}
