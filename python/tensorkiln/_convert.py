"""`convert` and `convert_to_file`."""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Unpack

from . import _metadata, _native, _options, _runtimes, _sources, _torch
from ._diagnostics import ConverterError, warn
from ._model import Model
from ._options import ConverterAttributes, Options, StrPath
from ._samples import Samples

Export = Callable[[Path], _sources.Source]


def convert(
    model: Any,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> Model:
    """Converts a model and returns the bytes of the `.tflite` file, or of a StableHLO artifact with `to="stablehlo"`.

    `model` is a path, the bytes of a file, a Keras model, a concrete function, the result of `jax.export.export`, an
    ONNX `ModelProto`, or a PyTorch module or exported program. A module needs what `torch.export.export` takes:
    example inputs, and any `dynamic_shapes`. A dict of models gives a signature for each key. In it, a module is a
    tuple with its examples, and `dynamic_shapes` is a dict by the same keys.

    `Options` lists the other keywords. The summary is logged as `INFO`, and each of its notes is a `ConverterWarning`.

    Raises:
        ConverterError: The model cannot be read or converted, or does not verify.
        ValueError: The options are invalid or contradict each other.
    """
    return Model(run(_export(model, example_inputs, example_kwargs, dynamic_shapes), None, options)[0])


def convert_to_file(
    model: Any,
    output: StrPath,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Unpack[Options],
) -> str:
    """Like `convert`, but writes `output` without holding it in memory, and returns the summary.

    After an error or Ctrl-C, an earlier file at `output` is still whole.
    """
    for source in model.values() if isinstance(model, Mapping) else [model]:
        if isinstance(source, str | os.PathLike):
            _sources.check_is_not_overwritten(source, output)
    return run(_export(model, example_inputs, example_kwargs, dynamic_shapes), output, options)[1]


def _export(model: Any, inputs: Any, keywords: Any, dynamic_shapes: Any) -> Export:
    def exported(model: Any, inputs: Any = None, keywords: Any = None, *, dynamic_shapes: Any) -> Any:
        if _torch.is_model(model):
            return _torch.Program.of(model, inputs, keywords, dynamic_shapes)
        if any(given is not None for given in (inputs, keywords, dynamic_shapes)):
            raise ValueError("example inputs and dynamic_shapes are for a PyTorch module")
        return model

    if not isinstance(model, Mapping) or inputs is not None or keywords is not None:
        return lambda folder: _sources.of(exported(model, inputs, keywords, dynamic_shapes=dynamic_shapes), folder)
    by_key = dynamic_shapes or {}
    if not isinstance(by_key, Mapping) or by_key.keys() - model.keys():
        raise ValueError(f"with a dict of models, dynamic_shapes is a dict by their keys: {list(model)}")
    entries = {key: entry if isinstance(entry, tuple) else (entry,) for key, entry in model.items()}
    return lambda folder: _sources.of(
        {key: exported(*entry, dynamic_shapes=by_key.get(key)) for key, entry in entries.items()}, folder
    )


def run(
    export: Export,
    output: StrPath | None,
    options: Mapping[str, Any],
    attributes: ConverterAttributes | None = None,
    spelling: Mapping[str, str] | None = None,
) -> tuple[bytes, str]:
    """Converts the model that `export` saves into a folder. `spelling` maps keywords to their names in messages."""
    _options.check_keywords(options)
    samples = Samples.of(options.get("calibration"))
    given = {keyword: value for keyword, value in options.items() if value is not None}
    given["calibration"] = samples.path
    with tempfile.TemporaryDirectory(prefix="tensorkiln-", ignore_cleanup_errors=True) as folder:
        source = export(Path(folder))
        files = _metadata.Files(Path(folder))
        given |= files.of(given)

        def reworded(message: object) -> str:
            text = _options.in_keywords(str(message), spelling or {})
            for part in source.parts.values() or [source]:
                for path in (part.path / "saved_model.pb", part.path) if part.label else ():
                    text = text.replace(os.fspath(path), str(part.label))
            return files.reworded(text)

        compares = given.get("verify") and source.programs
        onnx_files = given.get("verify") and source.onnx_files()

        try:
            content, summary, notes = _native.convert(
                [(key, part.path) for key, part in source.parts.items()] or source.path,
                output,
                _options.normalized(source.options | given),
                attributes or ConverterAttributes(),
                {"stacked": samples.stacked, "calls": samples.calls, "lists_as_declared": source.lists_as_declared},
                _runtimes.litert() if given.get("verify") else [],
                _torch.record(source.programs, given.get("input_shapes", {})) if compares else None,
                _runtimes.onnx_runtime(onnx_files) if onnx_files else None,
            )
        except (ConverterError, _native.OptionError) as error:
            kind = ConverterError if isinstance(error, ConverterError) else ValueError
            raise kind(reworded(error)) from None
    logging.getLogger("tensorkiln").info("%s", summary)
    for note in notes:
        warn(reworded(note))
    return content or b"", summary
