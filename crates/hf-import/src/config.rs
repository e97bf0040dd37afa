//! `config.json`, as the sizes and choices of a decoder.

use std::path::Path;

use serde_json::{Map, Value};
use tensorkiln_ir::Diagnostic;

use crate::Result;
use crate::family::{COMMON, EXPORT, FAMILIES, Family, Windows};
use crate::files::{CONFIG, Object};
use crate::rope::{Rope, Ropes};

const MAX_LAYERS: usize = 1 << 10;
const MAX_HEADS: usize = 1 << 10;
const MAX_DEPTH: usize = 1 << 12;
const MAX_WIDTH: usize = 1 << 24;
/// Positions have 32 bits.
pub(crate) const MAX_POSITIONS: usize = i32::MAX as usize;

/// Keys that concern training, storage, generation or other tools, and not the forward pass.
#[rustfmt::skip]
const INERT: &[&str] = &[
    "attn_implementation", "auto_map", "bad_words_ids", "begin_suppress_tokens", "cache_implementation",
    "chunk_size_feed_forward", "diversity_penalty", "do_sample", "dtype", "early_stopping",
    "encoder_no_repeat_ngram_size", "finetuning_task", "gradient_checkpointing", "id2label", "initializer_range",
    "is_decoder", "is_llama_config", "label2id", "length_penalty", "max_length", "max_sequence_length",
    "max_window_layers", "min_length", "model_max_length", "model_name", "no_repeat_ngram_size", "num_beam_groups",
    "num_beams", "num_return_sequences", "output_attentions", "output_hidden_states", "output_scores",
    "pretraining_tp", "problem_type", "remove_invalid_values", "repetition_penalty", "return_dict",
    "return_dict_in_generate", "suppress_tokens", "task_specific_params", "temperature", "tf_legacy_loss",
    "tokenizer_class", "top_k", "top_p", "torch_dtype", "torchscript", "transformers.js_config", "typical_p",
    "unsloth_fixed", "use_bfloat16", "use_cache",
];
/// Keys of features that no family has. They are inert while they are off.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "add_cross_attention", "attention_bias", "is_encoder_decoder", "lm_head_bias", "mlp_bias", "rope_interleaved",
    "tie_encoder_decoder", "use_bidirectional_attention", "use_mrope", "use_sliding_window",
];

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) family: &'static Family,
    pub(crate) is_multimodal: bool,
    pub(crate) vocabulary: usize,
    /// The channels of the hidden state.
    pub(crate) width: usize,
    pub(crate) mlp_width: usize,
    pub(crate) heads: usize,
    /// The heads of keys and values.
    pub(crate) groups: usize,
    /// The channels of a head.
    pub(crate) depth: usize,
    pub(crate) max_positions: usize,
    pub(crate) layers: Vec<Layer>,
    pub(crate) activation: Activation,
    pub(crate) epsilon: f32,
    /// The factor of attention's scores.
    pub(crate) scale: f64,
    pub(crate) logit_limit: Option<f64>,
    pub(crate) ties_embeddings: bool,
    pub(crate) has_attention_biases: bool,
    pub(crate) has_mlp_biases: bool,
}

#[derive(Debug)]
pub(crate) struct Layer {
    /// How many tokens each attends to, itself included.
    pub(crate) window: Option<usize>,
    pub(crate) rope: Option<Rope>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Activation {
    Silu,
    Gelu { approximate: bool },
}

impl Config {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let mut file = Object::read(folder, CONFIG)?.ok_or_else(|| {
            Diagnostic::invalid("this folder has safetensors, but no config.json").help(
                "give the folder of a whole model. Merge an adapter into its base model first",
            )
        })?;
        if file.take::<Value>("quantization_config")?.is_some() {
            let error =
                file.unsupported("quantization_config", "says that the weights are quantized");
            return Err(error.help("convert the model that they were made from, with `quantize`"));
        }
        let is_multimodal = file.entries.get("model_type").is_some_and(|name| name == "gemma3");
        if is_multimodal {
            let text = file.object("text_config")?;
            file = text.ok_or_else(|| file.invalid("text_config", "is missing"))?;
            file.entries.insert("model_type".into(), "gemma3_text".into());
        }
        let family = family(&mut file)?;
        let known = known_keys(&mut file, family);
        file.finish(is_inert)?;
        Self::of(known, family, is_multimodal)
    }

    fn of(mut keys: Object, family: &'static Family, is_multimodal: bool) -> Result<Self> {
        let mut size =
            |key, most| keys.size(key, most)?.ok_or_else(|| keys.invalid(key, "is null"));
        let vocabulary = size("vocab_size", MAX_WIDTH)?;
        let width = size("hidden_size", MAX_WIDTH)?;
        let mlp_width = size("intermediate_size", MAX_WIDTH)?;
        let heads = size("num_attention_heads", MAX_HEADS)?;
        let count = size("num_hidden_layers", MAX_LAYERS)?;
        let max_positions = size("max_position_embeddings", MAX_POSITIONS)?;
        let groups = keys.size("num_key_value_heads", MAX_HEADS)?.unwrap_or(heads);
        if !heads.is_multiple_of(groups) {
            let problem = format!("is {groups}, which does not divide the {heads} attention heads");
            return Err(keys.invalid("num_key_value_heads", problem));
        }
        let depth = keys.size("head_dim", MAX_DEPTH)?.unwrap_or(width / heads);
        if !(2..=MAX_DEPTH).contains(&depth) {
            return Err(keys.invalid("head_dim", format!("is {depth}, not from 2 to {MAX_DEPTH}")));
        }
        Ok(Self {
            family,
            is_multimodal,
            vocabulary,
            width,
            mlp_width,
            heads,
            groups,
            depth,
            max_positions,
            layers: layers(&mut keys, family, count, depth, max_positions)?,
            activation: activation(&mut keys)?,
            epsilon: keys.positive("rms_norm_eps")?.unwrap_or_default() as f32,
            scale: keys.positive("query_pre_attn_scalar")?.unwrap_or(depth as f64).sqrt().recip(),
            logit_limit: keys.positive("final_logit_softcapping")?,
            ties_embeddings: keys.take("tie_word_embeddings")?.unwrap_or_default(),
            has_attention_biases: keys.take("attention_bias")?.unwrap_or_default(),
            has_mlp_biases: keys.take("mlp_bias")?.unwrap_or_default(),
        })
    }
}

fn family(file: &mut Object) -> Result<&'static Family> {
    let known = || Vec::from_iter(FAMILIES.iter().map(|family| family.model_type)).join(", ");
    let help = || format!("the known architectures are {}. For any other, {EXPORT}", known());
    let name: String = file.need("model_type").map_err(|error| error.help(help()))?;
    let family = FAMILIES.iter().find(|family| family.model_type == name).ok_or_else(|| {
        file.unsupported("model_type", format!("is {name:?}, an unknown architecture")).help(help())
    })?;
    let classes: Vec<String> = file.take("architectures")?.unwrap_or_default();
    match classes.iter().find(|class| !class.eq_ignore_ascii_case(family.class)) {
        Some(class) => Err(file
            .unsupported("architectures", format!("names {class:?}, and not {}", family.class))
            .help(help())),
        None => Ok(family),
    }
}

/// Takes the keys that `family` reads out of `file`. Those that it lacks get their defaults.
fn known_keys(file: &mut Object, family: &Family) -> Object {
    let parse = |text| serde_json::from_str::<Map<_, _>>(text).expect("the defaults are JSON");
    let mut known = file.clone();
    known.entries = parse(COMMON).into_iter().chain(parse(family.defaults)).collect();
    for (key, value) in &mut known.entries {
        *value = file.entries.remove(key).unwrap_or(value.take());
    }
    known
}

fn is_inert(key: &str, value: &Value) -> bool {
    let endings = ["_dropout", "_pdrop", "_token_id", "_version"];
    key.starts_with('_')
        || endings.iter().any(|ending| key.ends_with(ending))
        || INERT.contains(&key)
        || SWITCHES.contains(&key) && *value == false
        // Phi-4-mini states these two, at the values that change nothing.
        || ["full_attn_mod", "interpolate_factor"].contains(&key) && value.as_f64() == Some(1.0)
        || key == "partial_rotary_factor" && value.as_f64() == Some(1.0)
        || key == "pruned_heads" && value.as_object().is_some_and(Map::is_empty)
}

fn activation(keys: &mut Object) -> Result<Activation> {
    let key = if keys.entries.contains_key("hidden_activation") {
        "hidden_activation"
    } else {
        "hidden_act"
    };
    match keys.need::<String>(key)?.as_str() {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu" => Ok(Activation::Gelu { approximate: false }),
        "gelu_new" | "gelu_pytorch_tanh" => Ok(Activation::Gelu { approximate: true }),
        other => Err(keys
            .unsupported(key, format!("is {other:?}, which is not supported"))
            .help(format!("SiLU and GELU are. For any other, {EXPORT}"))),
    }
}

fn layers(
    keys: &mut Object,
    family: &Family,
    count: usize,
    depth: usize,
    max_positions: usize,
) -> Result<Vec<Layer>> {
    let is_not_nth = |period: usize| move |layer: usize| !(layer + 1).is_multiple_of(period);
    let interval = keys.size("no_rope_layer_interval", usize::MAX)?.unwrap_or(usize::MAX);
    let rotates = match per_layer::<u8>(keys, "no_rope_layers", count)? {
        Some(flags) => Vec::from_iter(flags.iter().map(|&flag| flag != 0)),
        None => Vec::from_iter((0..count).map(is_not_nth(interval))),
    };
    let window = match keys.take("use_sliding_window")? {
        Some(false) => None,
        _ => keys.size("sliding_window", MAX_POSITIONS)?,
    };
    let first = keys.take("max_window_layers")?.unwrap_or(0);
    let pattern = keys.size("sliding_window_pattern", usize::MAX)?.unwrap_or(usize::MAX);
    let kinds = per_layer::<String>(keys, "layer_types", count)?;
    let ropes = Ropes::read(keys, family, depth, max_positions)?;
    let layer = |at: usize| {
        let slides = match (kinds.as_ref().map(|kinds| kinds[at].as_str()), family.windows) {
            (Some("full_attention"), _) => false,
            (Some("sliding_attention"), _) if window.is_some() => true,
            (Some(other), _) => {
                let problem = format!(
                    "has {other:?}, which is neither full attention nor a window that is in use"
                );
                return Err(keys.unsupported("layer_types", problem).help(EXPORT));
            }
            (None, Windows::All) => true,
            (None, Windows::Later) => at >= first,
            (None, Windows::Unrotated) => !rotates[at],
            (None, Windows::Interleaved) => is_not_nth(pattern)(at),
        };
        let rope = if slides { &ropes.sliding } else { &ropes.full };
        Ok(Layer { window: window.filter(|_| slides), rope: rotates[at].then(|| rope.clone()) })
    };
    (0..count).map(layer).collect()
}

fn per_layer<T: serde::de::DeserializeOwned>(
    keys: &mut Object,
    key: &str,
    count: usize,
) -> Result<Option<Vec<T>>> {
    match keys.take::<Vec<T>>(key)? {
        Some(list) if list.len() < count => {
            Err(keys.invalid(key, format!("has {} entries for {count} layers", list.len())))
        }
        list => Ok(list),
    }
}
