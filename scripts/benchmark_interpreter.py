"""Times the interpreter beside LiteRT with XNNPACK, each on one thread.

Run it from the repository's root with the Python of `.venv`, which `scripts/test` sets up.
"""

import os
import subprocess
import tempfile
import timeit
from pathlib import Path

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

RUNS = 50


def cargo(*arguments: str | Path) -> str:
    one_thread = {**os.environ, "RAYON_NUM_THREADS": "1"}
    return subprocess.run(
        ["cargo", "-q", *arguments], env=one_thread, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def measure(name: str, folder: Path) -> tuple[float, float]:
    """The least latencies in milliseconds of our interpreter on the SavedModel, and of LiteRT on its conversion."""
    saved, converted, inputs = folder / name, folder / f"{name}.tflite", folder / "inputs.npz"
    getattr(keras.applications, name)(weights=None).export(saved, verbose=False)
    image = np.random.default_rng(0).normal(size=(1, 224, 224, 3)).astype(np.float32)
    np.savez(inputs, image)
    cargo("run", "--release", "--", "convert", saved, "-o", converted)
    ours = float(cargo("bench", "--package", "tensorkiln", "--bench", "interpreter", "--", saved, inputs))

    litert = Interpreter(model_path=str(converted), num_threads=1)
    litert.allocate_tensors()
    litert.set_tensor(litert.get_input_details()[0]["index"], image)
    return ours, 1e3 * min(timeit.repeat(litert.invoke, number=1, repeat=RUNS))


def main() -> None:
    print("| Model | Interpreter, ms | LiteRT, ms | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name in ["ResNet50", "MobileNetV2"]:
            ours, theirs = measure(name, Path(folder))
            print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
