"""Files for Arm's Ethos-U: LiteRT says whether they are right, and Vela what runs on the NPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, call_by_position, values
from quantized import least_decibels, quantize, reference_kernels, samples_of
from vela import listed_for_cpu, vela

nn = tf.nn
IMAGE, ROWS = (1, 18, 17, 4), (1, 6, 20)


def transposed(stride, taps, padding, size=None):
    grown = [side * stride + (padding == "VALID") * max(taps - stride, 0) for side in IMAGE[1:3]]
    weights, shape = values(taps, taps, 3, 4), [1, *(size or grown), 3]
    return lambda x: nn.relu(nn.conv2d_transpose(x, weights, shape, stride, padding) + values(3))


def resized(method, *size):
    return lambda x: tf.image.resize(x, size, method)


# Each is rewritten with its types as they are, so also in a file that is quantized already.
FORMS = {
    "long_stride": (lambda x: nn.relu(nn.conv2d(x, values(7, 7, 4, 8), [4, 5], "SAME") + values(8)), IMAGE),
    "stem": (lambda x: nn.conv2d(x, values(7, 7, 4, 8), 4, [[0, 0], [3, 3], [3, 0], [0, 0]]), IMAGE),
    "one_channel": (lambda x: x * tf.tanh(x[:, :, :1]) + values(17, 1), (1, 18, 17, 1)),
    "depthwise_stride": (lambda x: nn.depthwise_conv2d(x, values(5, 5, 4, 1), [1, 4, 4, 1], "SAME"), IMAGE),
    "prime_stride": (lambda x: nn.depthwise_conv2d(x, values(3, 3, 4, 1), [1, 5, 5, 1], "VALID"), IMAGE),
    "max_pool": (lambda x: nn.max_pool2d(x - 4, 5, 4, "SAME"), IMAGE),
    "idle_padding": (lambda x: nn.avg_pool2d(x[:, :, :9], 9, 9, "SAME"), IMAGE),
    "transposed_by_3": (transposed(3, 4, "SAME"), IMAGE),
    "transposed_with_gaps": (transposed(4, 3, "VALID"), IMAGE),
    "transposed_to_odd_size": (transposed(2, 3, "SAME", [35, 33]), IMAGE),
    "pixel_shuffle": (lambda x: nn.space_to_depth(nn.depth_to_space(x, 2)[:, :, 1:], 3), IMAGE),
    "broadcast": (lambda x: tf.broadcast_to(x[0, :, None], [2, 6, 3, 20]), ROWS),
    "upsampling": (resized("nearest", 54, 85), IMAGE),
    "mean_of_channels": (lambda x: tf.reduce_mean(x + 1, -1), IMAGE),
    "mean_of_batch": (lambda x: tf.reduce_mean(x + 1, [1, 2]), (3, 5, 4, 6)),
    "scalars": (lambda x: x * tf.tanh(tf.reduce_max(x) * 0.2 + tf.reduce_sum(x) / 99), ROWS),
    "long_mean": (lambda x: tf.reduce_mean(x + 1, 1), (1, 5000, 2)),
    "many_rows": (nn.softmax, (1, 260, 256, 2)),
}
# These need new scales.
FORMULAS = {
    "layer_norm": (keras.layers.LayerNormalization(), ROWS),
    "l2_norm": (lambda x: tf.math.l2_normalize(x, -1), ROWS),
    "bilinear": (resized("bilinear", 27, 68), IMAGE),
    "nearest": (resized("nearest", 7, 40), IMAGE),
    "padded_average": (lambda x: nn.avg_pool2d(x + 1, 11, 2, "SAME"), IMAGE),
    "picks": (lambda x: tf.gather(x, [3, 4, 0], axis=1)[..., ::-3], ROWS),
    "reversal": (lambda x: tf.reverse(x, [1, 2]), IMAGE),
    "running_sum": (lambda x: tf.cumsum(x, 1), ROWS),
    "log_softmax": (nn.log_softmax, ROWS),
    "root": (lambda x: tf.sqrt(nn.relu(x)), ROWS),
    "quotient": (lambda x: x / (tf.square(tf.tanh(x)) + 1), ROWS),
    "gelu": (nn.gelu, ROWS),
    "recurrent": (keras.layers.GRU(8), ROWS),
}


def model_of(folder, function, shape):
    samples, module = samples_of(*shape, count=8), tf.Module()
    wanted = [function(tf.constant(sample)).numpy() for sample in samples]
    module.held = [variable.value for variable in getattr(function, "variables", [])]
    return save(folder, lambda x: function(x), [tf.TensorSpec(shape, name="x")], module), samples, wanted


def check_on_npu(converted, on_cpu=()):
    left = vela(converted.path).on_cpu
    assert left == listed_for_cpu(converted.summary) and sorted(left.elements()) == sorted(on_cpu)


@pytest.mark.parametrize("name", FORMS | FORMULAS)
def test_it_runs_on_the_npu(name, tmp_path):
    path, samples, wanted = model_of(tmp_path, *(FORMS | FORMULAS)[name])
    converted = quantize(path, "int8", "--target", "ethos-u", x=samples)
    assert least_decibels(converted, wanted, x=samples) > 22
    check_on_npu(converted, ["QUANTIZE", "DEQUANTIZE"])


@pytest.mark.parametrize("name", FORMS)
def test_a_quantized_file_keeps_its_integers(name, tmp_path):
    path, samples, _ = model_of(tmp_path, *FORMS[name])
    source = quantize(path, "int8", "--io-type", "int8", x=samples)
    converted = Converted(source.path.rename(tmp_path / "quantized.lite"), "--target", "ethos-u")
    assert "every op runs on the NPU" in converted.summary
    inputs = [np.random.default_rng(0).integers(-128, 128, FORMS[name][1], np.int8)]
    found, wanted = (call_by_position(reference_kernels(it), inputs)[0] for it in (converted, source))
    np.testing.assert_allclose(found, wanted, atol="mean" in name)


def test_sixteen_bits_run_on_the_npu(tmp_path):
    layers = [keras.layers.Dense(300, "gelu"), keras.layers.LayerNormalization(), keras.layers.Dense(4, use_bias=False)]
    path, samples, wanted = model_of(tmp_path, keras.Sequential(layers), ROWS)
    converted = quantize(path, "int16x8", "--io-type", "int16", "--target", "ethos-u", x=samples)
    check_on_npu(converted)
    assert least_decibels(quantize(path, "int16x8", "--target", "ethos-u", x=samples), wanted, x=samples) > 35


@pytest.mark.parametrize(
    ("function", "mode", "op", "reason"),
    [
        (lambda x: x @ tf.transpose(x, [0, 2, 1]), "int16x8", "BATCH_MATMUL", "the NPU has it only in 8 bits"),
        (lambda x: tf.argmax(tf.reshape(x, [1, 200]), 1, tf.int32), "int8", "ARG_MAX", "it searches over 127 classes"),
        (lambda x: tf.argmin(x, 2, tf.int32), "int8", "ARG_MIN", "the NPU has no such operator"),
    ],
)
def test_what_stays_on_the_cpu_is_listed_with_its_reason(function, mode, op, reason, tmp_path):
    path, samples, _ = model_of(tmp_path, lambda x: function(tf.tanh(x)), (1, 10, 20))
    converted = quantize(path, mode, "--io-type", mode[:-2] if "x" in mode else mode, "--target", "ethos-u", x=samples)
    assert f"on the CPU: 1 {op.lower()}, since {reason}" in converted.summary
    check_on_npu(converted, [op])


@pytest.mark.parametrize("targets", [["ethos-u"], ["ethos-u", "micro"]])
def test_a_short_search_runs_on_the_npu(targets, tmp_path):
    path, samples, _ = model_of(tmp_path, lambda x: tf.argmax(tf.tanh(x / 4), 2, tf.int32), (1, 10, 20))
    flags = [it for target in targets for it in ("--target", target)]
    converted = quantize(path, "int8", "--io-type", "int8", *flags, x=samples)
    assert converted.ops["ARG_MAX"] == 1
    check_on_npu(converted)


def test_an_input_of_bytes_is_requantized_on_the_npu(tmp_path):
    path = save(tmp_path, lambda x: tf.tanh(tf.cast(x, tf.float32) / 99), [tf.TensorSpec([1, 256], tf.uint8, "x")])
    samples = np.uint8([[np.arange(256)], [np.arange(256) // 2]])
    converted = quantize(path, "int8", "--target", "ethos-u", x=samples)
    assert least_decibels(converted, np.tanh(samples / 99), x=samples) > 35
    check_on_npu(converted, ["DEQUANTIZE"])


def test_vela_gets_no_search_that_it_fails_on(tmp_path):
    path, samples, wanted = model_of(tmp_path, lambda x: tf.argmax(x * 2 + 1, 2, tf.int32), ROWS)
    converted = quantize(path, "int16x8", "--target", "ethos-u", x=samples)
    assert least_decibels(converted, wanted, x=samples) == np.inf
    assert vela(converted.path).on_cpu == listed_for_cpu(converted.summary)


def test_an_output_of_bool_is_refused(tmp_path):
    path, samples, _ = model_of(tmp_path, lambda x: tf.tanh(x) > 0.5, ROWS)
    with pytest.raises(RefusedError, match="Vela fails on an input or an output of bool"):
        quantize(path, "int8", "--target", "ethos-u", x=samples)


def test_floats_are_refused(tmp_path):
    path, _, _ = model_of(tmp_path, nn.gelu, ROWS)
    with pytest.raises(RefusedError, match=r"the NPU has no floats.*use --quantize int8"):
        Converted(path, "--target", "ethos-u")


def test_what_neither_has_is_refused(tmp_path):
    path, samples, _ = model_of(tmp_path, lambda x: tf.where(tf.tanh(x) > 0), ROWS)
    with pytest.raises(RefusedError, match="stays on the CPU, since the NPU has no such operator"):
        quantize(path, "int8", "--target", "ethos-u", x=samples)
