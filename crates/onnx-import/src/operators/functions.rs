//! Standard operators that are a few others, or none at all.

use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Attr, AttrValue};

use super::prelude::*;
use super::upgrades::numbers;

pub(super) const TABLE: Table = &[
    (STANDARD, "Constant", Tensors(constant)),
    (STANDARD, "ConstantOfShape", Tensors(constant_of_shape)),
    (STANDARD, "CastLike", Tensors(cast_like)),
    (STANDARD, "Dropout", Tensors(dropout)),
    (STANDARD, "GeGLU", Tensors(gated::<onnx::Gelu>)),
    (STANDARD, "SwiGLU", Tensors(gated::<onnx::Swish>)),
    (STANDARD, "CausalConvWithState", Tensors(causal_convolution)),
    (STANDARD, "RandomNormal", Tensors(random)),
    (STANDARD, "RandomNormalLike", Tensors(random)),
    (STANDARD, "RandomUniform", Tensors(random)),
    (STANDARD, "RandomUniformLike", Tensors(random)),
    (STANDARD, "Bernoulli", Tensors(bernoulli)),
    (STANDARD, "Multinomial", Tensors(multinomial)),
];

fn constant(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let missing = || Diagnostic::invalid("it needs a value");
    let name = node
        .attrs
        .iter()
        .map(|(name, _)| name)
        .find(|name| name.contains("value"))
        .ok_or_else(missing)?;
    let text =
        |attr: &Attr| if let Attr::String(bytes) = attr { Some(bytes.clone()) } else { None };
    let tensor = match (name, node.attrs.remove(name).ok_or_else(missing)?) {
        (_, Attr::Dense(dense)) => dense.tensor().clone(),
        (_, Attr::String(bytes)) => Tensor::from_strings(&[], vec![bytes])?,
        ("value_strings", Attr::Array(items)) => {
            Tensor::from_strings(&[items.len()], items.iter().filter_map(text).collect())?
        }
        ("value_floats", list) => {
            Tensor::vector::<f64>(DType::F32, Vec::from_attr(&list).ok_or_else(missing)?)
        }
        (_, other) => numbers(&other).ok_or_else(missing)?,
    };
    Ok(vec![b.constant(tensor)])
}

fn constant_of_shape(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let shape = node.input(0)?;
    let value = node.attr::<tensorkiln_ir::Dense>("value")?;
    let dtype = value.as_ref().map_or(DType::F32, |value| value.tensor().dtype());
    Ok(vec![b.add_as(onnx::ConstantOfShape { shape, value }, dtype)?])
}

fn cast_like(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [input, like] = node.required(0)?;
    Ok(vec![b.add_as(
        onnx::Cast { input, saturate: node.attr_or("saturate", 1_i64)? != 0 },
        b.dtype(like),
    )?])
}

fn dropout(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let ratio = node.optional(1)?;
    let training = node.optional(2)?;
    node.attrs.remove("ratio");
    if training.is_some_and(|training| b.number(training) != Some(0.0))
        && ratio.is_none_or(|ratio| b.number(ratio) != Some(0.0))
    {
        return Err(Diagnostic::unsupported("it may be in training mode")
            .help("export the model for inference"));
    }
    let mut results = vec![x];
    if node.outputs > 1 {
        let shape = b.shape(x)?;
        results.push(b.filled(
            shape,
            if node.version < 10 { b.dtype(x) } else { DType::Bool },
            1.0,
        )?);
    }
    Ok(results)
}

/// `activation(gate) * value`.
fn gated<T: Op>(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [gate, value] = node.required(0)?;
    let a = build_one::<T>(b, node, &[Some(gate)])?;
    Ok(vec![b.add(onnx::Mul { a, b: value })?])
}

fn causal_convolution(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let is_activated =
        matches!(node.attrs.get::<String>("activation").as_deref(), Some("silu" | "swish"));
    for name in ["none", "silu", "swish"] {
        node.allow("activation", name.to_owned());
    }
    let mut results = build(b, node, onnx::CausalConvWithState::def())?;
    if is_activated {
        results[0] = b.add(onnx::Swish { x: results[0], alpha: 1.0 })?;
    }
    Ok(results)
}

fn random(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let (shape, dtype) = match node.optional(0)? {
        Some(like) => (b.shape(like)?, b.dtype(like)),
        None => (b.ints(&node.required_attr::<Vec<i64>>("shape")?), DType::F32),
    };
    let (drawn, factor, offset) = if node.op_type.contains("Normal") {
        (b.add(onnx::Normal { shape })?, node.attr_or("scale", 1.0)?, node.attr_or("mean", 0.0)?)
    } else {
        let low = node.attr_or("low", 0.0)?;
        (b.add(onnx::Uniform { shape })?, node.attr_or("high", 1.0)? - low, low)
    };
    let offset = (offset != 0.0).then(|| b.scalar(DType::F32, offset));
    let scaled = b.times(drawn, factor)?;
    let shifted = b.plus(scaled, offset)?;
    Ok(vec![b.cast(shifted, node.result_dtype()?.unwrap_or(dtype))?])
}

fn bernoulli(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let shape = b.shape(x)?;
    let chances = b.cast(x, DType::F32)?;
    let drawn = b.add(onnx::Uniform { shape })?;
    let hits = b.add(onnx::Less { a: drawn, b: chances })?;
    Ok(vec![b.cast(hits, node.result_dtype()?.unwrap_or(b.dtype(x)))?])
}

/// The class whose logit is the greatest after Gumbel noise is added.
fn multinomial(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let logits = b.cast(node.input(0)?, DType::F32)?;
    let inputs =
        vec![b.size(logits, 0)?, b.ints(&[node.attr_or("sample_size", 1)?]), b.size(logits, 1)?];
    let shape = b.add(onnx::Concat { inputs, axis: 0 })?;
    let mut noise = b.add(onnx::Uniform { shape })?;
    for _ in 0..2 {
        let x = b.add(onnx::Log { x: noise })?;
        noise = b.add(onnx::Neg { x })?;
    }
    let rows = b.unsqueeze(logits, &[1])?;
    let x = b.plus(rows, Some(noise))?;
    let classes = b.add(onnx::ArgMax { x, axis: 2, keepdims: false, select_last_index: false })?;
    Ok(vec![b.cast(classes, node.result_dtype()?.unwrap_or(DType::I32))?])
}
