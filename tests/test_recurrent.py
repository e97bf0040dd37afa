"""Recurrent layers as loops, fused and unrolled."""

import flax.linen as nn
import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import check_saved_model
from harness import Converted, assert_close, values
from networks import BOTH, check_layers, export_layers

LAYERS = {
    "lstm": lambda layers, x: layers.LSTM(5)(x),
    "lstm_states": lambda layers, x: layers.LSTM(5, return_sequences=True, return_state=True)(x),
    "lstm_initial_state": lambda layers, x: layers.LSTM(3)(x, initial_state=[x[:, 0], x[:, -1]]),
    "lstm_backwards": lambda layers, x: layers.LSTM(5, go_backwards=True, return_sequences=True)(x),
    "lstm_hard_sigmoid": lambda layers, x: layers.LSTM(5, recurrent_activation="hard_sigmoid")(x),
    "gru": lambda layers, x: layers.GRU(5, return_sequences=True)(x),
    "gru_reset_first": lambda layers, x: layers.GRU(5, reset_after=False)(x),
    "simple": lambda layers, x: layers.SimpleRNN(5, return_sequences=True)(x),
    "cells": lambda layers, x: layers.RNN([layers.GRUCell(4), layers.LSTMCell(2)])(x),
    "lstm_sequences": lambda layers, x: layers.LSTM(5, return_sequences=True)(x),
    "both_ways": lambda layers, x: layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x),
    "masked": lambda layers, x: layers.Bidirectional(layers.GRU(4, return_sequences=True))(masked(layers, x)),
    "masked_lstm": lambda layers, x: layers.LSTM(4)(masked(layers, x)),
    "convolutional": lambda layers, x: layers.ConvLSTM2D(2, 2, padding="same")(layers.Reshape((-1, 3, 1, 1))(x)),
}


def masked(layers, x):
    return layers.Masking()(layers.ReLU()(x))


@BOTH
@pytest.mark.parametrize("name", LAYERS)
def test_any_batch_and_length(k, name, tmp_path):
    check_layers(tmp_path, k, (None, 3), LAYERS[name], [(2, 9, 3), (2, 9, 3), (1, 1, 3), (3, 4, 3)])


@BOTH
@pytest.mark.parametrize("name", ["lstm_states", "masked"])
def test_unrolled(k, name, tmp_path):
    converted = check_layers(tmp_path, k, (6, 3), LAYERS[name], flags=["--rnn", "unrolled"])
    assert "WHILE" not in converted.ops


@BOTH
def test_rows_of_six_axes(k, tmp_path):
    def build(layers, x):
        return layers.ConvLSTM3D(2, 2, return_sequences=True)(x)

    check_layers(tmp_path, k, (2, 3, 3, 3, 1), build)


def check_fused(converted, x, expected, count=1):
    assert (converted.ops["UNIDIRECTIONAL_SEQUENCE_LSTM"], converted.ops["WHILE"]) == (count, 0)
    assert "reset" in converted.summary
    for interpreter in converted.interpreters():
        interpreter.allocate_tensors()
        for _ in range(2):
            interpreter.reset_all_variables()
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
            interpreter.invoke()
            assert_close(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), expected)


@BOTH
@pytest.mark.parametrize("name, count", [("lstm", 1), ("lstm_sequences", 1), ("lstm_backwards", 1), ("both_ways", 2)])
def test_fused(k, name, count, tmp_path):
    path, x = export_layers(tmp_path, k, (6, 3), LAYERS[name]), values(2, 6, 3)
    loaded = tf.saved_model.load(str(path))
    (expected,) = loaded.signatures["serving_default"](x=tf.constant(x)).values()
    check_fused(Converted(path, "--rnn", "fused", "--input-shape", "x=2,6,3"), x, expected, count)


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.OptimizedLSTMCell])
def test_flax_is_fused(cell, tmp_path):
    module, x = nn.RNN(cell(5)), values(2, 6, 3)
    leaves, tree = jax.tree.flatten(module.init(jax.random.key(0), x))
    weights = tree.unflatten([values(*leaf.shape, seed=seed) * 0.5 for seed, leaf in enumerate(leaves)])
    function = jax.jit(lambda x: module.apply(weights, x))
    path = tmp_path / "lstm.mlirbc"
    path.write_bytes(jax.export.export(function)(x).mlir_module_serialized)
    check_fused(Converted(path, "--rnn", "fused"), x, np.asarray(function(x)))


@BOTH
@pytest.mark.parametrize("name", ["lstm_initial_state", "lstm_hard_sigmoid", "masked_lstm", "gru"])
def test_what_the_fused_op_cannot_do_stays_a_loop(k, name, tmp_path):
    flags = ["--rnn", "fused", "--input-shape", "x=2,6,3"]
    converted = check_layers(tmp_path, k, (6, 3), LAYERS[name], [(2, 6, 3)] * 2, flags)
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" not in converted.ops


def test_a_stateful_layer_remembers(tmp_path):
    x = keras.Input((4, 3), batch_size=2, name="x")
    keras.Model(x, keras.layers.LSTM(5, stateful=True)(x)).export(tmp_path / "model", verbose=False)
    check_saved_model(tmp_path / "model", [{"x": values(2, 4, 3)}] * 3)
