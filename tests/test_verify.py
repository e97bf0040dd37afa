"""`convert --verify` and `inspect` on models that TensorFlow writes."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, tensorkiln, values


def spec(*shape, dtype=tf.float32, name="x"):
    return tf.TensorSpec(shape, dtype, name)


def test_an_argmax_of_near_equals_is_reported_and_no_mismatch(tmp_path):
    """Merging the two factors changes a rounding, which decides between the first two classes."""

    def model(x):
        return tf.argmax(tf.stack([x * 0.21, x * 0.3 * 0.7, -x], -1), -1)

    # Where x is negative the third class wins by far.
    np.savez(tmp_path / "in.npz", x=values(500) - np.float32(0.5))
    summary = Converted(save(tmp_path, model, [spec(500)]), "--verify", tmp_path / "in.npz").summary
    assert re.search(r"unchecked .*: \d+ of 500 values hinge on rounding", summary)


def test_an_output_that_is_all_rounding_does_not_pass(tmp_path):
    def model(x):
        return tf.reduce_sum(x * 0.3 * 0.7 * 0.9 * 1.3 - tf.abs(x) * tf.sign(x) * 0.2457, 1)

    path = save(tmp_path, model, [spec(50, 50)])
    with pytest.raises(RefusedError, match=r"nothing to compare .* hinge on rounding"):
        Converted(path, "--verify")


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_a_source_in_half_precision_may_round_more_than_the_file(tmp_path, dtype):
    weights = tf.cast(values(16, 16), dtype)

    def model(x):
        return tf.cast(tf.tanh(tf.cast(x, dtype) @ weights) @ weights, tf.float32)

    assert "verified" in Converted(save(tmp_path, model, [spec(None, 16)]), "--verify").summary


@pytest.mark.parametrize("flags", [[], ["--rnn", "fused"], ["--rnn", "unrolled"], ["--quantize", "dynamic-int8"]])
def test_each_form_of_an_lstm(tmp_path, flags):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4, 3), name="x"), keras.layers.LSTM(32)])
    model.export(tmp_path / "model", verbose=False)
    converted = Converted(tmp_path / "model", "--verify", "--input-shape", "x=2,4,3", *flags)
    assert "matches the source in 2 calls" in converted.summary
    assert ("UNIDIRECTIONAL_SEQUENCE_LSTM" in converted.ops) == ("fused" in flags)
    if "fused" in flags:
        assert json.loads(tensorkiln("inspect", converted.path, "--json"))["multiply_adds"] == 2 * 4 * 128 * (3 + 32)


def test_arrays_serve_the_signatures_that_take_them(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(0.0)
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([4, 5])), -1)
    signatures = {
        "add": tf.function(lambda x: module.total.assign_add(tf.reduce_sum(x)), input_signature=[spec(None)]),
        "find": tf.function(module.table.lookup, input_signature=[spec(None, dtype=tf.string, name="words")]),
    }
    tf.saved_model.save(module, tmp_path / "model", signatures=signatures)
    np.savez(tmp_path / "in.npz", x=values(3))
    summary = Converted(tmp_path / "model", "--verify", tmp_path / "in.npz").summary
    assert "in 6 calls on given and random inputs" in summary
    np.savez(tmp_path / "in.npz", x=values(3), y=values(3))
    with pytest.raises(RefusedError, match=r"in\.npz"):
        Converted(tmp_path / "model", "--verify", tmp_path / "in.npz")


@pytest.mark.parametrize("flags", [[], ["--quantize", "float16"], ["--target", "micro"]])
def test_channels_last_is_checked_against_the_layout_of_the_source(tmp_path, flags):
    """All sizes are equal, so that only the values tell a wrong layout."""
    path = save(tmp_path, lambda x: {"y": tf.tanh(x * values(4, 1, 1) + values(4))}, [spec(None, 4, 4, 4)])
    for names in (["x"], ["y"], ["x", "y"]):
        moved = [part for name in names for part in ("--channels-last", name)]
        assert "matches the source" in Converted(path, "--verify", *moved, *flags).summary


def test_a_model_trained_for_quantization(tmp_path):
    def rounded(x):
        return tf.quantization.fake_quant_with_min_max_args(x, -4, 4)

    weights = values(32, 32) / 6

    def model(x):
        return rounded(rounded(x) @ tf.quantization.fake_quant_with_min_max_args(weights, -1, 1, narrow_range=True))

    summary = Converted(save(tmp_path, model, [spec(8, 32)]), "--verify").summary
    assert "the float graph matches" in summary
    assert "\nsnr" in summary


def test_the_ratio_is_the_one_that_litert_has(tmp_path):
    weights, x = values(64, 64), values(8, 64)
    path = save(tmp_path, lambda x: {"y": tf.tanh(x @ weights / 8)}, [spec(8, 64)])
    np.savez(tmp_path / "in.npz", x=x)
    converted = Converted(path, "--quantize", "weight-int8", "--verify", tmp_path / "in.npz")
    exact, found = np.tanh(x @ weights / 8), converted.interpreters()[0].get_signature_runner()(x=x)["y"]
    snr = 10 * np.log10(np.sum(exact**2) / np.sum((exact - found) ** 2))
    assert float(re.search(r"snr +y: (\S+) dB", converted.summary)[1]) == pytest.approx(snr, abs=0.2)


@pytest.mark.parametrize(
    ("function", "shape", "count"),
    [
        (lambda x: tf.nn.conv2d(x, values(3, 2, 2, 6), 2, "SAME"), (1, 8, 8, 4), 4 * 4 * 6 * 3 * 2 * 2),
        (lambda x: tf.nn.depthwise_conv2d(x, values(3, 3, 4, 2), [1] * 4, "VALID"), (1, 8, 8, 4), 6 * 6 * 8 * 9),
        (lambda x: tf.nn.conv2d_transpose(x, values(3, 3, 5, 4), (1, 16, 16, 5), 2), (1, 8, 8, 4), 8 * 8 * 4 * 45),
        (lambda x: tf.nn.conv3d(x, values(2, 2, 2, 4, 3), [1] * 5, "VALID"), (1, 3, 3, 3, 4), 8 * 3 * 8 * 4),
        (lambda x: tf.matmul(x, tf.tanh(x), transpose_a=True), (2, 5, 3), 2 * 3 * 3 * 5),
    ],
)
def test_inspect_counts_multiply_adds(tmp_path, function, shape, count):
    path = save(tmp_path, function, [spec(*shape)])
    assert json.loads(tensorkiln("inspect", path, "--json"))["multiply_adds"] == count
