"""A conversion with samples measures every output against the source, and writes no model that is mostly noise."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import RefusedError, tensorkiln, values
from quantized import calibration, decibels, least_decibels, quantize, reference_kernels, results, samples_of

X = tf.TensorSpec([1, 16], name="x")


def squeezed(folder, tensor):
    """The flags that give a tensor a range that is far too small."""
    path = folder / "ranges.json"
    path.write_text(json.dumps({"format": 1, "tensors": [{"pattern": tensor, "min": -1e-3, "max": 1e-3}]}))
    return "--statistics", path


def two_layers(x, seed=0):
    return tf.matmul(tf.matmul(x, values(16, 16, seed=seed), name="inner"), values(16, 8), name="outer")


def said(converted, heading="noise"):
    return float(re.search(rf"^{heading} +(-?[\d.]+)", converted.summary, re.MULTILINE)[1])


@pytest.mark.parametrize("to", [[], ["--to", "stablehlo"]])
def test_a_small_output_is_not_hidden_by_a_large_one(to, tmp_path):
    def function(x):
        return {"large": x @ (1000 * values(16, 8)), "small": two_layers(x)}

    path, output = save(tmp_path, function, [X]), tmp_path / ("out.mlirbc" if to else "out.tflite")
    flags = ["--quantize", "int8", "--calibration", calibration(tmp_path, x=samples_of(1, 16)), *to]
    output.write_text("earlier")
    with pytest.raises(RefusedError) as refusal:
        tensorkiln("convert", path, "-o", output, *flags, *squeezed(tmp_path, "inner"))
    message = str(refusal.value)
    assert 'output "small"' in message and "large" not in message and "--min-snr off" in message
    assert re.findall(r'to blame: "\S*?(\w+)"', message) == ["inner"]
    assert output.read_text() == "earlier"

    summary = tensorkiln("convert", path, "-o", output, *flags, *squeezed(tmp_path, "inner"), "--min-snr", "off")
    assert re.search(r"noise +-?0\.\d dB .* in small", summary) and output.stat().st_size > 100


def test_every_signature_is_measured(tmp_path):
    functions = {"first": lambda x: x @ values(16, 8), "second": two_layers}
    signatures = {key: tf.function(it, autograph=False).get_concrete_function(X) for key, it in functions.items()}
    tf.saved_model.save(tf.Module(), tmp_path / "model", signatures=signatures)
    assert said(quantize(tmp_path / "model", "int8", x=samples_of(1, 16))) > 25
    with pytest.raises(RefusedError, match='output "second/output_0"'):
        quantize(tmp_path / "model", "int8", *squeezed(tmp_path, "inner"), x=samples_of(1, 16))


@pytest.mark.parametrize(
    "head",
    [
        lambda y: tf.argmax(y, 1),
        lambda y: tf.gather(list("abcdefgh"), tf.argmax(y, 1)),
        lambda y: y > 0,
        lambda y: tf.math.top_k(y, 3).indices,
    ],
)
def test_labels_are_judged_by_agreement(head, tmp_path):
    path, samples = save(tmp_path, lambda x: head(two_layers(x) + values(8)), [X]), samples_of(1, 16, count=64)
    assert said(quantize(path, "int8", x=samples), "labels") > 90
    with pytest.raises(RefusedError, match=r"\d% equal on 64 samples"):
        quantize(path, "int8", *squeezed(tmp_path, "inner"), x=samples)
    assert said(quantize(path, "int8", *squeezed(tmp_path, "inner"), "--min-snr", 20, x=samples), "labels") > 90


def test_pixels_are_judged_as_numbers(tmp_path):
    path = save(tmp_path, lambda x: tf.cast(255 * tf.sigmoid(two_layers(x) / 9), tf.uint8), [X])
    assert said(quantize(path, "int8", x=samples_of(1, 16))) > 30


def test_the_summary_is_of_the_whole_set_and_the_real_kernels(tmp_path):
    # The first samples fill the range, and so have the least noise.
    samples = samples_of(1, 16, count=100) * np.where(np.arange(100) < 2, 20, 1).astype(np.float32)[:, None, None]
    converted = quantize(save(tmp_path, two_layers, [X]), "int8", x=samples)
    true = decibels(results(reference_kernels(converted), x=samples), [two_layers(it) for it in samples])
    assert abs(said(converted) - true) < 0.2 and "on 100 samples" in converted.summary


def test_moved_channels_are_compared_in_their_places(tmp_path):
    path = save(tmp_path, lambda x: {"y": tf.tanh(x) * values(3, 1, 1)}, [tf.TensorSpec([1, 3, 4, 5], name="x")])
    converted = quantize(path, "int8", "--channels-last", "x", "--channels-last", "y", x=samples_of(1, 4, 5, 3))
    assert said(converted) > 30


def test_verifying_on_given_inputs_does_not_vouch_for_noise(tmp_path):
    path, samples = save(tmp_path, two_layers, [X]), samples_of(1, 16)
    np.savez(tmp_path / "far.npz", x=100 * samples[0])
    with pytest.raises(RefusedError, match="dB on the given inputs"):
        quantize(path, "int8", "--verify", tmp_path / "far.npz", x=samples)
    quantize(path, "int8", "--verify", tmp_path / "far.npz", "--min-snr", "off", x=samples)


def counted(x):
    return tf.while_loop(lambda t, _: t < 1, lambda t, y: (t + 0.002, tf.tanh(x + y / 2)), (0.0, x))[1]


def converged(x):
    def step(_, y):
        following = tf.tanh(x + y @ (values(16, 16) / 16))
        return tf.reduce_max(tf.abs(following - y)), following

    return tf.while_loop(lambda change, _: change > 1e-4, step, (1.0, x))[1]


@pytest.mark.parametrize("function", [counted, converged])
def test_a_loop_that_ends_by_floats_still_ends(function, tmp_path):
    samples = samples_of(1, 16, count=2)
    converted = quantize(save(tmp_path, function, [X]), "int8", x=samples)
    assert "it decides when a loop ends" in converted.summary
    assert least_decibels(converted, [function(it) for it in samples], x=samples) > 30
    assert function is converged or "tanh stays in floats" not in converted.summary


def test_a_source_that_never_ends_is_an_error(tmp_path):
    path = save(tmp_path, lambda x: tf.while_loop(lambda y: y[0, 0] < 99, lambda y: [-y], [x]), [X])
    with pytest.raises(RefusedError, match=r"sample 1 does not run.*rounds"):
        quantize(path, "int8", x=samples_of(1, 16, count=1))
