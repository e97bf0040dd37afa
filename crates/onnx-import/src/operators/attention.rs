//! Each kind of attention, as `nn.attention` with what comes before and after it.

use tensorkiln_ir::op::operators::widened;

use tensorkiln_nn as nn;

use super::Reader::Any;
use super::prelude::*;
use super::quantized::dequantized;
use super::{MICROSOFT, PREVIEW};
use crate::binding::Binding;
use crate::graph::Importer;

pub(super) const TABLE: Table = &[
    (STANDARD, "Attention", Tensors(standard)),
    (PREVIEW, "FlexAttention", Any(flexible)),
    (MICROSOFT, "Attention", Tensors(projected)),
    (MICROSOFT, "QAttention", Tensors(projected)),
    (MICROSOFT, "MultiHeadAttention", Tensors(multi_head)),
    (MICROSOFT, "GroupQueryAttention", Tensors(grouped)),
    (MICROSOFT, "RotaryEmbedding", Tensors(rotary)),
];

/// What all kinds share. The tensors are `[batch, heads, positions, depth]`.
struct Attention {
    query: Value,
    key: Value,
    value: Value,
    scale: Option<f64>,
    /// The bound that `tanh` holds the scores to, unless it is 0.
    softcap: f64,
    /// As in [`onnx::AttentionMask`].
    mask: Option<Value>,
    offset: Option<Value>,
    length: Option<Value>,
    window: [Option<i64>; 2],
}

impl Attention {
    fn new(node: &mut Node, [query, key, value]: [Value; 3], is_causal: bool) -> Result<Self> {
        let scale = node.attr("scale")?.filter(|&scale| scale != 0.0);
        let window = [None, is_causal.then_some(0)];
        Ok(Self {
            query,
            key,
            value,
            scale,
            softcap: node.attr_or("softcap", 0.0)?,
            mask: None,
            offset: None,
            length: None,
            window,
        })
    }

    /// Puts the keys and values of earlier positions before the new ones.
    fn after(mut self, b: &mut Builder, past: [Option<Value>; 2]) -> Result<Self> {
        for (all, past) in [&mut self.key, &mut self.value].into_iter().zip(past) {
            *all = past.map_or(Ok(*all), |past| {
                b.add(onnx::Concat { inputs: vec![past, *all], axis: 2 })
            })?;
        }
        self.offset = past[0].map(|past| b.size(past, 2)).transpose()?;
        Ok(self)
    }

    /// Adds ONNX Runtime's two kinds of mask.
    fn biased(
        mut self,
        b: &mut Builder,
        node: &mut Node,
        padding: Option<Value>,
        bias: Option<Value>,
    ) -> Result<Self> {
        let filter_value = node.attr_or("mask_filter_value", -10_000.0)?;
        let padding = padding
            .map(|mask_index| {
                b.add_as(onnx::PaddingMask { key: self.key, mask_index, filter_value }, DType::F32)
            })
            .transpose()?;
        let bias = bias.map(|bias| b.cast(bias, DType::F32)).transpose()?;
        self.mask = padding.map_or(Ok(bias), |padding| b.plus(padding, bias).map(Some))?;
        Ok(self)
    }

    /// Gives the result, and the scores at a `stage`: as they are, capped, masked, or as weights.
    fn build(&self, b: &mut Builder, stage: Option<i64>) -> Result<(Value, Option<Value>)> {
        let Self { scale, softcap, mask, offset, length, window: [left, right], .. } = *self;
        let dtype = b.dtype(self.query);
        let query = b.cast(self.query, widened(dtype))?;
        let key = b.cast(self.key, widened(dtype))?;
        let value = b.cast(self.value, widened(dtype))?;
        let is_fused = softcap <= 0.0 && stage.is_none();
        let causal = is_fused && (mask.or(offset).or(length), left, right) == (None, None, Some(0));
        let is_masked = mask.or(length).is_some() || left.or(right).is_some() && !causal;
        let mask = is_masked
            .then(|| b.add(onnx::AttentionMask { query, key, mask, offset, length, left, right }))
            .transpose()?;
        if is_fused {
            let result = b.add(nn::Attention { query, key, value, mask, scale, causal })?;
            return Ok((b.cast(result, dtype)?, None));
        }
        let raw = b.add(onnx::AttentionScores { query, key, scale })?;
        let mut scores = raw;
        if softcap > 0.0 {
            let x = b.times(raw, softcap.recip())?;
            let bounded = b.add(onnx::Tanh { x })?;
            scores = b.times(bounded, softcap)?;
        }
        let weights = match mask {
            Some(mask) => b.add(nn::MaskedSoftmax { scores, mask, axis: -1 })?,
            None => b.add(onnx::Softmax { x: scores, axis: -1 })?,
        };
        let shown = match stage {
            None => None,
            Some(0) => Some(raw),
            Some(1) => Some(scores),
            Some(2) => Some(b.plus(scores, mask)?),
            Some(3) => Some(weights),
            Some(other) => {
                return Err(Diagnostic::invalid(format!("its scores have no stage {other}")));
            }
        };
        let result = b.add(onnx::AttentionMix { weights, value })?;
        Ok((b.cast(result, dtype)?, shown.map(|shown| b.cast(shown, dtype)).transpose()?))
    }

    /// The result with its heads joined, and then all keys and all values.
    fn joined(&self, b: &mut Builder) -> Result<Vec<Value>> {
        let (x, _) = self.build(b, None)?;
        Ok(vec![b.add(onnx::JoinHeads { x })?, self.key, self.value])
    }
}

/// `x` by heads, unless it has them already.
fn by_heads(b: &mut Builder, x: Value, heads: i64) -> Result<Value> {
    if b.rank(x)? == 4 { Ok(x) } else { b.add(onnx::SplitHeads { x, heads }) }
}

/// Cuts the last axis into queries, keys and values of these `depths`.
fn parts(b: &mut Builder, x: Value, depths: &[i64]) -> Result<[Value; 3]> {
    let split = Some(b.ints(depths));
    b.add_all(onnx::Split { x, split, axis: -1 })
}

fn standard(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [query, key, value] = node.required(0)?;
    let heads = node.attr_or("q_num_heads", 0)?;
    let groups = node.attr_or("kv_num_heads", 0)?;
    let operands =
        [by_heads(b, query, heads)?, by_heads(b, key, groups)?, by_heads(b, value, groups)?];
    let is_causal = node.flag("is_causal")?;
    let mut attention = Attention::new(node, operands, is_causal)?
        .after(b, [node.optional(4)?, node.optional(5)?])?;
    attention.mask = node.optional(3)?;
    attention.length = node.optional(6)?;
    if let (None, Some(length)) = (attention.offset, attention.length) {
        let queries = b.size(attention.query, 2)?;
        attention.offset = Some(b.add(onnx::Sub { a: length, b: queries })?);
    }
    for (bound, name) in attention.window.iter_mut().zip(["left_window_size", "right_window_size"])
    {
        *bound = bound.or(node.attr::<i64>(name)?.filter(|&size| size >= 0));
    }
    let stage = Some(node.attr_or("qk_matmul_output_mode", 0)?).filter(|_| node.outputs > 3);
    let (x, scores) = attention.build(b, stage)?;
    let result = if b.rank(query)? == 4 { x } else { b.add(onnx::JoinHeads { x })? };
    Ok([result, attention.key, attention.value].into_iter().chain(scores).collect())
}

/// ONNX Runtime's attention with its own projection, whose cache has the keys and then the values.
fn projected(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [mut x, mut weights] = node.required(0)?;
    let (padding, past, bias) = if node.op_type == "QAttention" {
        x = dequantized(b, x, node.input(3)?, node.optional(6)?, 0)?;
        weights = dequantized(b, weights, node.input(4)?, node.optional(7)?, 1)?;
        (node.optional(5)?, node.optional(8)?, None)
    } else {
        (node.optional(3)?, node.optional(4)?, node.optional(5)?)
    };
    for name in ["do_rotary", "past_present_share_buffer", "rotary_embedding_dim"] {
        node.allow(name, 0_i64);
    }
    let depths = node.attr_or("qkv_hidden_sizes", vec![b.known_size(weights, 1)? / 3; 3])?;
    let heads = node.count("num_heads")?;
    let biases = node.optional(2)?.map(|biases| parts(b, biases, &depths)).transpose()?;
    let mut operands = parts(b, weights, &depths)?;
    for (at, operand) in operands.iter_mut().enumerate() {
        let product = b.add(onnx::MatMul { a: x, b: *operand })?;
        let shifted = b.plus(product, biases.map(|biases| biases[at]))?;
        *operand = by_heads(b, shifted, heads)?;
    }
    let past = past.map_or(Ok([None; 2]), |past| {
        Result::<_>::Ok([Some(b.row(past, 0)?), Some(b.row(past, 1)?)])
    })?;
    let is_causal = node.flag("unidirectional")?;
    let mut results = Attention::new(node, operands, is_causal)?
        .after(b, past)?
        .biased(b, node, padding, bias)?
        .joined(b)?;
    let cache = results.split_off(1);
    if node.outputs > 1 {
        let inputs = cache.into_iter().map(|x| b.unsqueeze(x, &[0])).collect::<Result<_>>()?;
        results.push(b.add(onnx::Concat { inputs, axis: 0 })?);
    }
    Ok(results)
}

fn multi_head(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let heads = node.count("num_heads")?;
    let mut operands = match (node.input(0)?, node.optional(1)?, node.optional(2)?) {
        (query, Some(key), Some(value)) => [query, key, value],
        (query, Some(both), None) => [query, unpacked(b, both, 0)?, unpacked(b, both, 1)?],
        (all, ..) => [unpacked(b, all, 0)?, unpacked(b, all, 1)?, unpacked(b, all, 2)?],
    };
    let biases = node.optional(3)?;
    let mut start = 0;
    for operand in &mut operands {
        // Keys and values that come by heads are those of a cache, which have their bias.
        if let Some(biases) = biases.filter(|_| b.rank(*operand).ok() == Some(3)) {
            let end = start + b.known_size(*operand, 2)?;
            let shift = b.slice(biases, 0, [std::mem::replace(&mut start, end), end, 1])?;
            *operand = b.plus(*operand, Some(shift))?;
        }
        *operand = by_heads(b, *operand, heads)?;
    }
    let is_causal = node.flag("unidirectional")?;
    let padding = node.optional(4)?;
    let bias = node.optional(5)?;
    let past = [node.optional(6)?, node.optional(7)?];
    Attention::new(node, operands, is_causal)?
        .after(b, past)?
        .biased(b, node, padding, bias)?
        .joined(b)
}

/// One of the tensors in `[batch, positions, heads, tensors, depth]`.
fn unpacked(b: &mut Builder, x: Value, at: i64) -> Result<Value> {
    let part = b.slice(x, 3, [at, at + 1, 1])?;
    b.reshape(part, &[0, 0, -1])
}

/// `GroupQueryAttention`. Its cache may have room to spare, and `seqlens_k` has the last position of each sequence.
fn grouped(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let heads = node.count("num_heads")?;
    let groups = node.count("kv_num_heads")?;
    let operands = match (node.input(0)?, node.optional(1)?, node.optional(2)?) {
        (query, Some(key), Some(value)) => [query, key, value],
        (all, ..) => {
            let depth = b.known_size(all, 2)? / (heads + 2 * groups);
            parts(b, all, &[heads, groups, groups].map(|count| count * depth))?
        }
    };
    let mut query = by_heads(b, operands[0], heads)?;
    let mut key = by_heads(b, operands[1], groups)?;
    let mut value = by_heads(b, operands[2], groups)?;
    let [last, total] = node.required(5)?;
    let last = b.reshape(last, &[-1])?;
    let one = b.scalar(DType::I32, 1.0);
    let zero = b.scalar(DType::I32, 0.0);
    let length = b.plus(last, Some(one))?;
    let added = b.size(query, 2)?;
    let added = b.cast(added, DType::I32)?;
    // A first prompt is padded on the right, so it can be longer than its sequence.
    let earlier = b.add(onnx::Sub { a: length, b: added })?;
    let offset = b.add(onnx::Max { inputs: vec![earlier, zero] })?;

    let caches = node.optional(7)?.zip(node.optional(8)?);
    let position_ids = node.optional(9)?.or(Some(offset));
    let interleaved = node.flag("rotary_interleaved")?;
    if node.flag("do_rotary")? {
        let (cos_cache, sin_cache) =
            caches.ok_or_else(|| Diagnostic::invalid("it needs the caches of its rotation"))?;
        for x in [&mut query, &mut key] {
            *x = b.add(onnx::RotaryEmbedding {
                x: *x,
                cos_cache,
                sin_cache,
                position_ids,
                interleaved,
                num_heads: 0,
                rotary_embedding_dim: 0,
            })?;
        }
    }
    for (at, new) in [(3, &mut key), (4, &mut value)] {
        let past = node.optional(at)?.map_or_else(|| b.slice(*new, 2, [0, 0, 1]), Ok)?;
        *new = b.add(onnx::UpdatedCache { past, new: *new, offset, total })?;
    }
    for (name, default) in [
        ("causal", 1),
        ("smooth_softmax", -1),
        ("smooth_softmax", 0),
        ("qk_output", 0),
        ("sliding_window_cache", 0_i64),
    ] {
        node.allow(name, default);
    }
    for name in ["k_quant_type", "v_quant_type"] {
        node.allow(name, "NONE".to_owned());
    }
    node.attrs.remove("qk_norm_epsilon");
    let mut attention = Attention::new(node, [query, key, value], true)?;
    attention.mask = node.optional(10)?;
    attention.offset = Some(offset);
    attention.length = Some(length);
    attention.window[0] =
        node.attr::<i64>("local_window_size")?.filter(|&size| size > 0).map(|size| size - 1);
    attention.joined(b)
}

fn rotary(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [x, positions, cos, sin] = node.required(0)?;
    node.allow("is_packed_batching", 0_i64);
    node.allow("scale", 1.0);
    Ok(vec![build_one::<onnx::RotaryEmbedding>(b, node, &[x, cos, sin, positions].map(Some))?])
}

/// `FlexAttention`, whose subgraphs change the scores and the weights.
fn flexible(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    let [query, key, value] = node.required(0)?;
    let dtype = importer.b.dtype(query);
    let precision =
        node.attr("softmax_precision")?.map_or(Ok(widened(dtype)), crate::tensors::dtype)?;
    let scores = importer
        .b
        .add_as(onnx::AttentionScores { query, key, scale: node.attr("scale")? }, precision)?;
    let changed = |importer: &mut Importer, name, x| match node.optional_graph(name) {
        Some(graph) => importer
            .subgraph(node.scope, graph, vec![Binding::Tensor(x)])?
            .first()
            .unwrap_or(&Binding::Nothing)
            .tensor(),
        None => Ok(x),
    };
    let x = changed(importer, "score_mod", scores)?;
    let weights = importer.b.add(onnx::Softmax { x, axis: -1 })?;
    let weights = changed(importer, "prob_mod", weights)?;
    let result = importer.b.add(onnx::AttentionMix { weights, value })?;
    Ok(vec![Binding::Tensor(importer.b.cast(result, dtype)?)])
}
