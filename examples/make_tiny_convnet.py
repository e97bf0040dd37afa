"""Writes the SavedModel in examples/tiny_convnet. Its weights are random."""

from pathlib import Path

import keras
from keras import layers


def tiny_convnet() -> keras.Model:
    image = keras.Input((28, 28, 1), name="image")
    x = layers.Conv2D(8, 3, strides=2, padding="same", use_bias=False)(image)
    x = layers.ReLU(6)(layers.BatchNormalization()(x))
    x = layers.DepthwiseConv2D(3, activation="hard_swish")(x)
    x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(image, {"scores": layers.Dense(10, activation="softmax")(x)})


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    tiny_convnet().export(Path(__file__).parent / "tiny_convnet", verbose=False)
