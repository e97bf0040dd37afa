//! The norms, activations and products that ONNX Runtime's optimizer fuses, taken apart again.

use tensorkiln_ir::OpState;
use tensorkiln_onnx::Approximation;

use super::MICROSOFT;
use super::prelude::*;

pub(super) const TABLE: Table = &[
    (
        STANDARD,
        "SimplifiedLayerNormalization",
        Tensors(|b, node| build(b, node, onnx::RMSNormalization::def())),
    ),
    (MICROSOFT, "SkipLayerNormalization", Tensors(skip_norm)),
    (MICROSOFT, "SkipSimplifiedLayerNormalization", Tensors(skip_norm)),
    (MICROSOFT, "EmbedLayerNormalization", Tensors(embed_norm)),
    (MICROSOFT, "GroupNorm", Tensors(group_norm)),
    (MICROSOFT, "SkipGroupNorm", Tensors(group_norm)),
    (MICROSOFT, "Gelu", Tensors(|b, node| gelu(b, node, Approximation::None))),
    (MICROSOFT, "BiasGelu", Tensors(|b, node| gelu(b, node, Approximation::None))),
    (MICROSOFT, "FastGelu", Tensors(|b, node| gelu(b, node, Approximation::Tanh))),
    (
        MICROSOFT,
        "QuickGelu",
        Tensors(|b, node| {
            Ok(vec![
                b.add(onnx::Swish { x: node.input(0)?, alpha: node.attr_or("alpha", 1.702)? })?,
            ])
        }),
    ),
    (MICROSOFT, "GemmFastGelu", Tensors(product_and_gelu)),
    (MICROSOFT, "BiasSplitGelu", Tensors(split_gelu)),
    (MICROSOFT, "BiasAdd", Tensors(|b, node| build(b, node, onnx::Sum::def()))),
    (MICROSOFT, "FusedMatMul", Tensors(fused_product)),
    (MICROSOFT, "FusedGemm", Tensors(fused_gemm)),
    (MICROSOFT, "FusedConv", Tensors(fused_convolution)),
];

/// Its outputs are the result, the mean, the reciprocal deviation, and the sum that it normalizes.
fn skip_norm(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [x, skip, scale] = node.required(0)?;
    let is_centered = node.op_type == "SkipLayerNormalization";
    let shifted = b.plus(x, node.optional(if is_centered { 4 } else { 3 })?)?;
    let x = b.plus(shifted, Some(skip))?;
    let epsilon = node.attr_or("epsilon", 1e-12)?;
    if is_centered {
        let [y, mean, factor] = b.add_all(onnx::LayerNormalization {
            x,
            scale,
            b: node.optional(3)?,
            axis: -1,
            epsilon,
        })?;
        return Ok(vec![y, mean, factor, x]);
    }
    let [y, factor] = b.add_all(onnx::RMSNormalization { x, scale, axis: -1, epsilon })?;
    let mean = b.times(factor, 0.0)?;
    Ok(vec![y, mean, factor, x])
}

/// Its outputs are the result, the length of each sequence, and the sum of the embeddings.
fn embed_norm(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let ids = node.input(0)?;
    let [words, places] = node.required(2)?;
    let words = b.add(onnx::Gather { x: words, indices: ids, axis: 0 })?;
    let places = match node.optional(8)? {
        Some(indices) => b.add(onnx::Gather { x: places, indices, axis: 0 })?,
        None => {
            let starts = b.ints(&[0]);
            let ends = b.size(ids, 1)?;
            b.add(onnx::Slice { x: places, starts, ends, axes: None, steps: None })?
        }
    };
    let segments = node
        .optional(4)?
        .zip(node.optional(1)?)
        .map(|(x, indices)| b.add(onnx::Gather { x, indices, axis: 0 }))
        .transpose()?;
    let sum = b.plus(words, Some(places))?;
    let x = b.plus(sum, segments)?;
    let [scale, shift] = node.required(5)?;
    let y = b.add(onnx::LayerNormalization {
        x,
        scale,
        b: Some(shift),
        axis: -1,
        epsilon: node.attr_or("epsilon", 1e-12)?,
    })?;
    node.attrs.remove("mask_index_type");
    let mask = match node.optional(7)? {
        Some(mask) => mask,
        None => b.times(ids, 0.0)?,
    };
    let one = b.scalar(b.dtype(mask), 1.0);
    let axes = Some(b.ints(&[1]));
    let counts = b.add(onnx::Equal { a: mask, b: one })?;
    let counts = b.cast(counts, DType::I32)?;
    Ok(vec![
        y,
        b.add(onnx::ReduceSum { x: counts, axes, keepdims: false, noop_with_empty_axes: false })?,
        x,
    ])
}

/// Its second output is the sum that it normalizes.
fn group_norm(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [mut sum, scale, bias] = node.required(0)?;
    let channels = if node.attr_or("channels_last", 1_i64)? == 0 { 1 } else { -1 };
    if let Some(skip) = node.optional(3)?.filter(|_| channels == -1) {
        let skip = if b.rank(skip)? == 2 { b.unsqueeze(skip, &[1, 2])? } else { skip };
        sum = b.plus(sum, Some(skip))?;
        sum = b.plus(sum, node.optional(4)?)?;
    } else if node.op_type == "SkipGroupNorm" {
        return Err(Diagnostic::unsupported("it needs a skip, and its channels last"));
    }
    let x = b.move_axis(sum, channels, 1)?;
    let x = b.add(onnx::GroupNormalization {
        x,
        scale,
        bias,
        epsilon: node.attr_or("epsilon", 1e-5)?,
        num_groups: node.count("groups")?,
    })?;
    let y = if node.flag("activation")? { b.add(onnx::Swish { x, alpha: 1.0 })? } else { x };
    Ok(vec![b.move_axis(y, 1, channels)?, sum])
}

fn gelu(b: &mut Builder, node: &mut Node, approximate: Approximation) -> Result<Vec<Value>> {
    let x = b.plus(node.input(0)?, node.optional(1)?)?;
    Ok(vec![b.add(onnx::Gelu { x, approximate })?])
}

fn product_and_gelu(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let product = b.add(onnx::MatMul { a: node.input(0)?, b: node.input(1)? })?;
    let x = b.plus(product, node.optional(2)?)?;
    Ok(vec![b.add(onnx::Gelu { x, approximate: Approximation::Tanh })?])
}

fn split_gelu(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let x = b.plus(node.input(0)?, Some(node.input(1)?))?;
    let [a, x] = b.add_all(onnx::Split { x, split: None, axis: -1 })?;
    let gate = b.add(onnx::Gelu { x, approximate: Approximation::None })?;
    Ok(vec![b.add(onnx::Mul { a, b: gate })?])
}

fn fused_product(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let mut factors: [Value; 2] = node.required(0)?;
    for (x, side) in factors.iter_mut().zip(["a", "b"]) {
        // The rows come before the batch.
        if node.flag(&format!("trans_batch_{side}"))? {
            *x = b.move_axis(*x, 0, -2)?;
        }
        if node.flag(&format!("trans_{side}"))? && b.rank(*x)? > 1 {
            *x = b.move_axis(*x, -1, -2)?;
        }
    }
    let product = b.add(onnx::MatMul { a: factors[0], b: factors[1] })?;
    Ok(vec![b.times(product, node.attr_or("alpha", 1.0)?)?])
}

fn fused_gemm(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let x = build(b, node, onnx::Gemm::def())?[0];
    let parameters = [
        node.attr("activation_alpha")?,
        node.attr("activation_beta")?.or(node.attr("activation_gamma")?),
    ];
    activated(b, node, x, parameters)
}

fn fused_convolution(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let result = build(b, node, onnx::Conv::def())?[0];
    let x = b.plus(result, node.optional(3)?)?;
    let parameters = node.attr_or("activation_params", Vec::new())?;
    activated(b, node, x, [0, 1].map(|at| parameters.get(at).copied()))
}

fn activated(
    b: &mut Builder,
    node: &mut Node,
    x: Value,
    [first, second]: [Option<f64>; 2],
) -> Result<Vec<Value>> {
    let state = match &*node.attr_or("activation", String::new())? {
        "" => return Ok(vec![x]),
        "Relu" => OpState::of(onnx::Relu { x }),
        "Tanh" => OpState::of(onnx::Tanh { x }),
        "Sigmoid" => OpState::of(onnx::Sigmoid { x }),
        "Softplus" => OpState::of(onnx::Softplus { x }),
        "Softsign" => OpState::of(onnx::Softsign { x }),
        "Elu" => OpState::of(onnx::Elu { x, alpha: first.unwrap_or(1.0) }),
        "LeakyRelu" => OpState::of(onnx::LeakyRelu { x, alpha: first.unwrap_or(0.01) }),
        "HardSigmoid" => OpState::of(onnx::HardSigmoid {
            x,
            alpha: first.unwrap_or(0.2),
            beta: second.unwrap_or(0.5),
        }),
        "Clip" => {
            let [min, max] =
                [first, second].map(|bound| bound.map(|bound| b.scalar(DType::F32, bound)));
            OpState::of(onnx::Clip { x, min, max })
        }
        other => {
            return Err(Diagnostic::unsupported(format!(
                "its activation '{other}' is not supported"
            )));
        }
    };
    b.insert(state, 1, None)
}
