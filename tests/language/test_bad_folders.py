"""Each mistake is named with its way out, and nothing is written."""

import json
import shutil

import decoders
import pytest
import safetensors.torch
import torch
from decoders import convert, edit
from harness import ROOT, RefusedError, tensorkiln

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    decoders.save(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def assert_refused(folder, message, *flags):
    with pytest.raises(RefusedError, match=f"(?s){message}"):
        convert(folder, *flags)
    assert not (folder / "out.litertlm").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, '"gpt2", an unknown architecture.*gemma3_text, llama, mistral.*torch.export'),
        ({"architectures": ["LlamaForSequenceClassification"]}, "and not LlamaForCausalLM"),
        ({"residual_multiplier": 0.5}, '"residual_multiplier" is not supported, and may change'),
        ({"use_rope": False}, '"use_rope" is not supported'),
        ({"sliding_window": 8}, '"sliding_window" is not supported'),
        ({"rope_interleaved": True}, '"rope_interleaved" is not supported'),
        ({"rope_scaling": {"type": "spiral"}}, '"spiral", an unknown scaling'),
        ({"rope_scaling": {"type": "linear", "factor": 2, "mrope_section": [1]}}, 'rope_scaling: "mrope_section"'),
        ({"rope_scaling": {"type": "linear"}}, '"factor" is missing'),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "would turn 8 of 16 channels"),
        ({"layer_types": ["linear_attention"] * 4}, '"layer_types" has "linear_attention"'),
        ({"hidden_act": "xielu"}, '"hidden_act" is "xielu"'),
        ({"quantization_config": {"bits": 4}}, "the weights are quantized.*--quantize"),
        ({"hidden_size": "64"}, '"hidden_size" is wrong'),
        ({"num_attention_heads": 0}, '"num_attention_heads" is 0'),
        ({"num_key_value_heads": 3}, "does not divide the 4 attention heads"),
        ({"intermediate_size": 32}, r"gate_proj.weight\" has the shape \[96, 64\].*calls for \[32, 64\]"),
        ({"num_hidden_layers": 5}, r"layers.4.self_attn.q_proj.weight\" is missing"),
        ({"num_hidden_layers": 3}, r"layers.3.input_layernorm.weight\" has no place"),
    ],
)
def test_a_config_that_is_not_understood_is_refused(folder, changes, message):
    edit(folder / "config.json", **changes)
    assert_refused(folder, message)


def test_a_config_as_people_save_it_gives_the_same_file(folder):
    clean = convert(folder)[0].read_bytes()
    edit(folder / "config.json", _name_or_path="x", unsloth_version="1", use_mrope=False, future=None, top_k=5)
    for file in folder.glob("*.json"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert convert(folder)[0].read_bytes() == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer.*git lfs pull"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("model.safetensors", b"", "is truncated or corrupt"),
        ("config.json", b'{\n"a": 1,\n}', "is not a JSON object.*line 3"),
        ("config.json", "{}".encode("utf-16"), "is not UTF-8"),
        ("tokenizer.json", b"{}", "cannot be used"),
    ],
)
def test_a_damaged_file_is_named(folder, name, content, message):
    (folder / name).write_bytes(content)
    assert_refused(folder, f"{name} {message}")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("config.json", "but no config.json"),
        ("tokenizer.json", "no tokenizer.json"),
        ("model.safetensors", "no weights"),
    ],
)
def test_a_missing_file_is_named(folder, name, message):
    (folder / name).unlink()
    assert_refused(folder, message)


def test_pickled_weights_are_not_loaded(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused(folder, 'only pickled weights, "pytorch_model.bin".*save_pretrained')


def test_a_missing_shard_is_named(folder):
    (folder / "model.safetensors").unlink()
    decoders.random_model().save_pretrained(folder, max_shard_size="200KB")
    shard = sorted(folder.glob("*.safetensors"))[1]
    shard.rename(folder.parent / shard.name)
    assert_refused(folder, f'the shard "{shard.name}" is missing')
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace(shard.name, f"../{shard.name}"))
    assert_refused(folder, "which is no file of this folder")


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda tensor: tensor.to(torch.int8), [], "holds I8"),
        (lambda tensor: tensor / 0, ["--quantize", "dynamic-int8"], "layers.1.mlp.up_proj.*finite"),
        (lambda tensor: tensor / 0, ["--verify"], "not finite"),
    ],
)
def test_unusable_weights_are_named(folder, change, flags, message):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    safetensors.torch.save_file(tensors | {UP: change(tensors[UP])}, folder / "model.safetensors")
    assert_refused(folder, message, *flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--context-length", 0], "--context-length must be from 2"),
        (["--context-length", 64, "--prefill-lengths", 65], "--prefill-lengths must"),
        (["--context-length", 1021], "a prime such as 1021.*--context-length 1020"),
        (["--channels-last", "mask"], "has no channels"),
        (["--prefill-lengths", "8, 8"], "must differ"),
        (["--quantize", "int8", "--calibration", decoders.TEXT_FILE], "stay in floats.*dynamic-int8"),
        (["--signature", "decode"], "need all signatures"),
        (["--quantize", "weight-int4", "--calibration", ROOT / "rustfmt.toml"], "a passage needs 128"),
        (["--calibration", decoders.TEXT_FILE], "pass --quantize"),
    ],
)
def test_flags_that_do_not_suit_are_refused(folder, flags, message):
    assert_refused(folder, message, *flags)


def test_a_context_over_which_the_rotation_changes_is_refused(folder):
    edit(folder / "config.json", max_position_embeddings=300, rope_scaling={"type": "dynamic", "factor": 2})
    assert_refused(folder, "--context-length of at most 300", "--context-length", 301)
    assert "context   300 tokens" in convert(folder)[1]


def test_verify_refuses_a_model_that_quantization_ruins(folder):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    # An offset that all logits share changes no probability, but takes all the steps of the weights.
    tensors["lm_head.weight"] += 30 * torch.randn(64, generator=torch.Generator().manual_seed(0))
    tensors["lm_head.weight"] *= 4
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    assert_refused(folder, "its perplexity is.*in floats.*--min-snr", "--quantize", "weight-int4", "--verify")


def test_no_file_of_the_model_is_overwritten(folder):
    with pytest.raises(RefusedError, match="this is the input"):
        convert(folder, name="tokenizer.json")
    assert json.loads((folder / "tokenizer.json").read_text())


def test_bundles_and_other_models_get_their_own_refusals(folder):
    bundle, _ = convert(folder)
    output = folder / "other.litertlm"
    cut = folder / "cut.litertlm"
    cut.write_bytes(bundle.read_bytes()[:-100])
    for source, flags, message in [
        (cut, [], "a section is cut off"),
        (bundle, ["--context-length", 64], "apply only to a Hugging Face folder"),
        (bundle, ["--quantize", "weight-int4", "--calibration", decoders.TEXT_FILE], "which a bundle lacks"),
        (ROOT / "examples/tiny_convnet", [], "end the output in .tflite"),
        (folder / "model.safetensors", [], "give its folder"),
    ]:
        with pytest.raises(RefusedError, match=message):
            tensorkiln("convert", source, "-o", output, *flags)
    assert not output.exists()
