"""Models that bring their own scales: fake quantization, quantized StableHLO, and quantized files."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, run, tensorkiln, values
from quantized import TYPES, least_decibels, operands, quantize, results, tensors

fake = tf.quantization.fake_quant_with_min_max_args
X = values(8, 1, 6, 6, 3)
SPECS = [tf.TensorSpec(X.shape[1:], name="x")]


def per_channel(weights):
    reach = tf.Variable(np.abs(weights).max((0, 1, 2)))
    return reach, lambda: tf.quantization.fake_quant_with_min_max_vars_per_channel(
        weights, -reach, reach, narrow_range=True
    )


def trained(folder, ending=lambda x: fake(x, -20, 20)):
    module, filters = tf.Module(), values(3, 3, 3, 8) / 3
    module.reach, rounded = per_channel(filters)
    module.high = tf.Variable(6.0)

    def function(x):
        x = tf.nn.conv2d(fake(x, -3, 3), rounded(), 1, "SAME") * np.linspace(-1, 2, 8, dtype="f") + values(8)
        x = tf.quantization.fake_quant_with_min_max_vars(tf.nn.relu(x), 0.0, module.high)
        x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [1, 72])
        return ending(x @ fake(values(72, 5) / 9, -1, 1, narrow_range=True))

    return save(folder, function, SPECS, module), [function(tf.constant(x)) for x in X]


def test_fake_quantization_becomes_integers_with_its_own_scales(tmp_path):
    path, wanted = trained(tmp_path)
    converted = Converted(path)
    assert len(tensors(converted, TYPES.FLOAT32)) == 2, converted.summary
    source, _, _, result = operands(converted, "CONV_2D")
    _, weights, *_, logits = operands(converted, "FULLY_CONNECTED")
    scales = [it.quantization.scale[0] for it in (source, result, weights, logits)]
    np.testing.assert_allclose(scales, [6 / 255, 6 / 255, 2 / 254, 40 / 255], 1e-6)
    assert "note" not in converted.summary
    for interpreter in converted.interpreters():
        np.testing.assert_allclose(results(interpreter, x=X), wanted, atol=1.01 * 40 / 255)
    assert least_decibels(converted, wanted, x=X) > 35
    assert not tensors(Converted(path, "--io-type", "uint8"), TYPES.FLOAT32)


def test_calibration_fills_in_what_is_not_declared(tmp_path):
    path, wanted = trained(tmp_path, ending=lambda x: x)
    partly = Converted(path)
    assert "fully_connected stays in floats (the model declares no range" in partly.summary
    assert least_decibels(partly, wanted, x=X) > 50
    whole = quantize(path, "int8", x=X)
    assert len(tensors(whole, TYPES.FLOAT32)) == 2
    assert operands(whole, "CONV_2D")[0].quantization.scale[0] == pytest.approx(6 / 255)
    assert least_decibels(whole, wanted, x=X) > 35


@pytest.mark.parametrize("bits", [2, 4, 8, 12, 16])
@pytest.mark.parametrize("narrow", [False, True])
def test_any_grid_is_kept(bits, narrow, tmp_path):
    def function(x):
        return fake(x * 2, -1.3, 2, bits, narrow)

    converted = Converted(save(tmp_path, function, SPECS))
    for interpreter in converted.interpreters():
        found, wanted = np.float32(results(interpreter, x=X)), np.float32([function(x) for x in X])
        np.testing.assert_allclose(found, wanted, atol=1.01 * 3.3 / (2**bits - 1 - narrow))
        assert np.isclose(found, wanted, atol=1e-6).mean() > 0.98


def test_lopsided_weights_are_rounded_again_and_named(tmp_path):
    def function(x):
        return fake(tf.nn.conv2d(fake(x, -3, 3), fake(np.abs(values(1, 1, 3, 4)) / 2, -0.1, 0.9), 1, "SAME"), -4, 4)

    converted = Converted(save(tmp_path, function, SPECS))
    assert least_decibels(converted, [function(x) for x in X], x=X) > 33
    assert len(tensors(converted, TYPES.FLOAT32)) == 2


STORED = (np.arange(24) ** 2 % 251 - 125).reshape(4, 6)
SCALES = "{0.01, 0.02, 0.03, 0.01, 0.02, 0.005}"
WEIGHTS = f"tensor<4x6x!quant.uniform<i8<-127:127>:f32:1, {SCALES}>>"
CONSTANT = f'"stablehlo.constant"() {{value = dense<{STORED.tolist()}> : tensor<4x6xi8>}} : () -> {WEIGHTS}'
SOURCE, RESULT = "tensor<2x4x!quant.uniform<i8:f32, 0.02:-3>>", "tensor<2x6x!quant.uniform<i8:f32, 0.04:5>>"
SUMS = "tensor<2x6x!quant.uniform<i32:f32:1, {0.0002, 0.0004, 0.0006, 0.0002, 0.0004, 0.0001}>>"


def stablehlo(folder, body, source="tensor<2x4xf32>", result="tensor<2x6xf32>"):
    text = f'func.func @main(%x: {source} loc("x")) -> {result} {{\n%w = {CONSTANT}\n{body}\nreturn %y : {result}\n}}'
    (folder / "model.mlir").write_text(text)
    return folder / "model.mlir"


def test_quantized_stablehlo(tmp_path):
    path = stablehlo(
        tmp_path,
        f"""%q = stablehlo.uniform_quantize %x : (tensor<2x4xf32>) -> {SOURCE}
        %s = stablehlo.dot_general %q, %w, contracting_dims = [1] x [0] : ({SOURCE}, {WEIGHTS}) -> {SUMS}
        %r = stablehlo.uniform_quantize %s : ({SUMS}) -> {RESULT}
        %y = stablehlo.uniform_dequantize %r : ({RESULT}) -> tensor<2x6xf32>""",
    )
    converted, x = Converted(path), values(1, 2, 4)
    assert converted.ops == {"QUANTIZE": 1, "FULLY_CONNECTED": 1, "DEQUANTIZE": 1}
    source, weights, *_, result = operands(converted, "FULLY_CONNECTED")
    assert (source.quantization.zeroPoint[0], result.quantization.zeroPoint[0]) == (-3, 5)
    np.testing.assert_array_equal(converted.model.buffers[weights.buffer].data.view(np.int8), STORED.T.ravel())
    wanted = list(run(tmp_path, path, x=x[0]).values())
    np.testing.assert_allclose(results(converted.interpreters()[0], x=x), wanted, atol=0.0401)


def test_stablehlo_keeps_a_quantized_interface(tmp_path):
    body = f"%y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({SOURCE}, {WEIGHTS}) -> {RESULT}"
    path, x = stablehlo(tmp_path, body, SOURCE, RESULT), (values(1, 2, 4) * 30).astype(np.int8)
    converted = Converted(path)
    assert converted.ops == {"FULLY_CONNECTED": 1}
    np.testing.assert_allclose(
        results(converted.interpreters()[0], x=x), list(run(tmp_path, path, x=x[0]).values()), atol=1
    )


def test_stablehlo_with_quantized_weights_alone(tmp_path):
    types = f"(tensor<2x4xf32>, {WEIGHTS}) -> tensor<2x6xf32>"
    body = f"%y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : {types}"
    path, x = stablehlo(tmp_path, body), values(1, 2, 4)
    converted = Converted(path)
    assert (converted.ops, "note" in converted.summary) == ({"DEQUANTIZE": 1, "FULLY_CONNECTED": 1}, False)
    assert least_decibels(converted, list(run(tmp_path, path, x=x[0]).values()), x=x) > 100
    with pytest.raises(RefusedError, match="needs samples"):
        quantize(path, "int8")


def test_a_quantized_file_gets_another_interface(tmp_path):
    path, _ = trained(tmp_path)
    tensorkiln("convert", path, "-o", tmp_path / "first.in")
    again = quantize(tmp_path / "first.in", "int8")
    np.testing.assert_array_equal(
        results(again.interpreters()[0], x=X), results(Converted(path).interpreters()[0], x=X)
    )
    assert not tensors(quantize(tmp_path / "first.in", "int8", "--io-type", "int8"), TYPES.FLOAT32)
