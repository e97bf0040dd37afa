"""Layer norms in each spelling become one integer kernel, and their look-alikes do not."""

import flax.linen as nn
import jax
import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import values
from quantized import INTEGER_MODES, least_decibels, quantize

SCALE, SHIFT, WEIGHTS = 1 + values(16) / 4, values(16, seed=1), values(16, 8)
# The rows differ much in size, which is what the plain form cannot take.
X = values(32, 1, 4, 16) * np.float32([1, 0.5, 0.2, 0.1])[:, None]


def mean(x, axis=-1):
    return tf.reduce_mean(x, axis, keepdims=True)


def of_moments(x, other=None):
    center, variance = tf.nn.moments(x, -1, keepdims=True)
    return tf.nn.batch_normalization(x if other is None else other, center, variance, SHIFT, SCALE, 1e-3)


def twice_used(x):
    y = of_moments(x)
    return tf.concat([y @ WEIGHTS, y], -1)


NORMS = {
    "moments": of_moments,
    "division": lambda x: (x - mean(x)) / tf.sqrt(mean(tf.square(x - mean(x))) + 1e-5) * SCALE + SHIFT,
    "raw moments": lambda x: (x - mean(x)) * (tf.math.rsqrt(mean(x * x) - mean(x) ** 2 + 1e-3) * SCALE),
    "root mean square": lambda x: x * tf.math.rsqrt(mean(tf.square(x)) + 1e-12) * SCALE,
    "large epsilon": lambda x: x * tf.math.rsqrt(mean(tf.square(x)) + 0.1),
    "before a dense layer": lambda x: of_moments(x) @ WEIGHTS,
    "twice used": twice_used,
}
LOOK_ALIKES = {
    "another axis": lambda x: x * tf.math.rsqrt(mean(tf.square(x), 1) + 0.1),
    "another tensor": lambda x: tf.tanh(x) * tf.math.rsqrt(mean(tf.square(x)) + 0.1),
    "another center": lambda x: (x - mean(x * x)) * tf.math.rsqrt(mean(tf.math.squared_difference(x, mean(x))) + 0.1),
    "moments of another": lambda x: of_moments(x + 3, x) * 0.1,
    "raw moments of two": lambda x: x * tf.math.rsqrt(mean(x * x) - mean(tf.tanh(x)) ** 2 + 0.3),
    "epsilon per row": lambda x: x * tf.math.rsqrt(mean(tf.square(x)) + np.float32([[0.1], [0.2], [0.3], [0.4]])),
}


def check(path, wanted, least, name="x"):
    for mode in INTEGER_MODES[::-1]:
        converted = quantize(path, mode, **{name: X})
        assert least_decibels(converted, wanted, **{name: X}) > least[mode], mode
    return converted.ops


@pytest.mark.parametrize("name", NORMS)
def test_norm(name, tmp_path):
    path = save(tmp_path, NORMS[name], [tf.TensorSpec(X.shape[1:], name="x")])
    ops = check(path, [NORMS[name](tf.constant(x)) for x in X], {"int8": 21, "int16x8": 40})
    assert (ops["L2_NORMALIZATION"], ops["RSQRT"]) == (1, 0)
    assert ops["PADV2"] == {"root mean square": 0, "large epsilon": 1}.get(name, ops["PADV2"])
    assert (ops["MUL"] == 0) == (name == "before a dense layer")


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alike(name, tmp_path):
    path = save(tmp_path, LOOK_ALIKES[name], [tf.TensorSpec(X.shape[1:], name="x")])
    ops = check(path, [LOOK_ALIKES[name](tf.constant(x)) for x in X], {"int8": 9, "int16x8": 40})
    assert "L2_NORMALIZATION" not in ops


@pytest.mark.parametrize("layer", [nn.LayerNorm(), nn.LayerNorm(use_fast_variance=False), nn.RMSNorm()])
def test_flax(layer, tmp_path):
    weights = jax.tree.map(lambda _: SCALE, layer.init(jax.random.key(0), X[0]))
    function = jax.jit(lambda x: layer.apply(weights, x))
    (tmp_path / "norm.mlirbc").write_bytes(jax.export.export(function)(X[0]).mlir_module_serialized)
    ops = check(tmp_path / "norm.mlirbc", [function(x) for x in X], {"int8": 21, "int16x8": 40})
    assert (ops["L2_NORMALIZATION"], ops["RSQRT"]) == (1, 0), ops
