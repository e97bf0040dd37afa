"""`--target ethos-u` beside TensorFlow's converter, by what Arm's Vela makes of their int8 files.

Both converters get the same noise as samples. Vela's cycles count only what runs on the NPU.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras as keras  # TensorFlow's converter gives its best files for Keras 2.
from vela import vela

from . import cost, data, page


def transformer(tokens: int = 32, width: int = 64, blocks: int = 2) -> Any:
    keras.utils.set_random_seed(0)
    features = keras.Input((tokens, 40))
    x = keras.layers.Dense(width)(features)
    for _ in range(blocks):
        normalized = keras.layers.LayerNormalization()(x)
        x += keras.layers.MultiHeadAttention(4, width // 4)(normalized, normalized)
        hidden = keras.layers.Dense(2 * width, "gelu")(keras.layers.LayerNormalization()(x))
        x += keras.layers.Dense(width)(hidden)
    pooled = keras.layers.GlobalAveragePooling1D()(keras.layers.LayerNormalization()(x))
    return keras.Model(features, keras.layers.Dense(12)(pooled))


def compare(name: str, network: Any, folder: Path) -> page.Row:
    shape = [1, *network.inputs[0].shape[1:]]
    signature = tf.function(lambda x: network(x), input_signature=[tf.TensorSpec(shape, name="x")])
    tf.saved_model.save(network, folder / "model", signatures=signature)
    samples = np.random.default_rng(0).uniform(0, 1, (64, *shape)).astype(np.float32)
    np.savez(folder / "samples.npz", x=samples)

    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "model"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (folder / "theirs.tflite").write_bytes(converter.convert())
    int8 = ["--quantize", "int8", "--calibration", str(folder / "samples.npz"), "--io-type", "int8"]
    cost.of_conversion(folder / "model", folder / "ours.tflite", *int8, "--target", "ethos-u")

    ours, theirs = (vela(folder / f"{whose}.tflite") for whose in ("ours", "theirs"))
    return [name, ours.on_cpu.total(), theirs.on_cpu.total(), ours.cycles, theirs.cycles]


def rows() -> Iterator[page.Row]:
    networks = {name: keras.models.load_model(data.mlperf_tiny(name)[0], compile=False) for name in data.MLPERF_TINY}
    for name, network in (networks | {"A transformer of two blocks": transformer()}).items():
        with tempfile.TemporaryDirectory() as folder:
            yield compare(name, network, Path(folder))


if __name__ == "__main__":
    header = ["Model", "Operators on the CPU", "TensorFlow's", "Cycles", "TensorFlow's"]
    page.publish("ethos_u", page.table(header, rows()))
