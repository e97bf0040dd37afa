"""The `tensorkiln` command. Unlike the binary, it also takes the files that only Keras loads."""

import signal
import sys
import tempfile
from pathlib import Path

from . import _native, _runtimes, _sources

_KERAS_FLAG = "--keras_model_file"


def main() -> int:
    arguments = sys.argv[1:]
    found = _keras_file(arguments) if arguments[:1] == ["convert"] else None
    if found is None:
        # Python's handler would only run once the command has ended.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        return _native.main(["tensorkiln", *arguments], _runtimes.litert())
    file, others = found
    if any(Path(flag.removeprefix("-o").rpartition("=")[2]).resolve() == file.resolve() for flag in others[1:]):
        print(f"error: {file}: this is the input; choose another output", file=sys.stderr)
        return 1
    with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
        try:
            source = _sources.keras_file(file, Path(folder))
        except _native.ConverterError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        selects = any(flag.startswith(("--signature", "--saved_model_signature_key")) for flag in others)
        defaults = [] if selects else [f"--signature={key}" for key in source.options.get("signatures", [])]
        return _native.main(["tensorkiln", *others, *defaults, f"--saved_model_dir={source.path}"], _runtimes.litert())


def _keras_file(arguments: list[str]) -> tuple[Path, list[str]] | None:
    """The Keras file that is to be converted, and the other arguments."""
    for at, argument in enumerate(arguments):
        flag, equals, value = argument.partition("=")
        if flag == _KERAS_FLAG and equals:
            return Path(value), arguments[:at] + arguments[at + 1 :]
        if flag == _KERAS_FLAG and at + 1 < len(arguments):
            return Path(arguments[at + 1]), arguments[:at] + arguments[at + 2 :]
    if arguments[1:] and _sources.is_keras_file(Path(arguments[1])):
        return Path(arguments[1]), arguments[:1] + arguments[2:]
    return None


if __name__ == "__main__":
    sys.exit(main())
