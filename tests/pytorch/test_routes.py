"""A Hugging Face folder through the commands other than `convert`, which `tests/language` covers."""

import shutil

import numpy as np
import pytest
import torch
from harness import RefusedError, assert_close, run, tensorkiln
from language import decoders
from native.targets import Library

CONTEXT = 128
TOKEN = 7
DECODE = ["--signature", "decode"]
FIRST_STEP = {
    "tokens": np.int32([[TOKEN]]),
    "input_pos": np.int32([0]),
    "mask": np.float32([[[[0] + [-1e30] * (CONTEXT - 1)]]]),
    "kv_cache_k_0": np.zeros((1, 2, CONTEXT, 16), np.float32),
    "kv_cache_v_0": np.zeros((1, 2, 16, CONTEXT), np.float32),
}


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    """A folder, and the logits that `transformers` gives for the first token."""
    folder = tmp_path_factory.mktemp("decoder")
    model = decoders.save(folder, num_hidden_layers=1, max_position_embeddings=CONTEXT)
    return folder, model(torch.tensor([[TOKEN]])).logits.detach().numpy()


def compiled_logits(tmp_path, folder, *flags):
    return Library(tmp_path, folder, *DECODE, *flags).run(list(FIRST_STEP.values()))[-1]


@pytest.mark.parametrize("engine", ["interpreter", "native"])
def test_run(tmp_path, decoder, engine):
    folder, expected = decoder
    assert_close(run(tmp_path, folder, flags=[*DECODE, "--engine", engine], **FIRST_STEP)["logits"], expected)


@pytest.mark.parametrize("line", ["convert --to stablehlo", "opt"])
def test_mlir(tmp_path, decoder, line):
    folder, expected = decoder
    tensorkiln(*line.split(), folder, *DECODE, "-o", tmp_path / "model.mlir")
    *_, logits = run(tmp_path, tmp_path / "model.mlir", *FIRST_STEP.values()).values()
    assert_close(logits, expected)


def test_compile(tmp_path, decoder):
    folder, expected = decoder
    assert_close(compiled_logits(tmp_path, folder), expected)


@pytest.mark.parametrize("flags", [["dynamic-int8"], ["weight-int4", "--calibration", decoders.TEXT_FILE]])
def test_compile_quantizes_as_convert_does(tmp_path, decoder, flags):
    folder, _ = decoder
    tensorkiln("convert", folder, *DECODE, "-o", tmp_path / "model.tflite", "--quantize", *flags)
    expected = run(tmp_path, tmp_path / "model.tflite", **FIRST_STEP)["logits"]
    assert_close(compiled_logits(tmp_path, folder, "--quantize", *flags), expected)


@pytest.mark.parametrize(
    ("flags", "way_out"),
    [([], r'--signature of \[.*"decode"'), ([*DECODE, "--quantize", "int8"], "use --quantize dynamic-int8")],
)
def test_compile_names_the_way_out(tmp_path, decoder, flags, way_out):
    with pytest.raises(RefusedError, match=way_out):
        tensorkiln("compile", decoder[0], "-o", tmp_path / "model.o", *flags)


def test_a_file_that_slices_its_cache_is_compiled_from_its_folder(tmp_path, decoder):
    tensorkiln("convert", decoder[0], "-o", tmp_path / "model.tflite")
    with pytest.raises(RefusedError, match="compile its Hugging Face folder"):
        tensorkiln("compile", tmp_path / "model.tflite", *DECODE, "-o", tmp_path / "model.o")


def test_a_tensorflow_checkpoint_beside_the_weights_is_ignored(tmp_path, decoder):
    folder = shutil.copytree(decoder[0], tmp_path / "folder")
    for name in "checkpoint", "model.ckpt.index":
        (folder / name).write_text("")
    assert "decode" in tensorkiln("convert", folder, "-o", tmp_path / "model.tflite")
