"""What exporters leave behind goes, whichever wrote the file."""

import numpy as np
import onnx
import pytest
import torch
from exported import Classifier, Encoder, Tagger, export
from graphs import check_converted, save
from harness import Converted
from harness import values as v
from onnxruntime.transformers import float16, optimizer
from torch import nn

EXPORTERS = [
    {"opset": 9},
    {"opset": 13},
    {"opset": 17, "do_constant_folding": False, "keep_initializers_as_inputs": True},
    {"opset": 18, "dynamo": True},
    {"opset": 23, "dynamo": True, "optimize": False},
]


def text(batch, length):
    keep = np.ones((batch, length), np.int64)
    keep[0, -2:] = 0
    return {"tokens": np.arange(batch * length).reshape(batch, length) * 7 % 50, "keep": keep}


@pytest.mark.parametrize("exporter", EXPORTERS, ids=str)
def test_a_convolutional_network_is_transposed_only_at_its_input(tmp_path, exporter):
    path = export(tmp_path, Classifier, {"image": v(2, 3, 16, 16)}, open_axes=[0], **exporter)
    assert check_converted(path, [v(2, 3, 16, 16)], [v(1, 3, 16, 16)]).ops["TRANSPOSE"] == 1


@pytest.mark.parametrize("exporter", EXPORTERS, ids=str)
def test_a_transformer_of_any_length(tmp_path, exporter):
    path = export(tmp_path, Encoder, text(2, 6), open_axes=[0, 1], **exporter)
    ops = check_converted(path, *(list(text(*sizes).values()) for sizes in [(2, 6), (1, 9), (3, 3)])).ops
    assert (ops["GELU"], ops["SOFTMAX"], ops["FULLY_CONNECTED"], ops["CAST"]) == (1, 1, 6, 1)
    assert ops.total() <= 60, ops
    fixed = Converted(path, "--input-shape", "tokens=1,9", "--input-shape", "keep=1,9").ops
    assert not {"SHAPE", "CONCATENATION", "PACK"} & set(fixed)


@pytest.mark.parametrize("exporter", EXPORTERS[:3], ids=str)
def test_a_recurrent_network_of_any_length(tmp_path, exporter):
    path = export(tmp_path, Tagger, {"frames": v(1, 5, 32)}, open_axes=[0, 1], **exporter)
    check_converted(path, [v(1, 5, 32)], [v(3, 8, 32)])


class Upsampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3, 2), nn.InstanceNorm2d(8, affine=True))
        self.up = nn.Sequential(nn.GroupNorm(2, 8), nn.SiLU(), nn.ConvTranspose2d(8, 8, 2, 2), nn.PixelShuffle(2))

    def forward(self, image):
        small = self.down(image)
        wide = nn.functional.interpolate(small, size=image.shape[2:], mode="bilinear")
        return torch.cat([self.up(small), nn.functional.interpolate(wide, scale_factor=2)], 1)


@pytest.mark.parametrize("exporter", EXPORTERS[1:], ids=str)
def test_images_of_any_size(tmp_path, exporter):
    path = export(tmp_path, Upsampler, {"image": v(2, 3, 8, 12)}, open_axes=[0, 2, 3], **exporter)
    ops = check_converted(path, [v(2, 3, 8, 12)], [v(1, 3, 14, 6)]).ops
    assert (ops["MIRROR_PAD"], ops["RESIZE_BILINEAR"], ops["RESIZE_NEAREST_NEIGHBOR"]) == (1, 1, 1)


def test_what_onnx_runtime_has_fused(tmp_path):
    path = export(tmp_path, Encoder, text(2, 6), open_axes=[0, 1], opset=14)
    fused = optimizer.optimize_model(str(path), "bert", num_heads=4, hidden_size=64, opt_level=0).model
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= {node.op_type for node in fused.graph.node}
    check_converted(save(tmp_path, fused), list(text(2, 6).values()), list(text(1, 9).values()))


@pytest.mark.parametrize("keeps_interface", [False, True])
def test_half_precision(tmp_path, keeps_interface):
    path = export(tmp_path, Classifier, {"image": v(1, 3, 16, 16)})
    halved = float16.convert_float_to_float16(onnx.load(path), keep_io_types=keeps_interface)
    image = v(1, 3, 16, 16, dtype=np.float32 if keeps_interface else np.float16)
    assert check_converted(save(tmp_path, halved), [image], atol=3e-3).ops["CAST"] <= 2
