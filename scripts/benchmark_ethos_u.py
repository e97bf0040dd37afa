"""Compares `--target ethos-u` with TensorFlow's converter, by what Arm's Vela makes of their int8 files.

    .venv/bin/python scripts/benchmark_ethos_u.py [SAVED_MODEL_OR_H5...]

It takes a small transformer and the given models, which have one input. Both converters get the same noise as samples.
Vela compiles for an Ethos-U55 with 128 multipliers. Its cycles count only what runs on the NPU.
"""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests"))
binary = importlib.import_module("harness").BINARY
vela = importlib.import_module("vela").vela
# TensorFlow's converter gives its best files for Keras 2.
keras = importlib.import_module("tf_keras")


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


def compare(name: str, network: Any, folder: Path) -> None:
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
    flags = ["--quantize", "int8", "--calibration", "samples.npz", "--io-type", "int8", "--target", "ethos-u"]
    subprocess.run([binary, "convert", "model", "-o", "ours.tflite", *flags], cwd=folder, check=True, stdout=sys.stderr)

    ours, theirs = (vela(folder / f"{whose}.tflite") for whose in ("ours", "theirs"))
    print(f"| {name} | {ours.on_cpu.total()} | {theirs.on_cpu.total()} | {ours.cycles:,} | {theirs.cycles:,} |")


def main() -> None:
    print("| Model | Ops on the CPU | TensorFlow's | Cycles | TensorFlow's |\n|---|--:|--:|--:|--:|")
    networks = {Path(path).stem: keras.models.load_model(path, compile=False) for path in sys.argv[1:]}
    for name, network in (networks | {"transformer": transformer()}).items():
        with tempfile.TemporaryDirectory() as folder:
            compare(name, network, Path(folder))


if __name__ == "__main__":
    main()
