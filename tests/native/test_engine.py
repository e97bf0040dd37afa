"""`run --engine native` against TensorFlow: each op, random graphs, and control flow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import freeze, save
from harness import RefusedError, assert_all_close, run, values
from networks import export_layers
from op_cases import CASES, SELECTIONS, inputs_of
from quantized import decibels, quantize, reference_kernels, results
from test_random_graphs import SEEDS, Grower

NATIVE = ["--engine", "native"]


def check(folder, function, inputs, *flags):
    path, selection, expected = freeze(folder, function, inputs)
    assert_all_close(run(folder, path, *inputs, flags=[*selection, *NATIVE, *flags]).values(), expected)


@pytest.mark.parametrize("name", [name for name in CASES if name not in SELECTIONS])
def test_op(name, tmp_path):
    function, shapes = CASES[name]
    check(tmp_path, function, inputs_of(shapes))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, tmp_path):
    check(tmp_path, lambda x: Grower(seed, x).grow(), [values(2, 5, 6, 3, seed=seed)], "--threads", 1 + seed % 2)


@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint32])
def test_element_types(dtype, tmp_path):
    def function(x, y):
        wide = tf.cast(x, tf.float32) * 9
        return [
            x * y + x,
            x // y,
            tf.math.floormod(x, y),
            tf.maximum(x, y),
            x < y,
            tf.reduce_max(x, 0),
            tf.cast(tf.abs(wide), dtype),
        ]

    check(tmp_path, function, [values(5, 19, dtype=dtype), values(19, dtype=dtype, seed=1)])


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_floor_division_at_the_limits(dtype, tmp_path):
    limits = np.iinfo(dtype)
    check(tmp_path, lambda x: [x // -7, x // 7, x % -7, x % 7], [dtype([limits.max, limits.min, 15, -15])])


def test_a_product_is_rounded_before_it_is_added(tmp_path):
    def function(x, y):
        return [tf.sqrt(x * x - tf.square(-x)), x * y + x, x * y - tf.reduce_max(x * y, -1, keepdims=True)]

    inputs = [1e5 * values(7, 37, seed=seed) for seed in range(2)]
    path, selection, expected = freeze(tmp_path, function, inputs)
    np.testing.assert_equal(list(run(tmp_path, path, *inputs, flags=[*selection, *NATIVE]).values()), expected)


def test_branches_in_a_loop(tmp_path):
    def function(x, count):
        def step(at, x):
            arms = [lambda: x + 1, lambda: tf.tanh(x @ values(4, 4)), lambda: tf.reverse(x, [0])]
            return at + 1, tf.cond(at > 0, lambda: tf.switch_case(at % 4, arms), lambda: -x)

        return tf.while_loop(lambda at, _: at < count, step, [tf.constant(0), x])[1]

    path = save(tmp_path, function, [tf.TensorSpec([None, 4], name="x"), tf.TensorSpec([], tf.int32, "count")])
    for count in map(np.int32, (0, 7)):
        found = run(tmp_path, path, x=values(3, 4), count=count, flags=NATIVE)
        assert_all_close(found.values(), [function(tf.constant(values(3, 4)), count)])


@pytest.mark.parametrize("layer", ["LSTM", "GRU"])
def test_recurrent_layers(layer, tmp_path):
    def network(layers, x):
        return layers.Bidirectional(getattr(layers, layer)(5, return_sequences=True))(x)

    path, x = export_layers(tmp_path, keras, (None, 3), network), values(2, 6, 3)
    loaded = tf.saved_model.load(str(path))
    assert_all_close(
        run(tmp_path, path, x=x, flags=NATIVE).values(), loaded.signatures["serving_default"](x=x).values()
    )


def test_a_size_that_depends_on_values_is_refused(tmp_path):
    with pytest.raises(RefusedError, match='node "Where"'):
        check(tmp_path, lambda x: tf.where(x > 0), [values(4)])


@pytest.mark.parametrize("mode", ["float16", "weight-int4", "dynamic-int8", "int8"])
def test_quantized_files(mode, tmp_path):
    def network(layers, x):
        return layers.Dense(40)(layers.Flatten()(layers.Conv2D(8, 3, activation="relu")(x)))

    x = values(8, 1, 6, 6, 3)
    # The reference kernels take no blocks.
    flags = ["--block-size", 0] if mode == "weight-int4" else []
    converted = quantize(export_layers(tmp_path, keras, (6, 6, 3), network), mode, *flags, x=x)
    found = run(tmp_path, converted.path, x=x[0], flags=NATIVE).values()
    assert decibels(found, results(reference_kernels(converted), x=x[:1])) > (40 if mode == "int8" else 80)
