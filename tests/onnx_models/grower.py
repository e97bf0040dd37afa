"""Grows random ONNX graphs. A step is kept if ONNX Runtime can run it on every input, so none has to be valid."""

import random
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as state

END = 2**63 - 1
INVALID = (state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented, state.RuntimeException)


class Graph:
    """The nodes so far, and what each tensor of floats holds for each input."""

    def __init__(self, seed, dims, shapes):
        self.random, self.floats = random.Random(seed), np.random.default_rng(seed)
        self.dims, self.nodes, self.weights, self.names = dims, [], [], 0
        self.values = {"x": [self.floats.standard_normal(shape, np.float32) for shape in shapes]}

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def constant(self, value, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(np.array(value, dtype), self.name()))
        return self.weights[-1].name

    def weight(self, *shape):
        return self.constant(self.floats.standard_normal(shape) / 2, np.float32)

    def add(self, op, *inputs, outputs=1, **attributes):
        """Gives one of its outputs. An input that is no name is a constant: a float, or integers."""
        names = [
            it if isinstance(it, str) else self.constant(it, np.float32 if isinstance(it, float) else np.int64)
            for it in inputs
        ]
        results = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return self.pick(*results)

    def body(self, build, *arguments):
        """The graph of the nodes that `build` adds. It gets an input for each pair of a type and a shape."""
        inputs = [helper.make_tensor_value_info(self.name(), *it) for it in arguments]
        outer, self.nodes = self.nodes, []
        outputs = [onnx.ValueInfoProto(name=it) for it in build(*(it.name for it in inputs))]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, "body", inputs, outputs)

    def model(self, *outputs):
        inputs = [helper.make_tensor_value_info("x", T.FLOAT, self.dims)]
        results = [helper.make_tensor_value_info(it, T.FLOAT, None) for it in outputs]
        graph = helper.make_graph(self.nodes, "main", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)

    def grow(self, steps, count):
        """A model of `count` steps, whose outputs are the last two."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        while len(self.values) <= count:
            nodes, weights = len(self.nodes), len(self.weights)
            x = self.pick(*list(self.values)[-3:])
            shape = self.values[x][0].shape
            y = self.pick(*steps)(self, x, shape, self.random.randrange(-len(shape), len(shape)))
            with suppress(*INVALID):
                session = onnxruntime.InferenceSession(self.model(y).SerializeToString(), options)
                found = [session.run(None, {"x": it})[0] for it in self.values["x"]]
                if all(0 < it.size < 600_000 and 0 < it.ndim < 5 and np.isfinite(it).all() for it in found):
                    self.values[y] = found
                    continue
            del self.nodes[nodes:], self.weights[weights:]
        return self.model(*list(self.values)[-2:])

    def other(self):
        return self.pick(*self.values)

    def dim(self, x, axis):
        return self.add("Gather", self.add("Shape", x), [axis])

    def size(self, depth=2):
        """Arithmetic on sizes, as a vector of one."""
        if depth == 0 or self.random.random() < 0.25:
            x = self.other()
            return self.dim(x, self.random.randrange(self.values[x][0].ndim))
        op, first = self.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Where"), self.size(depth - 1)
        number = [self.pick(1, 2, 3, 7, -2, *([160, 16_000] if len(self.dims) == 1 else []))]
        second = number if op in ("Div", "Mod") or self.pick(True, False) else self.size(depth - 1)
        if op == "Where":
            return self.add(op, self.add(self.pick("Less", "Equal"), first, second), self.size(depth - 1), second)
        return self.add(op, first, second)

    def scalar_size(self):
        return self.add("Squeeze", self.size(), [0])

    def to_floats(self, x):
        return self.add("Cast", x, to=T.FLOAT)

    def integers(self):
        """They come from the input itself, so that no rounding decides them."""
        return self.add("Cast", self.add("Mul", "x", 8.0), to=T.INT64)


def sliced(g, x, _, axis):
    bounds = [g.size() if g.pick(True, False) else [g.pick(0, 1, -1, -2, END, -END)] for _ in range(2)]
    return g.add("Slice", x, *bounds, [axis], [g.pick(1, 1, 2, -1)])


def counted(g, *_):
    step = g.pick(10**5, -(10**6)) if len(g.dims) == 1 else g.pick(1, 1, 2, -1)
    return g.to_floats(g.add("Range", g.pick(0, 1), g.scalar_size(), step))


def reshaped(g, x, shape, _):
    sizes = [g.pick(g.dim(x, at), [0], [1], [2]) for at in range(g.random.randrange(len(shape) + 1))]
    sizes.insert(g.random.randint(0, len(sizes)), [-1])
    return g.add("Reshape", x, g.add("Concat", *sizes, axis=0))


def merged(g, x, shape, _):
    sizes = [g.dim(x, at) for at in range(len(shape))]
    return g.add("Reshape", x, g.add("Concat", *sizes[:-2], g.add("Mul", g.dim(x, -2), sizes[-1]), axis=0))


def windows(g, shape, *choices):
    return [g.pick(*choices) for _ in shape[2:] or [None]]


def convolved(g, x, shape, _):
    channels, taps = shape[1 % len(shape)], windows(g, shape, 1, 2, 3)
    steps = {"strides": windows(g, shape, 1, 2), "pads": windows(g, shape, 0, 1) + windows(g, shape, 0, 1)}
    op, sizes, groups = g.pick(
        ("Conv", (4, channels), 1), ("Conv", (channels, 1), channels), ("ConvTranspose", (channels, 2), 1)
    )
    return g.add(op, x, g.weight(*sizes, *taps), g.weight(sizes[op != "Conv"]), group=groups, **steps)


def pooled(g, x, shape, _):
    taps = windows(g, shape, 2, 3)
    steps = {"strides": windows(g, shape, 1, 2), "pads": [1] * 2 * len(taps), "ceil_mode": g.pick(0, 1)}
    return g.add(g.pick("MaxPool", "AveragePool"), x, kernel_shape=taps, **steps)


def resized(g, x, shape, _):
    scales = g.constant([1, 1, *windows(g, shape, 1, 1.5, 2, 3)], np.float32)
    coordinates = g.pick("asymmetric", "half_pixel", "align_corners")
    return g.add("Resize", x, "", scales, mode=g.pick("linear", "nearest"), coordinate_transformation_mode=coordinates)


def on_integers(g, *_):
    x = g.integers()
    for op in g.random.sample(["Add", "Mul", "Div", "Mod", "Min", "Max"], 2):
        x = g.add(op, x, g.pick(2, 3, -3, 1000))
    return g.to_floats(g.add(g.pick("ReduceSum", "ReduceMean", "ReduceMax", "CumSum"), x, [-1]))


def greatest(g, x, _, axis):
    g.add("TopK", x, g.pick([1], [2], g.size(1)), outputs=2, axis=axis, largest=g.pick(0, 1))
    return g.nodes[-1].output[0]


def by_element(g, x, _, axis):
    indices = g.add("Mod", g.integers(), g.dim(x, axis))
    if g.pick(True, False):
        return g.add("GatherElements", x, indices, axis=axis)
    return g.add("ScatterElements", x, indices, g.other(), axis=axis, reduction=g.pick("add", "max"))


def branched(g, x, shape, axis):
    def branch():
        return g.body(lambda: [g.pick(sliced, scaled, pooled)(g, x, shape, axis)])

    return g.add("If", g.add("Greater", g.size(1), [4]), then_branch=branch(), else_branch=branch())


def looped(g, x, _, axis):
    def build(count, goes_on, state):
        grows = g.pick(True, False)
        state = g.add("Concat", state, x, axis=axis) if grows else g.add("Add", state, g.to_floats(count))
        goes_on = g.add("Identity", goes_on) if g.pick(True, False) else g.add("Less", count, 2)
        return [goes_on, state, g.add("ReduceMean", state, [axis], keepdims=0)]

    body = g.body(build, (T.INT64, []), (T.BOOL, []), (T.FLOAT, None))
    return g.add("Loop", g.pick(3, g.scalar_size()), g.constant(True, bool), x, outputs=2, body=body)


def recurrent(g, x, shape, _):
    (op, gates), (direction, ways) = g.pick(("LSTM", 12), ("GRU", 9)), g.pick(("reverse", 1), ("bidirectional", 2))
    weights = g.weight(ways, gates, shape[-1]), g.weight(ways, gates, 3), g.weight(ways, 2 * gates)
    return g.add(op, x, *weights, outputs=2, hidden_size=3, direction=direction)


def scaled(g, x, *_):
    return g.add("Mul", x, g.to_floats(g.size(3)))


ON_SIZES = [sliced, counted, scaled]
LAYERS = [
    convolved,
    convolved,
    pooled,
    resized,
    reshaped,
    lambda g, x, shape, _: g.add("Transpose", x, perm=g.random.sample(range(len(shape)), len(shape))),
    lambda g, x, _, axis: g.add("Concat", x, g.other(), axis=axis),
    lambda g, x, _, axis: g.add("Split", x, outputs=2, axis=axis, num_outputs=2),
    lambda g, x, shape, _: g.add(g.pick("Add", "Sub", "Mul"), x, g.pick(g.other(), g.weight(shape[-1]))),
    lambda g, x, shape, _: g.add("MatMul", x, g.weight(shape[-1], 4)),
    lambda g, x, *_: g.add(g.pick("Relu", "Tanh", "Sigmoid", "HardSwish", "LeakyRelu", "GlobalAveragePool"), x),
    lambda g, x, *_: g.add("Clip", x, g.pick("", 0.0, -1.0), g.pick("", 6.0, 0.5)),
    lambda g, x, _, axis: g.add("Softmax", x, axis=axis),
]
ON_ELEMENTS = [
    merged,
    on_integers,
    by_element,
    lambda g, x, _, axis: g.add("Pad", x, [g.pick(0, 2), 1], "", [axis], mode=g.pick("reflect", "edge")),
    lambda g, x, _, axis: g.add("Gather", x, g.pick([0, -1], g.size(1)), axis=axis),
    lambda g, x, _, axis: g.add(g.pick("ReduceMean", "ReduceMax", "ReduceL2"), x, [axis], keepdims=g.pick(0, 1)),
    lambda g, x, *_: g.add("Where", g.add("Greater", "x", 0.1), x, -3.0),
    lambda g, x, *_: g.add("Trilu", x, g.scalar_size(), upper=g.pick(0, 1)),
    lambda g, x, shape, axis: g.add("PRelu", x, g.weight(*(g.pick(1, size) for size in shape[axis:]))),
    lambda g, x, shape, _: g.add("LayerNormalization", x, g.weight(shape[-1]), g.weight(shape[-1]), epsilon=0.1),
]
ALL = [
    *ON_SIZES,
    *LAYERS,
    *ON_ELEMENTS,
    greatest,
    branched,
    looped,
    recurrent,
    lambda g, x, _, axis: g.add("Pad", x, g.add("Concat", [1], g.size(), axis=0), "", [axis]),
    lambda g, x, *_: g.add("Expand", x, g.add("Shape", g.other())),
    lambda g, x, *_: g.add("Einsum", x, g.other(), equation=g.pick("...i,...i->...i", "...ij,...kj->...ik")),
]
