"""The estimate of the arena for each TensorFlow op, against the least in which TFLite Micro loads the file."""

import pytest
from harness import Converted, RefusedError
from op_cases import CASES
from quantized import quantize
from runtimes import Runtime
from test_quantized_ops import case
from test_targets import arena


@pytest.fixture(scope="module")
def runtimes():
    with Runtime("micro") as oldest, Runtime("micro@2026-10") as newest:
        yield oldest, newest


@pytest.mark.parametrize("name", CASES)
def test_op(name, tmp_path, runtimes):
    path, samples, _ = case(name, tmp_path)
    for mode in (None, "int8", "int16x8"):
        try:
            flags = ["--target", "micro"]
            converted = quantize(path, mode, *flags, "--min-snr", "off", **samples) if mode else Converted(path, *flags)
        except RefusedError as refusal:
            pytest.skip(str(refusal))
        least = max(runtime.least_arena(converted.path) for runtime in runtimes)
        assert least <= arena(converted) <= 1.15 * least, mode
