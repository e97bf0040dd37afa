"""From any model to bytes or a file."""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from . import _litert, _native, _options, _sources
from ._diagnostics import ConverterError, warn
from ._options import ConverterAttributes, Options, StrPath
from ._samples import Samples

Export = Callable[[Path], _sources.Source]


def convert(model: Any, **options: Unpack[Options]) -> bytes:
    """Gives the bytes of the `.tflite` file, or with `to="stablehlo"` those of a portable artifact.

    `model` is a path, the bytes of a file, a Keras model, a concrete function, or what `jax.export.export` gives.
    `Options` lists the keywords. The summary is logged as `INFO`, and each of its notes is a `ConverterWarning`.

    Raises:
        ConverterError: The model cannot be read or converted, or does not verify.
        ValueError: The options make no sense.
    """
    return run(partial(_sources.of, model), None, options)[0]


def convert_to_file(model: Any, output: StrPath, **options: Unpack[Options]) -> str:
    """Like `convert`, but writes `output` without holding it in memory, and gives the summary.

    After an error or Ctrl-C, an earlier file at `output` is still whole.
    """
    if isinstance(model, str | os.PathLike) and os.path.realpath(model) == os.path.realpath(output):
        raise ConverterError(f"{output}: this is the input; choose another output")
    return run(partial(_sources.of, model), output, options)[1]


def run(
    export: Export,
    output: StrPath | None,
    options: Mapping[str, Any],
    attributes: ConverterAttributes | None = None,
    spelling: Mapping[str, str] | None = None,
) -> tuple[bytes, str]:
    """Converts what `export` puts into a folder. `spelling` has what messages call the options, if not their names."""
    _options.check_keywords(options)
    samples = Samples.of(options.get("calibration"))
    given = {keyword: value for keyword, value in options.items() if value is not None}
    given["calibration"] = samples.path
    with tempfile.TemporaryDirectory(prefix="tensorkiln-", ignore_cleanup_errors=True) as folder:
        source = export(Path(folder))

        def reworded(message: object) -> str:
            text = _options.in_keywords(str(message), spelling or {})
            for path in (source.path / "saved_model.pb", source.path) if source.label else ():
                text = text.replace(os.fspath(path), str(source.label))
            return text

        try:
            content, summary, notes = _native.convert(
                source.path,
                output,
                _options.normalized(source.options | given),
                attributes or ConverterAttributes(),
                {"stacked": samples.stacked, "calls": samples.calls, "lists_as_declared": source.lists_as_declared},
                _litert.runtimes() if given.get("verify") else [],
            )
        except (ConverterError, _native.OptionError) as error:
            kind = ConverterError if isinstance(error, ConverterError) else ValueError
            raise kind(reworded(error)) from None
    logging.getLogger("tensorkiln").info("%s", summary)
    for note in notes:
        warn(reworded(note))
    return content or b"", summary
