"""Calibration data in the forms in which users have it, as named arrays for the native module."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Encoded = list[tuple[str, bytes]]


@dataclass
class Samples:
    """At most one of these is given."""

    path: str | os.PathLike[str] | None = None
    stacked: Encoded | None = None
    calls: Iterator[Encoded] | None = None

    @staticmethod
    def of(calibration: Any) -> "Samples":
        if calibration is None or isinstance(calibration, str | os.PathLike):
            return Samples(path=calibration)
        if isinstance(calibration, Mapping) or hasattr(calibration, "__array__"):
            return Samples(stacked=encoded(calibration))
        calls = calibration() if callable(calibration) else calibration
        if not isinstance(calls, Iterable):
            raise TypeError(f"samples must be arrays, a path or an iterable of inputs, not {type(calls).__name__}")
        return Samples(calls=map(encoded, calls))


def encoded(inputs: Any, prefix: str = "") -> Encoded:
    match inputs:
        case (str() as signature, Mapping() as named):
            return encoded(named, prefix=f"{signature}/")
        case Mapping():
            return [(f"{prefix}{name}", _as_npy(array)) for name, array in inputs.items()]
        case list() | tuple():
            return [(f"arr_{position}", _as_npy(array)) for position, array in enumerate(inputs)]
        case _:
            return encoded([inputs])


def as_array(value: Any) -> Any:
    # Imported late, so that the command starts sooner.
    import numpy as np

    if hasattr(value, "detach"):
        value = value.detach().cpu().resolve_conj()
        # NumPy has no such type.
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return np.asarray(value)


def _as_npy(value: Any) -> bytes:
    import numpy as np

    array = as_array(value)
    if array.dtype.kind in "OU":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise TypeError(f"a sample must be an array of numbers or strings, not {type(value).__name__}")
        strings = [item.encode() if isinstance(item, str) else item for item in array.flat]
        array = np.array(strings, np.bytes_).reshape(array.shape)
    elif array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()
