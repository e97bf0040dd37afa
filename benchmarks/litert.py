"""Runs and times `.tflite` files on LiteRT, with XNNPACK on one thread."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ROUNDS = 30


class Runner:
    """A file with one input and one output. It takes and gives floats where the file has scales."""

    def __init__(self, path: Path, kernels: OpResolverType = OpResolverType.AUTO) -> None:
        self.interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
        self.interpreter.allocate_tensors()
        (self.input,) = self.interpreter.get_input_details()
        (self.output,) = self.interpreter.get_output_details()

    def __call__(self, array: np.ndarray) -> np.ndarray:
        scale, zero_point = self.input["quantization"]
        if scale:
            limits = np.iinfo(self.input["dtype"])
            array = np.round(array / scale + zero_point).clip(limits.min, limits.max).astype(limits.dtype)
        self.interpreter.set_tensor(self.input["index"], array)
        self.interpreter.invoke()
        result: np.ndarray = self.interpreter.get_tensor(self.output["index"])
        scale, zero_point = self.output["quantization"]
        return (result.astype(np.float32) - zero_point) * scale if scale else result


def operators(path: Path) -> int:
    model = schema.Model.GetRootAs(path.read_bytes())
    return sum(model.Subgraphs(index).OperatorsLength() for index in range(model.SubgraphsLength()))


def agrees(result: np.ndarray, expected: np.ndarray) -> bool:
    """To a thousandth of the greatest magnitude."""
    return result.shape == expected.shape and bool(abs(result - expected).max() <= 1e-3 * abs(expected).max())


def latencies(calls: Sequence[Callable[[], object]]) -> list[float]:
    """The least milliseconds of each call. They take turns, so that other work on the machine favours none."""
    seconds = np.empty((ROUNDS, len(calls)))
    for turn, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        calls[index]()
        seconds[turn, index] = time.perf_counter() - start
    return list(1e3 * seconds.min(axis=0))
