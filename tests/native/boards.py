"""Links a compiled model with the firmware example, and runs that on QEMU's Cortex-M boards."""

import subprocess
from typing import NamedTuple

import numpy as np
from harness import ROOT, tensorkiln

FIRMWARE = ROOT / "examples/native/firmware"


class Board(NamedTuple):
    triple: str
    compiler_flags: str
    machine: str
    megahertz: int


BOARDS = {
    "m0": Board("thumbv6m-none-eabi", "-mcpu=cortex-m0 -Wl,--defsym=stack_top=0x20004000", "microbit", 16),
    "m3": Board("thumbv7m-none-eabi", "-mcpu=cortex-m3", "mps2-an385", 25),
    "m4-soft": Board("thumbv7em-none-eabi", "-mcpu=cortex-m4 -mfloat-abi=soft", "mps2-an386", 25),
    "m4": Board("thumbv7em-none-eabihf", "-mcpu=cortex-m4 -mfloat-abi=hard", "mps2-an386", 25),
    "m55-soft": Board("thumbv8.1m.main-none-eabi", "-mcpu=cortex-m55+nofp -mfloat-abi=softfp", "mps3-an547", 32),
    "m55": Board("thumbv8.1m.main-none-eabihf", "-mcpu=cortex-m55 -mfloat-abi=hard", "mps3-an547", 32),
}


class Run(NamedTuple):
    status: int
    output: bytes
    instructions: list[int]
    summary: str


def run_on(board, folder, model, inputs, *flags, linked_for=None):
    """Runs `model` on each of `inputs` in turn. With `linked_for`, the rest of the firmware is for that board."""
    summary = tensorkiln("compile", model, "-o", folder / "model.o", "--triple", BOARDS[board].triple, *flags)
    _, compiler_flags, machine, megahertz = BOARDS[linked_for or board]
    sources = [FIRMWARE / "main.c", FIRMWARE / "startup.c", "model.o", "-T", FIRMWARE / "board.ld", "-I.", "-lm"]
    strict = ["-Wl,--no-warn-mismatch"] if linked_for else ["-Wall", "-Wextra", "-Werror"]
    linking = ["-O2", "-nostartfiles", "--specs=rdimon.specs", "-Wl,-z,noexecstack", *strict, "-o", "firmware.elf"]
    subprocess.run(["arm-none-eabi-gcc", *compiler_flags.split(), *linking, *sources], cwd=folder, check=True)
    (folder / "input.bin").write_bytes(np.ascontiguousarray(inputs).tobytes())
    # Each instruction then takes a nanosecond.
    emulator = ["qemu-system-arm", "-M", machine, "-nographic", "-semihosting", "-icount", "shift=0"]
    done = subprocess.run(
        [*emulator, "-kernel", "firmware.elf"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    ticks = [int(line.split()[0]) for line in done.stdout.splitlines()]
    output = (folder / "output.bin").read_bytes()
    return Run(done.returncode, output, [count * 1000 // megahertz for count in ticks], summary)
