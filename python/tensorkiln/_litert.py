"""The commands with which `verify` runs a file on LiteRT, each in a child process."""

import importlib.util
import os
import sys
from pathlib import Path

_SCRIPT = Path(__file__).with_name("_litert_child.py")
_RESOLVERS = {"LiteRT with XNNPACK": "AUTO", "LiteRT without XNNPACK": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}
PATIENCE = 30
"""The seconds after which a small model counts as hanging. A larger one gets more."""


def runtimes() -> list[tuple[str, str, list[str], int]]:
    """For each way to run a file, what the native module needs to start it. There is none without LiteRT."""
    # A frozen application's executable is no Python.
    if not sys.executable or getattr(sys, "frozen", False) or not _is_installed("ai_edge_litert"):
        return []
    search_path = [os.fspath(folder) for folder in sys.path]
    return [
        (name, sys.executable, [os.fspath(_SCRIPT), resolver, *search_path], PATIENCE)
        for name, resolver in _RESOLVERS.items()
    ]


def _is_installed(name: str) -> bool:
    return sys.modules[name] is not None if name in sys.modules else importlib.util.find_spec(name) is not None
