"""The time and peak memory of a command, or of a Python function in a process of its own."""

import multiprocessing
import os
import re
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from . import BINARY


class Cost(NamedTuple):
    seconds: float
    megabytes: int


def of_command(*command: str | Path, runs: int = 1) -> Cost:
    """The quickest of `runs`. GNU time reads the peak, since a child of Python would count Python's memory too."""

    def once() -> Cost:
        os.sync()
        start = time.perf_counter()
        done = subprocess.run(["/usr/bin/time", "--format=%M", *command], capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        return Cost(seconds, int(done.stderr.splitlines()[-1]) * 1024 // 10**6)

    return min(once() for _ in range(runs))


def of_conversion(source: Path, output: Path, *flags: str | Path, runs: int = 1) -> Cost:
    return of_command(BINARY, "convert", source, "-o", output, *flags, runs=runs)


def of_peer(work: Callable[[], float], log: Path) -> Cost | None:
    """`work` gives its own seconds, so that it can leave out its imports. None if it fails, and `log` then says why."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(_in_child, work, log).result()
        # The converters raise all kinds of errors, and some abort.
        except Exception as error:
            with log.open("a") as file:
                print(repr(error), error.__cause__, file=file)
            print(f"the other tool has failed: see {log}")
            return None


def _in_child(work: Callable[[], float], log: Path) -> Cost:
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    seconds = work()
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Cost(seconds, int(peak) * 1024 // 10**6)
