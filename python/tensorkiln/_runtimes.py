"""The commands with which `verify` runs a model on a real runtime, each in a child process."""

import importlib.util
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

Command = tuple[str, str, list[str], int]
"""What the native module needs to start one: its name, its program, its arguments and its timeout."""

_SCRIPT = Path(__file__).with_name("_runtime_child.py")
_RESOLVERS = {"LiteRT with XNNPACK": "AUTO", "LiteRT without XNNPACK": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}
_MIN_TIMEOUT = 30
"""The seconds after which a small model counts as hanging. A larger one gets more."""


def litert() -> list[Command]:
    """One for each way to run a `.tflite` file. There is none without LiteRT."""
    ways = _RESOLVERS.items() if _can_start("ai_edge_litert") else ()
    return [_command(name, "litert", resolver) for name, resolver in ways]


def onnx_runtime(models: Mapping[str, Path]) -> Command | None:
    """The one that runs the ONNX file of each signature, if ONNX Runtime is installed."""
    paths = json.dumps({key: os.fspath(path) for key, path in models.items()})
    return _command("ONNX Runtime", "onnx", paths) if _can_start("onnxruntime") else None


def _command(name: str, *arguments: str) -> Command:
    return name, sys.executable, [os.fspath(_SCRIPT), *arguments, *map(os.fspath, sys.path)], _MIN_TIMEOUT


def _can_start(package: str) -> bool:
    # A frozen application's executable is no Python.
    if not sys.executable or getattr(sys, "frozen", False):
        return False
    return sys.modules[package] is not None if package in sys.modules else importlib.util.find_spec(package) is not None
