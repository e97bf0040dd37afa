//! Turns the quantization ops of PT2E and torchao into quantized types, from which the quantizer takes the scales.
//! What has no such form keeps its definition, which computes the same in floats.

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Term};
use tensorkiln_ir::{Value, require, rules};
use tensorkiln_nn::DynamicCast;
use tensorkiln_nn::scales::{self, Granularity, through};

use crate::ops::range;
use crate::{
    Add, ChooseQparams, Dequantize, FakeQuantize, MappingType, Matmul, Mul, Permute, Quantize, Sub,
    Sum, T, To, View,
};

/// Gives weights their quantized types, and takes activations through theirs.
pub static DECLARE_SCALES: Pass = Pass::new(
    "aten-declare-scales",
    Anchor::Function,
    "Turn the quantize and dequantize ops of PyTorch into quantized types",
    |ir, function, _| {
        Driver::new(rules![
            weights,
            widened_weights,
            activation,
            dynamic_activation,
            dynamic_product,
            fake_quantization
        ])
        .without_folding()
        .run(ir, function)?;
        Ok(())
    },
);

/// The quantized type that `op` dequantizes integers `like` these from, if its scales are constants.
fn grid(rw: &Rewriter, op: &Dequantize, like: &Term) -> Result<Uniform, Declined> {
    let block_size = op.block_size.map(|sizes| rw.term(sizes)?.sizes()).transpose()?;
    let count = rw.constant(op.scale).matched()?.len();
    let granularity = match (op.axis, block_size.as_deref()) {
        (Some(axis), None) => Granularity::Axis(axis),
        (None, Some([1, ..])) if like.dim(0)?.get() == Some(count) => Granularity::Axis(0),
        (None, Some(&[1, length])) => Granularity::Blocks(length),
        _ => Granularity::Tensor,
    };
    let range = range(like.dtype(), op.quant_min, op.quant_max)?;
    scales::grid(rw, like, (op.scale, op.zero_point), range, granularity)
}

/// Replaces the root with `numbers`, in its own type of floats.
fn replace(rw: &mut Rewriter, numbers: Value) -> Rewrite {
    let numbers = super::cast(rw, numbers, rw.ty(rw.output()).dtype().matched()?);
    rw.replace(numbers)
}

fn rounded(rw: &mut Rewriter, x: Value, grid: Uniform) -> Rewrite {
    let is_weight = rw.constant(x).is_some();
    require!(
        rw.ty(x).dtype() == Some(DType::F32) && (is_weight || scales::suits_activations(&grid))
    );
    let numbers = through(rw, x, grid);
    replace(rw, numbers)
}

/// `dequantize(constant)` becomes floats that pass through their quantized type unchanged.
fn weights(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    let integers = rw.known(op.x)?;
    let grid = grid(rw, &op, &integers)?;
    let numbers = scales::weights(rw, integers, grid)?;
    replace(rw, numbers)
}

/// Weight-only quantization: `x @ to_float(w)` gives the 8-bit constant `w` a scale of 1. torchao applies the true
/// scales to the product, from where they fold into the weights.
fn widened_weights(rw: &mut Rewriter, product: Matmul) -> Rewrite {
    let To { x: integers } = rw.producer(product.other)?;
    let other = with_unit_scale(rw, integers)?;
    let float = rw.ty(product.other).dtype().filter(|dtype| dtype.is_float()).matched()?;
    let other = super::cast(rw, other, float);
    rw.replace_with(Matmul { other, ..product })
}

fn with_unit_scale(rw: &mut Rewriter, integers: Value) -> Result<Value, Declined> {
    let stored = rw.defining_op(integers).filter(|&op| rw.is::<T>(op) || rw.is::<Permute>(op));
    let stored = stored.map_or(integers, |op| rw.operands(op)[0]);
    require!(rw.constant(stored).is_some_and(|matrix| matrix.dtype() == DType::I8));
    let grid = Uniform::new(Storage::full(8, true), Mapping::symmetric(1.0));
    let x = super::cast(rw, integers, DType::F32);
    Ok(through(rw, x, grid))
}

/// `dequantize(quantize(x))` on one grid takes `x` through its quantized type.
fn activation(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    let Quantize { x, scale, zero_point, block_size, axis, quant_min, quant_max } =
        rw.producer(op.x)?;
    let like = rw.ty(op.x).term()?;
    let rounded_to = grid(
        rw,
        &Dequantize { x, scale, zero_point, block_size, axis, quant_min, quant_max },
        &like,
    )?;
    require!(rounded_to == grid(rw, &op, &like)?);
    rounded(rw, x, rounded_to)
}

/// The two ops of `quantize(x, choose_qparams(x))` in 8 bits, which a kernel for dynamic quantization does by itself.
fn dynamically_rounded(
    rw: &Rewriter,
    integers: Value,
) -> Result<(Quantize, ChooseQparams), Declined> {
    let quantize: Quantize = rw.producer(integers)?;
    let choice: ChooseQparams = rw.producer(quantize.scale)?;
    require!(choice.x == quantize.x && choice.quant_max.saturating_sub(choice.quant_min) >= 254);
    require!(rw.ty(integers).dtype().is_some_and(|dtype| dtype.bits() == 8));
    Ok((quantize, choice))
}

/// `dequantize(quantize(x, choose_qparams(x)))` becomes `nn.dynamic_cast(x)`.
fn dynamic_activation(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    let (quantize, _) = dynamically_rounded(rw, op.x)?;
    require!((quantize.scale, quantize.zero_point) == (op.scale, op.zero_point));
    require!(rw.ty(quantize.x) == rw.ty(rw.output()));
    rw.replace_with(DynamicCast { x: quantize.x })
}

/// `to(view(quantize(x)) @ w) * view(scale)`, with a scale for each row, becomes a product of floats.
fn dynamic_product(rw: &mut Rewriter, Mul { x: sums, other: steps }: Mul) -> Rewrite {
    let To { x: sums } = rw.producer(sums)?;
    let product = rw.producer(sums).or_else(|_| unshifted(rw, sums))?;
    let Matmul { x: rows, other: integers } = product;
    let View { x: rounded, size } = rw.producer(rows)?;
    let (quantize, choice) = dynamically_rounded(rw, rounded)?;
    let is_symmetric = choice.mapping_type != MappingType::Asymmetric
        && choice.quant_min < 0
        && choice.quant_max == 127;
    require!(is_symmetric && rw.producer::<View>(steps)?.x == quantize.scale);
    let [_, depth] = rw.ty(rows).term()?.dims_array()?;
    let block = rw.term(choice.block_size.matched()?)?.to_dims()?;
    require!(
        block.last() == Some(&depth)
            && Dim::product(&block) == depth
            && rw.ty(quantize.x).term()?.dim(-1)? == depth
    );
    require!(
        rw.ty(steps).term()?.dims_array::<2>()?[1] == Dim::ONE
            && rw.ty(sums).dtype() == Some(DType::I32)
    );
    let other = with_unit_scale(rw, integers)?;
    let x = super::cast(rw, quantize.x, DType::F32);
    let x = rw.add_typed(View { x, size }, rw.ty(rows).with_element(DType::F32));
    let x = rw.add_typed(DynamicCast { x }, rw.ty(x));
    let product = rw.add_typed(Matmul { x, other }, rw.ty(sums).with_element(DType::F32));
    replace(rw, product)
}

/// The `x @ w` of `(x + 128) @ w - sum(w) * 128`, which torchao writes for processors that have only unsigned kernels.
fn unshifted(rw: &Rewriter, sums: Value) -> Result<Matmul, Declined> {
    let Sub { x: product, other: excess, alpha: None } = rw.producer(sums)? else {
        return Err(Declined::NO_MATCH);
    };
    let Matmul { x: shifted, other } = rw.producer(product)?;
    let shift: Add = rw.producer(rw.producer::<To>(shifted)?.x)?;
    let excess: Mul = rw.producer(excess)?;
    let columns: Sum = rw.producer(excess.x)?;
    let is_128 = |value| rw.term(value).and_then(|number| number.int()) == Ok(128);
    require!(is_128(shift.other) && shift.alpha.is_none() && is_128(excess.other));
    require!(
        columns.x == other && columns.dim.0 == [0] && rw.ty(shifted).dtype() == Some(DType::U8)
    );
    require!([shift.x, excess.x].iter().all(|&wide| rw.ty(wide).dtype() == Some(DType::I32)));
    Ok(Matmul { x: rw.producer::<To>(shift.x)?.x, other })
}

/// `fake_quantize(x)` takes `x` through the narrowest quantized type that holds its range.
fn fake_quantization(rw: &mut Rewriter, op: FakeQuantize) -> Rewrite {
    let FakeQuantize { x, scale, zero_point, axis, quant_min, quant_max } = op;
    let holds = |dtype: &DType| {
        range(*dtype, None, None).is_ok_and(|[low, high]| low <= quant_min && quant_max <= high)
    };
    let dtype = [DType::I8, DType::U8, DType::I16].into_iter().find(holds).matched()?;
    let dequantize = Dequantize {
        x,
        scale,
        zero_point,
        block_size: None,
        axis,
        quant_min: Some(quant_min),
        quant_max: Some(quant_max),
    };
    let grid = grid(rw, &dequantize, &rw.ty(x).with_element(dtype).term()?)?;
    rounded(rw, x, grid)
}
