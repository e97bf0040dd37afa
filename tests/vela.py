"""Arm's compiler for the Ethos-U, which is installed apart from the other packages when it is first used."""

import csv
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema
from harness import OP_NAMES
from runtimes import FailedError, installed


class Compiled(NamedTuple):
    on_cpu: Counter
    """The ops that stay on the CPU, by name."""
    cycles: int
    """Vela's estimate for the others."""
    log: str


def vela(path, accelerator="ethos-u55-128"):
    environment = os.environ | {"PYTHONPATH": str(installed("ethos-u-vela==5.2.0"))}
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--output-dir", folder, "--accelerator-config", accelerator]
        command = [sys.executable, "-m", "ethosu.vela", path, *flags]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", timeout=600)
        if done.returncode or not re.search(r"CPU operators = \d+", done.stdout):
            raise FailedError((done.stdout + done.stderr)[-500:])
        model = schema.ModelT.InitFromPackedBuf(next(Path(folder).glob("*.tflite")).read_bytes())
        (summary,) = csv.DictReader(next(Path(folder).glob("*summary*.csv")).read_text().splitlines())
    codes = [model.operatorCodes[op.opcodeIndex] for graph in model.subgraphs for op in graph.operators or []]
    numbers = [max(it.builtinCode, it.deprecatedBuiltinCode) for it in codes if it.customCode != b"ethos-u"]
    return Compiled(Counter(map(OP_NAMES.get, numbers)), int(float(summary["cycles_total"])), done.stdout + done.stderr)


def listed_for_cpu(summary):
    """The ops that a summary of `convert` says will run on the CPU."""
    notes = re.findall(r"on the CPU: (\d+) (\w+)", summary)
    return Counter(name.upper() for count, name in notes for _ in range(int(count)))
