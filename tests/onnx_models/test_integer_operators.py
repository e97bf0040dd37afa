"""The quantized operators of ONNX Runtime that the small networks do not lead to."""

import numpy as np
import pytest
from graphs import Stored as S
from graphs import check, f32, node, on_litert, on_onnx_runtime, save
from harness import Converted, run
from harness import values as v


def codes(*shape, seed=0, dtype=np.uint8):
    return (v(*shape, seed=seed) * 40 + (128 if dtype == np.uint8 else 0)).clip(-127, 255).astype(dtype)


def grid(scale, zero_point, dtype=np.uint8):
    return S(f32(scale)[0]), S(np.array(zero_point, dtype))


def microsoft(op, *operands, **settings):
    return node(f"com.microsoft.{op}", *operands, **settings)


X, WEIGHTS = codes(2, 5, 16), codes(16, 48, dtype=np.int8)
(SCALE, ZERO), (STEP, MIDDLE) = grid(0.02, 120), grid(0.004, 0, np.int8)
TO_FLOATS = [
    microsoft("QAttention", X, S(WEIGHTS), S(v(48)), SCALE, STEP, np.int32([3, 5]), ZERO, MIDDLE, num_heads=2),
    microsoft(
        "QAttention", X, S(WEIGHTS), S(v(48)), SCALE, S(np.abs(v(48)) / 200), None, ZERO, num_heads=4, unidirectional=1
    ),
    microsoft("MatMulIntegerToFloat", X, S(WEIGHTS), SCALE, S(np.abs(v(48))), ZERO, None, S(v(48))),
    microsoft("QGemm", X[0], SCALE, ZERO, S(WEIGHTS), STEP, MIDDLE, S(v(48, dtype=np.int32) * 500), alpha=0.5),
    microsoft(
        "MatMulNBits",
        v(3, 40),
        S(codes(6, 3, 8)),
        S(v(18)),
        S(codes(12)),
        None,
        S(v(6)),
        K=40,
        N=6,
        bits=4,
        block_size=16,
    ),
    microsoft("MatMulNBits", v(3, 64), S(codes(6, 2, 32)), S(v(6, 2)), K=64, N=6, bits=8, block_size=32),
    microsoft("MatMulNBits", v(3, 32), S(codes(6, 2, 8)), S(v(12)), S(v(12) + 8), K=32, N=6, bits=4, block_size=16),
    microsoft("GatherBlockQuantized", S(codes(9, 16)), np.int64([[8, 0]]), S(v(9, 2)), block_size=16, bits=4),
]
TO_INTEGERS = [
    microsoft("QLinearSoftmax", X, SCALE, ZERO, *grid(1 / 256, 0), axis=1),
    microsoft("QLinearWhere", v(2, 5, 1) > 0, X, SCALE, ZERO, codes(16), *grid(0.03, 99), *grid(0.025, 110)),
    microsoft("QLinearGlobalAveragePool", X[None], SCALE, ZERO, *grid(0.01, 100), channels_last=1),
    node("QLinearMatMul", X, SCALE, ZERO, codes(2, 16, 3), *grid(0.01, 130), *grid(0.03, 128)),
]
# `node` takes this keyword for the opset of the model.
TO_INTEGERS[0].attributes["opset"] = 13


@pytest.mark.parametrize("case", TO_FLOATS, ids=str)
def test_with_a_result_of_floats(tmp_path, case):
    check(tmp_path, case.model(), case.inputs)


@pytest.mark.parametrize("case", TO_INTEGERS, ids=str)
def test_with_a_result_of_integers(tmp_path, case):
    path = save(tmp_path, case.model())
    [wanted] = on_onnx_runtime(path, *case.inputs)
    converted = [on_litert(interpreter, case.inputs)[0] for interpreter in Converted(path).interpreters()]
    for found in [run(tmp_path, path, *case.inputs)["y0"], *converted]:
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found.astype(int), wanted, atol=1)
