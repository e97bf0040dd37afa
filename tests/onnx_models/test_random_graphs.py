"""Seeded graphs of several nodes against ONNX Runtime, where passes meet in ways that no single node shows."""

import os
import random

import numpy as np
import pytest
from graphs import Samples, check, check_converted, check_interpreted, on_litert, on_onnx_runtime, save
from grower import ALL, LAYERS, ON_ELEMENTS, ON_SIZES, Graph
from harness import Converted
from onnx import numpy_helper
from onnxruntime import quantization as q

SEEDS = range(int(os.environ.get("RANDOM_GRAPHS", 60)))


def check_grown(folder, graph, steps):
    model = graph.grow(steps, graph.random.randint(2, 8))
    check(folder, model, *([x] for x in graph.values["x"]), atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_small_sizes(tmp_path, seed):
    choose = random.Random(seed).choice
    sizes = [1, 2, 3, 4, 6, 8]
    dims = [choose([None, choose(sizes)]) for _ in range(choose([2, 3, 4, 4]))]
    check_grown(tmp_path, Graph(seed, dims, [[dim or choose(sizes) for dim in dims] for _ in range(3)]), ALL)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_long_axis(tmp_path, seed):
    check_grown(tmp_path, Graph(seed, [None], [[441_000 + seed], [50]]), ON_SIZES)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_large_weights(tmp_path, seed):
    """The input becomes an initializer, so the graph is folded, in slabs."""
    shape = random.Random(seed).choice([[500, 560], [70_000, 4], [40, 7, 1000], [2, 4, 180, 190]])
    graph = Graph(seed, shape, [shape])
    model = graph.grow([*LAYERS, *ON_ELEMENTS], 4)
    check_interpreted(tmp_path, model, graph.values["x"], atol=1e-4)
    model.graph.initializer.append(numpy_helper.from_array(graph.values["x"][0], "x"))
    check_converted(save(tmp_path, model), [], atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_quantized(tmp_path, seed):
    """LiteRT's pools and softmax round more coarsely, so the file is held to a multiple of the source's own error."""
    graph = Graph(seed, [1, 4, 6, 8], [[1, 4, 6, 8]] * 8)
    floats, path = save(tmp_path, graph.grow(LAYERS, 6), "floats.onnx"), tmp_path / "quantized.onnx"
    form, activations = graph.pick(("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8"))
    settings = {"quant_format": q.QuantFormat[form], "activation_type": q.QuantType[activations]}
    samples = Samples([{"x": x} for x in graph.values["x"]])
    q.quantize_static(floats, path, samples, per_channel=graph.pick(True, False), **settings)
    for interpreter in Converted(path).interpreters():
        x = graph.values["x"][0]
        results = on_litert(interpreter, [x]), on_onnx_runtime(path, x), on_onnx_runtime(floats, x)
        for ours, theirs, exact in zip(*results, strict=True):
            assert ours.shape == exact.shape
            assert np.abs(ours - exact).max() <= 5 * np.abs(theirs - exact).max() + 0.03 * np.abs(exact).max()
