//! Quantized operators, each as its operator on floats between `DequantizeLinear` and `QuantizeLinear`.

use super::MICROSOFT;
use super::prelude::*;

pub(super) const TABLE: Table = &[
    (STANDARD, "QLinearConv", Tensors(convolution)),
    (STANDARD, "QLinearMatMul", Tensors(product)),
    (MICROSOFT, "QuantizeLinear", Tensors(|b, node| build(b, node, onnx::QuantizeLinear::def()))),
    (
        MICROSOFT,
        "DequantizeLinear",
        Tensors(|b, node| build(b, node, onnx::DequantizeLinear::def())),
    ),
    (MICROSOFT, "QLinearConv", Tensors(convolution)),
    (MICROSOFT, "QGemm", Tensors(gemm)),
    (MICROSOFT, "QLinearAdd", Tensors(binary::<onnx::Add>)),
    (MICROSOFT, "QLinearMul", Tensors(binary::<onnx::Mul>)),
    (MICROSOFT, "QLinearSigmoid", Tensors(unary::<onnx::Sigmoid>)),
    (MICROSOFT, "QLinearLeakyRelu", Tensors(unary::<onnx::LeakyRelu>)),
    (MICROSOFT, "QLinearAveragePool", Tensors(unary::<onnx::AveragePool>)),
    (MICROSOFT, "QLinearGlobalAveragePool", Tensors(unary::<onnx::GlobalAveragePool>)),
    (MICROSOFT, "QLinearSoftmax", Tensors(softmax)),
    (MICROSOFT, "QLinearConcat", Tensors(concat)),
    (MICROSOFT, "QLinearWhere", Tensors(select)),
    (MICROSOFT, "DynamicQuantizeMatMul", Tensors(dynamic_product)),
    (MICROSOFT, "MatMulIntegerToFloat", Tensors(product_in_floats)),
    (MICROSOFT, "DynamicQuantizeLSTM", Tensors(dynamic_lstm)),
];

pub(super) fn dequantized(
    b: &mut Builder,
    x: Value,
    scale: Value,
    zero_point: Option<Value>,
    axis: i64,
) -> Result<Value> {
    b.add(onnx::DequantizeLinear { x, scale, zero_point, axis, block_size: 0 })
}

/// The floats of the input `at`, which its scale and its zero point follow. It also gives its type and that scale.
fn operand(
    b: &mut Builder,
    node: &mut Node,
    at: usize,
    axis: i64,
) -> Result<(Value, DType, Value)> {
    let [x, scale] = node.required(at)?;
    Ok((dequantized(b, x, scale, node.optional(at + 2)?, axis)?, b.dtype(x), scale))
}

/// Quantizes `x` by the scale at input `at` and the zero point after it. Without a zero point, it gets the type `like`.
fn result(
    b: &mut Builder,
    node: &mut Node,
    x: Value,
    at: usize,
    like: DType,
) -> Result<Vec<Value>> {
    let scale = node.input(at)?;
    let zero_point = node.optional(at + 1)?;
    let dtype = zero_point.map_or(like, |point| b.dtype(point));
    Ok(vec![b.add_as(
        onnx::QuantizeLinear { x, scale, zero_point, axis: 1, block_size: 0, saturate: true },
        dtype,
    )?])
}

/// The floats of an integer bias, whose scale is the product of those of the two factors.
fn bias(
    b: &mut Builder,
    sums: Option<Value>,
    [first, second]: [Value; 2],
) -> Result<Option<Value>> {
    let Some(sums) = sums else { return Ok(None) };
    let a = b.cast(sums, b.dtype(first))?;
    let steps = b.add(onnx::Mul { a: first, b: second })?;
    b.add(onnx::Mul { a, b: steps }).map(Some)
}

/// The axis of the channels.
fn channels(node: &mut Node) -> Result<i64> {
    Ok(if node.flag("channels_last")? { -1 } else { 1 })
}

fn convolution(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let (x, dtype, x_scale) = operand(b, node, 0, 1)?;
    let (w, _, w_scale) = operand(b, node, 3, 0)?;
    let bias = bias(b, node.optional(8)?, [x_scale, w_scale])?;
    let channels = channels(node)?;
    let x = b.move_axis(x, channels, 1)?;
    let y = build_one::<onnx::Conv>(b, node, &[Some(x), Some(w), bias])?;
    let y = b.move_axis(y, 1, channels)?;
    result(b, node, y, 6, dtype)
}

fn product(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let (a, dtype, _) = operand(b, node, 0, -2)?;
    let (w, ..) = operand(b, node, 3, -1)?;
    let y = b.add(onnx::MatMul { a, b: w })?;
    result(b, node, y, 6, dtype)
}

/// Without a scale for it, its result is floats.
fn gemm(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let columns = i64::from(node.attrs.get("trans_b").unwrap_or(0_i64) == 0);
    let (a, dtype, a_scale) = operand(b, node, 0, 0)?;
    let (w, _, w_scale) = operand(b, node, 3, columns)?;
    let bias = bias(b, node.optional(6)?, [a_scale, w_scale])?;
    node.attrs.set("beta", node.attrs.get("alpha").unwrap_or(1.0_f64));
    let y = build_one::<onnx::Gemm>(b, node, &[Some(a), Some(w), bias])?;
    if node.inputs.get(7).is_some_and(Option::is_some) {
        result(b, node, y, 7, dtype)
    } else {
        Ok(vec![y])
    }
}

fn unary<T: Op>(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let (x, dtype, _) = operand(b, node, 0, 1)?;
    let channels = channels(node)?;
    let x = b.move_axis(x, channels, 1)?;
    let y = build_one::<T>(b, node, &[Some(x)])?;
    let y = b.move_axis(y, 1, channels)?;
    result(b, node, y, 3, dtype)
}

fn binary<T: Op>(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let (first, dtype, _) = operand(b, node, 0, 1)?;
    let (second, ..) = operand(b, node, 3, 1)?;
    let y = build_one::<T>(b, node, &[Some(first), Some(second)])?;
    result(b, node, y, 6, dtype)
}

fn softmax(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let (x, dtype, _) = operand(b, node, 0, 1)?;
    let axis = node.attr_or("axis", -1)?;
    let y = super::upgrades::along_rows(b, x, axis, node.required_attr("opset")?, |b, x, axis| {
        b.add(onnx::Softmax { x, axis })
    })?;
    result(b, node, y, 3, dtype)
}

fn concat(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let inputs = (2..node.inputs.len())
        .step_by(3)
        .map(|at| Ok(operand(b, node, at, 1)?.0))
        .collect::<Result<_>>()?;
    let y = b.add(onnx::Concat { inputs, axis: node.required_attr("axis")? })?;
    result(b, node, y, 0, DType::U8)
}

fn select(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let (x, dtype, _) = operand(b, node, 1, 1)?;
    let (y, ..) = operand(b, node, 4, 1)?;
    let chosen = b.add(onnx::Where { condition: node.input(0)?, x, y })?;
    result(b, node, chosen, 7, dtype)
}

/// `x`, rounded to 8 bits over its own range.
fn dynamically_rounded(b: &mut Builder, x: Value) -> Result<Value> {
    let [integers, scale, zero_point] = b.add_all(onnx::DynamicQuantizeLinear { x })?;
    dequantized(b, integers, scale, Some(zero_point), 0)
}

fn dynamic_product(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let a = dynamically_rounded(b, node.input(0)?)?;
    let (w, ..) = operand(b, node, 1, -1)?;
    let y = b.add(onnx::MatMul { a, b: w })?;
    Ok(vec![b.plus(y, node.optional(4)?)?])
}

fn product_in_floats(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [a, w, a_scale, w_scale] = node.required(0)?;
    let a = dequantized(b, a, a_scale, node.optional(4)?, -1)?;
    let w = dequantized(b, w, w_scale, node.optional(5)?, -1)?;
    let y = b.add(onnx::MatMul { a, b: w })?;
    Ok(vec![b.plus(y, node.optional(6)?)?])
}

/// Its weights are transposed, and have a scale for each direction or each gate of that.
fn dynamic_lstm(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let x = dynamically_rounded(b, node.input(0)?)?;
    node.set_input(0, x);
    for (at, first) in [(1, 8), (2, 10)] {
        let stored = b.transpose(node.input(at)?, &[0, 2, 1])?;
        let directions = b.known_size(stored, 0)?;
        let gates = b.known_size(stored, 1)?;
        let [scale, zero_point] = node.required(first)?.map(|each| {
            let x = b.reshape(each, &[directions, -1])?;
            let shape = b.ints(&[directions, gates]);
            let by_gate = b.add(onnx::Expand { x, shape })?;
            b.reshape(by_gate, &[-1])
        });
        let rows = b.add(onnx::Flatten { x: stored, axis: 2 })?;
        let floats = dequantized(b, rows, scale?, Some(zero_point?), 0)?;
        node.set_input(at, b.reshape_like(floats, stored)?);
    }
    build(b, node, onnx::Lstm::def())
}
