"""Each TensorFlow op for the Ethos-U. The ops that the summary lists for the CPU must be those that Vela leaves."""

import pytest
from harness import RefusedError
from op_cases import CASES
from quantized import INTEGER_MODES, least_decibels, quantize
from test_quantized_ops import ERRATIC, case
from vela import listed_for_cpu, vela


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_op(name, mode, tmp_path):
    path, samples, wanted = case(name, tmp_path)
    try:
        converted = quantize(path, mode, "--target", "ethos-u", **samples)
    except RefusedError as refusal:
        pytest.skip(str(refusal))
    assert least_decibels(converted, wanted, **samples) >= 15 or name in ERRATIC[mode]
    assert vela(converted.path).on_cpu == listed_for_cpu(converted.summary)
