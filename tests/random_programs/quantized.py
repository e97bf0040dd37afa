"""Programs of `tfl` ops to quantize: real numbers, channels of unlike scales, and the layers of networks."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from .grower import FUNCTIONS, Grower, UnfitError, require
from .tflite import PLAIN, Tflite
from .writer import Value

SAMPLES = 6
RESOURCE = "tensor<!tf_type.resource>"
ACTIVATIONS = [
    ("elu", "", lambda x: np.where(x < 0, np.expm1(x), x)),
    ("gelu", "", lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
    ("hard_swish", "", lambda x: x * np.clip(x + 3, 0, 6) / 6),
    ("leaky_relu", "alpha = 0.2 : f32", lambda x: np.where(x < 0, 0.2 * x, x)),
    ("relu_n1_to_1", "", lambda x: np.clip(x, -1, 1)),
    ("log_softmax", "", lambda x: np.log(FUNCTIONS["softmax"](x))),
    ("softmax", "beta = 1.0 : f32", FUNCTIONS["softmax"]),
    ("tanh", "", np.tanh),
    ("logistic", "", FUNCTIONS["logistic"]),
]


@dataclass
class Program:
    text: str
    # For each input, its samples along a new first axis.
    samples: list
    # NumPy's results for the first sample.
    results: list
    flags: list


class Layers(Tflite):
    takes_unknown_sizes = False

    def nothing(self):
        value = Value(self.fresh(np.zeros(0)).name, "none", None)
        self.emit("tfl.no_value", [], [value], "value")
        return value

    def layer(self, y, name, operands, attributes=""):
        return self.op(f"tfl.{name}", operands, y, attributes)

    def variable(self, name):
        return self.op("tfl.var_handle", [], np.zeros(0), f'shared_name = "{name}"', ty=RESOURCE)


class QuantizedGrower(Grower):
    def __init__(self, seed):
        super().__init__(Layers, f"quantized {seed}")
        self.generator = np.random.default_rng(seed)
        self.initializer = Layers(self.random, False)

    def program(self):
        samples = [self.samples() for _ in range(self.random.randint(1, 2))]
        arguments = [self.writer.argument(batch[0].astype(float)) for batch in samples]
        self.made += arguments
        wanted = len(arguments) + self.random.randint(3, 12)
        while len(self.made) < wanted:
            with contextlib.suppress(UnfitError):
                y = self.step(self.random.choice(self.made[-1:] * 8 + self.made))
                # A ratio of signal to noise needs a signal.
                require(y.array.size >= 8 and y.array.std() > 0.02)
                self.made.append(y)
        results = [self.made[-1], *self.random.sample(self.made[len(arguments) : -1], self.random.choice([0, 0, 1, 2]))]
        text = ""
        if self.initializer.lines:
            self.writer.lines.insert(0, '"tfl.call_once"() {session_init_function = @start} : () -> ()')
            text = "\n".join(["func.func private @start() {", *self.initializer.lines, "return", "}\n"])
        text += self.writer.function(arguments, results)
        return Program(text, samples, [result.array for result in results], self.flags())

    def flags(self):
        mode, io_types = self.random.choice([("int8", ["int8", "uint8"]), ("int16x8", ["int16"])])
        per_tensor = ["--per-tensor", "all"] * (self.random.random() < 0.15)
        return ["--quantize", mode, "--io-type", self.random.choice(["float32", "float32", *io_types]), *per_tensor]

    def samples(self):
        shape = self.random.choices([2, 3, 4, 5, 8], k=self.random.choice([2, 3, 3, 4, 4, 4]))
        shape[0] = min(shape[0], 2)
        offset = self.random.choice([0, 0, 1])
        return (np.stack([self.numbers(shape) for _ in range(SAMPLES)]) * self.gains(shape[-1]) + offset).astype("f")

    def gains(self, count):
        return 2 ** self.generator.uniform(-self.random.choice([1, 5]), 1, count)

    def numbers(self, shape, kind="f"):
        if kind != "f":
            return super().numbers(shape, kind)
        return np.asarray(self.generator.standard_normal(shape), np.float32).astype(float)

    def weights(self, outputs, *shape):
        """With a gain for each output."""
        return (self.numbers([*shape[::-1], outputs]) * self.gains(outputs)).T / math.prod(shape) ** 0.5

    def step(self, x):
        steps = [self.reshape, self.transpose, self.reverse, self.pad, self.slice, self.concat, self.gather]
        steps += [self.broadcast, self.reduce, self.reduce, self.softmax, self.normalize, self.pool, self.pool]
        steps += [self.loop, self.remember, self.lstm, self.resize, self.resize, self.prelu, self.choose, self.matmul]
        steps += [self.l2_normalize, self.squared_difference, self.upsample]
        return self.random.choice([*steps, *[self.dense, self.convolve, self.activate, self.unary, self.binary] * 3])(x)

    def layer(self, name, y, operands, attributes=""):
        return self.write("layer", y, name, operands, attributes, rounds=True)

    def activate(self, x):
        name, attributes, function = self.random.choice(ACTIVATIONS)
        return self.layer(name, function(x.array), [x], attributes)

    def prelu(self, x):
        require(len(x.shape) <= 4)
        alpha = self.writer.constant(self.numbers(x.shape[-1:]) / 3)
        return self.layer("prelu", np.where(x.array < 0, x.array * alpha.array, x.array), [x, alpha])

    def l2_normalize(self, x):
        norms = np.linalg.norm(x.array, axis=-1, keepdims=True)
        require(len(x.shape) <= 4 and norms.min() > 0.1)
        return self.layer("l2_normalization", x.array / norms, [x], PLAIN)

    def squared_difference(self, x):
        other = self.companion(x)
        require(max(len(x.shape), len(other.shape)) <= 4)
        return self.layer("squared_difference", (x.array - other.array) ** 2, [x, other])

    def choose(self, x):
        """The greater of two tensors, by a comparison."""
        other = self.companion(x)
        require(max(len(x.shape), len(other.shape)) <= 4)
        return self.apply("select", self.apply("less", x, other), other, x)

    def dense(self, x):
        weights = self.weights(self.random.randint(2, 16), x.shape[-1])
        bias = self.numbers(weights.shape[:1]) / 4
        operands = [x, self.writer.constant(weights), self.writer.constant(bias)]
        attributes = f'{PLAIN}, keep_num_dims = true, weights_format = "DEFAULT"'
        return self.layer("fully_connected", x.array @ weights.T + bias, operands, attributes)

    def upsample(self, x):
        require(len(x.shape) == 4)
        weights = self.weights(self.random.randint(1, 4), 2, 2, x.shape[3])
        y = np.einsum("nhwc,oijc->nhiwjo", x.array, weights).reshape(x.shape[0], 2 * x.shape[1], 2 * x.shape[2], -1)
        operands = [self.writer.integers(y.shape), self.writer.constant(weights), x, self.writer.nothing()]
        attributes = f'{PLAIN}, padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32'
        return self.layer("transpose_conv", y, operands, attributes)

    def resize(self, x):
        require(len(x.shape) == 4)
        y, sizes = x.array, self.random.choices([3, 4, 7, 10], k=2)
        for axis, size in enumerate(sizes, 1):
            old = np.arange(x.shape[axis])
            weights = [np.interp(np.linspace(0, old[-1], size), old, pixel) for pixel in np.eye(old.size)]
            y = np.moveaxis(np.tensordot(y, weights, (axis, 0)), -1, axis)
        return self.layer("resize_bilinear", y, [x, self.writer.integers(sizes)], "align_corners = true")

    def remember(self, x):
        """Adds what `x` was in the last call."""
        name, start = f"last{self.writer.count}", self.numbers(x.shape) / 2
        require(np.abs(x.array + start).max() <= 32)
        self.initializer.emit(
            "tfl.assign_variable", [self.initializer.variable(name), self.initializer.constant(start)], []
        )
        handle = self.writer.variable(name)
        last = self.layer("read_variable", start, [handle])
        self.writer.emit("tfl.assign_variable", [handle, x], [])
        return self.apply("add", x, last)

    def lstm(self, x):
        require(len(x.shape) == 3)
        units, sigmoid = self.random.randint(2, 9), FUNCTIONS["logistic"]
        direct, recurrent = ([self.weights(units, depth) for _ in range(4)] for depth in (x.shape[2], units))
        biases, output, cell, outputs = self.numbers([4, units]) / 2, *np.zeros((2, x.shape[0], units)), []
        for now in x.array.swapaxes(0, 1):
            admit, forget, news, show = (now @ direct[at].T + output @ recurrent[at].T + biases[at] for at in range(4))
            cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(news)
            output = sigmoid(show) * np.tanh(cell)
            outputs.append(output)
        none, states = self.writer.nothing(), [self.layer("state", cell, []) for _ in range(2)]
        weights, biases = ([*map(self.writer.constant, arrays)] for arrays in (direct + recurrent, biases))
        operands = [x, *weights, *[none] * 3, *biases, none, none, *states, *[none] * 4]
        attributes = 'fused_activation_function = "TANH", time_major = false'
        return self.layer("unidirectional_sequence_lstm", np.stack(outputs, 1), operands, attributes)


def program(seed):
    return QuantizedGrower(seed).program()
