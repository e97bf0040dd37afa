"""A converted model, which can be saved and called like the model that litert-torch returns."""

import os
import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from ._options import StrPath
from ._samples import as_array
from ._signatures import DEFAULT


class Model(bytes):
    """The bytes of a `.tflite` file, with methods to save and run it."""

    @classmethod
    def load(cls, path: StrPath) -> "Model":
        """Reads a `.tflite` file."""
        return cls(Path(path).read_bytes())

    def model_content(self) -> bytes:
        """Returns the file as plain `bytes`."""
        return bytes(self)

    def export(self, path: StrPath) -> None:
        """Writes the file atomically, and creates its folder if needed."""
        folder = Path(path).absolute().parent
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            (Path(staging) / "model").write_bytes(self)
            os.replace(Path(staging) / "model", path)

    def __call__(self, *args: Any, signature_name: str = DEFAULT, **kwargs: Any) -> Any:
        """Runs the model on LiteRT, keeping its state between calls.

        Returns one array, a tuple of arrays, or a dict if the outputs have names.
        """
        keys = list(self._interpreter.get_signature_list())
        if signature_name not in keys:
            raise ValueError(f"there is no signature {signature_name!r}; the model has {keys}")
        runner = self._interpreter.get_signature_runner(signature_name)
        ports = dict(sorted(runner.get_input_details().items(), key=lambda port: port[1]["index"]))
        given = dict(zip(ports, args, strict=False)) | kwargs
        if given.keys() != ports.keys() or len(args) + len(kwargs) != len(ports):
            raise ValueError(f"the inputs are {list(ports)}, not {len(args)} by position and {list(kwargs)}")
        outputs = runner(**{name: _as_port(value, ports[name]["dtype"]) for name, value in given.items()})
        if not all(re.fullmatch(r"output_\d+", name) for name in outputs):
            return outputs
        ordered = tuple(outputs[name] for name in sorted(outputs, key=lambda name: int(name.removeprefix("output_"))))
        return ordered[0] if len(ordered) == 1 else ordered

    @cached_property
    def _interpreter(self) -> Any:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError as error:
            raise ImportError("running a model needs LiteRT; pip install ai-edge-litert") from error
        return Interpreter(model_content=self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (bytes(self),)


def _as_port(value: Any, dtype: Any) -> Any:
    """Integers and floats may have another width than the input, but are not taken for each other."""
    return as_array(value).astype(dtype, casting="same_kind", copy=False)
