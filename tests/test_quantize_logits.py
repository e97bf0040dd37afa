"""Language models: tied embeddings, and logits whose noise counts as a rise in perplexity."""

import re

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import RefusedError, values
from quantized import least_decibels, quantize, results

IDS = tf.TensorSpec([1, 32], tf.int32, "x")
TEXTS, UNSEEN_TEXTS = np.split(np.random.default_rng(0).integers(0, 5000, (40, 1, 32), np.int32), [32])


def language_model(offset, looked_up=5000):
    """Like GPT-2, it has a tied table, and a few vast channels that give all logits of a row one offset."""
    table = values(5000, 64) / 4
    table[:, :2] = table[:, :2] / 50 - 0.3
    hidden = values(64, 64, seed=1) / 3
    bias = np.float32([offset] * 2 + [0] * 62)

    def function(x):
        states = tf.gather(table[:looked_up], x % looked_up) @ hidden + bias
        return tf.matmul(states, table, transpose_b=True)

    return function


def divergence(converted, function):
    found = np.float64(results(converted.interpreters()[0], x=UNSEEN_TEXTS))
    right, found = (tf.nn.log_softmax(it).numpy() for it in (np.float64([function(x) for x in UNSEEN_TEXTS]), found))
    return (np.exp(right) * (right - found)).sum(-1).mean()


def test_a_tied_table_is_rounded_against_the_samples_and_stored_once(tmp_path):
    function = language_model(offset=12)
    path = save(tmp_path, function, [IDS])
    nearest, fitted = (quantize(path, "weight-int4", **it) for it in ({}, {"x": TEXTS}))
    assert divergence(fitted, function) < divergence(nearest, function) / 2
    assert len(fitted.content) < 1.05 * len(nearest.content) < 5000 * 64
    factor = re.search(r"tokens +about ([\d.]+) times the perplexity of the source on \d+ samples\n", fitted.summary)
    assert float(factor[1]) == pytest.approx(np.exp(divergence(fitted, function)), abs=0.02)


def test_an_offset_of_the_logits_does_not_hide_their_ruin(tmp_path):
    function = language_model(offset=1000)
    path = save(tmp_path, function, [IDS])
    with pytest.raises(RefusedError, match=r"(?s)ruins the model.*times the perplexity on"):
        quantize(path, "dynamic-int8", x=TEXTS)
    unchecked = quantize(path, "dynamic-int8", "--min-snr", "off", x=TEXTS)
    assert least_decibels(unchecked, [function(x).numpy() for x in UNSEEN_TEXTS], x=UNSEEN_TEXTS) > 25
    assert divergence(unchecked, function) > np.log(2)


def test_int8_raises_layers_for_the_perplexity(tmp_path):
    def function(x):
        return language_model(offset=0)(x) + np.full(5000, 600, "f")

    path = save(tmp_path, function, [IDS])
    unraised = quantize(path, "int8", "--min-snr", "20", x=TEXTS)
    assert divergence(quantize(path, "int8", x=TEXTS), function) < 0.07
    assert divergence(unraised, function) > 0.1


def test_a_wide_output_is_no_logits_without_a_table_of_its_width(tmp_path):
    path = save(tmp_path, language_model(offset=1000, looked_up=4500), [IDS])
    assert "perplexity" not in quantize(path, "dynamic-int8", x=TEXTS).summary
