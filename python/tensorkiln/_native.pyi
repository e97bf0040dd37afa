import os
from collections.abc import Sequence
from typing import Any

from ._options import ConverterAttributes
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
    runtimes: list[tuple[str, str, list[str], int]],
    recording: Recording | None,
) -> tuple[bytes | None, str, list[str]]: ...
def main(arguments: list[str], runtimes: list[tuple[str, str, list[str], int]]) -> int: ...
