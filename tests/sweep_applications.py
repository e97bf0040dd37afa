"""The smallest member of each `keras.applications` family, with random weights."""

import keras
import numpy as np
import pytest
from graphs import check_saved_model
from harness import values

NAMES = [
    *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2", "InceptionV3"),
    *("MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50", "ResNet50V2", "VGG16", "VGG19"),
    "Xception",
]
SHAPE = (96, 96, 3)


def settle(model):
    """Gives each batch norm the statistics of its input. Otherwise the signal dies out, and any result matches."""
    for seed, weight in enumerate(model.weights):
        if weight.ndim == 1 and "variance" not in weight.name:
            weight.assign(weight + values(*weight.shape, seed=seed) * 0.05)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(values(8, *SHAPE, seed=1) * 50, training=True)


@pytest.mark.parametrize("name", NAMES)
def test_family(name, tmp_path):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=SHAPE, classifier_activation=None)
    settle(model)
    x = values(2, *SHAPE) * 50
    first, second = np.asarray(model(x))
    assert np.abs(first - second).max() > 0.01 * np.abs(first).max()
    model.export(
        tmp_path / "model", verbose=False, input_signature=[keras.InputSpec("float32", (None, *SHAPE), name="x")]
    )
    check_saved_model(tmp_path / "model", [{"x": x}, {"x": x[:1]}], atol=1e-3)
