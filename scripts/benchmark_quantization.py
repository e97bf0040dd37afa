"""Quantizes SavedModels with Tensorkiln and with TensorFlow, and prints each one's time and noise.

Each argument is a folder that `accept build` prints. Samples imitate the model's first recorded call:
100 to calibrate, and 20 others to measure the signal-to-noise ratio on LiteRT.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

BINARY = Path(__file__).parent.parent / "target/release/tensorkiln"
MODES = ["float16", "dynamic-int8", "weight-int8", "weight-int4", "int8", "int16x8"]
Arrays = dict[str, np.ndarray]
Side = Callable[[Path, Path, str, Path], float]

# In a process of its own, since the converter can abort.
REFERENCE = """
import sys, time, numpy as np, tensorflow as tf
model, output, mode, samples = sys.argv[1:]
start, sets, arrays = time.perf_counter(), tf.lite.OpsSet, dict(np.load(samples))
converter = tf.lite.TFLiteConverter.from_saved_model(model)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.target_spec.supported_types = [tf.float16] if mode == "float16" else []
if mode.startswith("int"):
    converter.representative_dataset = lambda: (dict(zip(arrays, it)) for it in zip(*arrays.values()))
    wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS_INT8 if mode == "int8" else wide]
open(output, "wb").write(converter.convert())
print(time.perf_counter() - start)
"""


def imitate(call: Arrays, count: int, seed: int) -> Arrays:
    """Draws each element from those of the call. A mask stays as it is."""
    draw = np.random.default_rng(seed).choice
    return {
        name: np.stack([array] * count) if "mask" in name else draw(array.ravel(), (count, *array.shape))
        for name, array in call.items()
    }


def results(model: Path, samples: Arrays) -> np.ndarray:
    interpreter = Interpreter(model_path=str(model))
    runner, found = interpreter.get_signature_runner(), []
    for sample in zip(*samples.values(), strict=True):
        found += [it.ravel() for _, it in sorted(runner(**dict(zip(samples, sample, strict=True))).items())]
        interpreter.reset_all_variables()
    return np.concatenate(found).astype(np.float64)


def ours(model: Path, output: Path, mode: str, samples: Path) -> float:
    flags = ["--quantize", mode] + (
        ["--calibration", str(samples), "--min-snr", "off"] if mode.startswith("int") else []
    )
    start = time.perf_counter()
    subprocess.run([str(BINARY), "convert", str(model), "-o", str(output), *flags], check=True, capture_output=True)
    return time.perf_counter() - start


def theirs(model: Path, output: Path, mode: str, samples: Path) -> float:
    command = [sys.executable, "-c", REFERENCE, str(model), str(output), mode, str(samples)]
    return float(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])


def measure(case: Path, modes: list[str], sides: Sequence[Side], work: Path) -> None:
    call = np.load(case / "calls.npy", allow_pickle=True)[0]["inputs"]
    model, output, samples, unseen = case / "model", work / "model.tflite", work / "samples.npz", imitate(call, 20, 1)
    np.savez(samples, allow_pickle=False, **imitate(call, 100, 0))
    subprocess.run([str(BINARY), "convert", str(model), "-o", str(output)], check=True, capture_output=True)
    exact = results(output, unseen)
    for mode in modes:
        cells = []
        for side in sides:
            if side is theirs and mode.startswith("weight"):
                cells.append("no such mode | ")
                continue
            try:
                seconds = side(model, output, mode, samples)
                noise = np.square(results(output, unseen) - exact).sum()
                cells.append(f"{10 * np.log10(np.square(exact).sum() / noise):.1f} | {seconds:.2f}")
            except (subprocess.CalledProcessError, RuntimeError):
                cells.append("fails | ")
        print(f"| `{case.name}` | {mode} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--mode", action="append", choices=MODES)
    parser.add_argument("--only", choices=["ours", "theirs"])
    options = parser.parse_args()
    sides = [side for side in (ours, theirs) if options.only in (None, side.__name__)]
    for case in options.cases:
        with tempfile.TemporaryDirectory() as work:
            measure(case, options.mode or MODES, sides, Path(work))


if __name__ == "__main__":
    main()
