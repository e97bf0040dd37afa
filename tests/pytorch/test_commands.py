"""Each command and the main flags take a `.pt2` file, and several become the signatures of one file."""

import numpy as np
import pytest
import torch
from harness import ROOT, Converted, RefusedError, assert_all_close, assert_close, run, tensorkiln, values
from native.targets import Library
from programs import Function, arrays, caller, export, floats, trained
from test_semantics import Stream
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)

    def forward(self, x):
        return self.norm(self.conv(x)).relu() + x


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks, self.head = nn.Conv2d(3, 8, 3, 2), nn.Sequential(Block(), Block()), nn.Linear(8, 200)

    def forward(self, image):
        return self.head(self.blocks(self.stem(image)).mean((2, 3)))


LINE = f"test_commands.py:{Block.forward.__code__.co_firstlineno + 1}"
IMAGE = floats(1, 3, 16, 16)


@pytest.fixture
def network(tmp_path):
    module = trained(Network())
    np.savez(tmp_path / "samples.npz", image=values(20, 3, 16, 16))
    return export(tmp_path, module, [IMAGE]), arrays(module(IMAGE))[0]


def test_run_natively(tmp_path, network):
    path, expected = network
    assert_close(run(tmp_path, path, image=IMAGE, flags=["--engine", "native"])["output_0"], expected)


INDEXING = {
    "subscript": lambda x, at: x[torch.ones_like(at), at],
    "index_put": lambda x, at: x.index_put((torch.zeros_like(at), at), x[0, :1]),
    "index_fill": lambda x, at: x.index_fill(1, at, 7.0),
    "scatter": lambda x, at: x.scatter(1, at[None], x[1:2, :1]),
    "gather": lambda x, at: x.gather(1, at[None]),
}


@pytest.mark.parametrize("name", INDEXING)
@pytest.mark.parametrize("engine", ["interpreter", "native"])
def test_an_index_past_its_own_axis_is_an_error(tmp_path, name, engine):
    inputs, flags = [floats(3, 4), torch.tensor([2])], ["--engine", engine]
    path = export(tmp_path, Function(INDEXING[name]), inputs)
    assert_all_close(run(tmp_path, path, *arrays(inputs), flags=flags).values(), arrays(INDEXING[name](*inputs)))
    for at in 4, -5:
        with pytest.raises(RefusedError, match="out of range"):
            run(tmp_path, path, inputs[0].numpy(), np.int64([at]), flags=flags)


def test_a_compiled_module_keeps_its_buffers(tmp_path):
    calls = [[floats(3, seed=seed)] for seed in range(7)]
    library, module = Library(tmp_path, export(tmp_path, Stream(), calls[0])), Stream()
    state = library.new_state()
    for inputs in calls:
        assert_all_close(library.run(arrays(inputs), state), arrays(module(*inputs)))


def test_compile(tmp_path, network):
    path, expected = network
    assert_all_close(Library(tmp_path, path).run(arrays([IMAGE])), [expected])


@pytest.mark.parametrize("suffix", ["mlir", "mlirbc"])
def test_to_stablehlo(tmp_path, network, suffix):
    path, expected = network
    tensorkiln("convert", path, "--to", "stablehlo", "-o", tmp_path / f"model.{suffix}", "--verify")
    assert_all_close(run(tmp_path, tmp_path / f"model.{suffix}", IMAGE).values(), [expected])


def test_the_printed_ir_converts_alike(tmp_path, network):
    tensorkiln("opt", network[0], "-o", tmp_path / "printed.mlir")
    assert Converted(tmp_path / "printed.mlir").ops == Converted(network[0]).ops


@pytest.mark.parametrize("target", ["gpu", "micro", "litert@2.14"])
def test_targets(network, target):
    path, expected = network
    Converted(path, "--target", target, "--verify").check_by_position(arrays(IMAGE), [expected])


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8", "weight-int8", "int8", "int16x8"])
def test_quantize(tmp_path, network, mode):
    path, expected = network
    size = len(Converted(path).content)
    samples = ["--calibration", tmp_path / "samples.npz"] if mode.startswith("int") else []
    converted = Converted(path, "--quantize", mode, *samples)
    assert len(converted.content) < size
    converted.check_by_position(arrays(IMAGE), [expected], atol=0.05)


def test_reports_name_the_module_and_its_line(tmp_path, network):
    flags = ["--quantize", "int8", "--calibration", tmp_path / "samples.npz", "--report"]
    for text in (Converted(network[0], *flags).summary, tensorkiln("inspect", network[0])):
        assert any("blocks.1/relu" in line and LINE in line for line in text.splitlines()), text


def test_signatures_share_equal_weights(tmp_path):
    layer, x = nn.Linear(256, 256), floats(4, 256)
    both = Function(lambda layer, x: (layer(layer(x)), x.argmax(1)), layer)
    one = export(tmp_path, layer, [x[:1]], name="one")
    two = export(tmp_path, both, [x], [{0: torch.export.Dim.AUTO}], name="two")
    path = tmp_path / "both.tflite"
    tensorkiln(
        "convert", f"encode={one}", f"decode={two}", "-o", path, "--verify", "--input-shape", "decode/xs_0=3,256"
    )
    assert path.stat().st_size < 1.1 * layer.weight.nbytes
    call = caller(path.read_bytes())
    assert_all_close(call(x[:1], key="encode"), arrays(layer(x[:1])))
    assert_all_close(call(x[:3], key="decode"), arrays(both(x[:3])))


def test_signatures_from_different_frameworks(tmp_path, network):
    path, expected = network
    example, digit = ROOT / "examples/tiny_convnet", values(1, 28, 28, 1)
    tensorkiln("convert", example, "-o", tmp_path / "digits.tflite")
    parts = [f"torch={path}", f"tf={example}", f"lite={tmp_path / 'digits.tflite'}"]
    tensorkiln("convert", *parts, "-o", tmp_path / "all.tflite", "--verify")
    call = caller((tmp_path / "all.tflite").read_bytes())
    assert_all_close(call(IMAGE, key="torch"), [expected])
    for key in ("tf", "lite"):
        assert_all_close(call(digit, key=key), run(tmp_path, example, image=digit).values())
