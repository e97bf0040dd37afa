"""LiteRT has kernels for each instruction set, with faults of their own. A file must be as good on each as here.

It needs an x86 host with Debian's `qemu-user` and `libc6-arm64-cross`. For Arm, set `ARM_PYTHON` to a Python 3.11 for
aarch64, such as conda-forge's.
"""

import contextlib
import os
import sys

import op_cases
import pytest
from harness import Converted, values
from kernel_cases import CASES, MODES, WITH_WEIGHTS, Case
from quantized import INTEGER_MODES
from runtimes import Runtime
from sweep_kernels import NEWEST, check

# With SSSE3 but no AVX, and with AVX2.
X86 = ["Westmere", "Haswell-v4"]
# Without dot products, with them, and with products of matrices: QEMU's model, and the part number.
ARM = {
    "cortex-a53": ("cortex-a53", 0xD03),
    "neoverse-n1": ("neoverse-n1", 0xD0C),
    "cortex-a710": ("max,sve=off,sme=off", 0xD47),
}
IN_FLOATS = 80


def on_arm(name, root):
    model, part = ARM[name]
    python = os.environ.get("ARM_PYTHON") or pytest.skip("ARM_PYTHON is not set")
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    # QEMU would show the host's, on which XNNPACK crashes.
    core = f"CPU implementer: 0x41\nCPU architecture: 8\nCPU variant: 0x0\nCPU part: {part:#x}\nCPU revision: 0\n"
    (root / "proc").mkdir()
    (root / "proc/cpuinfo").write_text("".join(f"processor: {at}\n{core}\n" for at in range(os.cpu_count())))
    return {"python": ["qemu-aarch64", "-L", root, "-cpu", model, python], "platform": "aarch64-manylinux_2_31"}


@pytest.fixture(scope="module", params=[*X86, *ARM])
def runtimes(request, tmp_path_factory):
    """With and without XNNPACK: the runtime of this processor, and that of the emulated one."""
    if request.param in ARM:
        emulated = on_arm(request.param, tmp_path_factory.mktemp("root"))
    else:
        emulated = {"python": ["qemu-x86_64", "-cpu", request.param, sys.executable]}
    with contextlib.ExitStack() as stack:
        yield {
            name: [stack.enter_context(Runtime(NEWEST, name == "XNNPACK", **where)) for where in ({}, emulated)]
            for name in ("XNNPACK", "LiteRT's own kernels")
        }


def compare(case, mode, runtimes):
    if mode == "float":
        converted, enough = Converted(case.path, *case.flags), IN_FLOATS
    else:
        converted, enough = case.quantized(mode, "--min-snr", "off"), MODES[mode][1]
    for name, pair in runtimes.items():
        here, there = (case.decibels(runtime.run(converted.path, case.inputs)) for runtime in pair)
        check({name: there}, min(enough, here - 3))


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in CASES for mode in MODES if mode in INTEGER_MODES or name in WITH_WEIGHTS],
)
def test_at_a_realistic_size(name, mode, tmp_path, runtimes):
    compare(Case.named(tmp_path, name), mode, runtimes)


@pytest.mark.parametrize("mode", ["float", *INTEGER_MODES])
@pytest.mark.parametrize("name", op_cases.CASES)
def test_each_op(name, mode, tmp_path, runtimes):
    function, shapes = op_cases.CASES[name]
    case = Case(tmp_path, function, *(values(4, *shape, seed=at) for at, shape in enumerate(shapes)))
    compare(case, mode, runtimes)
