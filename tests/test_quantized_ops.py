"""Each TensorFlow op in integers: LiteRT computes it, and our interpreter equals LiteRT's reference kernels."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import run, values
from op_cases import CASES
from quantized import INTEGER_MODES, is_exact, least_decibels, quantize, reference_kernels, results

LEAST_DECIBELS = {"int8": 20, "int16x8": 40}
# One step in an input can change these results by any amount, so they only have to run.
ERRATIC = {"int16x8": {"classify", "detections_per_class", "div_no_nan", "xlogy"}}
ERRATIC["int8"] = ERRATIC["int16x8"] | {"argmax", "bincount", "detections", "gather_nd_per_row", "greater", "logic"}
ERRATIC["int8"] |= {"greater_equal", "in_top_k", "reverse_sequence", "sequence_mask", "sort", "top_k", "where"}
ERRATIC["int8"] |= {"batch_norm_of_batch", "lgamma", "phase"}
# One small output of each has under 10 dB unless layers are raised, beside large ones that are good.
RUINED = {("bessel", "int8"), ("truncate", "int8")}


def case(name, folder):
    function, shapes = CASES[name]
    specs = [tf.TensorSpec([2, *shape[1:]], name=f"x{at}") for at, shape in enumerate(shapes)]
    samples = {it.name: values(8, *it.shape, seed=at) for at, it in enumerate(specs)}
    path = save(folder, lambda *x: {f"y{at}": y for at, y in enumerate(tf.nest.flatten(function(*x)))}, specs)
    calls = zip(*samples.values(), strict=True)
    return path, samples, [y.numpy() for x in calls for y in tf.nest.flatten(function(*map(tf.constant, x)))]


@pytest.mark.parametrize("name", CASES)
def test_op(name, tmp_path):
    path, samples, wanted = case(name, tmp_path)
    for mode in INTEGER_MODES:
        if is_ruined := (name, mode) in RUINED:
            assert "raised to float32" in quantize(path, mode, **samples).summary
        converted = quantize(path, mode, *["--min-snr", "off"] * (is_ruined or name in ERRATIC[mode]), **samples)
        found = least_decibels(converted, wanted, **samples)
        assert found >= LEAST_DECIBELS[mode] or name in ERRATIC[mode], mode
        if is_exact(converted):
            check_bits(tmp_path, converted, {key: array[0] for key, array in samples.items()})


def check_bits(folder, converted, inputs):
    theirs = results(reference_kernels(converted), **{key: array[None] for key, array in inputs.items()})
    for (_, ours), wanted in zip(sorted(run(folder, converted.path, **inputs).items()), theirs, strict=True):
        np.testing.assert_array_equal(ours, wanted)
