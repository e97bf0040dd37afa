//! Sinks reshapes below the ops that they commute with, until they meet and cancel.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{OpId, OpState, Type, Value, require, rules};

use super::dims;
use crate::build::{self, is_describable};
use crate::properties::is_elementwise;
use crate::{self as tfl, BatchMatMul, Pad, Reshape};

pub(super) fn rules() -> Vec<Rule> {
    rules![sink_below_padding, sink_below_product, sink_below_rowwise_op]
}

/// What a reshape that only the root uses makes `value` from, with the sizes before and after.
fn reshaped(
    rw: &Rewriter,
    value: Value,
) -> Result<(Value, &'static [Dim], &'static [Dim]), Declined> {
    let Reshape { input, shape } = rw.single_use_producer(value)?;
    let before = dims(rw, input)?;
    let after = dims(rw, value)?;
    // Every kernel and delegate takes four axes.
    require!(
        rw.constant(shape).is_some() && is_describable(after) && (1..=4).contains(&before.len())
    );
    require!(rw.ty(value).dtype().is_some());
    Ok((input, before, after))
}

/// Replaces the root with `state`, which gives the sizes `inner`, and a reshape.
fn replace_and_reshape(rw: &mut Rewriter, state: OpState, inner: &[Dim]) -> Rewrite {
    let ty = rw.ty(rw.output());
    let outer = dims(rw, rw.output())?;
    require!(is_describable(outer) && ty.dtype().is_some());
    let op =
        rw.add_state(state.returning(&[Type::tensor(Shape::new(inner.to_vec()), ty.element())]));
    let shape = build::shape(rw, outer)?;
    rw.replace_with(Reshape { input: rw.result(op), shape })
}

/// `op(reshape(x))` becomes `reshape(op(x))` for an elementwise op, or a softmax if the reshape keeps the last axis.
fn sink_below_rowwise_op(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let is_softmax = rw.is::<tfl::Softmax>(op) || rw.is::<tfl::LogSoftmax>(op);
    require!(rw.def(op).is_in(&tfl::DIALECT) && (is_softmax || is_elementwise(rw, op)));
    let mut state = rw.state(op);
    let (input, before, after) = reshaped(rw, state.operands[0])?;
    let row = before.last().filter(|&size| size.is_known() && Some(size) == after.last());
    require!(dims(rw, rw.output())? == after && (row.is_some() || !is_softmax));
    // Right after a dense layer, it lets a later transpose go into the weights.
    require!(row.is_some() || rw.producer::<tfl::FullyConnected>(input).is_err());
    state.operands[0] = input;
    if let Some(other) = state.operands.get_mut(1) {
        let constant = rw.known(*other)?;
        let count = Dim::product(constant.dims()?);
        require!(count == Dim::ONE || row == Some(&count) && constant.dims()?.last() == row);
        if constant.rank()? > 1 {
            *other = rw.add_known(&constant.reshape(&[count])?)?;
        }
    }
    replace_and_reshape(rw, state, before)
}

/// `pad(reshape(x))` becomes `reshape(pad(x))` if the reshape only drops axes of size 1, as after a 1-D convolution.
fn sink_below_padding(rw: &mut Rewriter, pad: Pad) -> Rewrite {
    let (input, before, after) = reshaped(rw, pad.input)?;
    let amounts = rw.known(pad.padding)?.to_paddings()?;
    require!(is_describable(before) && amounts.len() == after.len());
    let mut kept = after.iter().zip(amounts).peekable();
    let spread = before.iter().map(|size| match kept.next_if(|(kept, _)| *kept == size) {
        Some((_, amounts)) => Some(amounts),
        None => (*size == Dim::ONE).then_some([0, 0]),
    });
    let amounts: Vec<[usize; 2]> = spread.collect::<Option<_>>().matched()?;
    require!(kept.next().is_none());
    let padded: Vec<Dim> =
        before.iter().zip(&amounts).map(|(&size, [a, b])| size + Dim::new(a + b)).collect();
    let padding = build::paddings(rw, &amounts)?;
    replace_and_reshape(rw, OpState::of(Pad { input, padding }), &padded)
}

/// `matmul(reshape(x), reshape(y))` becomes `reshape(matmul(x, y))` if both reshapes only regroup the batch, alike.
fn sink_below_product(rw: &mut Rewriter, product: BatchMatMul) -> Rewrite {
    let batches = |value| {
        let (input, before, after) = reshaped(rw, value)?;
        let before = before.split_last_chunk::<2>().matched()?;
        let after = after.split_last_chunk().matched()?;
        require!(
            before.1 == after.1 && before.0.iter().chain(before.1).all(|size| size.is_known())
        );
        Ok((input, [before.0, after.0]))
    };
    let (x, of_x) = batches(product.x)?;
    let (y, of_y) = batches(product.y)?;
    require!(of_x == of_y);
    let matrix = dims(rw, rw.output())?.last_chunk::<2>().matched()?;
    replace_and_reshape(
        rw,
        OpState::of(BatchMatMul { x, y, ..product }),
        &[of_x[0], matrix].concat(),
    )
}
