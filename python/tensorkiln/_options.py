"""The keywords of `convert`, and the forms in which the native module takes them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

StrPath = str | os.PathLike[str]
Names = str | Sequence[str]
Numbers = float | Sequence[float]
# A text file, or its lines.
Lines = StrPath | Sequence[str]


class Options(TypedDict, total=False):
    """The keywords of `convert`. Each is the flag of that name, which `tensorkiln convert --help` explains.

    `None` stands for the default. `calibration` may be a path, an array or a dict of arrays with the samples along
    the first axis, or an iterable of the inputs of single calls. A type may be a name, NumPy's or TensorFlow's.
    For a language model, `calibration` and `verify` may be the path of a text file.
    `feedback` maps the names of outputs to those of inputs.
    `labels` and `vocabulary` are a path or a list of strings, and `anchors` a path or an array. A classifier with
    several outputs takes a list of such lists, or of `Path`s. `vocabulary` may also map words to their ids.
    """

    quantize: Literal["float16", "dynamic-int8", "weight-int8", "weight-int4", "int8", "int16x8"] | None
    calibration: Any
    feedback: Mapping[str, str] | None
    integer_only: bool | None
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
    sparse: bool | None
    task: (
        Literal["image-classifier", "object-detector", "image-segmenter", "text-classifier", "audio-classifier"] | None
    )
    labels: Lines | Sequence[Lines] | None
    mean: Numbers | None
    std: Numbers | None
    vocabulary: Lines | Mapping[str, int] | None
    delimiter_regex: str | None
    sample_rate: int | None
    anchors: Any
    box_scales: Numbers | None
    score_activation: Literal["none", "sigmoid", "softmax"] | None
    task_ports: Names | None
    model_name: str | None
    model_description: str | None
    model_version: str | None
    model_author: str | None
    model_license: str | None
    context_length: int | None
    prefill_lengths: Sequence[int] | None
    rnn: Literal["loop", "fused", "unrolled"] | None
    allow_custom_ops: bool | None
    target: Names | None
    max_ram: int | str | None
    c_array: StrPath | None
    op_resolver: StrPath | None
    to: Literal["tflite", "stablehlo"] | None
    stablehlo_version: str | None
    verify: bool | StrPath | None


@dataclass
class ConverterAttributes:
    """The attributes of `TFLiteConverter` that have no keyword. They match the flags of `tflite_convert`."""

    post_training_quantize: bool = False
    quantize_to_float16: bool = False
    inference_type: str | None = None
    mean_values: list[float] = field(default_factory=list)
    std_dev_values: list[float] = field(default_factory=list)
    default_range: tuple[float, float] | None = None


_KEYWORDS = Options.__annotations__.keys()
# One string may hold several of these, with commas between, as a flag does.
_LISTS = ("tags", "inputs", "outputs", "target", "task_ports")


def type_name(dtype: Any) -> str:
    """As in "int8", for that name and for the types of NumPy, TensorFlow and JAX."""
    return str(getattr(dtype, "name", getattr(dtype, "__name__", dtype)))


def check_keywords(options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - _KEYWORDS):
        raise TypeError(f"there is no option {unknown[0]!r}; the options are {', '.join(_KEYWORDS)}")


def normalized(options: Mapping[str, Any]) -> dict[str, Any]:
    """Every keyword, each in the one form that the native module takes."""
    return {keyword: _normalized(keyword, options.get(keyword)) for keyword in _KEYWORDS}


def _normalized(keyword: str, value: Any) -> Any:
    value = None if value is False else value
    if keyword in (*_LISTS, "signatures", "channels_last"):
        names = [] if value is None else [value] if isinstance(value, str) else list(value)
        return [part.strip() for name in names for part in name.split(",")] if keyword in _LISTS else names
    if keyword == "input_shapes":
        return [(name, [-1 if size is None else size for size in sizes]) for name, sizes in (value or {}).items()]
    if keyword in ("mean", "std", "box_scales"):
        numbers = value.split(",") if isinstance(value, str) else value if hasattr(value, "__len__") else [value]
        return [] if value is None else [float(number) for number in numbers]
    if keyword == "labels":
        return value or []
    if keyword == "feedback":
        return list((value or {}).items())
    if value is not None and keyword.endswith("_type"):
        return type_name(value)
    return str(value) if value is not None and keyword in ("min_snr", "max_ram", "model_version") else value


def in_keywords(message: str, spelling: Mapping[str, str]) -> str:
    """Replaces each keyword in backticks with its entry in `spelling`, or else with the bare keyword."""
    message = message.replace("`min_snr` off", '`min_snr`="off"')
    named = rf"`({'|'.join(_KEYWORDS)})`(?: with an \.npz file that has an array per input)?"
    return re.sub(named, lambda found: spelling.get(found[1], found[1]), message)
