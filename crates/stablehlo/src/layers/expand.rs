//! Expands quantized layers into the ops and types that StableHLO's specification allows.

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{Dim, Term};

use super::Layer;
use crate::passes::prelude::*;
use crate::quantized::{
    Bounds, accumulator, broadcast_like, constant, is_fully_quantized, quantize_body,
};

/// Replaces each [`Layer`] with StableHLO ops. A product on integers sums in 32 bits, and those sums are
/// dequantized as they are if only floats are wanted of them.
pub static EXPAND: Pass = Pass::new(
    "stablehlo-expand-layers",
    Anchor::Function,
    "Spell fused layers out in StableHLO, with sums of 32 bits where they are quantized",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    for op in ir.walk(function) {
        if ir.is::<ReduceWindow>(op) && is_fully_quantized(ir, op) {
            quantize_body(ir, op);
        } else if ir.is::<Constant>(op)
            && let Ok(floats) = Rewriter::before(ir, op, widen_blocks)
        {
            ir.replace_op(op, &[floats]);
        }
    }
    for rules in [rules![dequantize_sums], rules![expand], rules![dequantize_along_last_axis]] {
        Driver::new(rules).without_folding().run(ir, function)?;
    }
    Ok(())
}

fn add_constant(rw: &mut Rewriter, stored: &Term, element: Type) -> Result<Value, Declined> {
    let added = rw.add_state(constant(
        stored.tensor()?.clone(),
        Type::tensor(stored.shape().clone(), element),
    ));
    Ok(rw.result(added))
}

/// Artifacts have no type with a scale per block, so each block becomes a row with a scale of its own.
fn widen_blocks(rw: &mut Rewriter) -> Result<Value, Declined> {
    let ty = rw.ty(rw.output());
    let (uniform, blocks) =
        ty.quantization().and_then(|uniform| Some((uniform, uniform.blocks?))).matched()?;
    let rows =
        rw.known(rw.output())?.reshape(&[uniform.mappings.len(), blocks.length].map(Dim::new))?;
    let operand =
        add_constant(rw, &rows, Type::dialect(Uniform { blocks: None, ..uniform.clone() }))?;
    let operand = rw.add_typed(UniformDequantize { operand }, rw.ty(operand).expressed());
    Ok(rw.add_typed(Reshape { operand }, ty.expressed()))
}

/// `uniform_dequantize(layer(..))` dequantizes the 32-bit accumulators directly, and clamps in
/// floats.
fn dequantize_sums(rw: &mut Rewriter, UniformDequantize { operand }: UniformDequantize) -> Rewrite {
    require!(rw.has_one_use(operand));
    let (operand, bounds) = sums(rw, rw.defining_op(operand).matched()?)?;
    let floats = rw.add_typed(UniformDequantize { operand }, rw.ty(rw.output()));
    let result = bounds.apply(rw, floats)?;
    rw.replace(result)
}

/// `layer(x, w, bias)` becomes `product(x, w) + bias`, then `uniform_quantize` if it is quantized,
/// then its clamp.
fn expand(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let (mut result, bounds) = sums(rw, op)?;
    if is_fully_quantized(rw, op) {
        result = rw.add_typed(UniformQuantize { operand: result }, rw.ty(rw.output()));
    }
    let result = bounds.apply(rw, result)?;
    rw.replace(result)
}

/// Emits the accumulators of a layer, or of a `dot_general` that requantizes. It returns them, and
/// the activation that is still to be applied.
fn sums(rw: &mut Rewriter, op: OpId) -> Result<(Value, Bounds), Declined> {
    if let Some(dot) = rw.get::<DotGeneral>(op) {
        let ty = rw.ty(rw.result(op));
        let wide = accumulator(rw, op).matched()?;
        require!(ty.quantization().is_some_and(|narrow| narrow.storage.bits < wide.storage.bits));
        return Ok((rw.add_typed(dot, ty.with_element(Type::dialect(wide))), Bounds::NONE));
    }
    let layer: Layer = rw.get(op).matched()?;
    let last = rw.ty(rw.result(op)).stored().term()?.axis(-1)?;
    // The bias has the scales of the sums.
    let wide = rw
        .ty(layer.bias)
        .quantization()
        .map(|uniform| Uniform { axis: uniform.axis.map(|_| last), ..uniform.clone() });
    let ty = wide.map_or(rw.ty(rw.result(op)), |uniform| {
        rw.ty(rw.result(op)).with_element(Type::dialect(uniform))
    });
    let lhs = product(rw, &layer, last, ty)?;
    if rw.constant(layer.bias).and_then(|bias| bias.uniform_value()) == Some(0.0) {
        return Ok((lhs, layer.bounds()));
    }
    let rhs = broadcast_like(rw, layer.bias, &[last], lhs)?;
    Ok((rw.add_typed(Add { lhs, rhs }, ty), layer.bounds()))
}

fn product(rw: &mut Rewriter, layer: &Layer, last: usize, ty: Type) -> Result<Value, Declined> {
    let moved = with_channels_last(rw, layer.weights, layer.channel_axis()).ok();
    let rhs = moved.unwrap_or(layer.weights);
    Ok(match layer.convolution() {
        Some(conv) => {
            let dimension_numbers =
                moved.map_or(conv.dimension_numbers.clone(), |_| ConvDims::channels_last(last - 1));
            rw.add_typed(Convolution { rhs, dimension_numbers, ..conv }, ty)
        }
        None => {
            let dot_dimension_numbers = DotDims::summing(last, usize::from(moved.is_none()));
            let precision_config = layer.product.get("precision_config");
            rw.add_typed(
                DotGeneral {
                    lhs: layer.input,
                    rhs,
                    dot_dimension_numbers,
                    precision_config,
                    algorithm: None,
                },
                ty,
            )
        }
    })
}

/// Constant `weights`, or the cast of such, with `axis` last as integer kernels have it. A product on floats takes
/// symmetric integers without a cast.
fn with_channels_last(rw: &mut Rewriter, weights: Value, axis: usize) -> Result<Value, Declined> {
    let cast = rw
        .defining_op(weights)
        .filter(|&op| rw.is::<UniformDequantize>(op) || rw.is::<Convert>(op));
    let stored = cast.map_or(weights, |op| rw.operands(op)[0]);
    let moved = with_axis_last(rw, stored, axis)?;
    let uniform = rw.ty(stored).quantization();
    let is_symmetric = uniform.is_some_and(|uniform| uniform.mappings.are_symmetric());
    let Some(cast) = cast.filter(|_| !is_symmetric) else { return Ok(moved) };
    let mut cast = rw.state(cast).returning(&[rw.ty(moved).with_element(rw.ty(weights).element())]);
    cast.operands = vec![moved];
    let cast = rw.add_state(cast);
    Ok(rw.result(cast))
}

/// A copy of the constant `stored` that has `axis` last. Its scales must vary along no other.
fn with_axis_last(rw: &mut Rewriter, stored: Value, axis: usize) -> Result<Value, Declined> {
    let elements = rw.known(stored)?;
    let uniform = rw.ty(stored).quantization();
    require!(uniform.is_none_or(|uniform| uniform.axis.is_none_or(|own| own == axis)));
    let last = elements.axis(-1)?;
    let moved = uniform.map(|uniform| {
        Type::dialect(Uniform { axis: uniform.axis.map(|_| last), ..uniform.clone() })
    });
    add_constant(rw, &elements.move_axis(axis, last)?, moved.unwrap_or(rw.ty(stored).element()))
}

/// `uniform_dequantize(constant)` with scales along another axis than the last becomes
/// `transpose(uniform_dequantize(transposed constant))`. StableHLO's own lowering to arithmetic
/// broadcasts scales only along the last axis.
fn dequantize_along_last_axis(
    rw: &mut Rewriter,
    UniformDequantize { operand }: UniformDequantize,
) -> Rewrite {
    let axis = rw.ty(operand).quantization().and_then(|uniform| uniform.axis).matched()?;
    let last = rw.known(operand)?.axis(-1)?;
    require!(axis != last);
    let operand = with_axis_last(rw, operand, axis)?;
    let operand = rw.add_typed(UniformDequantize { operand }, rw.ty(operand).expressed());
    rw.replace_with(Transpose {
        operand,
        permutation: (0..axis).chain([last]).chain(axis..last).collect(),
    })
}
