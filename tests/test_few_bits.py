"""Weights of 4 and 2 bits: blocks, rounding against samples, and the algorithms that recipes name."""

import json

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, values
from quantized import TYPES, calibration, least_decibels, quantize

X = tf.TensorSpec([None, 128], name="x")
WEIGHTS = values(128, 64)
# Real activations lie near a subspace, which is what lets one weight make up for another.
SAMPLES, UNSEEN = (values(count, 16, 12) @ values(12, 128) + values(count, 16, 128) / 10 for count in (32, 8))


def rule(bits, granularity="CHANNELWISE", key="min_max_uniform_quantize", **more):
    weights = {"num_bits": bits, "granularity": granularity} | more
    config = {"compute_precision": "INTEGER", "weight_tensor_config": weights}
    return {"regex": ".*", "operation": "*", "algorithm_key": key, "op_config": config}


def with_rule(path, entry, *flags, **samples):
    (path.parent / "recipe.json").write_text(json.dumps([entry]))
    calibrating = ["--calibration", calibration(path.parent, **samples)] if samples else []
    return Converted(path, "--recipe", path.parent / "recipe.json", *calibrating, *flags)


def on_unseen(converted, weights=WEIGHTS):
    return least_decibels(converted, list(UNSEEN @ weights), x=UNSEEN)


def filters(converted):
    return [operands[1] for name, operands in converted.operands() if name == "FULLY_CONNECTED"]


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    return save(tmp_path_factory.mktemp("layer"), lambda x: x @ WEIGHTS, [X])


def test_four_bits_come_in_blocks_on_the_dynamic_kernel(layer):
    converted = quantize(layer, "weight-int4")
    assert converted.ops == {"FULLY_CONNECTED": 1}
    assert filters(converted)[0].quantization.details.blockSize == 32
    assert quantize(layer, "weight-int4", "--block-size", "0").ops["DEQUANTIZE"] == 1


def test_rows_that_hold_no_whole_blocks_are_right_on_every_kernel(tmp_path):
    weights = values(80, 64)
    converted = quantize(save(tmp_path, lambda x: x[:, :80] @ weights, [X]), "weight-int4")
    assert "DEQUANTIZE" not in converted.ops
    assert least_decibels(converted, list(UNSEEN[..., :80] @ weights), x=UNSEEN) > 17


def test_a_grid_with_minus_eight_is_right_on_every_kernel(tmp_path):
    weights = np.clip(np.round(WEIGHTS * 4), -8, 7) / 16
    converted = with_rule(save(tmp_path, lambda x: x @ weights, [X]), rule(4))
    assert on_unseen(converted, weights) > 40


@pytest.mark.parametrize("size", ["0", "32"])
def test_samples_let_weights_make_up_for_each_other(layer, size):
    nearest, fitted = (quantize(layer, "weight-int4", "--block-size", size, **it) for it in ({}, {"x": SAMPLES}))
    assert on_unseen(fitted) > on_unseen(nearest) + 6
    assert len(fitted.content) < len(nearest.content) + 100


def test_too_few_samples_round_to_the_nearest(layer):
    converted = quantize(layer, "weight-int4", x=SAMPLES[:4])
    assert "too few samples for error-compensating rounding" in converted.summary
    assert on_unseen(converted) == on_unseen(quantize(layer, "weight-int4"))


def test_the_most_harmful_weights_get_8_bits_within_the_budget(tmp_path):
    gains = [1, 1, 1, 6, 1, 1, 1, 1]

    def function(x):
        terms = [tf.tanh(x + at) @ (gain * values(128, 64, seed=at)) for at, gain in enumerate(gains)]
        return tf.sin(tf.add_n(terms) / 40)

    converted = quantize(save(tmp_path, function, [X]), "weight-int4", x=values(32, 16, 128) * 8)
    wide = [it for it in filters(converted) if it.type == TYPES.INT8]
    assert len(wide) == 1 and wide[0].quantization.scale.mean() > 0.1


@pytest.mark.parametrize("key", ["GPTQ", "OSCAR"])
def test_recipes_round_against_samples_in_8_bits_too(key, tmp_path):
    weights = WEIGHTS.copy()
    weights[0] *= 30
    path = save(tmp_path, lambda x: x @ weights, [X])
    exact_input = {"op_config": rule(8)["op_config"] | {"compute_precision": "FLOAT"}}
    plain, fitted = (with_rule(path, rule(8, key=it) | exact_input, x=SAMPLES) for it in ("MSE", key))
    assert on_unseen(fitted, weights) > on_unseen(plain, weights) + 6
    assert "without samples, GPTQ and OSCAR round to the nearest" in with_rule(path, rule(4, key=key)).summary


@pytest.mark.parametrize("key", ["HADAMARD_ROTATION", "DECOMPOSED_HADAMARD_ROTATION"])
def test_a_hadamard_rotation_spreads_outliers(key, tmp_path):
    table, weights = values(50, 128), WEIGHTS.copy()
    table[:, 5] *= 12
    weights[9] *= 12
    path = save(tmp_path, lambda x: tf.gather(table, x) @ weights, [tf.TensorSpec([None, None], tf.int32, "x")])
    ids = np.arange(48, dtype=np.int32).reshape(4, 3, 4)
    saved = tmp_path / "saved.json"
    plain, rotated = with_rule(path, rule(4)), with_rule(path, rule(4, key=key), "--save-recipe", saved)
    wanted = list(table[ids] @ weights)
    assert least_decibels(rotated, wanted, x=ids) > least_decibels(plain, wanted, x=ids) + 3
    assert Converted(path, "--recipe", saved).content == rotated.content
    small = with_rule(path, rule(4, key=key, algorithm_params={"max_hadamard_size": 20}))
    assert [list(it.shape) for it in filters(small) if it.type == TYPES.FLOAT32] == [[16, 16]] * 2


def test_a_rotation_of_integer_activations_is_refused(layer):
    entry = rule(8, key="HADAMARD_ROTATION")
    entry["op_config"]["activation_tensor_config"] = {"num_bits": 8, "symmetric": False}
    with pytest.raises(RefusedError, match="needs activations in floats"):
        with_rule(layer, entry, x=SAMPLES)


@pytest.mark.parametrize("granularity", ["CHANNELWISE", "BLOCKWISE_32"])
def test_two_bits(layer, granularity):
    nearest, fitted = (
        with_rule(layer, rule(2, granularity), "--min-snr", "off", x=it) for it in (SAMPLES[:1], SAMPLES)
    )
    assert filters(fitted)[0].type == TYPES.INT2 and len(fitted.content) < WEIGHTS.size / 4 + 2000
    assert on_unseen(nearest) > 7 and on_unseen(fitted) > 13


@pytest.mark.parametrize(("bits", "stored"), [(4, TYPES.INT4), (5, TYPES.INT8)])
def test_training_in_four_bits_gives_four_bits(bits, stored, tmp_path):
    rounded = tf.quantization.fake_quant_with_min_max_vars

    def function(x):
        return rounded(rounded(x, -16.0, 16.0) @ rounded(WEIGHTS, -2.1, 2.1, bits, narrow_range=True), -200.0, 200.0)

    converted = Converted(save(tmp_path, function, [X]))
    assert filters(converted)[0].type == stored
    assert least_decibels(converted, [function(it).numpy() for it in UNSEEN], x=UNSEEN) > 40
