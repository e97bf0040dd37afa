"""The same small network from each TensorFlow and JAX front end, through each command and output."""

import sys

import keras
import numpy as np
import tensorflow as tf
import tensorkiln as package
from graphs import save
from harness import assert_close, values
from tensorkiln.__main__ import main


def test_a_model_whose_outputs_do_not_start_at_0_can_be_called(tmp_path):
    path = save(tmp_path, lambda x: (x + 1, x * 2), [tf.TensorSpec([3], name="x")])
    assert_close(package.convert(path, outputs="output_1")(values(3)), values(3) * 2)


def test_each_command_of_the_package_takes_a_keras_file(tmp_path, monkeypatch):
    def command(line):
        monkeypatch.setattr(sys, "argv", ["tensorkiln", *line.split()])
        return main()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model.save("model.keras")
    np.savez("in.npz", values(2, 4))
    assert command("convert -o model.tflite model.keras") == 0
    assert_close(package.Model.load("model.tflite")(values(2, 4)), model(values(2, 4)))
    assert command("run model.keras --input in.npz -o out.npz") == 0
    assert_close(np.load("out.npz")["output_0"], model(values(2, 4)))
    assert command("inspect model.keras") == 0
    assert command("opt -o ./model.keras model.keras") == 1
    assert keras.models.load_model("model.keras").count_params() == model.count_params()
