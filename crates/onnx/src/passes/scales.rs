//! Turns `QuantizeLinear` and `DequantizeLinear` into quantized types, from which the quantizer takes the scales.
//! What has no such form keeps its definition, which computes the same in floats.

use tensorkiln_ir::dialects::quant;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{Ir, OpId, OpState, Use, Value, ops, require, rules};
use tensorkiln_nn::formulas::Kernel;
use tensorkiln_nn::scales::{self, Granularity};
use tensorkiln_nn::{DynamicCast, QuantizedCast};

use super::integer_layers::integer_layer;
use super::{cast, offsets};
use crate::*;

/// Gives weights their quantized types, and takes activations through theirs.
pub static DECLARE_SCALES: Pass = Pass::new(
    "onnx-declare-scales",
    Anchor::Function,
    "Turn the quantization ops of ONNX into quantized types",
    |ir, function, _| {
        let is_quantized =
            |&op: &OpId| ir.is_any(op, ops![DequantizeLinear, DynamicQuantizeLinear]);
        if !ir.walk(function).iter().any(is_quantized) {
            return Ok(());
        }
        Driver::new(rules![integer_layer, dynamic_activation])
            .without_folding()
            .run(ir, function)?;
        // Scales and integers must be constants, but no weights may be dequantized yet.
        Driver::new(rules![constant_integers]).without_folding().run(ir, function)?;
        Driver::new(rules![offsets::product, offsets::lookup])
            .without_folding()
            .run(ir, function)?;
        Driver::new(rules![weights, activation, before_movement])
            .without_folding()
            .run(ir, function)?;
        for op in ir.walk(function) {
            declare_edge(ir, op);
        }
        Ok(())
    },
);

/// The quantized type that `op` dequantizes `integers` from.
fn grid(rw: &Rewriter, op: &DequantizeLinear, integers: &Term) -> Result<quant::Uniform, Declined> {
    let (least, greatest) =
        integers.dtype().integer_range().filter(|_| integers.dtype().bits() <= 32).matched()?;
    let granularity = match usize::try_from(op.block_size) {
        Ok(0) => Granularity::Axis(op.axis),
        Ok(length) if integers.axis(op.axis)? == 1 => Granularity::Blocks(length),
        _ => Granularity::Tensor,
    };
    scales::grid(
        rw,
        integers,
        (op.scale, op.zero_point),
        [least as i64, greatest as i64],
        granularity,
    )
}

/// The grid to which the [`QuantizeLinear`] that gives `integers` rounds, and what it rounds.
fn rounding(rw: &Rewriter, integers: Value) -> Result<(quant::Uniform, Value), Declined> {
    let QuantizeLinear { x, scale, zero_point, axis, block_size, .. } = rw.producer(integers)?;
    let dequantize = DequantizeLinear { x: integers, scale, zero_point, axis, block_size };
    Ok((grid(rw, &dequantize, &rw.ty(integers).term()?)?, x))
}

/// Replaces the root with `numbers`, in its own type of floats.
fn replace(rw: &mut Rewriter, numbers: Value) -> Rewrite {
    let numbers = cast(rw, numbers, rw.ty(rw.output()).dtype().matched()?);
    rw.replace(numbers)
}

/// Folds an op on constants that gives integers, or the scales of a [`DequantizeLinear`]. That op itself stays.
fn constant_integers(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).is_in(&DIALECT) && !rw.is::<DequantizeLinear>(op));
    require!(rw.operands(op).iter().all(|&operand| rw.constant(operand).is_some()));
    let is_for_scales = |&result: &Value| {
        rw.ty(result).dtype().is_some_and(DType::is_integer) || leads_to_scales(rw, result, 3)
    };
    require!(rw.results(op).iter().all(is_for_scales));
    let results = rw
        .result_terms(op)?
        .iter()
        .map(|term| rw.add_known(term))
        .collect::<Result<Vec<_>, _>>()?;
    rw.replace_all(&results)
}

/// Whether a [`DequantizeLinear`] reads `value`, after at most so many `moves`.
fn leads_to_scales(ir: &Ir, value: Value, moves: usize) -> bool {
    ir.users(value).any(|user| {
        let is_move = moves > 0 && ir.is_any(user, ops![Reshape, Expand, Transpose, Cast]);
        ir.is::<DequantizeLinear>(user)
            || is_move && leads_to_scales(ir, ir.result(user), moves - 1)
    })
}

/// `dequantize(constant)` becomes floats that pass through their quantized type unchanged.
fn weights(rw: &mut Rewriter, op: DequantizeLinear) -> Rewrite {
    let integers = rw.known(op.x)?;
    let grid = grid(rw, &op, &integers)?;
    let numbers = scales::weights(rw, integers, grid)?;
    replace(rw, numbers)
}

/// `dequantize(quantize(x))` on one grid takes `x` through its quantized type.
fn activation(rw: &mut Rewriter, op: DequantizeLinear) -> Rewrite {
    let (rounded_to, x) = rounding(rw, op.x)?;
    require!(
        rounded_to == grid(rw, &op, &rw.ty(op.x).term()?)?
            && scales::suits_activations(&rounded_to)
    );
    let x = cast(rw, x, DType::F32);
    let numbers = scales::through(rw, x, rounded_to);
    replace(rw, numbers)
}

/// Between quantized operators, integers are pooled and moved as they are. `dequantize(move(x))` becomes
/// `move(dequantize(x))`, rounded again.
fn before_movement(rw: &mut Rewriter, op: DequantizeLinear) -> Rewrite {
    let grid = grid(rw, &op, &rw.ty(op.x).term()?)?;
    let movement = rw
        .defining_op(op.x)
        .filter(|&movement| rw.results(movement).first() == Some(&op.x) || rw.is::<Split>(movement))
        .matched()?;
    let is_nearest = rw
        .get::<Resize>(movement)
        .is_some_and(|resize| resize.mode == Kernel::Nearest && resize.roi.is_none());
    let keeps_values = ops![
        Reshape,
        Flatten,
        Squeeze,
        Unsqueeze,
        Transpose,
        Slice,
        Split,
        Gather,
        Expand,
        Tile,
        MaxPool,
        GlobalMaxPool,
        DepthToSpace,
        SpaceToDepth
    ];
    let is_padding = rw
        .get::<Pad>(movement)
        .is_some_and(|pad| pad.mode != Border::Constant || pad.constant_value.is_some());
    require!(
        scales::suits_activations(&grid)
            && (is_nearest || is_padding || rw.is_any(movement, keeps_values))
    );
    let mut state: OpState = rw.state(movement);
    let filler = rw.get::<Pad>(movement).and_then(|pad| pad.constant_value).map(|_| 2);
    for at in [0].into_iter().chain(filler) {
        let x = state.operands[at];
        state.operands[at] =
            rw.add_typed(DequantizeLinear { x, ..op }, rw.ty(x).with_element(DType::F32));
    }
    let integers = rw.ty(op.x).element();
    state
        .result_types
        .iter_mut()
        .filter(|ty| ty.element() == integers)
        .for_each(|ty| *ty = ty.with_element(DType::F32));
    let position = rw.results(movement).iter().position(|&result| result == op.x).matched()?;
    let moved = rw.add_state(state);
    let numbers = scales::through(rw, rw.results(moved)[position], grid);
    replace(rw, numbers)
}

/// A quantize or dequantize op without its partner, as at an integer input or output, still declares the scale of its
/// floats.
fn declare_edge(ir: &mut Ir, op: OpId) -> Option<()> {
    let &[result] = ir.results(op) else { return None };
    let (floats, place) = match ir.get::<QuantizeLinear>(op) {
        Some(QuantizeLinear { x, .. }) => (x, op),
        None => (result, ir.next_op(op).filter(|_| ir.is::<DequantizeLinear>(op))?),
    };
    let users = if place == op { vec![Use::new(op, 0)] } else { ir.uses(result).collect() };
    let rounded = Rewriter::before(ir, place, |rw| {
        let grid = match rw.get::<DequantizeLinear>(op) {
            Some(dequantize) => grid(rw, &dequantize, &rw.ty(dequantize.x).term()?)?,
            None => rounding(rw, result)?.0,
        };
        require!(rw.ty(floats).dtype() == Some(DType::F32) && scales::suits_activations(&grid));
        require!(!rw.is_unused(result) && rw.producer::<QuantizedCast>(floats).is_err());
        Ok(scales::through(rw, floats, grid))
    });
    let rounded = rounded.ok()?;
    users.into_iter().for_each(|used| ir.set_operand(used, rounded));
    Some(())
}

/// `dequantize(dynamic_quantize(x))` becomes `nn.dynamic_cast(x)`, which leaves the rounding to the layers that read it.
fn dynamic_activation(rw: &mut Rewriter, op: DequantizeLinear) -> Rewrite {
    let DynamicQuantizeLinear { x } = rw.producer(op.x)?;
    let own = [Some(op.x), Some(op.scale), op.zero_point];
    require!(rw.results(rw.defining_op(op.x).matched()?).iter().copied().map(Some).eq(own));
    rw.replace_with(DynamicCast { x })
}
