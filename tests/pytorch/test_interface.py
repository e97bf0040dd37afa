"""The names, types and layouts of inputs and outputs, and how weights are stored."""

from collections import namedtuple

import pytest
import torch
from harness import Converted, assert_all_close
from programs import Function, arrays, caller, check, export, floats, ports
from torch import nn

Pair = namedtuple("Pair", ["low", "high"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="Pair")


class Nested(nn.Module):
    def forward(self, tokens, extras, flag, *, mask):
        scaled = tokens * extras["gain"] if flag else tokens
        return {"zeta": scaled, "alpha": [mask & (tokens > 1), None, tokens + 1], "range": Pair(*scaled.aminmax())}


def test_names_order_and_types_are_the_source_s(tmp_path):
    tokens, gain, mask = torch.tensor([1, 2**40, 3]), floats(3), torch.tensor([True, True, False])
    program = torch.export.export(Nested(), (tokens, {"gain": gain}, True), {"mask": mask})
    torch.export.save(program, tmp_path / "model.pt2")
    content = Converted(tmp_path / "model.pt2").content
    assert ports(content) == [
        ["tokens", "extras_gain", "mask"],
        ["zeta", "alpha_0", "alpha_2", "range_low", "range_high"],
    ]
    assert_all_close(caller(content)(tokens, gain, mask), arrays(Nested()(tokens, {"gain": gain}, True, mask=mask)))


def test_results_that_repeat_or_are_inputs_or_constants(tmp_path):
    def results(layer, x, unused):
        y = x * 2
        return y, y, x, layer.bias * 1, torch.arange(3)

    check(tmp_path, Function(results, nn.Linear(2, 2)), [floats(3), floats(2)])


def test_channels_last_on_request(tmp_path):
    module, image = nn.Conv2d(3, 5, 3), floats(1, 3, 8, 9)
    converted = Converted(export(tmp_path, module, [image]), "--channels-last", "input", "--channels-last", "output_0")
    assert converted.ops == {"CONV_2D": 1}
    converted.check_by_position(arrays(image.movedim(1, -1)), arrays(module(image).movedim(1, -1)))


def test_tied_weights_are_stored_once(tmp_path):
    table, head = nn.Embedding(500, 64), nn.Linear(64, 500, bias=False)
    head.weight = table.weight
    converted = check(tmp_path, nn.Sequential(table, head), [torch.tensor([[3, 499, 0]])])
    assert len(converted.content) < 1.1 * table.weight.nbytes


def test_weights_with_strides_and_offsets(tmp_path):
    class Views(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
            self.whole = nn.Parameter(floats(6, 8).t())
            self.register_buffer("part", self.whole.detach()[2:6, 1::2])
            self.repeated = floats(3).expand(4, 3)

        def forward(self, x):
            return self.conv(x)[0, :, 0] * self.part + self.repeated, x.sum() * self.whole

    check(tmp_path, Views(), [floats(1, 3, 5, 5)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_in_half_precision(tmp_path, dtype):
    layers = nn.Sequential(nn.Linear(128, 256), nn.LayerNorm(256), nn.GELU(), nn.Linear(256, 4)).to(dtype)
    module = Function(lambda layers, x: layers(x.to(dtype)).float(), layers)
    check(tmp_path, module, [floats(2, 128)], atol=4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_inputs_and_outputs_in_half_precision(tmp_path, dtype):
    module, x = nn.Linear(8, 4).to(dtype), floats(2, 8).to(dtype)
    summary = Converted(export(tmp_path, module, [x]), "--verify").summary
    name = "f16" if dtype == torch.float16 else "bf16"
    assert f"input: {name}[2, 8]" in summary and f"output_0: {name}[2, 4]" in summary
