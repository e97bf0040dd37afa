//! The weights that a config calls for, in one form for all families.

use std::collections::HashMap;

use tensorkiln_ir::tensor::{Contents, Span, Tensor, Term};

use crate::Result;
use crate::checkpoint::Checkpoint;
use crate::config::Config;

pub(crate) const EMBEDDING: &str = "model.embed_tokens";
pub(crate) const FINAL_NORM: &str = "model.norm";
pub(crate) const HEAD: &str = "lm_head";

/// Where checkpoints of multimodal models keep the decoder and the head. The first pair is that of all others.
const PLACES: [[&str; 2]; 3] = [
    ["model.", HEAD],
    ["language_model.model.", "language_model.lm_head"],
    ["model.language_model.", HEAD],
];

/// By the names that a Llama gives them, such as `model.layers.0.mlp.up_proj.weight`. Stacked matrices are apart,
/// and the gains of norms are plain factors.
pub(crate) struct Parameters(HashMap<String, Tensor>);

struct Reader<'a> {
    config: &'a Config,
    checkpoint: Checkpoint,
    prefix: &'static str,
    read: HashMap<String, Tensor>,
}

impl Parameters {
    pub(crate) fn read(config: &Config, checkpoint: Checkpoint) -> Result<Self> {
        let is_used =
            |[prefix, _]: &[&str; 2]| checkpoint.has(&format!("{prefix}embed_tokens.weight"));
        let [prefix, head] = PLACES.into_iter().find(is_used).unwrap_or(PLACES[0]);
        let mut reader = Reader { config, checkpoint, prefix, read: HashMap::new() };
        reader.embeddings(head)?;
        (0..config.layers.len()).try_for_each(|layer| reader.layer(layer))?;
        reader.norm(FINAL_NORM, config.width)?;
        let is_for_images =
            |name: &str| name.contains("vision_tower") || name.contains("multi_modal_projector");
        reader.checkpoint.finish(|name| {
            name.ends_with("rotary_emb.inv_freq") || config.is_multimodal && is_for_images(name)
        })?;
        Ok(Self(reader.read))
    }

    /// The `weight` or the `bias` of `module`, if it has that.
    pub(crate) fn get(&self, module: &str, kind: &str) -> Option<&Tensor> {
        self.0.get(&format!("{module}.{kind}"))
    }
}

impl Reader<'_> {
    fn take(&mut self, module: &str, kind: &str, sizes: &[usize]) -> Result<Term> {
        let module = module.replacen("model.", self.prefix, 1);
        self.checkpoint.take(&format!("{module}.{kind}"), sizes)
    }

    fn keep(&mut self, module: &str, kind: &str, term: &Term) -> Result<()> {
        self.read.insert(format!("{module}.{kind}"), term.tensor()?.clone());
        Ok(())
    }

    /// As in `transformers`, a head that the checkpoint holds counts even if the config ties it.
    fn embeddings(&mut self, head: &str) -> Result<()> {
        let sizes = [self.config.vocabulary, self.config.width];
        let table = self.take(EMBEDDING, "weight", &sizes)?;
        self.keep(EMBEDDING, "weight", &table)?;
        let name = format!("{head}.weight");
        if self.config.ties_embeddings && !self.checkpoint.has(&name) {
            return self.keep(HEAD, "weight", &table);
        }
        let own = self.checkpoint.take(&name, &sizes)?;
        let contents = |term: &Term| term.tensor().map(|tensor| Contents::from(tensor.identity()));
        let is_copy = contents(&own)? == contents(&table)?;
        self.keep(HEAD, "weight", if is_copy { &table } else { &own })
    }

    fn layer(&mut self, number: usize) -> Result<()> {
        let &Config { family, width, mlp_width, heads, groups, depth, .. } = self.config;
        let layer = format!("model.layers.{number}");
        let attention = format!("{layer}.self_attn");
        let has_biases = self.config.has_attention_biases;
        let qkv =
            [("q_proj", heads * depth), ("k_proj", groups * depth), ("v_proj", groups * depth)];
        self.projections(&attention, "qkv_proj", &qkv, has_biases || family.has_qkv_biases)?;
        self.linear(&format!("{attention}.o_proj"), [width, heads * depth], has_biases)?;

        let mlp = format!("{layer}.mlp");
        let has_biases = self.config.has_mlp_biases;
        let gated = [("gate_proj", mlp_width), ("up_proj", mlp_width)];
        self.projections(&mlp, "gate_up_proj", &gated, has_biases)?;
        self.linear(&format!("{mlp}.down_proj"), [width, mlp_width], has_biases)?;

        let norms = [
            ("input_layernorm", width, true),
            ("post_attention_layernorm", width, true),
            ("pre_feedforward_layernorm", width, family.has_post_norms),
            ("post_feedforward_layernorm", width, family.has_post_norms),
            ("self_attn.q_norm", depth, family.has_head_norms),
            ("self_attn.k_norm", depth, family.has_head_norms),
        ];
        let mut present = norms.into_iter().filter(|&(_, _, is_present)| is_present);
        present.try_for_each(|(name, size, _)| self.norm(&format!("{layer}.{name}"), size))
    }

    /// The `parts` of `module` that project the hidden state, each with its rows. Some families store them `stacked`.
    fn projections(
        &mut self,
        module: &str,
        stacked: &str,
        parts: &[(&str, usize)],
        has_biases: bool,
    ) -> Result<()> {
        let width = self.config.width;
        if !self.config.family.stacks_projections {
            return parts.iter().try_for_each(|&(part, rows)| {
                self.linear(&format!("{module}.{part}"), [rows, width], has_biases)
            });
        }
        let rows = parts.iter().map(|(_, rows)| rows).sum();
        let stack = self.take(&format!("{module}.{stacked}"), "weight", &[rows, width])?;
        let mut first = 0;
        for &(part, rows) in parts {
            let own = stack.slice_axis(0, Span::at(first, rows))?;
            self.keep(&format!("{module}.{part}"), "weight", &own)?;
            first += rows;
        }
        Ok(())
    }

    fn linear(&mut self, module: &str, sizes: [usize; 2], has_bias: bool) -> Result<()> {
        let weights = self.take(module, "weight", &sizes)?;
        if has_bias {
            let bias = self.take(module, "bias", &sizes[..1])?;
            self.keep(module, "bias", &bias)?;
        }
        self.keep(module, "weight", &weights)
    }

    fn norm(&mut self, module: &str, size: usize) -> Result<()> {
        let gain = self.take(module, "weight", &[size])?.offset(self.config.family.gain_offset)?;
        self.keep(module, "weight", &gain.computed())
    }
}
