"""Variables live in a block that the caller owns, and are updated in place."""

import ctypes

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, assert_all_close, assert_close, values
from networks import export_layers
from quantized import calibration, quantize, reference_kernels, results
from targets import Compiled, Library
from test_state import CHANGES, ROW, of_open_shape


def with_variable(folder, initial, function, specs):
    module = tf.Module()
    module.v = tf.Variable(initial)
    return save(folder, lambda *inputs: function(module.v, *inputs), specs, module), module.serve


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("converted", [False, True])
def test_a_variable_lasts_from_call_to_call(name, converted, tmp_path):
    path, serve = with_variable(tmp_path, values(4, seed=9), CHANGES[name], [ROW])
    calls = [[values(4, seed=seed) * sign] for seed in range(2) for sign in (1, -1)]
    compiled = Compiled("m4", tmp_path, Converted(path).path) if converted else Compiled("host", tmp_path, path)
    assert "state     " in compiled.summary
    for found, call in zip(compiled.run(*calls), calls, strict=True):
        assert_all_close(found, tf.nest.flatten(serve(*call)))


def test_each_block_is_a_stream_of_its_own_until_it_is_reset(tmp_path):
    initial, x = values(4, seed=9), values(4)
    path, _ = with_variable(tmp_path, initial, CHANGES["add"], [ROW])
    library = Library(tmp_path, path)
    first, second = library.new_state(), library.new_state()
    for state, count in [(first, 1), (first, 2), (second, 1), (first, 3)]:
        assert_close(library.run([x], state)[0], initial + count * x)
    library.functions.model_reset(ctypes.c_void_p(first.ctypes.data))
    assert_close(library.run([x], first)[0], initial + x)
    assert_close(library.run([x], second)[0], initial + 2 * x)
    assert library.status([x], first[4:]) == 1


def streaming_convolution(history, x):
    window = tf.concat([history, x], 1)
    history.assign(window[:, 1:])
    return tf.nn.relu(tf.nn.conv2d(window, values(5, 1, 8, 16) / 6, 1, "VALID"))


@pytest.mark.parametrize("target", ["host", "m4", "m55"])
def test_a_quantized_stream_gives_the_bits_of_litert(target, tmp_path):
    specs, frames = [tf.TensorSpec([1, 1, 1, 8], name="x")], values(12, 1, 1, 1, 8)
    path, _ = with_variable(tmp_path, np.zeros((1, 4, 1, 8), "f"), streaming_convolution, specs)
    converted = quantize(path, "int8", "--integer-only", x=frames)
    compiled = Compiled(target, tmp_path, converted.path)
    calls = [[frame] for frame in frames]
    found = compiled.run(*calls) if target == "host" else compiled.run_firmware(*calls)[0]
    np.testing.assert_equal([y for (y,) in found], results(reference_kernels(converted), x=frames))


@pytest.mark.parametrize("mode", ["dynamic-int8", "int8"])
def test_a_recurrent_layer_without_state_gets_none(mode, tmp_path):
    path = export_layers(tmp_path, keras, (6, 3), lambda layers, x: layers.LSTM(40)(x))
    flags = ["--calibration", calibration(tmp_path, x=values(16, 6, 3))] if mode == "int8" else []
    compiled = Compiled("host", tmp_path, path, "--input-shape", "x=1,6,3", "--quantize", mode, *flags)
    assert "STATE_SIZE" not in compiled.header
    np.testing.assert_equal(*compiled.run([values(1, 6, 3)], [values(1, 6, 3)]))


CACHE = values(512, 64)
CACHE_SPECS = [tf.TensorSpec([64], name="x"), tf.TensorSpec([], tf.int32, "at")]


def test_a_cache_in_a_variable_is_not_copied(tmp_path):
    def decode(cache, x, at):
        cache.scatter_nd_update([[at]], [x])
        return tf.linalg.matvec(cache, x)

    path, serve = with_variable(tmp_path, CACHE, decode, CACHE_SPECS)
    compiled = Compiled("host", tmp_path, path)
    assert compiled.workspace < CACHE.nbytes / 16
    calls = [(np.int32(at), values(64, seed=at)) for at in (3, 511, 3, 0)]
    for (found,), (at, x) in zip(compiled.run(*calls), calls, strict=True):
        assert_close(found, serve(x, at))


@pytest.mark.parametrize("reads_the_old_cache", [False, True])
def test_a_cache_in_a_loop_is_copied_only_if_its_old_rows_are_read_later(reads_the_old_cache, tmp_path):
    def decode(x, count):
        def step(at, x, cache):
            updated = tf.tensor_scatter_nd_update(cache, [[at]], [x])
            scores = tf.nn.softmax(tf.linalg.matvec(updated, x))
            return at + 1, tf.linalg.matvec(cache if reads_the_old_cache else updated, scores, True), updated

        return tf.while_loop(lambda at, *_: at < count, step, [0, x, tf.constant(CACHE)])[1]

    compiled = Compiled("host", tmp_path, save(tmp_path, decode, CACHE_SPECS))
    assert compiled.workspace // CACHE.nbytes == 1 + reads_the_old_cache
    assert_close(compiled.run([np.int32(5), values(64)])[0][0], decode(tf.constant(values(64)), 5))


def test_a_variable_that_grows_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="variable"):
        Compiled("host", tmp_path, of_open_shape(tmp_path, lambda v, x: tf.concat([v, x], 0), 4))
