"""Compiles a model for a processor, and runs it there: on this one, in QEMU or in Node.js."""

import ctypes
import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from harness import ROOT, tensorkiln

HERE = Path(__file__).parent
FIRMWARE = ROOT / "examples/native/firmware"
FLAGS_OF_THIS_PROCESSOR = set(re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[1].split())


class Target(NamedTuple):
    flags: str
    compiler: str = "cc"
    emulator: str = ""
    needs: str = ""
    """A flag that this processor must have."""
    megahertz: int = 0
    """The clock of a board."""


def linux(triple, cpu, compiler, emulator):
    return Target(f"--triple {triple}" + (f" --cpu {cpu}" if cpu else ""), f"{compiler} -static", emulator)


def board(triple, compiler_flags, machine, megahertz):
    linking = f"-nostartfiles --specs=rdimon.specs -Wl,-z,noexecstack -T {FIRMWARE}/board.ld {FIRMWARE}/startup.c"
    # With this clock each instruction takes a nanosecond.
    emulator = f"qemu-system-arm -M {machine} -nographic -semihosting -icount shift=0 -kernel"
    return Target(f"--triple {triple}", f"arm-none-eabi-gcc {compiler_flags} {linking}", emulator, megahertz=megahertz)


TARGETS = {
    "host": Target(""),
    "sse2": Target("--cpu x86-64"),
    "avx2": Target("--cpu x86-64-v3", needs="avx2"),
    "avx-vnni": Target("--cpu alderlake", needs="avx_vnni"),
    "avx512": Target("--cpu x86-64-v4", needs="avx512bw"),
    "vnni": Target("--cpu cascadelake", needs="avx512_vnni"),
    "neon": linux("aarch64-linux-gnu", "cortex-a53", "aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a53"),
    "neon-dot": linux("aarch64-linux-gnu", "cortex-a76", "aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a76"),
    "armv7": linux("armv7-linux-gnueabihf", "cortex-a7", "arm-linux-gnueabihf-gcc", "qemu-arm -cpu cortex-a7"),
    "riscv64": linux("riscv64-linux-gnu", "", "riscv64-linux-gnu-gcc", "qemu-riscv64"),
    "wasm": Target("--triple wasm32-unknown-unknown", "wasm-ld-22 --no-entry --export-all --allow-undefined"),
    # The smallest core's code runs on a larger one, whose board has more RAM.
    "m0": board("thumbv6m-none-eabi", "-mcpu=cortex-m0", "mps2-an385", 25),
    "m3": board("thumbv7m-none-eabi", "-mcpu=cortex-m3", "mps2-an385", 25),
    "m4": board("thumbv7em-none-eabihf", "-mcpu=cortex-m4 -mfloat-abi=hard", "mps2-an386", 25),
    "m4-soft": board("thumbv7em-none-eabi", "-mcpu=cortex-m4 -mfloat-abi=soft", "mps2-an386", 25),
    "m55": board("thumbv8.1m.main-none-eabihf", "-mcpu=cortex-m55 -mfloat-abi=hard", "mps3-an547", 32),
    "m55-soft": board("thumbv8.1m.main-none-eabi", "-mcpu=cortex-m55+nofp -mfloat-abi=softfp", "mps3-an547", 32),
}
RUNNABLE = [name for name, target in TARGETS.items() if not target.needs or target.needs in FLAGS_OF_THIS_PROCESSOR]
C_TYPES = {"float": "float32", "double": "float64", "float _Complex": "complex64"}


class StatusError(Exception):
    """The compiled function has returned this status."""


def shell(folder, *command):
    words = [word for part in command for word in (part.split() if isinstance(part, str) else [part])]
    return subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)


def ports(header, side):
    """An array like each of the header's `inputs` or `outputs`."""
    lines = re.findall(rf"{side}\[\d+\]: ([\w ]+?)((?:\[\d+\])*) \"", header)
    return [
        np.empty([*map(int, re.findall(r"\d+", sizes))], C_TYPES.get(c, c.removesuffix("_t"))) for c, sizes in lines
    ]


def aligned(size):
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :]


class Library:
    """A model as a shared library in this process."""

    def __init__(self, folder, model, *flags):
        tensorkiln("compile", model, "-o", folder / "model.so", *flags)
        self.functions = ctypes.CDLL(folder / "model.so")
        self.outputs = ports((folder / "model.h").read_text(), "outputs")

    def new_state(self):
        state = aligned(self.functions.model_state_size())
        self.functions.model_reset(ctypes.c_void_p(state.ctypes.data))
        return state

    def status(self, inputs, *state):
        tables = [(ctypes.c_void_p * len(side))(*(x.ctypes.data for x in side)) for side in (inputs, self.outputs)]
        blocks = [aligned(self.functions.model_workspace_size()), *state]
        return self.functions.model_run(*tables, *(ctypes.c_void_p(block.ctypes.data) for block in blocks))

    def run(self, inputs, *state):
        assert self.status(inputs, *state) == 0
        return [y.copy() for y in self.outputs]


class Compiled:
    def __init__(self, name, folder, model, *flags):
        if name not in RUNNABLE:
            pytest.skip(f"this processor lacks {TARGETS[name].needs}")
        self.name, self.target, self.folder = name, TARGETS[name], folder / name
        self.folder.mkdir(exist_ok=True)
        self.object = self.folder / "model.o"
        self.summary = tensorkiln("compile", model, "-o", self.object, *self.target.flags.split(), *flags)
        self.header = (self.folder / "model.h").read_text()
        self.workspace = int(re.search(r"MODEL_WORKSPACE_SIZE (\d+)", self.header)[1])

    def link(self, main):
        flags = "-O1 -Wall -Wextra -Werror -I. -lm -o program"
        done = shell(self.folder, self.target.compiler, main, "model.o", flags)
        assert done.returncode == 0, done.stderr

    def execute(self, calls, *command):
        """The outputs of each call, and what was printed."""
        (self.folder / "input.bin").write_bytes(b"".join(x.tobytes() for call in calls for x in call))
        done = shell(self.folder, *command)
        if done.returncode:
            raise StatusError(done.returncode, done.stderr)
        with (self.folder / "output.bin").open("rb") as file:
            like = ports(self.header, "outputs")
            outputs = [[np.frombuffer(file.read(y.nbytes), y.dtype).reshape(y.shape) for y in like] for _ in calls]
        return outputs, done.stdout

    def run(self, *calls, threads=1, emulator=None):
        """The outputs of each call, which is a list of inputs."""
        sizes = [[port.nbytes for port in ports(self.header, side)] for side in ("inputs", "outputs")]
        if self.name == "wasm":
            assert shell(self.folder, self.target.compiler, "model.o -o model.wasm").returncode == 0
            counts = json.dumps([*sizes, len(calls)], separators=",:")
            return self.execute(calls, "node", HERE / "driver.js", counts)[0]
        inputs, outputs = (", ".join(map(str, side)) for side in sizes)
        (self.folder / "ports.h").write_text(
            f"static const size_t input_sizes[] = {{{inputs}}}, output_sizes[] = {{{outputs}}};\n"
            f"#define CALLS {len(calls)}\n#define THREADS {threads if 'run_parallel' in self.header else 1}\n"
        )
        self.link(HERE / "driver.c")
        return self.execute(calls, emulator or self.target.emulator, "./program")[0]

    def run_firmware(self, *calls):
        """Runs the example on a board. Gives the outputs, and the instructions of each call."""
        self.link(FIRMWARE / "main.c")
        outputs, printed = self.execute(calls, self.target.emulator, "program")
        return outputs, [int(line.split()[0]) * 1000 // self.target.megahertz for line in printed.splitlines()]
