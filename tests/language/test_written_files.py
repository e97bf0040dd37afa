"""What the written files hold, and what the other commands make of them."""

import json

import decoders
import litert_lm_builder
import pytest
import safetensors.torch
import tensorkiln as package
from ai_edge_litert import schema_py_generated as schema
from decoders import convert, edit, error_against, save
from harness import Converted, tensorkiln
from litert_lm_builder.runtime.proto import llm_metadata_pb2

# The bytes of a weight, and how far the logits of a random model may then be off.
MODES = {
    "": (4, 1e-4),
    "float16": (2, 0.01),
    "weight-int8": (1, 0.1),
    "dynamic-int8": (1, 0.1),
    "weight-int4": (0.5625, 0.6),
    "weight-int4 --block-size 0": (0.5, 0.7),
}
WIDE = {"hidden_size": 128, "intermediate_size": 256, "tie_word_embeddings": True, "initializer_range": 0.05}


def stored_bytes(model):
    return sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)


@pytest.mark.parametrize("family", ["qwen2", "gemma3_text", "phi3"])
@pytest.mark.parametrize("mode", MODES)
def test_each_weight_is_stored_once_in_every_mode(tmp_path, mode, family):
    size, tolerance = MODES[mode]
    model = save(tmp_path / "model", family, **WIDE)
    converted = Converted(tmp_path / "model", "--verify", *(f"--quantize {mode}".split() if mode else []))
    assert ("perplexity" in converted.summary) == bool(mode)
    assert 0.97 < stored_bytes(converted.model) / (size * model.num_parameters()) < 1.1
    assert error_against(model, converted.path) < tolerance


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode])
def test_litert_lm_runs_every_mode(tmp_path, mode):
    decoders.save_parrot(tmp_path, decoders.save_tokenizer(tmp_path), " high ground")
    assert decoders.continuation(convert(tmp_path, "--quantize", *mode.split())[0], "A", 20) == " high ground"


def test_signatures_share_their_scales(tmp_path):
    save(tmp_path)
    file, _ = convert(tmp_path, "--quantize", "dynamic-int8", name="out.tflite")
    model = schema.Model.GetRootAs(file.read_bytes())
    graphs = [model.Subgraphs(at) for at in range(model.SubgraphsLength())]
    tensors = [graph.Tensors(at) for graph in graphs for at in range(graph.TensorsLength())]
    weights = [tensor for tensor in tensors if tensor.Quantization()]
    tables = {tensor.Quantization()._tab.Pos for tensor in weights}
    assert len(tables) == len({tensor.Buffer() for tensor in weights}) < len(weights) / 2


def test_a_stored_copy_of_tied_embeddings_is_dropped_and_another_head_is_not(tmp_path):
    model = save(tmp_path, tie_word_embeddings=True)
    tied = convert(tmp_path, name="out.tflite")[0].read_bytes()
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    assert convert(tmp_path, name="out.tflite")[0].read_bytes() == tied
    model = save(tmp_path, tie_word_embeddings=False)
    edit(tmp_path / "config.json", tie_word_embeddings=True)
    assert error_against(model, convert(tmp_path, name="out.tflite")[0]) < 1e-4


def test_the_cache_is_only_updated_and_sliced(tmp_path):
    save(tmp_path / "model")
    converted = Converted(tmp_path / "model", "--context-length", 333)
    readers = {name for name, tensors in converted.operands() if any(333 in tensor.shape for tensor in tensors)}
    assert readers == {"DYNAMIC_UPDATE_SLICE", "SLICE"}
    assert not converted.ops.keys() & {"TILE", "BROADCAST_TO", "SHAPE"}


def test_the_gpu_gets_composites_and_fixed_sizes(tmp_path):
    model = save(tmp_path / "model", "gemma3_text", sliding_window=24)
    converted = Converted(tmp_path / "model", "--target", "gpu", "--verify")
    operators = [op for graph in converted.model.subgraphs for op in graph.operators]
    names = {op.builtinOptions2.name for op in operators if op.builtinOptions2}
    assert names == {b"odml.rms_norm"}
    assert converted.ops["DYNAMIC_UPDATE_SLICE"] == 3 * 2 * model.config.num_hidden_layers
    assert all(tensor.shapeSignature is None for graph in converted.model.subgraphs for tensor in graph.tensors)
    assert error_against(model, converted.path) < 1e-4


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8", "weight-int4"])
def test_weights_for_the_gpu_are_stored_once(tmp_path, mode):
    model = save(tmp_path / "model", **WIDE)
    converted = Converted(tmp_path / "model", "--target", "gpu", "--quantize", mode, "--verify")
    # The GPU gathers from no table in `f16`.
    widened = 2 * model.lm_head.weight.numel() if mode == "float16" else 0
    assert stored_bytes(converted.model) < 1.05 * MODES[mode][0] * model.num_parameters() + widened


def test_half_precision_leaves_the_rotary_frequencies_alone(tmp_path):
    model = save(tmp_path, num_hidden_layers=1, head_dim=256, max_position_embeddings=4096)
    file, _ = convert(tmp_path, "--quantize", "float16", "--context-length", 4096, name="out.tflite")
    assert error_against(model, file, [("prefill_128", 128)] * 31 + [("decode", 1)] * 4) < 0.01


def test_calibration_and_its_recipe_reach_all_signatures(tmp_path):
    model = save(tmp_path / "model", "qwen2", **WIDE)
    text = tmp_path / "text.txt"
    text.write_bytes(b"\xef\xbb\xbf" + decoders.TEXT.replace("\n", "\r\n").encode())
    flags = ["--quantize", "weight-int4", "--min-snr", 22, "--verify"]
    saved = Converted(tmp_path / "model", *flags, "--calibration", text, "--save-recipe", tmp_path / "recipe.json")
    assert "raised to dynamic-int8" in saved.summary
    assert stored_bytes(saved.model) < 1.1 * model.num_parameters()
    assert Converted(tmp_path / "model", *flags, "--calibration", decoders.TEXT_FILE).content == saved.content
    assert stored_bytes(Converted(tmp_path / "model", "--recipe", tmp_path / "recipe.json").model) == pytest.approx(
        stored_bytes(saved.model), rel=0.01
    )


def test_a_saved_recipe_gives_the_same_file_with_its_rotation(tmp_path):
    save(tmp_path / "model")
    saved = Converted(tmp_path / "model", "--quantize", "dynamic-int8", "--save-recipe", tmp_path / "recipe.json")
    assert "HADAMARD" in (tmp_path / "recipe.json").read_text()
    assert Converted(tmp_path / "model", "--recipe", tmp_path / "recipe.json").content == saved.content


def test_a_window_that_verify_does_not_reach_is_named(tmp_path):
    save(tmp_path, "mistral", sliding_window=512)
    assert "unchecked the sliding window of 512" in convert(tmp_path, "--verify")[1]


def test_the_metadata_follows_the_generation_config(tmp_path):
    save(tmp_path)
    decoders.save_tokenizer(tmp_path, adds_start=True)
    edit(tmp_path / "generation_config.json", eos_token_id=[3, 5], do_sample=True, temperature=0.5, top_p=0.75)
    bundle, _ = convert(tmp_path, "--context-length", 300)
    with decoders.engine(bundle) as engine:
        assert (engine.bos_token_id, engine.eos_token_ids) == (decoders.START, [[3], [5], [2]])
    litert_lm_builder.unpack(str(bundle), str(tmp_path / "parts"))
    metadata = " ".join((tmp_path / "parts/LlmMetadataProto.pbtext").read_text().split())
    assert "type: TOP_P k: 50 p: 0.75 temperature: 0.5 } max_num_tokens: 300" in metadata
    described = json.loads(tensorkiln("inspect", bundle, "--json"))
    assert described["size"] == bundle.stat().st_size
    assert [signature["key"] for signature in described["signatures"]] == ["prefill_128", "prefill_32", "decode"]
    assert (described["bundle"]["start_token"], described["bundle"]["stop_tokens"]) == ("1", ["3", "5", "2"])
    assert "context   300 tokens" in tensorkiln("inspect", bundle)


def test_truncation_that_training_left_in_the_tokenizer_cuts_no_prompt(tmp_path):
    save(tmp_path)
    cut = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
    edit(tmp_path / "tokenizer.json", truncation=cut)
    with decoders.engine(convert(tmp_path)[0]) as engine:
        assert engine.detokenize(engine.tokenize(decoders.TEXT)) == decoders.TEXT


def test_a_bundle_of_another_tool_is_quantized_and_keeps_its_other_sections(tmp_path):
    tokenizer = decoders.save_tokenizer(tmp_path)
    decoders.save_parrot(tmp_path, tokenizer, " high ground")
    metadata = llm_metadata_pb2.LlmMetadata(max_num_tokens=2048, supports_thinking=True)
    metadata.stop_tokens.add().token_str = "<|end|>"
    (tmp_path / "metadata.pb").write_bytes(metadata.SerializeToString())
    builder = litert_lm_builder.LitertLmFileBuilder()
    builder.add_system_metadata(litert_lm_builder.Metadata("epoch", -7, litert_lm_builder.DType.INT16))
    builder.add_tflite_model(
        str(convert(tmp_path, name="in.tflite")[0]), litert_lm_builder.TfLiteModelType.PREFILL_DECODE
    )
    builder.add_hf_tokenizer(str(tmp_path / "tokenizer.json"))
    builder.add_llm_metadata(str(tmp_path / "metadata.pb"))
    with (tmp_path / "in.litertlm").open("wb") as file:
        builder.build(file)

    tensorkiln("convert", tmp_path / "in.litertlm", "-o", tmp_path / "out.litertlm", "--quantize", "weight-int4")
    assert (tmp_path / "out.litertlm").stat().st_size < (tmp_path / "in.litertlm").stat().st_size / 2
    assert decoders.continuation(tmp_path / "out.litertlm", "A", 20) == " high ground"
    litert_lm_builder.unpack(str(tmp_path / "out.litertlm"), str(tmp_path / "parts"))
    assert "supports_thinking: true" in (tmp_path / "parts/LlmMetadataProto.pbtext").read_text()
    assert "-7" in (tmp_path / "parts/model.toml").read_text()


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8", "weight-int4"])
def test_a_quantized_bundle_stores_each_weight_once(tmp_path, mode):
    size, tolerance = MODES[mode]
    model = save(tmp_path, **WIDE)
    converted = Converted(convert(tmp_path)[0], "--quantize", mode, "--verify")
    assert stored_bytes(converted.model) < 1.1 * size * model.num_parameters()
    assert error_against(model, converted.path) < tolerance


def test_python_takes_the_folder_and_verifies_on_litert(tmp_path):
    save(tmp_path)
    options = {"quantize": "dynamic-int8", "context_length": 256, "prefill_lengths": [16]}
    summary = package.convert_to_file(tmp_path, tmp_path / "py.litertlm", verify=decoders.TEXT_FILE, **options)
    assert "checked   on LiteRT" in summary
    flags = ["--quantize", "dynamic-int8", "--context-length", 256, "--prefill-lengths", 16]
    assert (tmp_path / "py.litertlm").read_bytes() == convert(tmp_path, *flags)[0].read_bytes()
    assert package.convert(tmp_path, **options) == convert(tmp_path, *flags, name="out.tflite")[0].read_bytes()
