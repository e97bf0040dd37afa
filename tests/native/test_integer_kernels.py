"""Each integer kernel gives the bits of LiteRT's reference kernels, on every instruction set."""

import os
import zlib

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hand_made import File
from targets import RUNNABLE, Compiled
from test_reference_kernels import CASES, Draw

VARIANTS = int(os.environ.get("NATIVE_VARIANTS", 3))
EVERYWHERE = "NATIVE_EVERYWHERE" in os.environ
# The kernels that each instruction set has code of its own for.
TUNED = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "ADD", "TANH"]
ONE_PER_MICROKERNEL = ["sse2", "avx2", "avx-vnni", "avx512", "neon", "neon-dot", "armv7", "wasm", "m3", "m4", "m55"]
BOARD_BYTES = 400_000


def targets_of(name, dtype):
    if EVERYWHERE:
        return RUNNABLE
    elsewhere = RUNNABLE[zlib.crc32(f"{name} {dtype}".encode()) % len(RUNNABLE)]
    return dict.fromkeys(["host", elsewhere, *(ONE_PER_MICROKERNEL if name in TUNED and dtype == "int8" else [])])


@pytest.mark.parametrize(("name", "dtype", "target"), [(*case, it) for case in CASES for it in targets_of(*case)])
def test_kernel(name, dtype, target, tmp_path):
    draw = Draw(f"{name} on {target}", dtype)
    while True:
        file = File()
        for _ in range(VARIANTS):
            CASES[name, dtype](file, draw, name)
        if not target.startswith("m") or 4 * sum(x.nbytes for x in file.inputs) < BOARD_BYTES:
            break
    path = file.write(tmp_path / "model.tflite")
    litert = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    # The second call starts from the state that the first leaves, if the op has one.
    calls = Compiled(target, tmp_path, path).run(file.inputs, file.inputs)
    litert.allocate_tensors()
    for found in calls:
        for detail, x in zip(litert.get_input_details(), file.inputs, strict=True):
            litert.set_tensor(detail["index"], x)
        litert.invoke()
        for op, ours, detail in zip(file.ops, found, litert.get_output_details(), strict=True):
            theirs = litert.get_tensor(detail["index"])
            # The hybrid kernels scale their sums in floats, each in an order of its own.
            tolerance = 1e-5 * np.abs(theirs).max() if dtype == "float32" else 0
            np.testing.assert_allclose(ours.astype(float), theirs, rtol=0, atol=tolerance, err_msg=op)
