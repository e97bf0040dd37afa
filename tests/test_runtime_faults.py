"""Correct programs that LiteRT would run wrongly if they were written as they stand."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_saved_model, save
from harness import values
from quantized import least_decibels, quantize

UNIFORM = {
    "product": lambda x: x * 0.0,
    "difference": lambda x: x - x,
    "quotient": lambda x: 0.0 / x,
    "ratio": lambda x: x / x,
    "shifted": lambda x: x * 0.0 + 1.0,
    "exponential": lambda x: tf.exp(x * 0.0),
    "cosine": lambda x: tf.cos(0.0 / x),
    "root": lambda x: tf.sqrt(tf.square(x * 0.0)) * x,
    "power": lambda x: tf.pow(x, x * 0.0),
    "power_of_zero": lambda x: tf.pow(0.0, tf.nn.relu(x)),
    "sums": lambda x: tf.reduce_sum(x * 0.0, 1, keepdims=True),
    "moved": lambda x: tf.reshape(tf.transpose(x * 0.0 + 1.0), tf.shape(x)),
    "ones": tf.ones_like,
}


def bounded(folder, uniform, rows=3):
    def function(x, y):
        return tf.maximum(uniform(x), y) + 0.5, tf.minimum(y, uniform(x)) + 0.5

    return save(folder, function, [tf.TensorSpec([rows, 4], name="x"), tf.TensorSpec([1, 4], name="y")]), function


@pytest.mark.parametrize("rows", [3, None])
@pytest.mark.parametrize("name", UNIFORM)
def test_computed_zeros_and_ones_broadcast_in_a_maximum(name, rows, tmp_path):
    path, _ = bounded(tmp_path, UNIFORM[name], rows)
    check_saved_model(path, [{"x": values(3, 4), "y": 2 * values(1, 4)}])


@pytest.mark.parametrize("target", ["gpu", "micro", "litert@2.7"])
def test_they_do_so_for_each_target(target, tmp_path):
    path, _ = bounded(tmp_path, UNIFORM["shifted"])
    check_saved_model(path, [{"x": values(3, 4), "y": 2 * values(1, 4)}], "--target", target)


@pytest.mark.parametrize("mode", ["float16", "int8", "int16x8"])
def test_they_do_so_when_quantized(mode, tmp_path):
    path, function = bounded(tmp_path, UNIFORM["shifted"])
    samples = {"x": values(32, 3, 4), "y": values(32, 1, 4)}
    wanted = [np.asarray(it) for call in map(function, *samples.values()) for it in call]
    converted = quantize(path, mode, **({} if mode == "float16" else samples))
    assert least_decibels(converted, wanted, **samples) > 30
