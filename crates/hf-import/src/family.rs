//! The families of decoders. Each says how it departs from Llama.

/// The way out for a model that no family describes.
pub(crate) const EXPORT: &str =
    "export the model with torch.export, and convert that .pt2 file as docs/pytorch.md shows";

#[derive(Debug)]
pub(crate) struct Family {
    pub(crate) model_type: &'static str,
    /// The class of `transformers` that predicts tokens.
    pub(crate) class: &'static str,
    /// The keys of `config.json` that it reads beyond [`COMMON`], or whose defaults differ, with those defaults.
    pub(crate) defaults: &'static str,
    pub(crate) windows: Windows,
    /// Whether queries, keys and values have biases, whatever the config says.
    pub(crate) has_qkv_biases: bool,
    /// Whether each head's queries and keys pass an RMS norm.
    pub(crate) has_head_norms: bool,
    /// Whether the results of attention and of the MLP pass norms too.
    pub(crate) has_post_norms: bool,
    /// Whether the checkpoint stacks queries, keys and values in one matrix, and so the MLP's first two.
    pub(crate) stacks_projections: bool,
    /// Whether embeddings are multiplied by the root of their width.
    pub(crate) scales_embeddings: bool,
    /// What is added to the stored gain of each norm.
    pub(crate) gain_offset: f64,
}

/// Which layers have the sliding window, if the config has one and no `layer_types`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Windows {
    All,
    /// Those from `max_window_layers` on.
    Later,
    /// Those without rotary embedding.
    Unrotated,
    /// All but each `sliding_window_pattern`th. They have rotary parameters of their own.
    Interleaved,
}

/// The keys that all families read, with Llama's defaults.
pub(crate) const COMMON: &str = r#"{
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": null, "head_dim": null, "hidden_act": "silu",
    "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "tie_word_embeddings": false, "layer_types": null,
    "rope_parameters": null, "rope_scaling": null, "rope_theta": 10000.0
}"#;

const LLAMA: Family = Family {
    model_type: "llama",
    class: "LlamaForCausalLM",
    defaults: r#"{"attention_bias": false, "mlp_bias": false}"#,
    windows: Windows::All,
    has_qkv_biases: false,
    has_head_norms: false,
    has_post_norms: false,
    stacks_projections: false,
    scales_embeddings: false,
    gain_offset: 0.0,
};

/// SmolLM and SmolLM2 are Llamas.
pub(crate) const FAMILIES: &[Family] = &[
    Family {
        model_type: "gemma3_text",
        class: "Gemma3ForCausalLM",
        defaults: r#"{
            "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
            "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
            "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "attention_bias": false,
            "query_pre_attn_scalar": 256, "final_logit_softcapping": null, "sliding_window": 4096,
            "sliding_window_pattern": 6, "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0
        }"#,
        windows: Windows::Interleaved,
        has_head_norms: true,
        has_post_norms: true,
        scales_embeddings: true,
        gain_offset: 1.0,
        ..LLAMA
    },
    LLAMA,
    Family {
        model_type: "mistral",
        class: "MistralForCausalLM",
        defaults: r#"{
            "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
            "sliding_window": 4096
        }"#,
        ..LLAMA
    },
    Family {
        model_type: "phi3",
        class: "Phi3ForCausalLM",
        defaults: r#"{
            "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "max_position_embeddings": 4096,
            "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "partial_rotary_factor": 1.0,
            "sliding_window": null
        }"#,
        stacks_projections: true,
        ..LLAMA
    },
    Family {
        model_type: "qwen2",
        class: "Qwen2ForCausalLM",
        defaults: r#"{
            "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
            "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
            "max_window_layers": 28
        }"#,
        windows: Windows::Later,
        has_qkv_biases: true,
        ..LLAMA
    },
    Family {
        model_type: "qwen3",
        class: "Qwen3ForCausalLM",
        defaults: r#"{
            "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": 128,
            "max_position_embeddings": 32768, "attention_bias": false, "use_sliding_window": false,
            "sliding_window": 4096, "max_window_layers": 28
        }"#,
        windows: Windows::Later,
        has_head_norms: true,
        ..LLAMA
    },
    Family {
        model_type: "smollm3",
        class: "SmolLM3ForCausalLM",
        defaults: r#"{
            "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
            "num_key_value_heads": 4, "max_position_embeddings": 32768, "tie_word_embeddings": true,
            "attention_bias": false, "mlp_bias": false, "rope_theta": 2000000.0, "no_rope_layers": null,
            "no_rope_layer_interval": 4, "use_sliding_window": false, "sliding_window": null
        }"#,
        windows: Windows::Unrotated,
        ..LLAMA
    },
];
