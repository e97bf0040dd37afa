"""Builds and exports networks with Keras 2 and 3."""

import keras
import numpy as np
import pytest
import tf_keras
from graphs import check_saved_model
from harness import values

BOTH = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])


def randomize(model):
    """Gives every weight a random value, since a fresh batch norm does next to nothing."""
    for seed, weight in enumerate(model.weights):
        if "float" in str(weight.dtype):
            random = values(*weight.shape, seed=seed) * 0.3
            weight.assign(np.abs(random) + 0.5 if "variance" in weight.name else random)


def export_layers(folder, k, shape, build):
    x = k.Input(shape, name="x")
    model = k.Model(x, build(k.layers, x))
    randomize(model)
    if k is keras:
        model.export(folder / "model", verbose=False)
    else:
        model.save(folder / "model")
    return folder / "model"


def check_layers(folder, k, shape, build, sizes=None, flags=()):
    batches = [{"x": values(*size)} for size in sizes or [(1, *shape), (3, *shape)]]
    return check_saved_model(export_layers(folder, k, shape, build), batches, *flags)
