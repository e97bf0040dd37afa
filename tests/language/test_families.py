"""Each family and each of its choices, by prefill and decode on LiteRT against `transformers`."""

import decoders
import pytest
import torch
import transformers
from decoders import convert, edit, error_against, save
from harness import RESOLVERS

EXACT = 1e-4
STRETCHED = {"original_max_position_embeddings": 64, "factor": 4.0, "rope_theta": 1e4}
LONGROPE = {"short_factor": [1 + at / 3 for at in range(6)], "long_factor": [9.0] * 6, "partial_rotary_factor": 0.75}


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4} | parameters, "max_position_embeddings": 256}


CASES = {
    "llama": ("llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
    "one_head_of_keys": ("llama", {"num_key_value_heads": 1, "head_dim": 24}),
    "no_groups": ("llama", {"num_key_value_heads": 4}),
    "linear": ("llama", rope("linear", factor=3.0)),
    "dynamic": ("llama", rope("dynamic", factor=3.0)),
    "llama3": ("llama", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED)),
    "yarn": ("qwen2", rope("yarn", **STRETCHED)),
    "yarn_tuned": ("llama", rope("yarn", beta_fast=8, mscale=0.7, mscale_all_dim=1.2, truncate=False, **STRETCHED)),
    "mistral": ("mistral", {"sliding_window": 70}),
    "qwen2_windows": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 40}),
    "gemma3": ("gemma3_text", {"sliding_window": 24, "sliding_window_pattern": 3, "query_pre_attn_scalar": 20}),
    "gemma3_capped": ("gemma3_text", {"final_logit_softcapping": 2.0}),
    "phi3": ("phi3", {"sliding_window": 100}),
    "longrope": ("phi3", rope("longrope", **LONGROPE) | {"max_position_embeddings": 16384}),
}


@pytest.mark.parametrize("case", CASES)
def test_prefill_and_decode_give_the_logits_of_transformers(tmp_path, case):
    family, config = CASES[case]
    model = save(tmp_path, family, **config)
    file, summary = convert(tmp_path, "--context-length", 256, "--verify", name="out.tflite")
    assert "verified  the file matches" in summary
    for resolver in RESOLVERS:
        assert error_against(model, file, experimental_op_resolver_type=resolver) < EXACT


@pytest.mark.parametrize("target", [[], ["--target", "gpu"]])
@pytest.mark.parametrize("case", ["tied", "qwen2_windows", "qwen3", "gemma3", "phi3"])
def test_litert_lm_continues_a_text_as_transformers_does(tmp_path, case, target):
    family, config = CASES[case]
    model = decoders.random_model(family, **config)
    model.save_pretrained(tmp_path)
    tokenizer = decoders.save_tokenizer(tmp_path, adds_start=True, marks_spaces=True)
    prompt = tokenizer(decoders.TEXT[:500], return_tensors="pt")
    tokens = model.generate(**prompt, do_sample=False, max_new_tokens=70)[0, prompt["input_ids"].shape[1] :]
    bundle, _ = convert(tmp_path, *target)
    found = decoders.continuation(bundle, decoders.TEXT[:500], 70)
    assert found.strip() == tokenizer.decode(tokens[tokens != decoders.STOP]).strip()


OLDER_CONFIGS = {
    "llama": {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2.0}, "torch_dtype": "float32"},
    "qwen2": {"rope_theta": 500, "sliding_window": 8, "use_sliding_window": False, "max_window_layers": 0},
    "gemma3_text": {
        "rope_theta": 500,
        "rope_local_base_freq": 50,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "sliding_window": 16,
        "sliding_window_pattern": 2,
    },
    "phi3": {
        "partial_rotary_factor": 0.75,
        "max_position_embeddings": 16384,
        "rope_scaling": {"type": "longrope", "short_factor": [1.5] * 6, "long_factor": [9.0] * 6},
    },
    "mistral": {},
}


@pytest.mark.parametrize("family", OLDER_CONFIGS)
def test_older_configs_mean_what_they_do_to_transformers(tmp_path, family):
    save(tmp_path, family)
    newer = ["rope_parameters", "layer_types", "rms_norm_eps", "hidden_act", "_sliding_window_pattern"]
    edit(tmp_path / "config.json", remove=newer, **OLDER_CONFIGS[family])
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert error_against(model, convert(tmp_path, name="out.tflite")[0]) < EXACT


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_of_half_precision_are_read(tmp_path, dtype):
    decoders.random_model().to(dtype).save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert error_against(model, convert(tmp_path, name="out.tflite")[0]) < EXACT


def test_the_text_model_of_a_multimodal_gemma_converts(tmp_path):
    text = decoders.random_model("gemma3_text", sliding_window=24).config.to_dict()
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=text, vision_config=vision | {"image_size": 32, "patch_size": 8})
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(tmp_path)
    file, summary = convert(tmp_path, name="out.tflite")
    assert "vision tower is left out" in summary
    assert error_against(model, file) < EXACT


@pytest.mark.parametrize(("context", "lengths"), [(2, "1"), (40, "40,3"), (64, "32"), (65, "1,64")])
def test_the_cache_can_be_filled_to_its_last_position(tmp_path, context, lengths):
    model = save(tmp_path, "mistral", sliding_window=5)
    flags = ["--context-length", context, "--prefill-lengths", lengths, "--verify"]
    file, _ = convert(tmp_path, *flags, name="out.tflite")
    length = int(lengths.split(",")[-1])
    plan = [(f"prefill_{length}", length)] * ((context - 1) // length)
    plan += [("decode", 1)] * (context - length * len(plan))
    assert error_against(model, file, plan) < EXACT
