"""Grows a program step by step. NumPy computes each value in 64 bits, and a dialect writes its ops."""

import contextlib
import math
import random

import numpy as np

from .window import Window

SMOOTH = {"tanh": np.tanh, "logistic": lambda x: 1 / (1 + np.exp(-x)), "sin": np.sin, "exp": np.exp}
OF_POSITIVES = {"sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5, "log": np.log}
ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
COMPARISONS = {"less": np.less, "greater_equal": np.greater_equal, "equal": np.equal}
ROUNDING = {*SMOOTH, *OF_POSITIVES, "div", "softmax"}
FUNCTIONS = {
    **SMOOTH,
    **OF_POSITIVES,
    **ARITHMETIC,
    **COMPARISONS,
    "abs": np.abs,
    "neg": np.negative,
    "floor": np.floor,
    "square": np.square,
    "div": np.divide,
    "select": np.where,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
}
# Within these bounds, sums and products of multiples of the step lose no bits in `f32`.
LARGEST, STEP = 64, 2**-6


class UnfitError(Exception):
    """The step does not suit its operand. Ops that it has written stay, unused."""


def require(condition):
    if not condition:
        raise UnfitError


class Grower:
    def __init__(self, dialect, seed):
        self.random = random.Random(seed)
        self.writer = dialect(self.random, dialect.takes_unknown_sizes and self.random.random() < 0.25)
        self.made, self.largest = [], 1

    def program(self):
        count = self.random.randint(1, 3)
        arguments = [self.writer.argument(self.numbers(self.shape())) for _ in range(count)]
        self.made += arguments
        wanted = count + self.random.randint(3, 16)
        while len(self.made) < wanted:
            with contextlib.suppress(UnfitError):
                self.made.append(self.step(self.random.choice(self.made[-2:] * 4 + self.made)))
        results = [self.made[-1], *self.random.sample(self.made, self.random.randint(0, 2))]
        inputs, outputs = ([narrowed(it.array) for it in values] for values in (arguments, results))
        return self.writer.function(arguments, results), inputs, outputs, self.largest

    def step(self, x):
        steps = [self.reshape, self.broadcast, self.reverse, self.pad, self.slice, self.concat, self.gather]
        steps += [self.select, self.cast, self.argmax, self.cumsum, self.softmax, self.normalize, self.pool]
        steps += [self.branch, self.loop, *[self.transpose, self.reduce, self.matmul, self.convolve] * 3]
        return self.random.choice([*steps, *[self.unary] * 5, *[self.binary] * 8])(x)

    def write(self, method, y, *arguments, rounds=False):
        """Has the dialect write what gives `y`. Unless that `rounds`, it is as exact as its operands."""
        y = np.asarray(y)
        require(y.size <= 1000 and y.ndim <= 5 and np.abs(y).max(initial=0) <= LARGEST)
        self.largest = max(self.largest, float(np.abs(y).max(initial=0)))
        flat = [it for argument in arguments for it in (argument if isinstance(argument, list) else [argument])]
        result = getattr(self.writer, method)(y, *arguments)
        result.is_exact = not rounds and not (y % STEP).any() and all(getattr(it, "is_exact", True) for it in flat)
        return result

    def apply(self, kind, *operands):
        y = FUNCTIONS[kind](*(it.array for it in operands))
        return self.write("elementwise", y, kind, *operands, rounds=kind in ROUNDING)

    def shape(self):
        return self.random.choices([1, 2, 3, 3, 4, 5], k=self.random.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 4]))

    def numbers(self, shape, kind="f"):
        numbers = np.array(self.random.choices(range(-4, 5), k=math.prod(shape)), int).reshape(shape)
        return np.asarray(numbers / 2 if kind == "f" else numbers)

    def scalar(self, number, x):
        return self.writer.constant(np.array(number, x.array.dtype))

    def axis(self, x):
        require(x.shape)
        return self.random.randrange(len(x.shape))

    def has_kernels_for(self, x):
        """LiteRT's softmax and products fail on a tensor that turns out to be empty only as the model runs."""
        return x.array.size or not self.writer.has_unknown_sizes

    def alike(self, x, fits):
        return [it for it in self.made if it.array.dtype.kind == x.array.dtype.kind and fits(it.shape)]

    def companion(self, x):
        """An earlier value or a constant that broadcasts with `x`."""
        if self.random.random() < 0.4:
            return self.random.choice([x, *self.alike(x, lambda shape: broadcasts(shape, x.shape))])
        sizes = [self.random.choice([1, size, size]) for size in x.shape[self.random.randint(0, len(x.shape)) :]]
        sizes = [self.random.choice([1, 2])] * (self.random.random() < 0.1 and len(sizes) == len(x.shape)) + sizes
        numbers = self.numbers(sizes, x.array.dtype.kind)
        if self.random.random() < 0.4:
            numbers = np.full_like(numbers, self.random.choice([0, 1, 1, -1, 2, 3, 6]))
        return self.writer.constant(numbers)

    def unary(self, x):
        kinds = ["neg", "abs", "square", "relu", "relu", "relu6", "floor", *SMOOTH, *OF_POSITIVES]
        kind = self.random.choice(kinds if is_float(x) else kinds[:2])
        require(kind != "floor" or x.is_exact)
        if kind in OF_POSITIVES:
            return self.apply(kind, self.positive(x))
        if self.writer.has(kind):
            return self.apply(kind, x)
        if kind == "square":
            return self.apply("mul", x, x)
        y = self.apply("max", x, self.scalar(0, x))
        return y if kind == "relu" else self.apply("min", y, self.scalar(6, x))

    def positive(self, x):
        return self.apply("add", self.apply("abs", x), self.scalar(1, x))

    def binary(self, x):
        other = self.companion(x)
        if is_float(x) and self.random.random() < 0.15:
            return self.apply("div", x, self.positive(other))
        return self.apply(self.random.choice([*ARITHMETIC, "add", "mul"]), *self.random.sample([x, other], 2))

    def select(self, x):
        other = self.companion(x)
        require(x.is_exact and other.is_exact)
        condition = self.apply(self.random.choice(list(COMPARISONS)), x, other)
        return self.apply("select", condition, *self.random.sample([x, self.random.choice([other, self.unary(x)])], 2))

    def cast(self, x):
        require(x.is_exact)
        return self.write("elementwise", x.array.astype(int if is_float(x) else float), "cast", x)

    def reshape(self, x):
        require(x.array.size)
        like = self.random.choice([None, *self.alike(x, lambda shape: math.prod(shape) == x.array.size)])
        if like is not None and like.shape != x.shape:
            return self.write("reshape", x.array.reshape(like.shape), x, like)
        sizes, at = list(x.shape), self.random.randint(0, len(x.shape))
        merged = math.prod(sizes[at : at + 2])
        factor = self.random.choice([it for it in range(1, merged + 1) if merged % it == 0])
        sizes[at : at + 2] = self.random.choice([[merged], [factor, merged // factor], [1, *sizes[at : at + 2]]])
        return self.write("reshape", x.array.reshape(sizes), x, None)

    def broadcast(self, x):
        like = self.random.choice([None, *self.alike(x, lambda shape: broadcasts(shape, x.shape))])
        sizes = [self.random.randint(1, 3) if size == 1 else size for size in [1, *x.shape]][self.random.randrange(2) :]
        if like is None or np.broadcast_shapes(like.shape, x.shape) != like.shape:
            return self.write("broadcast", np.broadcast_to(x.array, sizes), x, None)
        return self.write("broadcast", np.broadcast_to(x.array, like.shape), x, like)

    def transpose(self, x):
        require(len(x.shape) > 1)
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        order = self.random.choice([order, [0, 3, 1, 2], [0, 2, 3, 1]]) if len(order) == 4 else order
        return self.write("transpose", x.array.transpose(order), x, order)

    def reverse(self, x):
        axis = self.axis(x)
        return self.write("reverse", np.flip(x.array, axis), x, axis)

    def pad(self, x):
        require(x.shape)
        amounts, fill = [self.random.choices([0, 0, 1], k=2) for _ in x.shape], self.random.choice([0, 0, -2])
        if len(amounts) == 4 and self.random.random() < 0.7:
            amounts[0] = amounts[3] = [0, 0]
        return self.write("pad", np.pad(x.array, amounts, constant_values=fill), x, amounts, fill)

    def slice(self, x):
        require(x.shape and x.array.size)
        starts = [self.random.choice([0, self.random.randrange(size)]) for size in x.shape]
        stops = [self.random.choice([b, self.random.randint(a + 1, b)]) for a, b in zip(starts, x.shape, strict=True)]
        steps = self.random.choices([1, 1, 1, 1, 2], k=len(x.shape))
        return self.write("slice", x.array[tuple(map(slice, starts, stops, steps))], x, starts, stops, steps)

    def concat(self, x):
        axis = self.axis(x)

        def fits(shape):
            return len(shape) == len(x.shape) and np.array_equal(np.delete(shape, axis), np.delete(x.shape, axis))

        parts = [x, *self.random.choices([self.unary(x), *self.alike(x, fits)], k=self.random.randint(1, 2))]
        self.random.shuffle(parts)
        return self.write("concat", np.concatenate([it.array for it in parts], axis), parts, axis)

    def gather(self, x):
        axis, sizes = self.axis(x), self.random.choices([1, 2, 3], k=self.random.randint(0, 2))
        require(x.shape[axis])
        indices = self.writer.constant(np.asarray(self.numbers(sizes, "i") % x.shape[axis]))
        return self.write("gather", np.take(x.array, indices.array, axis), x, indices, axis)

    def reduce(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        kind = self.random.choice(["sum", "max", "min", "mean"][: 3 + is_float(x)])
        return self.reduced(kind, x, axes, self.random.random() < 0.5)

    def reduced(self, kind, x, axes, keeps=True):
        require(kind == "sum" or all(x.shape[axis] for axis in axes))
        if not self.writer.has(f"reduce_{kind}"):
            count = math.prod(x.shape[axis] for axis in axes)
            return self.apply("div", self.reduced("sum", x, axes, keeps), self.scalar(count, x))
        y = getattr(np, kind)(x.array, tuple(axes), keepdims=keeps)
        return self.write("reduce", y, kind, x, axes, rounds=kind == "mean")

    def argmax(self, x):
        axis = self.axis(x)
        require(x.is_exact and x.shape[axis] and self.writer.has("argmax"))
        return self.write("argmax", x.array.argmax(axis), x, axis)

    def cumsum(self, x):
        axis = self.axis(x)
        require(self.writer.has("cumsum"))
        return self.write("cumsum", x.array.cumsum(axis), x, axis)

    def softmax(self, x):
        axis = self.axis(x)
        require(is_float(x) and self.has_kernels_for(x))
        if self.writer.has("softmax") and self.random.random() < 0.5:
            return self.apply("softmax", x)
        powers = self.apply("exp", self.apply("sub", x, self.reduced("max", x, [axis])))
        return self.apply("div", powers, self.reduced("sum", powers, [axis]))

    def normalize(self, x):
        axes = [self.random.choice([self.axis(x), len(x.shape) - 1])]
        require(is_float(x))
        centered = self.apply("sub", x, self.reduced("mean", x, axes))
        variance = self.reduced("mean", self.apply("mul", centered, centered), axes)
        return self.apply("mul", centered, self.apply("rsqrt", self.apply("add", variance, self.scalar(0.25, x))))

    def matmul(self, x):
        require(is_float(x) and len(x.shape) > 1 and self.has_kernels_for(x))
        is_transposed, sizes = self.random.random() < 0.5, [x.shape[-1], self.random.randint(1, 4)]
        if is_transposed and self.random.random() < 0.4:
            other = self.random.choice([x, *self.alike(x, lambda shape: shape == x.shape)])
        else:
            other = self.writer.constant(self.numbers(sizes[::-1] if is_transposed else sizes))
        y = x.array @ (other.array.swapaxes(-1, -2) if is_transposed else other.array)
        return self.write("matmul", y, x, other, is_transposed)

    def window(self, x, dilates):
        require(is_float(x) and len(x.shape) == 4 and x.array.size)
        taps, pair = self.random.choices([1, 2, 3], k=2), [self.random.choice([1, 1, 2])] * 2
        strides, dilations = ([1, 1], pair) if dilates else (pair, [1, 1])
        window = Window(taps, strides, dilations, self.random.choice(["SAME", "VALID"]))
        require(window.padding == "SAME" or (np.array(window.spans) <= x.shape[1:3]).all())
        return window

    def convolve(self, x):
        window, is_depthwise = self.window(x, self.random.random() < 0.3), self.random.random() < 0.4
        weights = self.numbers([*window.taps, x.shape[3], self.random.randint(1, 3)])
        y = np.einsum("nhwcij,ijco->nhwco", window.patches(x.array, 0), weights)
        y = y.reshape(*y.shape[:3], -1) if is_depthwise else y.sum(3)
        return self.write("convolve", y, x, weights, window, is_depthwise)

    def pool(self, x):
        window, kind = self.window(x, False), self.random.choice(["max_pool", "average_pool"])
        require(self.writer.has(kind))
        y = (np.nanmax if kind == "max_pool" else np.nanmean)(window.patches(x.array, np.nan), (4, 5))
        return self.write("pool", y, kind, x, window, rounds=kind == "average_pool")

    def same_shaped(self, kind, x, other):
        y = self.apply(kind, x, other)
        require(y.shape == x.shape)
        return y

    def branch(self, x):
        judged, others = self.random.choice(self.made), [self.companion(x), self.companion(x)]
        require(judged.is_exact)
        total = self.reduced("max", judged, list(range(len(judged.shape))), False) if judged.shape else judged
        condition = self.apply("less", total, self.scalar(2, total))
        arms = list(zip(self.random.sample(list(ARITHMETIC), 2), others, strict=True))
        kind, other = arms[0 if condition.array else 1]
        bodies = [lambda arm=arm: [self.same_shaped(arm[0], x, arm[1])] for arm in arms]
        return self.write("branch", FUNCTIONS[kind](x.array, other.array), condition, bodies, rounds=True)

    def loop(self, x):
        other, rounds, kind = self.companion(x), self.random.randint(0, 3), self.random.choice(list(ARITHMETIC))
        y, start = x.array, self.writer.integers(0)
        for _ in range(rounds):
            y = FUNCTIONS[kind](y, -other.array)

        def condition(count, _):
            return [self.apply("less", count, self.writer.integers(rounds))]

        def body(count, state):
            invariant = self.apply("neg", other)
            return [self.apply("add", count, self.writer.integers(1)), self.same_shaped(kind, state, invariant)]

        return self.write("loop", y, [start, x], condition, body, rounds=True)


def is_float(x):
    return x.array.dtype.kind == "f"


def broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(reversed(a), reversed(b), strict=False))


def narrowed(array):
    return np.array(array, np.float32 if array.dtype.kind == "f" else np.int32)
