"""Each command and the main flags take a `.pt2` file, and several become the signatures of one file."""

import ctypes

import numpy as np
import pytest
import torch
from harness import ROOT, Converted, assert_all_close, assert_close, run, tensorkiln, values
from programs import Function, arrays, caller, export, floats, trained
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


def test_compile(tmp_path, network):
    path, expected = network
    tensorkiln("compile", path, "-o", tmp_path / "net.so", "--name", "net")
    library, found = ctypes.CDLL(tmp_path / "net.so"), np.zeros_like(expected)
    workspace = torch.empty(library.net_workspace_size(), dtype=torch.uint8)
    inputs, outputs = (ctypes.c_void_p * 1)(IMAGE.data_ptr()), (ctypes.c_void_p * 1)(found.ctypes.data)
    assert library.net_run(inputs, outputs, ctypes.c_void_p(workspace.data_ptr())) == 0
    assert_close(found, expected)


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
