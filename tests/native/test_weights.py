"""Narrow weights stay narrow in the object, and `compile` quantizes as `convert` does."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, run, values
from quantized import calibration, decibels, reference_kernels, results
from targets import Compiled
from test_declared_scales import X, trained

WEIGHTS = values(512, 512) / 20
LAYERS = {
    "dense": (lambda x: x @ WEIGHTS, values(3, 512)),
    "convolution": (lambda x: tf.nn.conv2d(x, WEIGHTS.reshape(2, 2, 256, 256), 1, "SAME"), values(1, 3, 4, 256)),
    "embedding": (lambda x: tf.gather(WEIGHTS, x), np.int32([511, 0, 77])),
}
BITS = {"float16": 16, "weight-int8": 8, "dynamic-int8": 8, "weight-int4": 4.5, "weight-int4 --block-size 0": 4}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("mode", "target"), [(mode, "host") for mode in BITS] + [("weight-int4", "m4")])
def test_weights_are_stored_in_their_own_width(mode, target, layer, tmp_path):
    function, x = LAYERS[layer]
    path = save(tmp_path, function, [tf.TensorSpec(x.shape, x.dtype, "x")])
    flags = ["--quantize", *mode.split()]
    converted, compiled = Converted(path, *flags), Compiled(target, tmp_path, path, *flags)
    assert len(converted.content) < WEIGHTS.nbytes * 0.52
    assert compiled.object.stat().st_size < 1.15 * len(converted.content) + 10_000
    assert compiled.workspace < WEIGHTS.size / 8
    assert decibels(compiled.run([x])[0], run(tmp_path, converted.path, x=x).values()) > 90


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_integer_inputs_and_outputs_have_their_scales_in_the_header(mode, tmp_path):
    function, x = LAYERS["dense"]
    path = save(tmp_path, function, [tf.TensorSpec(x.shape, name="x")])
    dtype = mode.removesuffix("x8")
    flags = ["--quantize", mode, "--io-type", dtype, "--calibration", calibration(tmp_path, x=values(16, 3, 512))]
    converted, compiled = Converted(path, *flags), Compiled("host", tmp_path, path, *flags)
    litert = reference_kernels(converted)
    scale, zero = litert.get_input_details()[0]["quantization"]
    line = next(line for line in compiled.header.splitlines() if "inputs[0]" in line)
    assert f"{dtype}_t[3][512]" in line
    assert (np.float32(line.split("scale ")[1].split(",")[0]), int(line.split()[-1])) == (scale, zero)
    assert "noise" in compiled.summary
    stored = np.clip(np.round(x / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    np.testing.assert_equal(compiled.run([stored])[0], results(litert, x=[stored]))


def test_a_model_with_its_own_scales_computes_in_integers_unasked(tmp_path):
    path, _ = trained(tmp_path)
    found = Compiled("host", tmp_path, path).run(*([x] for x in X))
    np.testing.assert_equal([y for (y,) in found], results(reference_kernels(Converted(path)), x=X))


@pytest.mark.parametrize(
    ("flags", "message"), [([], "calibration"), (["--calibration", "samples.npz", "--min-snr", "300"], "dB")]
)
def test_a_quantization_that_fails_writes_nothing(flags, message, tmp_path, monkeypatch):
    function, x = LAYERS["dense"]
    path = save(tmp_path, function, [tf.TensorSpec(x.shape, name="x")])
    calibration(tmp_path, x=values(16, 3, 512))
    monkeypatch.chdir(tmp_path)
    with pytest.raises((RefusedError, AssertionError), match=message):
        Compiled("host", tmp_path, path, "--quantize", "int8", "--integer-only", *flags)
    assert not list((tmp_path / "host").iterdir())
