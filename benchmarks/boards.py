"""The int8 files of MLPerf Tiny as firmware for a Cortex-M4 and a Cortex-M55, on QEMU.

It fails if a result differs from that of LiteRT's reference kernels.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from . import BINARY, ROOT, data, page

FIRMWARE = ROOT / "examples/native/firmware"
CALLS = 3


class Board(NamedTuple):
    triple: str
    cpu: str
    machine: str
    megahertz: int


BOARDS = [
    Board("thumbv7em-none-eabihf", "cortex-m4", "mps2-an386", 25),
    Board("thumbv8.1m.main-none-eabihf", "cortex-m55", "mps3-an547", 32),
]


def shell(folder: Path, *command: str | Path) -> str:
    return subprocess.check_output(command, cwd=folder, stdin=subprocess.DEVNULL, text=True)


def write_inputs(model: Path, folder: Path) -> tuple[str, bytes]:
    """Writes random inputs for the firmware. Gives their shape, and LiteRT's outputs."""
    litert = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    (port,) = litert.get_input_details()
    (result,) = litert.get_output_details()
    inputs = np.random.default_rng(0).normal(0, 40, (CALLS, *port["shape"])).clip(-128, 127).astype(np.int8)
    inputs.tofile(folder / "input.bin")
    outputs = b""
    for x in inputs:
        litert.set_tensor(port["index"], x)
        litert.invoke()
        outputs += litert.get_tensor(result["index"]).tobytes()
    return ",".join(map(str, port["shape"])), outputs


def instructions(board: Board, folder: Path) -> int:
    """Links and runs `model.o`. With `-icount shift=0`, an instruction takes a nanosecond of the board's clock."""
    flags = f"-mcpu={board.cpu} -mfloat-abi=hard -O2 -nostartfiles --specs=rdimon.specs -Wl,-z,noexecstack -I.".split()
    sources = [FIRMWARE / "board.ld", *FIRMWARE.glob("*.c")]
    shell(folder, "arm-none-eabi-gcc", *flags, "-T", *sources, "model.o", "-lm", "-o", "firmware.elf")
    emulator = f"qemu-system-arm -M {board.machine} -nographic -semihosting -icount shift=0 -kernel firmware.elf"
    ticks = re.findall(r"(\d+) ticks", shell(folder, *emulator.split()))
    return max(map(int, ticks)) * 1000 // board.megahertz


def rows(name: str) -> Iterator[page.Row]:
    _, model = data.mlperf_tiny(name)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shape, wanted = write_inputs(model, folder)
        multiply_adds = json.loads(shell(folder, BINARY, "inspect", model, "--json"))["multiply_adds"]
        for board in BOARDS:
            flags = ["--triple", board.triple, "--cpu", board.cpu, "--input-shape", f"0={shape}"]
            summary = shell(folder, BINARY, "compile", model, "-o", "model.o", *flags)
            (workspace,) = re.findall(r"workspace (\d+)", summary)
            count = instructions(board, folder)
            if (folder / "output.bin").read_bytes() != wanted:
                raise SystemExit(f"{name} gives other results on the {board.cpu} than on LiteRT")
            sizes = [model.stat().st_size, (folder / "model.o").stat().st_size, int(workspace)]
            yield [name, board.cpu, *(size / 1e3 for size in sizes), count / multiply_adds]


if __name__ == "__main__":
    header = ["Model", "Core", "`.tflite`, kB", "Object, kB", "Workspace, kB", "Instructions per multiply-add"]
    page.publish("boards", page.table(header, (row for name in data.MLPERF_TINY for row in rows(name)), labels=2))
