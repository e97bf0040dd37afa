"""The quantizer keeps off the limits of LiteRT's integer kernels, and only where a model meets them."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import call_by_position, values
from kernel_cases import CASES, MODES, Case, claimed_runtime
from quantized import INTEGER_MODES, decibels, least_decibels, quantize, samples_of
from runtimes import Runtime

IN_FLOATS = {
    "int8": {
        "softmax_of_alike_classes",
        "bilinear_down",
        "bilinear_up",
        "faint_sigmoid",
        "mean_of_a_prime_length",
    },
    "int16x8": {"bell", "average_pool", "bilinear_down", "bilinear_up"},
}
IN_FLOATS["int16x8"] |= {"softmax_of_a_vocabulary", "softmax_of_alike_classes", "log_softmax_of_a_vocabulary"}


def check(case, converted, mode):
    for interpreter in converted.interpreters():
        assert case.decibels(call_by_position(interpreter, case.inputs)) >= MODES[mode][1], mode


@pytest.mark.parametrize("name", [name for name in CASES if name != "table"])
def test_integers_at_realistic_sizes(name, tmp_path):
    case = Case.named(tmp_path, name)
    for mode in INTEGER_MODES:
        converted = case.quantized(mode)
        check(case, converted, mode)
        assert ("stays in floats" in converted.summary) == (name in IN_FLOATS[mode]), converted.summary


@pytest.mark.parametrize("name", ["dense", "convolution", "depthwise", "transposed"])
@pytest.mark.parametrize("mode", ["int8x4", "int16x4"])
def test_weights_have_four_bits_where_the_kernel_reads_them(name, mode, tmp_path):
    case = Case.named(tmp_path, name)
    converted = case.quantized(mode)
    check(case, converted, mode)
    is_misread = name == "transposed" or (name, mode) == ("depthwise", "int16x4")
    assert ("these weights have 8 bits" in converted.summary) == is_misread


@pytest.mark.parametrize("mode", ["weight-int4 per tensor", "weight-int4 per block", "dynamic-int8 per tensor"])
@pytest.mark.parametrize("name", ["table", "dense"])
def test_a_file_runs_on_the_release_that_it_claims(name, mode, tmp_path):
    case = Case.named(tmp_path, name)
    converted = case.quantized(mode, "--min-snr", "off")
    minor = next(minor for minor in (14, 18, 19, 20, 21) if (2, minor) >= claimed_runtime(converted))
    assert minor == 14 or "int4" in mode
    with Runtime(f"litert@2.{minor}") as runtime:
        assert case.decibels(runtime.run(converted.path, case.inputs)) >= MODES[mode][1]


@pytest.mark.parametrize("name", ["dense", "dense_without_bias", "deep_convolution"])
def test_weights_of_one_sign_are_widened_and_others_are_not(name, tmp_path):
    case = Case.named(tmp_path, name)
    converted = case.quantized("dynamic-int8")
    check(case, converted, "dynamic-int8")
    assert ("DEQUANTIZE" in converted.ops) == (name != "dense")


@pytest.mark.parametrize(
    ("shape", "axes", "count"),
    [((2, 4096), 1, 1), ((2, 4098), 1, 2), ((1, 3, 64, 64), [2, 3], 1), ((1, 112, 112, 3), [1, 2], 1)],
)
def test_only_a_long_run_of_bytes_is_summed_in_stages(shape, axes, count, tmp_path):
    case = Case(tmp_path, lambda x: tf.reduce_mean(x, axes), 1 + samples_of(*shape, count=2) / 9)
    assert case.quantized("int8").ops["MEAN"] == count


@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_a_mean_that_micro_spells_out_keeps_its_count(mode, tmp_path):
    case = Case.named(tmp_path, "mean_of_all")
    converted = case.quantized(mode, "--target", "micro")
    assert "stays in floats" not in converted.summary and "RSQRT" not in converted.ops
    with Runtime("micro") as runtime:
        assert case.decibels(runtime.run(converted.path, case.inputs)) >= MODES[mode][1]


@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_a_mean_over_an_unknown_length_outgrows_its_samples(mode, tmp_path):
    path = save(tmp_path, lambda x: {"y": tf.reduce_mean(x, 1)}, [tf.TensorSpec([1, None], name="x")])
    converted = quantize(path, mode, x=1 + samples_of(1, 50) / 9)
    long = 1 + samples_of(1, 300_000, count=1) / 9
    assert least_decibels(converted, [np.mean(long)], x=long) > (50 if mode == "int16x8" else 35)


@pytest.mark.parametrize(
    ("layer", "channels", "depth", "bias", "halved"),
    [
        (tf.nn.depthwise_conv2d, 8, 1, 1, 0),
        (tf.nn.depthwise_conv2d, 32, 1, 1, 2),
        (tf.nn.conv2d, 16, 16, 1, 2),
        (tf.nn.conv2d, 16, 16, 1e-5, 2),
        (tf.nn.conv2d, 16, 16, 1e6, 0),
    ],
)
def test_a_convolution_halves_its_weights_only_with_its_bias(layer, channels, depth, bias, halved, tmp_path):
    def function(x):
        return layer(x, values(3, 3, channels, depth), [1] * 4, "SAME") + bias * values(channels)

    x = values(1, 8, 8, channels)
    converted = quantize(save(tmp_path, function, [tf.TensorSpec(x.shape, name="x")]), "float16")
    assert converted.ops["DEQUANTIZE"] == halved
    with Runtime("litert@2.19", True) as runtime:
        assert decibels(runtime.run(converted.path, [x]), [function(x)]) > 60
