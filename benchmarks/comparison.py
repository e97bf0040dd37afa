"""Float conversion beside another converter: a row per model, and the means over the rows."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from . import litert, page
from .cost import Cost

HEADER = ["Model", "Time, s", "Their time", "Peak MB", "Their peak", "Operators", "Their operators"]
HEADER += ["Latency, ms", "Their latency"]
# Below this, a call mostly measures the runtime's overhead, and its ratio would flatter a mean.
LEAST_MILLISECONDS = 1


class Figures(NamedTuple):
    seconds: float
    megabytes: int
    operators: int
    milliseconds: float


class Result(NamedTuple):
    model: str
    ours: Figures
    theirs: Figures | str
    """Or what went wrong."""


def judge(model: str, folder: Path, ours: Cost, theirs: Cost | None) -> Result:
    """Holds `ours.tflite` and `theirs.tflite` in `folder` to the framework's `call.npz`, and times those that agree."""
    call = np.load(folder / "call.npz")
    costs = {folder / "ours.tflite": ours} | ({folder / "theirs.tflite": theirs} if theirs else {})
    runners = {path: litert.Runner(path) for path in costs}
    right = [path for path, run in runners.items() if litert.agrees(run(call["input"]), call["output"])]
    if folder / "ours.tflite" not in right:
        raise SystemExit(f"our file of {model} is wrong")
    times = litert.latencies([partial(runners[path], call["input"]) for path in right])
    figures = [Figures(*costs[path], litert.operators(path), time) for path, time in zip(right, times, strict=True)]
    failure = "wrong result" if theirs else "fails"
    return Result(model, figures[0], figures[1] if figures[1:] else failure)


def table(results: Iterable[Result]) -> str:
    return page.table(HEADER, _rows(results))


def _rows(results: Iterable[Result]) -> Iterator[page.Row]:
    ratios = []
    for model, ours, theirs in results:
        others: page.Row = (theirs, "", "", "") if isinstance(theirs, str) else theirs
        yield [model, *chain.from_iterable(zip(ours, others, strict=True))]
        if isinstance(theirs, Figures) and theirs.milliseconds > LEAST_MILLISECONDS:
            ratios.append(np.divide(ours, theirs))
    seconds, *rest = (geometric_mean(column) for column in zip(*ratios, strict=True))
    means = [f"**1/{1 / seconds:.0f}**", *(f"**{ratio:.2f}**" for ratio in rest)]
    yield [f"**Ours over theirs, mean of {len(ratios)}**", *(text for mean in means for text in (mean, ""))]
