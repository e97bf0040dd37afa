//! Turns StableHLO's explicit broadcasts into LiteRT's implicit broadcasting.

use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor;
use tensorkiln_ir::{OpId, Traits};

use super::is_source;
use super::prelude::*;

/// `op(broadcast(x), y)` becomes `op(x, y)`. If no operand has the full shape, the result is broadcast instead.
pub(super) fn lower(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(is_source(rw, op) && rw.has(op, Traits::ELEMENTWISE));
    let ty = rw.ty(rw.output());
    let operands = rw.operands(op).to_vec();
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let result = l.define(op, unrepeated)?.remove(0);
    let declared = ty.term()?;
    let rank = declared.rank()?;
    let value = l.write(&result)?;
    let is_whole = |&operand: &Value| {
        rw.ty(operand).shape() == ty.shape()
            && broadcast_source(rw, operand).is_none()
            && rw.constant(operand).is_none()
    };
    if operands.iter().any(is_whole)
        || result.shape() == declared.shape() && declared.shape().element_count().is_some()
    {
        return rw.replace(value);
    }
    // The result is repeated instead, which its own users may undo in turn.
    let operand = value;
    let broadcast_dimensions = (rank - result.rank()?..rank).collect();
    if declared.shape().element_count().is_some() {
        return rw.replace_with(hlo::BroadcastInDim { operand, broadcast_dimensions });
    }
    let sized = operands
        .iter()
        .find_map(|&operand| rw.producer::<hlo::DynamicBroadcastInDim>(operand).ok());
    match sized {
        Some(hlo::DynamicBroadcastInDim { output_dimensions, .. }) => {
            rw.replace_with(hlo::DynamicBroadcastInDim {
                operand,
                output_dimensions,
                broadcast_dimensions,
                known_expanding_dimensions: None,
                known_nonexpanding_dimensions: None,
            })
        }
        None => Lowering::new(rw, &tfl::TARGET).replace_by_definition(),
    }
}

/// If a broadcast gives `value`, its operand and the places of that one's axes.
fn broadcast_source(rw: &Rewriter, value: Value) -> Option<(Value, hlo::Ints)> {
    let fixed =
        rw.producer(value).map(|op: hlo::BroadcastInDim| (op.operand, op.broadcast_dimensions));
    fixed
        .or_else(|_| {
            rw.producer(value)
                .map(|op: hlo::DynamicBroadcastInDim| (op.operand, op.broadcast_dimensions))
        })
        .ok()
}

/// The least tensor that broadcasts to `value`.
fn unrepeated(l: &mut Lowering, mut value: Value) -> tensor::Result<Term> {
    let rank = l.ty(value).term()?.rank()?;
    let mut places: Vec<usize> = (0..rank).collect();
    while let Some((operand, within)) = broadcast_source(l, value) {
        value = operand;
        places = within.axes(places.len())?.into_iter().map(|axis| places[axis]).collect();
    }
    let small = if let Ok(hlo::Iota { iota_dimension }) = l.producer(value) {
        let like = l.ty(value).term()?;
        let axis = iota_dimension as usize;
        Term::positions(like.dtype(), like.dims()?[axis], axis, places.len())?
    } else if let Some(constant) =
        l.constant(value).filter(|all| all.unrepeated().len() < all.len())
    {
        let small = constant.unrepeated();
        let small = l.add_constant(small);
        l.trace(small)?
    } else {
        l.trace(value)?
    };
    if l.constant(value).is_none() && places.iter().copied().eq(rank - places.len()..rank) {
        return Ok(small);
    }
    let spread = small.spread(&places, rank)?;
    let dims = spread.dims()?;
    let leading = dims.iter().take_while(|&&dim| dim == Dim::ONE && l.constant(value).is_some());
    spread.reshape(&dims[leading.count()..])
}
