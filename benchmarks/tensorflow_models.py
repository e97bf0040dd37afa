"""Keras applications and Hugging Face models as SavedModels, each with a batch size of 1."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import CACHE

# The object that owns the weights, its function of one tensor, and an input for that.
Built = tuple[Any, Callable[[Any], Any], np.ndarray]


def application(name: str) -> Built:
    """Its weights are random, since time and size do not depend on them."""
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=(224, 224, 3), classifier_activation=None)
    images = np.random.default_rng(0).uniform(0, 255, (4, 224, 224, 3)).astype(np.float32)
    # With their first statistics the norms would let the signal die out, and any file would seem right.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    return model, lambda image: model(image, training=False), images[:1]


def hub(name: str, shape: tuple[int, ...]) -> Built:
    """The encoder of a pretrained model. One with two axes takes tokens."""
    import transformers

    model = transformers.TFAutoModel.from_pretrained(name)
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    random = np.random.default_rng(0)
    array = random.integers(1000, 2000, shape, np.int32) if len(shape) == 2 else random.standard_normal(shape, "f")
    return encoder, lambda tensor: encoder(tensor)[0], array


MODELS: dict[str, Callable[[], Built]] = {
    **{
        name: partial(application, name)
        for name in ["MobileNetV2", "MobileNetV3Large", "EfficientNetB0", "ResNet50", "DenseNet121", "ConvNeXtTiny"]
    },
    **{
        name: partial(hub, name, shape)
        for name, shape in {
            "sentence-transformers/all-MiniLM-L6-v2": (1, 128),
            "google-bert/bert-base-uncased": (1, 128),
            "google/vit-base-patch16-224": (1, 3, 224, 224),
            "openai/whisper-tiny": (1, 80, 3000),
        }.items()
    },
}


def saved(name: str) -> Path:
    """A folder with the SavedModel `model`, and `call.npz` with an input and TensorFlow's output for it."""
    folder = CACHE / "savedmodels" / name
    if not (folder / "call.npz").exists():
        import tensorflow as tf

        model, function, array = MODELS[name]()
        signature = tf.function(function, input_signature=[tf.TensorSpec(array.shape, array.dtype, "input")])
        # Only the weights are tracked, so that the file holds none of Keras's functions for single layers.
        module = tf.Module()
        module.weights = [getattr(weight, "_value", weight) for weight in model.variables]
        tf.saved_model.save(module, folder / "model", signatures=signature)
        np.savez(folder / "call.npz", input=array, output=function(array))
    return folder
