//! The one decoder that all families are: embeddings, layers of attention and a gated MLP, and a head.

use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::dialects::func::{EntryPoint, Func, Return};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{At, BlockId, Ir, Location, Op, OpId, OpState, Type, Value};
use tensorkiln_nn as nn;

use crate::config::{Activation, Config};
use crate::parameters::{EMBEDDING, FINAL_NORM, HEAD, Parameters};
use crate::{Decoder, Result};

/// Fills one function. Each op is named after its module in `transformers`.
pub(crate) struct Builder<'a> {
    ir: &'a mut Ir,
    pub(crate) config: &'a Config,
    parameters: &'a Parameters,
    function: OpId,
    block: BlockId,
}

/// What a layer's attention gets. The tensors are `[1, position, head, depth]`.
pub(crate) struct Heads<'a> {
    pub(crate) layer: usize,
    pub(crate) module: &'a str,
    pub(crate) query: Value,
    pub(crate) key: Value,
    pub(crate) value: Value,
}

/// Adds the ops of attention, which gives a tensor like the query. Only this differs with a cache and without.
pub(crate) type Attend<'a> = &'a mut dyn FnMut(&mut Builder<'_>, Heads<'_>) -> Result<Value>;

impl<'a> Builder<'a> {
    pub(crate) fn start(ir: &'a mut Ir, decoder: &'a Decoder, name: &str, inputs: &[Type]) -> Self {
        let (function, block) = Func::append(ir, name, inputs);
        Self { ir, config: &decoder.config, parameters: &decoder.parameters, function, block }
    }

    pub(crate) fn arguments(&self) -> Vec<Value> {
        self.ir.arguments(self.block).to_vec()
    }

    pub(crate) fn finish(self, operands: Vec<Value>, names: &EntryPoint) {
        self.ir.insert(At::End(self.block), OpState::of(Return { operands }));
        Func::update_type(self.ir, self.function);
        names.attach(self.ir, self.function);
    }

    pub(crate) fn add(&mut self, name: &str, op: impl Op) -> Result<Value> {
        let state = OpState::of(op).located(&Location::named(name));
        let op = self.ir.insert(At::End(self.block), state);
        let types = self.ir.infer_types(op)?;
        self.ir.insert_result(op, 0, types[0]);
        Ok(self.ir.result(op))
    }

    pub(crate) fn constant(&mut self, name: &str, tensor: Tensor) -> Value {
        let state = arith::constant(tensor.into()).located(&Location::named(name));
        let op = self.ir.insert(At::End(self.block), state);
        self.ir.result(op)
    }

    pub(crate) fn transpose(&mut self, name: &str, x: Value, order: [i64; 4]) -> Result<Value> {
        self.add(name, nn::Transpose { x, permutation: order.into() })
    }

    /// The hidden state after the last layer, for `tokens` at `positions`.
    pub(crate) fn layers(
        &mut self,
        tokens: Value,
        positions: Value,
        attend: Attend,
    ) -> Result<Value> {
        let table = self.weight(EMBEDDING);
        let mut state = self.add(EMBEDDING, nn::Lookup { table, indices: tokens })?;
        if self.config.family.scales_embeddings {
            let factor = (self.config.width as f64).sqrt();
            state = self.add(&format!("{EMBEDDING}.scale"), nn::Scale { x: state, factor })?;
        }
        let norms = match self.config.family.has_post_norms {
            true => [
                ("input_layernorm", Some("post_attention_layernorm")),
                ("pre_feedforward_layernorm", Some("post_feedforward_layernorm")),
            ],
            false => [("input_layernorm", None), ("post_attention_layernorm", None)],
        };
        for layer in 0..self.config.layers.len() {
            let module = format!("model.layers.{layer}");
            state = self.residual(&module, norms[0], state, |this, x| {
                this.attention(layer, &format!("{module}.self_attn"), x, positions, attend)
            })?;
            state = self.residual(&module, norms[1], state, |this, x| {
                this.mlp(&format!("{module}.mlp"), x)
            })?;
        }
        Ok(state)
    }

    pub(crate) fn logits(&mut self, state: Value) -> Result<Value> {
        let state = self.norm(FINAL_NORM, state)?;
        let x = self.linear(HEAD, state)?;
        self.config
            .logit_limit
            .map_or(Ok(x), |limit| self.add("soft_cap", nn::SoftCap { x, limit }))
    }

    /// `state + after(branch(before(state)))`, where `before` and `after` are norms.
    fn residual(
        &mut self,
        layer: &str,
        (before, after): (&str, Option<&str>),
        state: Value,
        branch: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let x = self.norm(&format!("{layer}.{before}"), state)?;
        let y = branch(self, x)?;
        let y = after.map_or(Ok(y), |after| self.norm(&format!("{layer}.{after}"), y))?;
        self.add(&format!("{layer}.residual"), nn::Add { x: state, y })
    }

    fn attention(
        &mut self,
        layer: usize,
        module: &str,
        x: Value,
        positions: Value,
        attend: Attend,
    ) -> Result<Value> {
        let &Config { family, heads, groups, depth, ref layers, .. } = self.config;
        let mut project = |part: &str, count: usize, is_scored: bool| {
            let x = self.linear(&format!("{module}.{part}_proj"), x)?;
            let sizes = vec![1, -1, count as i64, depth as i64];
            let mut x = self.add(&format!("{module}.{part}_heads"), nn::Reshape { x, sizes })?;
            if is_scored && family.has_head_norms {
                x = self.norm(&format!("{module}.{part}_norm"), x)?;
            }
            let Some(rope) = layers[layer].rope.as_ref().filter(|_| is_scored) else {
                return Ok(x);
            };
            let frequencies = rope.frequencies.clone();
            let rotary = nn::Rotary { x, positions, frequencies, gain: rope.gain };
            self.add(&format!("{module}.{part}_rotary"), rotary)
        };
        let query = project("q", heads, true)?;
        let key = project("k", groups, true)?;
        let value = project("v", groups, false)?;
        let x = attend(self, Heads { layer, module, query, key, value })?;
        let sizes = vec![1, -1, (heads * depth) as i64];
        let x = self.add(&format!("{module}.merged"), nn::Reshape { x, sizes })?;
        self.linear(&format!("{module}.o_proj"), x)
    }

    fn mlp(&mut self, module: &str, input: Value) -> Result<Value> {
        let x = self.linear(&format!("{module}.gate_proj"), input)?;
        let name = format!("{module}.act_fn");
        let gate = match self.config.activation {
            Activation::Gelu { approximate } => self.add(&name, nn::Gelu { x, approximate })?,
            Activation::Silu => {
                let y = self.add(&name, nn::Logistic { x })?;
                self.add(&name, nn::Mul { x, y })?
            }
        };
        let y = self.linear(&format!("{module}.up_proj"), input)?;
        let gated = self.add(&format!("{module}.gated"), nn::Mul { x: gate, y })?;
        self.linear(&format!("{module}.down_proj"), gated)
    }

    fn linear(&mut self, module: &str, x: Value) -> Result<Value> {
        let weights = self.weight(module);
        let x = self.add(module, nn::Linear { x, weights })?;
        self.parameter(module, "bias").map_or(Ok(x), |y| self.add(module, nn::Add { x, y }))
    }

    fn norm(&mut self, module: &str, input: Value) -> Result<Value> {
        let gain = Some(self.weight(module));
        let epsilon = self.config.epsilon;
        let norm = nn::Norm { input, gain, offset: None, axes: vec![-1], centered: false, epsilon };
        self.add(module, norm)
    }

    fn weight(&mut self, module: &str) -> Value {
        self.parameter(module, "weight").expect("each module of the config was read")
    }

    fn parameter(&mut self, module: &str, kind: &str) -> Option<Value> {
        let tensor = self.parameters.get(module, kind)?.clone();
        Some(self.constant(&format!("{module}.{kind}"), tensor))
    }
}
