"""The interpreter runs LiteRT's recurrent ops as their kernels do: in floats, hybrid, and on integers."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hand_made import File, Tensor
from harness import RefusedError, call_by_position, run, tensorkiln
from test_reference_kernels import TANH, Draw, check

FLOATS = Tensor("float32")
BATCH, TIME, DEPTH, UNITS = 2, 3, 7, 5
RELU = 1


class Layer:
    """Random operands. The first hybrid models have `uint8` as the type of their signed weights."""

    def __init__(self, name, kind):
        self.draw, self.kind = Draw(f"{name} {kind}", "int8"), kind

    def flag(self):
        return self.draw.pick(False, True)

    def floats(self, *shape, is_constant=True):
        array = self.draw.random.uniform(-1, 1, shape).astype(np.float32)
        return Tensor("float32", array=array, is_constant=is_constant)

    def input(self, *shape):
        return self.floats(*shape, is_constant=False)

    def sequence(self, is_time_major, depth=DEPTH):
        return self.input(*((TIME, BATCH) if is_time_major else (BATCH, TIME)), depth)

    def weights(self, *shape):
        if self.kind == "float32":
            return self.floats(*shape)
        weights = self.draw.weights(*shape, axis=None)
        weights.dtype = self.kind
        return weights

    def options(self):
        return {"fusedActivationFunction": self.draw.pick(TANH, TANH, RELU, 3), "asymmetricQuantizeInputs": self.flag()}

    def simple(self):
        return [self.weights(UNITS, DEPTH), self.weights(UNITS, UNITS), self.floats(UNITS), state(UNITS)]

    def lstm(self, gates, peeps, width):
        """The weights and biases of one direction. With another `width` than its units, it has a projection."""
        return [
            *each(gates, lambda: self.weights(UNITS, DEPTH)),
            *each(gates, lambda: self.weights(UNITS, width)),
            *each([peeps and gates[0], peeps, peeps], lambda: self.weights(UNITS)),
            *each(gates, lambda: self.floats(UNITS)),
            *each([width != UNITS], lambda: self.weights(width, UNITS)),
            *each([width != UNITS and self.flag()], lambda: self.floats(width)),
        ]


def each(used, make):
    return [make() if is_used else None for is_used in used]


def state(width, dtype="float32", scale=None, zero=0):
    return Tensor(dtype, scale, zero, np.zeros((BATCH, width)), is_state=True)


def svdf(file, layer, name):
    rank, steps = layer.draw.pick(1, 2), layer.draw.pick(1, 2, 4)
    filters = rank * UNITS
    bias = layer.floats(UNITS) if layer.flag() else None
    rest = [layer.weights(filters, DEPTH), layer.weights(filters, steps), bias, state(filters * steps)]
    for _ in range(TIME):
        file.op(name, [layer.input(BATCH, DEPTH), *rest], FLOATS, [BATCH, UNITS], "SVDF", rank=rank, **layer.options())


def rnn(file, layer, name):
    rest = layer.simple()
    for _ in range(TIME):
        file.op(name, [layer.input(BATCH, DEPTH), *rest], FLOATS, [BATCH, UNITS], "RNN", **layer.options())


def sequence_rnn(file, layer, name):
    x = layer.sequence(major := layer.flag())
    shape = [*x.array.shape[:2], UNITS]
    file.op(name, [x, *layer.simple()], FLOATS, shape, "SequenceRNN", timeMajor=major, **layer.options())


def both_ways(file, layer, name, table, parameters, gates, width, **options):
    """A second input goes to both directions, or only to the backward one, or is left out."""
    major, merges, second = layer.flag(), layer.flag(), layer.draw.pick("both", "backward", None)
    # These forms meet the faults of LiteRT that docs/interpreter.md lists.
    if layer.kind != "float32" and second == "both":
        second = None
    if name.endswith("LSTM"):
        major |= merges
    elif layer.kind != "float32":
        major, second = False, None
    else:
        major |= second == "backward"
    x = layer.sequence(major)
    weights = each([gate and second == "both" for gate in gates * 2], lambda: layer.weights(UNITS, DEPTH))
    operands = [x, *parameters, second and layer.sequence(major), *weights]
    shapes = [[*x.array.shape[:2], size] for size in ([2 * width] if merges else [width] * 2)]
    options |= {"timeMajor": major, "mergeOutputs": merges, **layer.options()}
    file.op(name, operands, [FLOATS] * len(shapes), shapes, table, **options)


def bidirectional_rnn(file, layer, name):
    both_ways(file, layer, name, "BidirectionalSequenceRNN", [*layer.simple(), *layer.simple()], [True], UNITS)


def lstm_form(layer):
    clips = {"cellClip": layer.draw.pick(0, 0.4), "projClip": layer.draw.pick(0, 0.2)}
    return [layer.flag(), True, True, True], layer.flag(), layer.draw.pick(UNITS, 4), clips


def lstm(file, layer, name):
    gates, peeps, width, options = lstm_form(layer)
    norms = layer.draw.pick([], each(gates, lambda: layer.floats(UNITS)), [None] * 4)
    rest = [*layer.lstm(gates, peeps, width), state(width), state(UNITS), *norms]
    if name == "LSTM":
        for _ in range(TIME):
            operands = [layer.input(BATCH, DEPTH), *rest]
            file.op(name, operands, FLOATS, [BATCH, width], "LSTM", **options, **layer.options())
    else:
        x = layer.sequence(major := layer.flag())
        shape, table = [*x.array.shape[:2], width], "UnidirectionalSequenceLSTM"
        file.op(name, [x, *rest], FLOATS, shape, table, timeMajor=major, **options, **layer.options())


def bidirectional_lstm(file, layer, name):
    gates, peeps, width, options = lstm_form(layer)
    parameters = [*layer.lstm(gates, peeps, width), *layer.lstm(gates, peeps, width)]
    parameters += [state(size) for size in [width, UNITS] * 2]
    both_ways(file, layer, name, "BidirectionalSequenceLSTM", parameters, gates, width, **options)


def dense(file, layer, name):
    operands = [layer.input(BATCH, DEPTH), layer.weights(UNITS, DEPTH), layer.floats(UNITS)]
    file.op(name, operands, FLOATS, [BATCH, UNITS], "FullyConnected")


LAYERS = {
    "SVDF": svdf,
    "RNN": rnn,
    "UNIDIRECTIONAL_SEQUENCE_RNN": sequence_rnn,
    "BIDIRECTIONAL_SEQUENCE_RNN": bidirectional_rnn,
    "LSTM": lstm,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm,
    "BIDIRECTIONAL_SEQUENCE_LSTM": bidirectional_lstm,
    "FULLY_CONNECTED": dense,
}


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_on_floats(name, kind, tmp_path):
    file, layer = File(), Layer(name, kind)
    for _ in range(12):
        LAYERS[name](file, layer, name)
    check(file, tmp_path, tolerance=1e-4)
    tensorkiln("convert", tmp_path / "model.tflite", "-o", tmp_path / "again.tflite", "--verify")
    litert = [
        Interpreter(str(tmp_path / name), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        for name in ("model.tflite", "again.tflite")
    ]
    np.testing.assert_equal(*(call_by_position(interpreter, file.inputs) for interpreter in litert))


def biases(draw, count, scale=1e-4):
    return Tensor("int32", scale, 0, draw.random.integers(-9000, 9000, count).astype(np.int32), is_constant=True)


def test_svdf_on_integers(tmp_path):
    file, draw = File(), Draw("SVDF", "int8")
    for rank, steps in [(1, 1), (1, 8), (2, 3), (3, 2)] * 3:
        filters, scale = rank * UNITS, draw.factor(0.005, 0.05)
        rest = [
            draw.weights(filters, DEPTH, axis=None),
            draw.weights(filters, steps, axis=None, dtype="int16"),
            draw.pick(None, biases(draw, UNITS)),
            state(filters * steps, "int16", draw.factor(1e-4, 1e-3)),
        ]
        for _ in range(TIME):
            operands, result = [draw.tensor(BATCH, DEPTH, scale=scale), *rest], draw.result(draw.factor(0.005, 0.05))
            file.op("SVDF", operands, result, [BATCH, UNITS], "SVDF", rank=rank, fusedActivationFunction=RELU)
    check(file, tmp_path)


def test_lstm_steps_on_integers(tmp_path):
    file, draw = File(), Draw("LSTM", "int8")
    for couples, norms in [(False, False), (True, False), (False, True), (True, True)]:
        gates, result = [not couples, True, True, True], Tensor("int8", 0.007, -1)
        rest = [
            *each(gates, lambda: draw.weights(UNITS, DEPTH, axis=None)),
            *each(gates, lambda: draw.weights(UNITS, UNITS, axis=None)),
            *[None] * 3,
            *each(gates, lambda: biases(draw, UNITS)),
            *[None] * 2,
            state(UNITS, "int8", result.scale, result.zero),
            state(UNITS, "int16", 2**-12),
            *each([norms and gate for gate in gates], lambda: draw.weights(UNITS, axis=None, dtype="int16")),
        ]
        inner, x = [*[Tensor("int16", 5e-4)] * 4, result], draw.tensor(BATCH, DEPTH, scale=0.02)
        for _ in range(TIME):
            file.op("LSTM", [x, *rest], result, [BATCH, UNITS], "LSTM", inner, fusedActivationFunction=TANH)
    check(file, tmp_path)


def test_the_basic_lstm(tmp_path):
    shapes = [[BATCH, size] for size in (UNITS, UNITS, DEPTH + UNITS, 4 * UNITS)]
    options = {"table": "LSTM", "kernelType": 1, "fusedActivationFunction": TANH}
    file, layer = File(), Layer("basic", "float32")
    x, output, cell = (layer.input(BATCH, size) for size in (DEPTH, UNITS, UNITS))
    operands = [x, output, layer.floats(4 * UNITS, DEPTH + UNITS), layer.floats(4 * UNITS), cell]
    file.op("LSTM", operands, [FLOATS] * 4, shapes, **options)
    check(file, tmp_path, tolerance=1e-5)

    file, draw = File(), Draw("basic", "uint8")
    outside, inside = Tensor("uint8", 2**-7, 128), Tensor("int16", 2**-11)
    for _ in range(12):
        x, output = (draw.tensor(BATCH, size, scale=2**-7) for size in (DEPTH, UNITS))
        x.zero = output.zero = 128
        weights = draw.weights(4 * UNITS, DEPTH + UNITS)
        bias = biases(draw, 4 * UNITS, draw.factor(1e-5, 2e-4))
        operands = [x, output, weights, bias, draw.tensor(BATCH, UNITS, scale=2**-11, dtype="int16")]
        file.op("LSTM", operands, [outside, inside, outside, Tensor("int16", 2**-12)], shapes, **options)
    check(file, tmp_path)


def test_a_stream_is_calibrated_with_its_state(tmp_path):
    """The layer sums its last 16 steps, so ranges that were taken from an empty memory would clip."""
    file = File()
    ones = [Tensor("float32", array=np.ones(shape, np.float32), is_constant=True) for shape in [(1, 1), (1, 16)]]
    x = Tensor("float32", array=np.zeros((BATCH, 1), np.float32))
    file.op("SVDF", [x, *ones, None, state(16)], FLOATS, [BATCH, 1], "SVDF", rank=1)
    file.op("FULLY_CONNECTED", [x, ones[0], None], FLOATS, [BATCH, 1], "FullyConnected")
    first, second = file.graph.operators
    second.inputs[0], file.graph.inputs, file.graph.outputs = first.outputs[0], file.graph.inputs[:1], second.outputs
    stream = np.random.default_rng(0).uniform(0.5, 1, (40, BATCH, 1)).astype(np.float32)
    np.savez(tmp_path / "samples.npz", stream)
    flags = ["--quantize", "int8", "--calibration", tmp_path / "samples.npz"]
    summary = tensorkiln("convert", file.write(tmp_path / "float.tflite"), "-o", tmp_path / "int8.tflite", *flags)
    assert "quantize" in summary
    litert = Interpreter(str(tmp_path / "int8.tflite"))
    litert.allocate_tensors()
    for step in stream:
        litert.set_tensor(litert.get_input_details()[0]["index"], step)
        litert.invoke()
    found = litert.get_tensor(litert.get_output_details()[0]["index"])
    np.testing.assert_allclose(found, stream[-16:].sum(0), rtol=0.02)


@pytest.mark.parametrize("name", LAYERS)
def test_operands_that_do_not_fit_are_errors(name, tmp_path):
    layer, refusals = Layer(f"damaged {name}", "float32"), 0
    for _ in range(8):
        file = File()
        LAYERS[name](file, layer, name)
        tensor = layer.draw.pick(*(tensor for tensor in file.graph.tensors if tensor.buffer or tensor.isVariable))
        tensor.shape = layer.draw.pick(tensor.shape[::-1], [np.prod(tensor.shape)], [1, *tensor.shape], [0])
        # Any status but 0 or 1 fails an assertion.
        try:
            run(tmp_path, file.write(tmp_path / "model.tflite"), *file.inputs)
        except RefusedError:
            refusals += 1
    assert refusals
