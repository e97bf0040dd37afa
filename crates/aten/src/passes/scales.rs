//! Turns the quantization ops of PT2E and torchao into quantized types, from which the quantizer takes the scales.
//! What has no such form keeps its definition, which computes the same in floats.

use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::dialects::quant::{Blocks, Mapping, Storage, Uniform};
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Term};
use tensorkiln_ir::{Dense, Type, Value, require, rules};
use tensorkiln_nn::{DynamicCast, QuantizedCast};

use crate::ops::range;
use crate::{ChooseQparams, Dequantize, FakeQuantize, Quantize};

/// Gives weights their quantized types, and takes activations through theirs.
pub static DECLARE_SCALES: Pass = Pass::new(
    "aten-declare-scales",
    Anchor::Function,
    "Turn the quantize and dequantize ops of PyTorch into quantized types",
    |ir, function, _| {
        Driver::new(rules![weights, activation, dynamic_activation, fake_quantization])
            .without_folding()
            .run(ir, function)?;
        Ok(())
    },
);

/// The grid from which `op` takes the integers of a tensor `like` this, if its scales are constants.
fn grid(rw: &Rewriter, op: &Dequantize, like: &Term) -> Result<Uniform, Declined> {
    let scales = rw.constant(op.scale).matched()?.to_vec::<f32>();
    let zero_points = op.zero_point.map(|points| rw.constant(points).matched()).transpose()?;
    let zero_points = zero_points.map_or(vec![0; scales.len()], |points| points.to_vec());
    let [least, greatest] = range(like.dtype(), op.quant_min, op.quant_max)?;
    let storage = Storage::full(like.dtype().bits().min(32) as u32, like.dtype().is_signed());
    let fits = |point: &i64| (storage.range.0..=storage.range.1).contains(point);
    require!(least < greatest && [least, greatest].iter().chain(&zero_points).all(fits));
    require!(
        zero_points.len() == scales.len()
            && scales.iter().all(|&scale| scale > 0.0 && scale.is_normal())
    );
    let mapping = |(scale, zero_point): (f32, i64)| Mapping { scale: scale.into(), zero_point };
    let mappings = Vec::from_iter(scales.into_iter().zip(zero_points).map(mapping));
    let block_size = op.block_size.map(|sizes| rw.term(sizes)?.sizes()).transpose()?;
    let (axis, blocks) = match (mappings.len(), op.axis, block_size.as_deref()) {
        (1, ..) => (None, None),
        (_, Some(axis), None) => (Some(like.axis(axis)?), None),
        (count, None, Some([1, ..])) if like.dim(0)?.get() == Some(count) => (Some(0), None),
        (_, None, Some(&[1, length])) => {
            (Some(0), Some(Blocks { length, per_row: like.dim(1)?.divide(length)?.known()? }))
        }
        _ => return Err(Declined::NO_MATCH),
    };
    let rows = axis.map_or(Ok(1), |axis| like.dims()?[axis].known())?;
    require!(rows.checked_mul(blocks.map_or(1, |blocks| blocks.per_row)) == Some(mappings.len()));
    let storage = Storage { range: (least, greatest), ..storage };
    Ok(Uniform { storage, expressed: DType::F32.into(), axis, blocks, mappings })
}

/// Replaces the root with the numbers that `stored` stands for.
fn dequantized(rw: &mut Rewriter, stored: Value) -> Rewrite {
    let ty = rw.ty(rw.output());
    let numbers = rw.add_typed(QuantizedCast { x: stored }, ty.with_element(DType::F32));
    let numbers = super::cast(rw, numbers, ty.dtype().matched()?);
    rw.replace(numbers)
}

fn rounded(rw: &mut Rewriter, x: Value, grid: Uniform) -> Rewrite {
    // Kernels take one scale for an activation, and 16 bits only around zero.
    let is_weight = rw.constant(x).is_some();
    let is_plain = grid.storage.bits == 8
        || grid.storage.bits == 16 && grid.storage.signed && grid.mappings[0].zero_point == 0;
    require!(
        rw.ty(x).dtype() == Some(DType::F32) && (is_weight || is_plain && grid.axis.is_none())
    );
    let stored = rw.add_typed(QuantizedCast { x }, rw.ty(x).with_element(Type::dialect(grid)));
    dequantized(rw, stored)
}

/// `dequantize(constant)` becomes a constant of a quantized type.
fn weights(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    let integers = rw.constant(op.x).matched()?.clone();
    let grid = grid(rw, &op, &integers.clone().into())?;
    let stored = rw
        .add_state(arith::constant(Dense::with_element(integers, Type::dialect(grid)).matched()?));
    dequantized(rw, rw.result(stored))
}

/// `dequantize(quantize(x))` on one grid takes `x` through its quantized type.
fn activation(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    let Quantize { x, scale, zero_point, block_size, axis, quant_min, quant_max } =
        rw.producer(op.x)?;
    let like = rw.ty(op.x).term()?;
    let there = grid(
        rw,
        &Dequantize { x, scale, zero_point, block_size, axis, quant_min, quant_max },
        &like,
    )?;
    require!(there == grid(rw, &op, &like)?);
    rounded(rw, x, there)
}

/// `dequantize(quantize(x, choose_qparams(x)))` in 8 bits is left to the kernels of the layers that read it.
fn dynamic_activation(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    let there: Quantize = rw.producer(op.x)?;
    let choice: ChooseQparams = rw.producer(op.scale)?;
    let is_whole = choice.quant_max - choice.quant_min >= 254
        && rw.ty(op.x).dtype().is_some_and(|dtype| dtype.bits() == 8);
    require!(
        is_whole
            && choice.x == there.x
            && (there.scale, there.zero_point) == (op.scale, op.zero_point)
    );
    require!(rw.ty(there.x) == rw.ty(rw.output()));
    rw.replace_with(DynamicCast { x: there.x })
}

fn fake_quantization(rw: &mut Rewriter, op: FakeQuantize) -> Rewrite {
    let FakeQuantize { x, scale, zero_point, axis, quant_min, quant_max } = op;
    let holds = |dtype: &DType| {
        range(*dtype, None, None).is_ok_and(|[low, high]| low <= quant_min && quant_max <= high)
    };
    let dtype = [DType::I8, DType::U8, DType::I16].into_iter().find(holds).matched()?;
    let back = Dequantize {
        x,
        scale,
        zero_point,
        block_size: None,
        axis,
        quant_min: Some(quant_min),
        quant_max: Some(quant_max),
    };
    let grid = grid(rw, &back, &rw.ty(x).with_element(dtype).term()?)?;
    rounded(rw, x, grid)
}
