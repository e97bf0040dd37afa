"""Older and smaller runtimes. Each is installed apart from the other packages, when it is first used."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(sys.prefix) / "runtimes"
# The package of each target's oldest runtime.
PACKAGES = {
    "litert@2.14": "tflite-runtime==2.14.0",
    "litert@2.18": "ai-edge-litert==1.0.1",
    "litert@2.19": "ai-edge-litert==1.2.0",
    "litert@2.20": "ai-edge-litert==1.4.0",
    "litert@2.21": "ai-edge-litert==2.4.1",
    "micro": "tflite-micro==0.dev20240502151121",
    "micro@2025-04": "tflite-micro==0.dev20250421190845",
    "micro@2026-10": "tflite-micro==0.dev20261023182759",
}
MODULES = {
    "tflite-runtime": "tflite_runtime.interpreter",
    "ai-edge-litert": "ai_edge_litert.interpreter",
    "tflite-micro": "tflite_micro.python.tflite_micro.runtime",
}


class FailedError(Exception):
    """The runtime did not load or run the file."""


def installed(package, platform=None):
    folder = FOLDER / "-".join(filter(None, [*package.split("=="), platform]))
    if not folder.exists():
        FOLDER.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as partial:
            # Some would bring TensorFlow, which they hardly use.
            install = [
                sys.executable,
                "-m",
                "uv",
                "pip",
                "install",
                "--quiet",
                "--no-deps",
                "--target",
                f"{partial}/all",
            ]
            install += ["--python-platform", platform] if platform else []
            subprocess.run([*install, "--python", sys.executable, package, "numpy<2", "flatbuffers"], check=True)
            # Another process may have been quicker.
            with contextlib.suppress(OSError):
                Path(partial, "all").rename(folder)
    return folder


def estimated_arena(summary):
    return int(re.search(r"the arena needs about (\d+) bytes", summary)[1])


class Runtime(contextlib.AbstractContextManager):
    def __init__(self, target, xnnpack=False, python=(sys.executable,), platform=None, reference=False):
        """`python` may start an emulator, for which packages of another `platform` are installed."""
        if sys.version_info >= (3, 12) and target not in ("litert@2.21", "micro@2026-10"):
            pytest.skip("older runtimes need Python 3.11")
        package = PACKAGES[target]
        module = MODULES[package.partition("==")[0]]
        resolver = "BUILTIN_REF" if reference else "AUTO" if xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        self.command = [*python, Path(__file__).with_name("other_runtime.py"), module, resolver]
        self.environment = os.environ | {"PYTHONPATH": str(installed(package, platform))}
        self.process = None

    def __exit__(self, *_):
        self.close()

    def run(self, path, inputs, arena_size=1 << 27):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = self.process or subprocess.Popen(self.command, env=self.environment, text=True, **pipes)
        np.savez(path.parent / "in.npz", *inputs)
        print(arena_size, path, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise FailedError(f"the process ended with {self.close()}")
        if answer.strip():
            raise FailedError(answer)
        return list(np.load(path.parent / "out.npz").values())

    def least_arena(self, path):
        return int(self.run(path, [], arena_size=0)[0])

    def close(self):
        process, self.process = self.process, None
        if process:
            process.communicate()
            return process.returncode
