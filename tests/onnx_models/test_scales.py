"""Models from ONNX Runtime's quantizers keep their scales, and run in integers."""

import numpy as np
import onnx
import pytest
import tensorkiln as package
from exported import Classifier, Encoder, Tagger, export
from graphs import Samples, check_converted, check_interpreted, f32, i64, on_litert, on_onnx_runtime, parse, save
from harness import Converted, schema
from harness import values as v
from onnx import numpy_helper
from onnxruntime import quantization as q
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

IMAGE = {"image": v(1, 3, 16, 16)}
TEXT = {"tokens": np.arange(12).reshape(2, 6) * 7 % 50, "keep": np.ones((2, 6), np.int64)}
# A depthwise convolution is faster in floats than with a kernel that rounds its input.
LAYERS = {"CONV_2D", "FULLY_CONNECTED"}
Type = schema.TensorType


def stored(path):
    return {it.name: numpy_helper.to_array(it) for it in onnx.load(path).graph.initializer}


def layer_types(converted):
    """The types of the input and the weights of the layers."""
    layers = (tensors for name, tensors in converted.operands() if name in LAYERS)
    return {(x.type, weights.type) for x, weights, *_ in layers}


def quantized(tmp_path, kind, samples, **options):
    path = tmp_path / "quantized.onnx"
    q.quantize_static(export(tmp_path, kind, samples[0]), path, Samples(samples), **options)
    return path


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        ("QDQ", "QInt8", "QInt8"),
        ("QDQ", "QUInt8", "QInt8"),
        ("QDQ", "QUInt8", "QUInt8"),
        ("QOperator", "QInt8", "QInt8"),
        ("QOperator", "QUInt8", "QInt8"),
    ],
)
def test_static(tmp_path, form, activations, weights, per_channel):
    samples = [{"image": v(1, 3, 16, 16, seed=at)} for at in range(8)]
    types = {"activation_type": q.QuantType[activations], "weight_type": q.QuantType[weights]}
    path = quantized(tmp_path, Classifier, samples, quant_format=q.QuantFormat[form], per_channel=per_channel, **types)
    step, calls = stored(path)["y_scale"].item(), [list(sample.values()) for sample in samples[:3]]
    steps = 2.5 * step / np.abs(on_onnx_runtime(path, *calls[0])[0]).max()
    check_interpreted(tmp_path, onnx.load(path), calls[0], atol=steps)
    converted = check_converted(path, *calls, atol=steps)
    assert package.convert(path, verify=True) == converted.content
    assert layer_types(converted) == {(Type.INT8, Type.INT8)}
    assert converted.ops["DEQUANTIZE"] == 1
    ours = {
        scale
        for _, tensors in converted.operands()
        for it in tensors
        if it.quantization
        for scale in it.quantization.scale
    }
    assert {stored(path)["image_scale"].item(), step} <= ours


def test_a_transformer_in_qdq_form(tmp_path):
    converted = check_converted(quantized(tmp_path, Encoder, [TEXT]), list(TEXT.values()), atol=0.04)
    assert layer_types(converted) == {(Type.INT8, Type.INT8)}


@pytest.mark.parametrize(("classes", "step", "width"), [(5, 2e-3, Type.INT8), (400, 4e-5, Type.FLOAT32)])
def test_a_softmax_stays_in_floats_if_its_scale_is_far_finer_than_the_kernel_has(tmp_path, classes, step, width):
    graph = f"""(float[1, {classes}] x) => (float[1, {classes}] y) {{
        stored = QuantizeLinear(x, x_scale, zero)
        logits = DequantizeLinear(stored, x_scale, zero)
        exact = Softmax(logits)
        rounded = QuantizeLinear(exact, y_scale)
        y = DequantizeLinear(rounded, y_scale)
    }}"""
    model = parse(graph, x_scale=f32(0.01)[0], y_scale=f32(step)[0], zero=np.int8(0))
    converted = check_converted(save(tmp_path, model), [v(1, classes) / 4], atol=0.02)
    assert [logits.type for name, (logits, *_) in converted.operands() if name == "SOFTMAX"] == [width]


def test_activations_of_16_bits(tmp_path):
    options = {
        "activation_type": q.QuantType.QInt16,
        "extra_options": {"ActivationSymmetric": True, "UseQDQContribOps": True},
    }
    converted = check_converted(quantized(tmp_path, Classifier, [IMAGE], **options), list(IMAGE.values()), atol=2e-3)
    assert layer_types(converted) == {(Type.INT16, Type.INT8)}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("kind", "inputs", "weights"),
    [
        (Encoder, TEXT, "QInt8"),
        (Encoder, TEXT, "QUInt8"),
        (Classifier, IMAGE, "QUInt8"),
        (Tagger, {"frames": v(1, 5, 32)}, "QInt8"),
    ],
)
def test_dynamic(tmp_path, kind, inputs, weights, per_channel):
    path = tmp_path / "quantized.onnx"
    q.quantize_dynamic(export(tmp_path, kind, inputs), path, per_channel=per_channel, weight_type=q.QuantType[weights])
    converted = check_converted(path, list(inputs.values()), atol=0.03)
    assert not {"ROUND", "REDUCE_MAX"} & set(converted.ops)
    assert "stays in floats" not in converted.summary
    if kind is Encoder:
        assert len(converted.content) < 0.45 * (tmp_path / "exported.onnx").stat().st_size
    assert layer_types(converted) == {(Type.FLOAT32, Type.INT8)}


def test_a_layer_that_a_dynamic_model_left_in_floats_stays_so(tmp_path):
    path, options = (
        tmp_path / "quantized.onnx",
        {"nodes_to_exclude": ["/out/MatMul"], "weight_type": q.QuantType.QUInt8},
    )
    q.quantize_dynamic(export(tmp_path, Encoder, TEXT), path, **options)
    converted = check_converted(path, list(TEXT.values()), atol=0.03)
    assert layer_types(converted) == {(Type.FLOAT32, Type.INT8), (Type.FLOAT32, Type.FLOAT32)}


@pytest.mark.parametrize(("divisor", "is_fused"), [("w_scale", True), ("other", False)])
def test_a_bias_that_is_added_to_the_integer_sums(tmp_path, divisor, is_fused):
    graph = f"""(float[1,8,6,6] x) => (y) {{
        bytes, scale, zero = DynamicQuantizeLinear(x)
        bias_step = Mul(scale, {divisor})
        quotient = Div(bias, bias_step)
        whole = Floor(quotient)
        integers = Cast<to = 6>(whole)
        spread = Reshape(integers, shape)
        products = ConvInteger(bytes, w, zero, w_zero)
        sums = Add(products, spread)
        floats = Cast<to = 1>(sums)
        step = Mul(scale, w_scale)
        y = Mul(floats, step)
    }}"""
    weights = {
        "w": v(4, 8, 3, 3, dtype=np.uint8) * 50,
        "w_zero": np.uint8(160),
        "bias": v(4) * 9,
        "shape": i64(1, -1, 1, 1),
    }
    path = save(tmp_path, parse(graph, w_scale=f32(0.01)[0], other=f32(0.02)[0], **weights))
    assert ("FLOOR" not in check_converted(path, [v(1, 8, 6, 6)], atol=0.02).ops) == is_fused


@pytest.mark.parametrize(("form", "ops"), [("QOperator", ["MatMul", "Gather"]), ("QDQ", ["MatMul"])])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_weights_of_4_bits(tmp_path, is_symmetric, form, ops):
    options = {"is_symmetric": is_symmetric, "quant_format": q.QuantFormat[form], "op_types_to_quantize": ops}
    config = DefaultWeightOnlyQuantConfig(block_size=32, **options)
    quantizer = MatMulNBitsQuantizer(onnx.load(export(tmp_path, Encoder, TEXT, opset=20)), algo_config=config)
    quantizer.process()
    path = check_interpreted(tmp_path, quantizer.model.model, list(TEXT.values()))
    converted = check_converted(path, list(TEXT.values()), atol=0.02)
    assert layer_types(converted) == {(Type.FLOAT32, Type.INT4), (Type.FLOAT32, Type.FLOAT32)}
    assert len(converted.content) < 0.4 * (tmp_path / "exported.onnx").stat().st_size


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integers_at_the_interface_stay_integers(tmp_path, dtype):
    graph = f"""({dtype}[1,4,6,6] x) => (y) {{
        y = QLinearConv<pads = [1, 1, 1, 1]>(x, scale, zero, w, w_scale, w_zero, y_scale, zero, bias)
    }}"""
    numbers = {
        "scale": f32(0.02)[0],
        "zero": np.array(9, dtype),
        "y_scale": f32(0.05)[0],
        "w_scale": f32(1, 2, 3) / 400,
    }
    weights = {"w": v(3, 4, 3, 3, dtype=np.int8) * 20, "w_zero": np.zeros(3, np.int8), "bias": np.int32([900, -700, 0])}
    path, x = (
        save(tmp_path, parse(graph, **numbers, **weights)),
        (np.arange(144).reshape(1, 4, 6, 6) * 37).astype(dtype),
    )
    converted = Converted(path)
    for interpreter in converted.interpreters():
        [found], [wanted] = on_litert(interpreter, [x]), on_onnx_runtime(path, x)
        assert found.dtype == dtype
        np.testing.assert_allclose(found.astype(int), wanted, atol=1)
    assert layer_types(converted) == {(Type.INT8, Type.INT8)}
