"""Times a compiled ResNet-50 on one thread and on the pool of `examples/native/pool.c`.

Run it from the repository's root with the Python of `.venv`, after a release build with the feature `native`.
"""

import ctypes
import os
import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import keras
import numpy as np

RUNS = 50
THREADS = os.cpu_count() or 1


class Pool(ctypes.Structure):
    _fields_ = (("threads", ctypes.c_size_t), ("run", ctypes.c_void_p), ("context", ctypes.c_void_p))


def build(folder: Path) -> ctypes.CDLL:
    image = keras.Input((224, 224, 3), name="image")
    keras.applications.ResNet50(weights=None, input_tensor=image).export(folder / "model", verbose=False)
    flags = ["-o", str(folder / "model.o"), "--input-shape", "image=1,224,224,3"]
    subprocess.check_output(["target/release/tensorkiln", "compile", folder / "model", *flags])
    flags = ["-shared", "-fPIC", "-fopenmp", "-O2", "-lm", "-o", str(folder / "model.so")]
    subprocess.check_output(["cc", "examples/native/pool.c", folder / "model.o", *flags])
    return ctypes.CDLL(str(folder / "model.so"))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        library = build(Path(folder))
    image = np.random.default_rng(0).normal(size=(224, 224, 3)).astype(np.float32)
    scores = np.zeros(1000, np.float32)
    workspace = np.zeros(library.model_parallel_workspace_size(ctypes.c_size_t(THREADS)) + 64, np.uint8)
    tables = [(ctypes.c_void_p * 1)(tensor.ctypes.data) for tensor in (image, scores)]
    arguments = [*tables, ctypes.c_void_p(workspace.ctypes.data + -workspace.ctypes.data % 64)]
    pool = ctypes.pointer(Pool(THREADS, ctypes.cast(library.run_on_threads, ctypes.c_void_p), None))
    calls = [partial(library.model_run, *arguments), partial(library.model_run_parallel, *arguments, pool)]
    if any(call() for call in calls):
        raise SystemExit("the compiled model has failed")
    alone, shared = (1e3 * min(timeit.repeat(call, number=1, repeat=RUNS)) for call in calls)
    print(f"1 thread: {alone:.1f} ms; {THREADS} threads: {shared:.1f} ms; {alone / shared:.2f} times as fast")


if __name__ == "__main__":
    main()
