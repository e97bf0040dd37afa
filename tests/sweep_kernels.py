"""Holds the table of kernels to every runtime at hand. A file must be right on each release that it claims to run
on, and on each target that it was fitted to."""

import contextlib

import op_cases
import pytest
from harness import RefusedError, values
from kernel_cases import CASES, MODES, WITH_WEIGHTS, Case, claimed_runtime
from quantized import INTEGER_MODES
from runtimes import PACKAGES, FailedError, Runtime

NEWEST = "litert@2.21"


@pytest.fixture(scope="module")
def runtimes():
    """By target: its oldest runtime, with and without XNNPACK where it has that."""
    with contextlib.ExitStack() as stack:
        yield {
            target: [stack.enter_context(Runtime(target, xnnpack)) for xnnpack in {False, "litert" in target}]
            for target in PACKAGES
        }


def outcomes(case, mode, runtimes):
    """For each file and runtime: what they are, and the decibels or the error."""

    def on(target, converted, how):
        for number, runtime in enumerate(runtimes[target]):
            try:
                outcome = round(float(case.decibels(runtime.run(converted.path, case.inputs))), 1)
            except FailedError as error:
                outcome = str(error).strip()
            yield f"{how} {target}{' with XNNPACK' * number}", outcome

    converted = case.quantized(mode, "--min-snr", "off")
    for target in PACKAGES:
        if "litert" in target and tuple(map(int, target[7:].split("."))) >= claimed_runtime(converted):
            yield from on(target, converted, "claimed")
    for target in PACKAGES.keys() - {NEWEST}:
        try:
            yield from on(target, case.quantized(mode, "--min-snr", "off", "--target", target), "fitted to")
        except RefusedError as refusal:
            assert "does not fit the target" in str(refusal)


def check(found, least):
    failed = [where for where, outcome in found.items() if isinstance(outcome, str) or not outcome >= least]
    assert not failed, f"under {least:.0f} dB: " + "; ".join(f"{where}: {found[where]}" for where in failed)


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in CASES for mode in MODES if mode in INTEGER_MODES or name in WITH_WEIGHTS],
)
def test_at_a_realistic_size(name, mode, tmp_path, runtimes):
    check(dict(outcomes(Case.named(tmp_path, name), mode, runtimes)), MODES[mode][1])


@pytest.mark.parametrize("mode", INTEGER_MODES)
@pytest.mark.parametrize("name", op_cases.CASES)
def test_each_op_is_as_good_everywhere_as_on_the_newest(name, mode, tmp_path, runtimes):
    function, shapes = op_cases.CASES[name]
    case = Case(tmp_path, function, *(values(4, *shape, seed=at) for at, shape in enumerate(shapes)))
    found = dict(outcomes(case, mode, runtimes))
    check(found, min(MODES[mode][1], found[f"claimed {NEWEST}"] - 3))
