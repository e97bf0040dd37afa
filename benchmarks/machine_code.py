"""Compiled models beside LiteRT with XNNPACK, in floats and in int8."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from . import BINARY, CACHE, ROOT, cost, litert, page, tensorflow_models

QUANTIZED = ["MobileNetV2", "ResNet50"]
THREADS = os.cpu_count() or 1


class Pool(ctypes.Structure):
    _fields_ = (("threads", ctypes.c_size_t), ("run", ctypes.c_void_p), ("context", ctypes.c_void_p))


class Compiled:
    """A `.tflite` file as machine code in this process, with the thread pool of `examples/native/pool.c`."""

    def __init__(self, model: Path, folder: Path, input: np.ndarray, output: np.ndarray) -> None:
        self.cost = cost.of_command(BINARY, "compile", model, "-o", folder / "model.o")
        sources = [ROOT / "examples/native/pool.c", folder / "model.o"]
        subprocess.run(["cc", *sources, "-shared", "-fPIC", "-fopenmp", "-lm", "-o", folder / "model.so"], check=True)
        self.library = ctypes.CDLL(str(folder / "model.so"))
        self.library.model_parallel_workspace_size.restype = ctypes.c_size_t
        size = self.library.model_parallel_workspace_size(ctypes.c_size_t(THREADS))
        self.workspace = np.zeros(size + 64, np.uint8)
        self.output = np.zeros_like(output)
        aligned = self.workspace.ctypes.data + -self.workspace.ctypes.data % 64
        tables = [(ctypes.c_void_p * 1)(array.ctypes.data) for array in (input, self.output)]
        pool = Pool(THREADS, ctypes.cast(self.library.run_on_threads, ctypes.c_void_p), None)
        self.run: Callable[[], int] = partial(self.library.model_run, *tables, ctypes.c_void_p(aligned))
        self.run_parallel: Callable[[], int] = partial(
            self.library.model_run_parallel, *tables, ctypes.c_void_p(aligned), ctypes.pointer(pool)
        )


def measure(name: str, is_quantized: bool) -> page.Row:
    source = tensorflow_models.saved(name)
    call = dict(np.load(source / "call.npz"))
    with tempfile.TemporaryDirectory(dir=CACHE) as temporary:
        folder = Path(temporary)
        model = folder / "model.tflite"
        np.save(folder / "samples.npy", call["input"][None])
        # Only the speed of 8 bits matters here, and not the accuracy of random weights.
        int8 = ["--quantize", "int8", "--calibration", str(folder / "samples.npy"), "--min-snr", "off"]
        cost.of_conversion(source / "model", model, *(int8 if is_quantized else []))
        expected = litert.Runner(model, OpResolverType.BUILTIN_REF)(call["input"]) if is_quantized else call["output"]
        compiled = Compiled(model, folder, call["input"], expected)
        if compiled.run() or not litert.agrees(compiled.output, expected):
            raise SystemExit(f"the machine code of {name} is wrong")
        ours, theirs = litert.latencies([compiled.run, partial(litert.Runner(model), call["input"])])
        (parallel,) = litert.latencies([compiled.run_parallel])
    return [f"`{name}`", "`int8`" if is_quantized else "Floats", ours, theirs, parallel, compiled.cost.seconds]


def rows() -> Iterator[page.Row]:
    for names, is_quantized in (tensorflow_models.MODELS, False), (QUANTIZED, True):
        ratios = []
        for name in names:
            row = measure(name, is_quantized)
            ratios.append(float(row[2]) / float(row[3]))
            yield row
        yield [f"**Ours over LiteRT's, mean of {len(ratios)}**", "", f"**{geometric_mean(ratios):.2f}**"]


if __name__ == "__main__":
    header = ["Model", "Type", "Latency, ms", "LiteRT's", f"Ours on {THREADS} threads", "Compiling, s"]
    page.publish("machine_code", page.table(header, rows(), labels=2))
