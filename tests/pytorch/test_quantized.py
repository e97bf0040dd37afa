"""Programs that PT2E and torchao have quantized keep their scales."""

import numpy as np
import pytest
import tensorkiln
import torch
from ai_edge_litert.schema_py_generated import TensorType
from harness import Converted, RefusedError, assert_close
from programs import Function, arrays, caller, check, export, floats, trained
from torch import nn

torchao = pytest.importorskip("torchao")
from torchao import quantization  # noqa: E402
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e  # noqa: E402
from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config  # noqa: E402


def tensors(converted, kind):
    return [tensor for tensor in converted.model.subgraphs[0].tensors if tensor.type == kind]


def scales(converted, kind=TensorType.INT8):
    return {float(scale) for tensor in tensors(converted, kind) for scale in tensor.quantization.scale}


def pt2e(folder, module, x, **config):
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**config))
    observed = prepare_pt2e(torch.export.export(trained(module), (x,)).module(), quantizer)
    observed(x)
    program = torch.export.export(convert_pt2e(observed), (x,))
    torch.export.save(program, folder / "model.pt2")
    return program, Converted(folder / "model.pt2", "--verify")


@pytest.mark.parametrize("is_per_channel", [False, True])
def test_static_pt2e(tmp_path, is_per_channel):
    def residual(first, second, head, x):
        y = first(x)
        return head((second(y) + y).flatten(1))

    first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
    module, x = (
        Function(residual, first, nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Linear(288, 5)),
        floats(2, 3, 6, 6),
    )
    program, converted = pt2e(tmp_path, module, x, is_per_channel=is_per_channel)
    steps = [float(np.float32(node.args[1])) for node in program.graph.nodes if "quantize_per_tensor" in node.name]
    by_channel = {float(scale) for name, it in program.state_dict.items() if "scale" in name for scale in it}
    assert scales(converted) == {*steps, *by_channel}
    assert (converted.ops["QUANTIZE"], converted.ops["DEQUANTIZE"]) == (1, 1)
    np.testing.assert_allclose(caller(converted.content)(x), arrays(program.module()(x)), atol=1.01 * steps[-1])


def test_dynamic_pt2e(tmp_path):
    x = floats(1, 64)
    program, converted = pt2e(tmp_path, nn.Linear(64, 32), x, is_per_channel=True, is_dynamic=True)
    assert converted.ops == {"FULLY_CONNECTED": 1}
    assert scales(converted) == {float(it) for name, all in program.state_dict.items() if "scale" in name for it in all}
    assert_close(caller(converted.content)(x)[0], arrays(program.module()(x))[0], atol=0.02)


GROUPS = quantization.PerGroup(32)
CONFIGS = {
    "weights in 8 bits": (quantization.Int8WeightOnlyConfig, TensorType.INT8, 1e-5),
    "dynamic 8 bits": (quantization.Int8DynamicActivationInt8WeightConfig, TensorType.INT8, 0.02),
    "weights in 4 bits": (lambda: quantization.IntxWeightOnlyConfig(torch.int4, GROUPS), TensorType.INT4, 0.02),
    "dynamic 4 bits": (
        lambda: quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS),
        TensorType.INT4,
        0.02,
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_torchao(tmp_path, name):
    config, kind, tolerance = CONFIGS[name]
    module, x = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 32)).eval(), floats(3, 128)
    quantization.quantize_(module, config())
    torch.export.save(torch.export.export(module, (x,)).run_decompositions({}), tmp_path / "model.pt2")
    converted = Converted(tmp_path / "model.pt2", "--verify")
    assert [list(tensor.shape) for tensor in tensors(converted, kind)] == [[64, 128], [32, 64]]
    assert_close(caller(converted.content)(x)[0], arrays(module(x))[0], atol=tolerance)
    assert tensorkiln.convert(module, (x,), verify=True) == converted.content


@pytest.mark.parametrize(("shift", "is_recognized"), [(128, True), (127, False)])
def test_an_integer_product_becomes_a_layer_only_if_its_shift_cancels(tmp_path, shift, is_recognized):
    weights = torch.randint(-127, 128, (64, 32), dtype=torch.int8)
    kind, ops = quantization.MappingType.SYMMETRIC, quantization.quant_primitives

    def product(x):
        scale, zero = ops.choose_qparams_affine(x, kind, (1, 64), torch.int8, -128, 127, keepdim=True)
        rounded = ops.quantize_affine(x, (1, 64), scale, zero, torch.int8).view(-1, 64)
        sums = torch._int_mm((rounded.to(torch.int32) + 128).to(torch.uint8), weights)
        return (sums - weights.sum(0, keepdim=True, dtype=torch.int32) * shift).float() * scale.view(-1, 1)

    converted = check(tmp_path, product, [floats(3, 64)], atol=0.02)
    assert (converted.ops == {"FULLY_CONNECTED": 1}) == is_recognized


def test_groups_with_zero_points_stay_exact(tmp_path):
    module, x = nn.Linear(128, 64).eval(), floats(3, 128)
    mapping_type = quantization.MappingType.ASYMMETRIC
    quantization.quantize_(module, quantization.IntxWeightOnlyConfig(torch.int4, GROUPS, mapping_type))
    assert_close(tensorkiln.convert(module, (x,))(x), arrays(module(x))[0])


def test_a_pickled_weight_is_refused(tmp_path):
    module = nn.Linear(64, 8)
    quantization.quantize_(module, quantization.Int8WeightOnlyConfig())
    with pytest.raises(RefusedError, match=r"'weight' is pickled.*run_decompositions"):
        Converted(export(tmp_path, module, [floats(1, 64)]))


def test_fake_quantization(tmp_path):
    check(tmp_path, lambda x: torch.fake_quantize_per_tensor_affine(x, 0.01, 3, -128, 127) * 3, [floats(40)])
