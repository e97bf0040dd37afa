import os
from collections.abc import Iterable

VERSION: str

class ConverterError(Exception):
    """The model could not be converted."""

class OptionError(ValueError): ...

def convert(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str] | None,
    flags: list[str],
    *,
    stacked: list[tuple[str, bytes]] | None,
    calls: Iterable[list[tuple[str, bytes]]] | None,
    lists_as_declared: bool,
    runtimes: list[tuple[str, str, list[str], int]],
) -> tuple[bytes | None, str, list[str]]: ...
def main(arguments: list[str], runtimes: list[tuple[str, str, list[str], int]]) -> int: ...
