//! The programs of a decoder: prefill and decode over a key-value cache, and the plain forward pass.

use std::collections::HashMap;

use tensorkiln_ir::dialects::func::{EntryPoint, Port};
use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::{Diagnostic, Ir, Type, Value};
use tensorkiln_nn as nn;

use crate::builder::{Builder, Heads};
use crate::parameters::HEAD;
use crate::{Decoder, Result};

/// The first takes most of a long prompt, and the second its rest. Each further signature makes the model slower to load.
const PREFILL_LENGTHS: [usize; 2] = [128, 32];
/// `f32` counts positions exactly up to here.
const MAX_CONTEXT: usize = 1 << 24;
/// For the cached keys and values: the axis of the positions, and the order of the axes of `[1, position, head, depth]`.
const LAYOUTS: [(i64, [i64; 4]); 2] = [(2, [0, 2, 1, 3]), (3, [0, 2, 3, 1])];

/// The signatures by which a runtime generates text, in the form that LiteRT-LM calls.
///
/// `prefill_T` takes `T` tokens and `decode` one. Each has the inputs `tokens`, `input_pos` and an additive `mask`,
/// and takes and gives the caches `kv_cache_k_N` and `kv_cache_v_N`. `decode` also gives `logits`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Serving {
    /// The positions that the cache has room for.
    pub context_length: usize,
    /// The number of tokens of each prefill signature.
    pub prefill_lengths: Vec<usize>,
    /// Whether attention reads only the part of the cache that is filled. That is faster, but some tensors then get
    /// their sizes as the model runs.
    pub slices_cache: bool,
}

impl Serving {
    /// The default signatures over a cache of `context_length` positions.
    pub fn new(context_length: usize) -> Self {
        let most = 1 << (context_length / 2).max(1).ilog2();
        let mut prefill_lengths = PREFILL_LENGTHS.map(|length| length.min(most)).to_vec();
        prefill_lengths.dedup();
        Self { context_length, prefill_lengths, slices_cache: false }
    }

    /// The key of the signature that takes `length` tokens of a prompt.
    pub fn prefill_key(length: usize) -> String {
        format!("prefill_{length}")
    }

    /// The key of the signature that takes one token, and predicts the next.
    pub const DECODE_KEY: &str = "decode";

    fn check(&self, decoder: &Decoder) -> Result<()> {
        let context = self.context_length;
        let reach = decoder.reach();
        if !(2..=MAX_CONTEXT).contains(&context) {
            return Err(Diagnostic::options(format!(
                "`context_length` must be from 2 to {MAX_CONTEXT}"
            )));
        } else if context > reach {
            let problem = format!(
                "beyond {reach} tokens this model changes the rotary embedding of all positions, which a cache cannot follow"
            );
            return Err(Diagnostic::options(problem)
                .help(format!("pass a `context_length` of at most {reach}")));
        }
        let lengths = &self.prefill_lengths;
        let is_wrong = |(at, length): (usize, &usize)| {
            !(1..=context).contains(length) || lengths[..at].contains(length)
        };
        match lengths.is_empty() || lengths.iter().enumerate().any(is_wrong) {
            true => Err(Diagnostic::options(format!(
                "`prefill_lengths` must differ from each other, and be from 1 to the context length of {context}"
            ))),
            false => Ok(()),
        }
    }
}

impl Decoder {
    /// The function that [`forward`](Self::forward) gives.
    pub const FORWARD: &str = "forward";

    /// The longest context for which a cache gives what `transformers` computes.
    pub fn reach(&self) -> usize {
        let ropes = self.config.layers.iter().filter_map(|layer| layer.rope.as_ref());
        ropes.map(|rope| rope.reach).min().unwrap_or(usize::MAX)
    }

    /// A program with the signatures of `serving`.
    pub fn serving(&self, serving: &Serving) -> Result<Ir> {
        serving.check(self)?;
        let mut ir = Ir::new();
        for &length in &serving.prefill_lengths {
            self.step(&mut ir, serving, &Serving::prefill_key(length), length)?;
        }
        self.step(&mut ir, serving, Serving::DECODE_KEY, 1)?;
        Ok(ir)
    }

    /// A program without a cache, whose function `forward` gives the `logits` for each of `length` `tokens`.
    pub fn forward(&self, length: usize) -> Result<Ir> {
        let mut ir = Ir::new();
        let mut builder = Builder::start(&mut ir, self, Self::FORWARD, &[integers(&[1, length])]);
        let positions = Tensor::vector(DType::I32, Vec::from_iter(0..length as i64));
        let positions = builder.constant("positions", positions);
        let tokens = builder.arguments()[0];
        let state = builder.layers(tokens, positions, &mut |builder, heads| {
            attend_plainly(builder, &heads, length)
        })?;
        let logits = builder.logits(state)?;
        let names = EntryPoint {
            signature: Some(Self::FORWARD.into()),
            inputs: vec![Port { name: "tokens".into(), tensor: "tokens".into() }],
            outputs: vec![logits_port()],
        };
        builder.finish(vec![logits], &names);
        Ok(ir)
    }

    /// Adds the signature `key`, which takes `length` tokens.
    fn step(&self, ir: &mut Ir, serving: &Serving, key: &str, length: usize) -> Result<()> {
        let context = serving.context_length;
        let count = self.config.layers.len();
        let mut inputs = vec![
            ("tokens".to_owned(), integers(&[1, length])),
            ("input_pos".to_owned(), integers(&[length])),
            ("mask".to_owned(), floats(&[1, 1, length, context])),
        ];
        let first_cache = inputs.len();
        let by_position = [1, context, self.config.groups, self.config.depth];
        for (kind, (_, order)) in ["k", "v"].into_iter().zip(LAYOUTS) {
            let ty = floats(&order.map(|axis| by_position[axis as usize]));
            inputs.extend((0..count).map(|layer| (format!("kv_cache_{kind}_{layer}"), ty)));
        }
        let (names, types): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();

        let mut builder = Builder::start(ir, self, key, &types);
        let arguments = builder.arguments();
        let mut cache = Cache {
            serving,
            positions: arguments[1],
            mask: arguments[2],
            masks: HashMap::new(),
            tensors: arguments[first_cache..].to_vec(),
        };
        let state = builder.layers(arguments[0], arguments[1], &mut |builder, heads| {
            cache.attend(builder, &heads)
        })?;
        let port = |name: &String, ending| Port {
            name: name.clone(),
            tensor: format!("{key}_{name}{ending}"),
        };
        let mut names = EntryPoint {
            signature: Some(key.to_owned()),
            inputs: names.iter().map(|name| port(name, "")).collect(),
            outputs: names[first_cache..].iter().map(|name| port(name, "_output")).collect(),
        };
        if key == Serving::DECODE_KEY {
            cache.tensors.push(builder.logits(state)?);
            names.outputs.push(logits_port());
        }
        builder.finish(cache.tensors, &names);
        Ok(())
    }
}

/// The tensor is named after the head, so that a recipe finds the last layer by that name.
fn logits_port() -> Port {
    Port { name: "logits".into(), tensor: HEAD.into() }
}

fn integers(sizes: &[usize]) -> Type {
    Type::tensor(Shape::of(sizes), DType::I32)
}

fn floats(sizes: &[usize]) -> Type {
    Type::tensor(Shape::of(sizes), DType::F32)
}

fn attend_plainly(builder: &mut Builder, heads: &Heads, length: usize) -> Result<Value> {
    let name = heads.module;
    let window = builder.config.layers[heads.layer].window.filter(|&window| window < length);
    let mask = window.map(|window| {
        let counts = (0..length * length).map(|at| i64::from(at / length < at % length + window));
        Tensor::from_values(DType::Bool, &[length, length], counts.collect())
    });
    let attention = nn::Attention {
        query: builder.transpose(name, heads.query, [0, 2, 1, 3])?,
        key: builder.transpose(name, heads.key, [0, 2, 1, 3])?,
        value: builder.transpose(name, heads.value, [0, 2, 1, 3])?,
        mask: mask.transpose()?.map(|mask| builder.constant("window", mask)),
        scale: Some(builder.config.scale),
        causal: true,
    };
    let mixed = builder.add(name, attention)?;
    builder.transpose(name, mixed, [0, 2, 1, 3])
}

struct Cache<'a> {
    serving: &'a Serving,
    positions: Value,
    mask: Value,
    /// The mask for each size of window, which layers share.
    masks: HashMap<i64, Value>,
    /// The keys of each layer, and then the values, as far as they have been updated.
    tensors: Vec<Value>,
}

impl Cache<'_> {
    fn attend(&mut self, builder: &mut Builder, heads: &Heads) -> Result<Value> {
        let Heads { layer, module, query, .. } = *heads;
        let window = builder.config.layers[layer].window;
        let window =
            window.filter(|&window| window < self.serving.context_length).unwrap_or(0) as i64;
        let mut update = |kind: usize, fresh: Value| {
            let (axis, order) = LAYOUTS[kind];
            let name = format!("{module}.{}_cache", ["k", "v"][kind]);
            let place = kind * builder.config.layers.len() + layer;
            let update = builder.transpose(&name, fresh, order)?;
            let cache = self.tensors[place];
            self.tensors[place] = builder
                .add(&name, nn::CacheUpdate { cache, update, positions: self.positions, axis })?;
            self.visible(builder, &name, self.tensors[place], axis, window)
        };
        let attention = nn::CacheAttention {
            query,
            keys: update(0, heads.key)?,
            values: update(1, heads.value)?,
            mask: self.mask(builder, window)?,
            scale: builder.config.scale,
        };
        builder.add(module, attention)
    }

    fn mask(&mut self, builder: &mut Builder, window: i64) -> Result<Value> {
        if let Some(&mask) = self.masks.get(&window) {
            return Ok(mask);
        }
        let mut mask = self.mask;
        if window > 0 {
            mask = builder
                .add("window", nn::SlidingMask { mask, positions: self.positions, window })?;
        }
        let mask = self.visible(builder, "mask", mask, 3, window)?;
        self.masks.insert(window, mask);
        Ok(mask)
    }

    fn visible(
        &self,
        builder: &mut Builder,
        name: &str,
        x: Value,
        axis: i64,
        window: i64,
    ) -> Result<Value> {
        match self.serving.slices_cache {
            true => builder.add(name, nn::Visible { x, positions: self.positions, axis, window }),
            false => Ok(x),
        }
    }
}
