"""Runs .tflite files on a runtime that cannot share a process with TensorFlow.

Its arguments are the runtime's module, and the name of LiteRT's op resolver. Each line of its input has the size of the
arena and the path of a file, beside which `in.npz` holds the inputs. A size of 0 asks for the least arena that will do.
It writes the outputs to `out.npz`, and answers with a line that is empty or names the error.
"""

import bisect
import importlib
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np


def loads(runtime, path, arena_size):
    """Tries in a process of its own, since TFLite Micro may abort in a small arena."""
    if not (child := os.fork()):
        try:
            os.close(2)
            runtime.Interpreter.from_file(path, arena_size=arena_size)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def on_micro(runtime, path, inputs, arena_size):
    if not arena_size:
        sizes = range(0, 1 << 27, 16)
        return [16 * bisect.bisect(sizes, False, key=lambda size: loads(runtime, path, size))]
    interpreter = runtime.Interpreter.from_file(path, arena_size=arena_size)
    for at, value in enumerate(inputs):
        interpreter.set_input(value, at)
    interpreter.invoke()
    schema = importlib.import_module("ai_edge_litert.schema_py_generated")
    count = schema.Model.GetRootAs(Path(path).read_bytes()).Subgraphs(0).OutputsLength()
    return [interpreter.get_output(at) for at in range(count)]


def on_lite(runtime, path, inputs, _):
    resolver = runtime.OpResolverType[sys.argv[2]]
    interpreter = runtime.Interpreter(model_path=path, experimental_op_resolver_type=resolver)
    details = interpreter.get_input_details()
    for at, value in enumerate(inputs):
        interpreter.resize_tensor_input(details[at]["index"], value.shape)
    interpreter.allocate_tensors()
    for at, value in enumerate(inputs):
        interpreter.set_tensor(details[at]["index"], value)
    interpreter.invoke()
    outputs = [interpreter.get_tensor(it["index"]) for it in interpreter.get_output_details()]
    return [value.astype(bytes) if value.dtype == object else value for value in outputs]


def main():
    # Kernels print too.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # An old TFLite Micro imports these for helpers that we do not call.
    sys.modules.update({f"tensorflow.python.{name}": mock.Mock() for name in ("platform", "util")})
    runtime = importlib.import_module(sys.argv[1])
    run = on_micro if "micro" in sys.argv[1] else on_lite
    for line in sys.stdin:
        arena_size, path = line.rstrip("\n").split(" ", 1)
        folder, error = Path(path).parent, ""
        try:
            np.savez(
                folder / "out.npz", *run(runtime, path, list(np.load(folder / "in.npz").values()), int(arena_size))
            )
        except (RuntimeError, ValueError) as failure:
            error = repr(failure)
        print(error, file=answers, flush=True)


if __name__ == "__main__":
    main()
