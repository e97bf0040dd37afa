import os
from collections.abc import Sequence
from typing import Any

from ._options import ConverterAttributes
from ._runtimes import Command
from ._torch import Recording

VERSION: str

class ConverterError(Exception):
    """The model could not be converted."""

class OptionError(ValueError): ...

def convert(
    model: os.PathLike[str] | Sequence[tuple[str, os.PathLike[str]]],
    output: str | os.PathLike[str] | None,
    keywords: dict[str, Any],
    attributes: ConverterAttributes,
    samples: dict[str, Any],
    runtimes: list[Command],
    recording: Recording | None,
    framework: Command | None,
) -> tuple[bytes | None, str, list[str]]: ...
def is_onnx(path: os.PathLike[str]) -> bool: ...
def main(arguments: list[str], runtimes: list[Command]) -> int: ...
