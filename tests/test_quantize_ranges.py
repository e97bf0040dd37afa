"""Models whose numbers are spread in ways that a careless scale would lose."""

import json

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, values
from quantized import TYPES, decibels, least_decibels, quantize, reference_kernels, results, samples_of, tensors

DEVIATIONS = np.geomspace(0.1, 1e4, 32, dtype=np.float32)


def normalized(x):
    return (x - DEVIATIONS) / DEVIATIONS @ values(32, 64)


def folded(x):
    return x @ (values(32, 64) / DEVIATIONS[:, None])


def normalized_later(x):
    return (tf.abs(x) / DEVIATIONS) @ values(32, 64)


def model(folder, function, *shape):
    return save(folder, function, [tf.TensorSpec(shape, name="x")])


@pytest.mark.parametrize("function", [normalized, folded, normalized_later])
@pytest.mark.parametrize(("mode", "least"), [("dynamic-int8", 35), ("weight-int8", 35), ("int8", 28), ("int16x8", 35)])
def test_features_of_unlike_sizes_survive(function, mode, least, tmp_path):
    samples, path = (samples_of(1, 32) + 1) * DEVIATIONS, model(tmp_path, function, 1, 32)
    float_file = Converted(path)
    assert "MUL" not in float_file.ops
    for source in (path, float_file.path.rename(tmp_path / "float.lite"))[: 1 if function is normalized_later else 2]:
        converted = quantize(source, mode, **({"x": samples} if mode.startswith("int") else {}))
        assert least_decibels(converted, [function(it) for it in samples], x=samples) > least
        assert any(np.prod(it.shape) == 32 * 64 for it in tensors(converted, TYPES.INT8))


def test_like_factors_cost_no_op(tmp_path):
    path = model(tmp_path, lambda x: x * np.linspace(1, 3, 32, dtype=np.float32) @ values(32, 64), 1, 32)
    assert quantize(path, "dynamic-int8").ops == {"FULLY_CONNECTED": 1}


@pytest.mark.parametrize("background", [-1.0, -1.05, 1.0])
def test_a_pile_at_the_end_of_a_range_is_kept(background, tmp_path):
    def function(x):
        return tf.nn.conv2d(x * 0.5, values(3, 3, 1, 4), 2, "SAME") + tf.nn.avg_pool2d(x + 0.0, 2, 2, "SAME")

    def inner(x):
        return function(tf.minimum(x, 9.0) * 2 - x)

    samples = np.where(samples_of(1, 64, 64, 1, seed=1) > 0, background, samples_of(1, 64, 64, 1) / 8)
    samples = samples.astype(np.float32)
    converted = quantize(model(tmp_path, inner, 1, 64, 64, 1), "int8", x=samples)
    assert least_decibels(converted, [inner(it) for it in samples], x=samples) > 30


@pytest.mark.parametrize(
    "masked",
    [
        lambda x, keep: x + (1 - keep) * -1e9,
        lambda x, keep: x + (keep - 1) * 1e4,
        lambda x, keep: tf.where(keep > 0, x, -1e9),
    ],
)
@pytest.mark.parametrize("hidden", [3, 2000])
def test_a_masked_position_gets_no_attention(masked, hidden, tmp_path):
    keep = (samples_of(1, 8, seed=1) > -0.5).astype(np.float32)
    keep[..., 0] = 1
    scores = np.where(keep, samples_of(1, 8), np.float32(hidden))
    specs = [tf.TensorSpec([1, 8], name=name) for name in ("x", "keep")]
    path = save(tmp_path, lambda x, keep: tf.nn.softmax(masked(x, keep)), specs)
    converted = quantize(path, "int16x8", x=scores, keep=keep)
    assert least_decibels(converted, [tf.nn.softmax(masked(scores, keep))], x=scores, keep=keep) > 40
    assert ("too great for a mask" in converted.summary) == (hidden > 1000)


@pytest.mark.parametrize("hidden", [-1e9, -np.inf])
def test_a_mask_that_is_computed_is_not_rounded(hidden, tmp_path):
    def function(x):
        return tf.nn.softmax(x + tf.where(x[:, ::-1] > 1, hidden, 0.0) + 0.0 * x)

    samples = samples_of(1, 16) + np.float32([9] + [0] * 14 + [-9])
    converted = quantize(model(tmp_path, function, 1, 16), "int8", x=samples)
    assert decibels(results(reference_kernels(converted), x=samples), [function(it) for it in samples]) > 30


def rule(bits, granularity="CHANNELWISE", regex=".*", operation="*"):
    config = {"compute_precision": "INTEGER", "weight_tensor_config": {"num_bits": bits, "granularity": granularity}}
    return {"regex": regex, "operation": operation, "algorithm_key": "dequantized_weight_recovery", "op_config": config}


def with_recipe(path, rules, *flags):
    (path.parent / "recipe.json").write_text(json.dumps(rules))
    return Converted(path, "--recipe", path.parent / "recipe.json", *flags)


@pytest.mark.parametrize(
    ("bits", "granularity", "reach"), [(4, "BLOCKWISE_32", 8), (4, "CHANNELWISE", 5), (8, "CHANNELWISE", 90)]
)
def test_weights_stay_on_the_grid_that_they_have(bits, granularity, reach, tmp_path):
    steps = np.clip(np.round(values(64, 4, 32) * reach / 2), -reach, reach - 1)
    scales = 0.01 + np.abs(values(64, 4 if "BLOCK" in granularity else 1, 1)) / 30
    weights, probes = (steps * scales).reshape(64, 128).T, np.eye(128, dtype=np.float32)[None]
    converted = with_recipe(model(tmp_path, lambda x: x @ weights, 128, 128), [rule(bits, granularity)])
    assert tensors(converted, TYPES.INT4 if bits == 4 else TYPES.INT8)
    assert least_decibels(converted, [weights], x=probes) > (50 if "BLOCK" in granularity else 100)


def test_rules_with_one_regex_count_at_the_first_and_saving_keeps_their_meaning(tmp_path):
    path = model(
        tmp_path, lambda x: tf.tanh(tf.matmul(tf.tanh(x @ values(64, 48)), values(48, 32), name="head")), 1, 64
    )
    spare = {"regex": "head", "operation": "*", "algorithm_key": "no_quantize"}

    def rounded(converted):
        return sorted(int(np.prod(it.shape)) for it in tensors(converted, TYPES.INT8))

    dense = rule(8, operation="FULLY_CONNECTED")
    assert rounded(with_recipe(path, [rule(8, operation="CONV_2D"), spare, dense])) == [64 * 48]
    saved = tmp_path / "saved.json"
    converted = with_recipe(path, [spare, dense], "--quantize", "weight-int4", "--save-recipe", saved)
    assert rounded(converted) == [48 * 32, 64 * 48]
    assert Converted(path, "--recipe", saved).content == converted.content


@pytest.mark.parametrize("half", [tf.float16, tf.bfloat16])
def test_halves_at_the_ends_become_integers_too(half, tmp_path):
    def function(x):
        return tf.cast(tf.cast(x, tf.float32) @ values(16, 8), half)

    path = save(tmp_path, function, [tf.TensorSpec([1, 16], half, name="x")])
    converted = quantize(path, "int8", "--io-type", "int8", x=samples_of(1, 16))
    assert converted.ops == {"FULLY_CONNECTED": 1} and "x: i8" in converted.summary
