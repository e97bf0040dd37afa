"""Keywords, and the flags of `tensorkiln convert` that they stand for."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict

StrPath = str | os.PathLike[str]
Names = str | Sequence[str]


class Options(TypedDict, total=False):
    """The keywords of `convert`. Each is the flag of that name, which `tensorkiln convert --help` explains.

    `None` stands for the default. `calibration` may be a path, an array or a dict of arrays with the samples along
    the first axis, or an iterable of the inputs of single calls. A type may be a name, NumPy's or TensorFlow's.
    """

    quantize: Literal["float16", "dynamic-int8", "weight-int8", "weight-int4", "int8", "int16x8"] | None
    calibration: Any
    block_size: int | None
    per_tensor: Literal["dense", "all"] | None
    io_type: Any
    input_type: Any
    output_type: Any
    min_snr: float | Literal["off"] | None
    report: bool | StrPath | None
    recipe: StrPath | None
    save_recipe: StrPath | None
    statistics: StrPath | None
    save_statistics: StrPath | None
    signatures: Names | None
    tags: Names | None
    inputs: Names | None
    outputs: Names | None
    input_shapes: Mapping[str, Sequence[int | None]] | None
    channels_last: Names | None
    rnn: Literal["loop", "fused", "unrolled"] | None
    allow_custom_ops: bool | None
    target: Names | None
    max_ram: int | str | None
    c_array: StrPath | None
    op_resolver: StrPath | None
    to: Literal["tflite", "stablehlo"] | None
    stablehlo_version: str | None
    verify: bool | StrPath | None


_FLAGS = {keyword: "--" + keyword.replace("_", "-") for keyword in Options.__annotations__} | {
    "signatures": "--signature",
    "input_shapes": "--input-shape",
}


def type_name(dtype: Any) -> str:
    """As in "int8", for that name and for the types of NumPy, TensorFlow and JAX."""
    return str(getattr(dtype, "name", getattr(dtype, "__name__", dtype)))


def check_keywords(options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - _FLAGS.keys()):
        raise TypeError(f"there is no option {unknown[0]!r}; the options are {', '.join(_FLAGS)}")


def flags(options: Mapping[str, Any]) -> Iterator[str]:
    for keyword, value in options.items():
        if value is True:
            yield _FLAGS[keyword]
        elif value is not None and value is not False:
            yield from (f"{_FLAGS[keyword]}={text}" for text in _spelled(keyword, value))


def _spelled(keyword: str, value: Any) -> Iterable[object]:
    if keyword.endswith("_type"):
        return [type_name(value)]
    if isinstance(value, Mapping):
        return (f"{name}={','.join(map(str, sizes))}" for name, sizes in value.items())
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def in_keywords(message: str, spelling: Mapping[str, str]) -> str:
    """`message` with each flag as its keyword, or as what `spelling` has for that keyword."""
    keywords = {flag: spelling.get(keyword, keyword) for keyword, flag in _FLAGS.items()}
    flag = r"(?<![\w-])(--[a-z-]+)(?: <[^>]*>)?(?: with an \.npz file that has an array per input)?"
    message = message.replace("--min-snr off", '--min-snr="off"')
    return re.sub(flag, lambda found: keywords.get(found[1], found[0]), message)
