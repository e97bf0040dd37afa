"""The `tensorkiln` command. Unlike the binary, it also reads `.keras` and `.h5` files, which only Keras can load."""

import signal
import sys
import tempfile
from pathlib import Path

from . import _native, _runtimes, _sources

_KERAS_FLAG = "--keras_model_file"
_OUTPUT_FLAGS = ("-o", "--output", "--output_file")


def main() -> int:
    arguments = sys.argv[1:]
    found = _keras_file(arguments)
    if found is None:
        # Python's handler would only run once the command has ended.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        return _run(arguments)
    try:
        return _run_on_keras_file(*found)
    except _native.ConverterError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _run(arguments: list[str]) -> int:
    return _native.main(["tensorkiln", *arguments], _runtimes.litert())


def _run_on_keras_file(file: Path, arguments: list[str]) -> int:
    """Exports `file` as a SavedModel, and runs the command on that."""
    subcommand, *flags = arguments
    for flag in flags:
        _sources.check_is_not_overwritten(file, flag.removeprefix("-o").rpartition("=")[2])
    with tempfile.TemporaryDirectory(prefix="tensorkiln-", ignore_cleanup_errors=True) as folder:
        source = _sources.keras_file(file, Path(folder))
        if not any(flag.startswith(("--signature", "--saved_model_signature_key")) for flag in flags):
            flags += [f"--signature={key}" for key in source.options["signatures"]]
        return _run([subcommand, str(source.path), *flags])


def _keras_file(arguments: list[str]) -> tuple[Path, list[str]] | None:
    """The Keras file that the command is to read, and the other arguments."""
    for at, argument in enumerate(arguments[1:], 1):
        flag, equals, value = argument.partition("=")
        if flag == _KERAS_FLAG and equals:
            return Path(value), arguments[:at] + arguments[at + 1 :]
        if flag == _KERAS_FLAG and at + 1 < len(arguments):
            return Path(arguments[at + 1]), arguments[:at] + arguments[at + 2 :]
        if arguments[at - 1] not in _OUTPUT_FLAGS and _sources.is_keras_file(Path(argument)):
            return Path(argument), arguments[:at] + arguments[at + 1 :]
    return None


if __name__ == "__main__":
    sys.exit(main())
