"""The interpreter equals LiteRT's reference kernels bit for bit, also where they overflow, saturate or fail."""

import contextlib
import os
import subprocess
import sys
import zlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hand_made import File, Tensor, integers
from harness import RefusedError, call_by_position, run

VARIANTS = int(os.environ.get("KERNEL_VARIANTS", 12))
SIGNED, BYTES, ALL = ["int8", "int16"], ["int8", "uint8"], ["int8", "uint8", "int16"]
INT32 = schema.TensorType.INT32
TANH = schema.ActivationFunctionType.TANH
CASES = {}


class Draw:
    """Random tensors of one type."""

    def __init__(self, name, dtype):
        self.random, self.dtype = np.random.default_rng(zlib.crc32(f"{name} {dtype}".encode())), dtype
        self.levels = 65536 if dtype == "int16" else 256

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def factor(self, low, high, count=None):
        """Evenly spread in its logarithm. Some are powers of two, for which ties are common."""
        exponent = self.random.uniform(np.log2(low), np.log2(high), count)
        return 2.0 ** (np.round(exponent) if self.random.random() < 0.25 else exponent)

    def result(self, scale, dtype=None):
        dtype = dtype or self.dtype
        limits = np.iinfo(dtype)
        zero = self.pick(limits.min, limits.max, *self.random.integers(limits.min, limits.max, 4))
        return Tensor(dtype, scale, 0 if dtype == "int16" else int(zero))

    def tensor(self, *shape, scale=None, dtype=None):
        """Without a shape it has all integers of 8 bits, or some thousands of 16."""
        tensor = self.result(scale or self.factor(0.1, 100) / self.levels, dtype)
        limits = np.iinfo(tensor.dtype)
        every = np.arange(limits.min, limits.max + 1)
        if every.size > 256:
            every = np.concatenate([every[::17], np.arange(-200, 200), [limits.max]])
        tensor.array = (self.random.choice(every, shape) if shape else every).astype(tensor.dtype)
        return tensor

    def weights(self, *shape, axis=0, dtype="int8"):
        if self.dtype == "uint8":
            weights = self.tensor(*shape)
            weights.is_constant = True
            return weights
        limit = {"int4": 7, "int8": 127, "int16": 32767}[dtype]
        array = self.random.integers(-limit, limit + 1, shape).astype("int16" if dtype == "int16" else "int8")
        scale = self.factor(0.1, 1, None if axis is None else self.pick(None, shape[axis], shape[axis])) / limit
        return Tensor(dtype, scale, 0, array, is_constant=True, axis=axis or 0 if np.ndim(scale) else 0)

    def activation(self):
        return {"fusedActivationFunction": self.pick(0, 0, 1, 2, 3)}


def case(dtypes, *names):
    def register(function):
        CASES.update({(name, dtype): function for name in names for dtype in dtypes})
        return function

    return register


@case(ALL, "RELU", "RELU6")
@case(BYTES, "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")
@case(SIGNED, "ABS", "EXP", "LOG")
@case(["int8"], "ELU")
def _(file, draw, name):
    x = draw.tensor()
    file.op(name, [x], draw.result(x.scale * draw.factor(1 / 64, 64)))


@case(ALL, "GELU", "LEAKY_RELU")
def _(file, draw, name):
    x = draw.tensor()
    options = {"table": "Gelu", "approximate": draw.pick(False, True)}
    if name == "LEAKY_RELU":
        options = {"table": "LeakyRelu", "alpha": draw.pick(0.2, 0.5, -0.3, 3, 0)}
    file.op(name, [x], draw.result(x.scale * draw.factor(0.1, 10)), **options)


@case(ALL, "LOGISTIC", "TANH")
def _(file, draw, name):
    x = draw.tensor(scale=draw.pick(2**-12, 2**-11, 7.0, *draw.factor(1e-6, 1, 5)))
    if draw.dtype == "int16":
        file.op(name, [x], Tensor("int16", 2**-15))
    else:
        least = np.iinfo(draw.dtype).min
        file.op(name, [x], Tensor(draw.dtype, *((1 / 128, least + 128) if name == "TANH" else (1 / 256, least))))


@case(SIGNED, "SQRT", "RSQRT")
def _(file, draw, name):
    x = draw.tensor()
    x.array = np.maximum(x.array, x.zero)
    largest = (x.scale * draw.levels) ** 0.5 if name == "SQRT" else x.scale**-0.5
    file.op(name, [x], draw.result(largest / draw.levels * draw.factor(0.02, 20)))


@case(ALL, "QUANTIZE")
def _(file, draw, name):
    x = draw.tensor()
    file.op(
        name, [x], draw.result(x.scale * draw.factor(1e-3, 1e3), draw.pick(*(SIGNED if draw.levels > 256 else ALL)))
    )
    file.op("DEQUANTIZE", [x], Tensor("float32"))
    ties = (np.arange(-300, 300) / 2 * x.scale).astype(np.float32)
    floats = Tensor("float32", array=np.append(ties, np.float32([1e30, -1e30, np.inf, -np.inf, np.nan, 0])))
    file.op(name, [floats], draw.result(x.scale))
    zeros = draw.random.integers(0, 100, 3)
    per_channel = Tensor(draw.dtype, x.scale * np.array([1, 2, 0.3]), zeros, axis=1)
    file.op(name, [Tensor("float32", array=ties.reshape(-1, 3, 2))], per_channel)


def pair(draw):
    shapes = draw.pick([(8, 50), (8, 50)], [(3, 1, 20), (7, 20)], [(1,), (300,)])
    x = draw.tensor(*shapes[0])
    return x, draw.tensor(*shapes[1], scale=x.scale * draw.factor(0.01, 100)), np.broadcast_shapes(*shapes)


@case(ALL, "ADD", "SUB")
def _(file, draw, name):
    x, y, shape = pair(draw)
    result = draw.result(max(x.scale, y.scale) * draw.factor(1e-3, 10))
    file.op(name, [x, y], result, shape, name.title(), potScaleInt16=False, **draw.activation())
    x, y = draw.tensor(200, scale=2**-12), draw.tensor(200, scale=2.0 ** -draw.pick(12, 13, 15))
    file.op(name, [x, y], draw.result(2**-12), None, name.title(), potScaleInt16=True)


@case(ALL, "MUL")
def _(file, draw, name):
    x, y, shape = pair(draw)
    result = draw.result(x.scale * y.scale * draw.levels * draw.factor(1e-5, 2))
    file.op(name, [x, y], result, shape, "Mul", **(draw.activation() if result.scale > 1e-8 else {}))


@case(ALL, "DIV")
def _(file, draw, name):
    x, y, shape = pair(draw)
    y.array[y.array == y.zero] ^= 1
    result = draw.result(x.scale / y.scale / draw.levels * draw.factor(1, 100))
    file.op(name, [x, y], result, shape, "Div", **draw.activation())


@case(["int8"], "SQUARED_DIFFERENCE")
def _(file, draw, name):
    x, y, shape = pair(draw)
    file.op(name, [x, y], draw.result(max(x.scale, y.scale) ** 2 * draw.factor(1, 1000)), shape)


@case(ALL, "PRELU")
def _(file, draw, name):
    x, alpha = (
        draw.tensor(1, 4, 8, 10),
        draw.tensor(10, scale=0.01, dtype="int8" if draw.dtype == "int16" and draw.pick(0, 1) else None),
    )
    file.op(name, [x, alpha], draw.result(x.scale * draw.factor(0.1, 10)))


@case(BYTES, "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
@case(["int16"], "LESS")
@case(ALL, "EQUAL", "NOT_EQUAL")
def _(file, draw, name):
    x = draw.tensor(40, 1, scale=0.9 * draw.factor(1e-5, 4))
    y = draw.tensor(40, scale=x.scale * draw.pick(1, 0.5, 0.77))
    file.op(name, [x, y], Tensor("bool"), (40, 40))


@case(ALL, "MAXIMUM", "MINIMUM")
def _(file, draw, name):
    x, y, shape = pair(draw)
    file.op(name, [x, y], draw.result(x.scale * draw.pick(1, 3.3)), shape)


@case(ALL, "RESHAPE")
def _(file, draw, name):
    x = draw.tensor(4, 50)
    for result in (Tensor(x.dtype, x.scale, x.zero), draw.result(x.scale * draw.factor(0.01, 100))):
        file.op(name, [x, integers(200)], result, [200])
        file.op("TRANSPOSE", [x, integers(1, 0)], result, [50, 4])
        file.op("PAD", [x, integers([1, 0], [0, 2])], result, [5, 52])
        file.op("GATHER", [x, integers(3, 0)], result, [2, 50], "Gather")
    file.op("CAST", [x], Tensor("float32"))
    file.op("REDUCE_MAX", [x, integers(1)], Tensor(x.dtype, x.scale, x.zero), [4], "Reducer")


@case(["uint8"], "CONCATENATION")
def _(file, draw, name):
    x = draw.tensor()
    file.op(name, [x, draw.tensor(scale=x.scale / 2)], draw.result(x.scale * draw.pick(1, 0.7)), [512], "Concatenation")


@case(ALL, "SOFTMAX")
def _(file, draw, name):
    classes = draw.pick(1, 2, 10, 300, *([32000, 100_000] if draw.dtype == "int16" else []))
    x = draw.tensor(2 if classes > 1000 else 12, classes, scale=draw.factor(0.1, 3000) / draw.levels)
    result = Tensor("int16", 2**-15) if draw.levels > 256 else Tensor(x.dtype, 1 / 256, np.iinfo(x.dtype).min)
    if draw.levels == 256 and draw.random.random() < 0.2:
        result = Tensor("int16", 2**-16, -32768)
    file.op(name, [x], result, table="Softmax", beta=draw.pick(1, 1, 0.3, 2.5))


@case(BYTES, "LOG_SOFTMAX")
def _(file, draw, name):
    x = draw.tensor(12, draw.pick(1, 2, 10, 1000, 7000, 10_000), scale=draw.factor(1e-3, 10))
    file.op(name, [x], Tensor(x.dtype, 1 / 16, np.iinfo(x.dtype).max))


@case(BYTES, "L2_NORMALIZATION")
def _(file, draw, name):
    x = draw.tensor(*draw.pick((60, 1), (60, 3), (8, 100), (1, 120_000)))
    file.op(name, [x], Tensor(x.dtype, 1 / 128, np.iinfo(x.dtype).min + 128), table="L2Norm")


@case(ALL, "SUM", "MEAN")
def _(file, draw, name):
    x, axes = draw.tensor(3, 5, 7, 4), draw.pick([1, 2], [-1], [0, 2], [0, 1, 2, 3])
    keeps = draw.pick(False, True)
    result = draw.result(x.scale * draw.factor(0.05, 4) * (10 if name == "SUM" else 1))
    file.op(
        name, [x, integers(*axes)], result, x.array.sum(tuple(axes), keepdims=keeps).shape, "Reducer", keepDims=keeps
    )


@case(SIGNED, "REDUCE_PROD")
def _(file, draw, name):
    x = draw.tensor(30, 3, 2, scale=3 / draw.levels)
    axes = draw.pick([1], [2], [1, 2])
    result = draw.result(draw.factor(1, 8) / draw.levels)
    file.op(name, [x, integers(*axes)], result, x.array.sum(tuple(axes)).shape, "Reducer")


def window(draw, size, taps, dilation=1):
    """The options that all windows have, and the size of the result."""
    stride, is_valid = draw.pick(1, 2, 3), draw.pick(0, 1)
    room = size - is_valid * (taps - 1) * dilation
    return {"padding": is_valid, "strideH": stride, "strideW": stride, **draw.activation()}, -(-room // stride)


@case(ALL, "MAX_POOL_2D", "AVERAGE_POOL_2D")
def _(file, draw, name):
    x, taps = draw.tensor(2, 9, 9, 3), draw.pick(1, 2, 3, 4)
    options, size = window(draw, 9, taps)
    result = Tensor(x.dtype, x.scale, x.zero)
    file.op(name, [x], result, [2, size, size, 3], "Pool2D", filterHeight=taps, filterWidth=taps, **options)


@case(ALL, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _(file, draw, name):
    x, size = draw.tensor(2, draw.pick(1, 4, 7), draw.pick(2, 13), 2), [draw.pick(1, 3, 8, 20), draw.pick(5, 26, 45)]
    options = draw.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    table = name.title().replace("_", "")
    file.op(name, [x, integers(*size)], Tensor(x.dtype, x.scale, x.zero), [2, *size, 2], table, **options)


def layer(draw, x, weights, channels, depth, may_be_narrow=True):
    """A bias, the options that go with it, and a result that saturates now and then."""
    if x.dtype == "float32":
        bias = draw.random.standard_normal(channels).astype(np.float32)
        return Tensor("float32", array=bias, is_constant=True), {}, Tensor("float32")
    is_narrow = x.dtype == "int16" and may_be_narrow and draw.pick(False, True)
    dtype = "int64" if x.dtype == "int16" and not is_narrow else "int32"
    typical = draw.levels * np.abs(weights.array.astype(int)).max() * depth**0.5
    array = (draw.random.standard_normal(channels) * min(typical / 4, 2**28)).astype(dtype)
    bias = Tensor(dtype, np.float32(x.scale) * np.float32(weights.scale), 0, array, is_constant=True)
    result = draw.result(np.max(bias.scale) * typical / draw.levels * draw.factor(0.3, 3))
    return bias, {"quantizedBiasType": INT32} if is_narrow else {}, result


def activations(draw, *shape):
    if draw.dtype != "float32":
        return draw.tensor(*shape)
    return Tensor("float32", array=(draw.random.standard_normal(shape) + draw.pick(0, 2)).astype(np.float32))


@case([*ALL, "float32"], "CONV_2D", "DEPTHWISE_CONV_2D")
def _(file, draw, name):
    taps, dilation, channels = draw.pick(1, 2, 3), draw.pick(1, 1, 2), draw.pick(4, 4, 130)
    x, dtype = activations(draw, 2, 6, 6, channels), draw.pick("int8", "int8", "int4")
    options, size = window(draw, 6, taps, dilation)
    options |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
    if name == "CONV_2D":
        outputs, depth = 6, channels // (1 if x.dtype == "float32" else draw.pick(1, 1, 2))
        weights = draw.weights(outputs, taps, taps, depth, dtype=dtype)
        options["table"] = "Conv2D"
    else:
        outputs, depth = channels * draw.pick(1, 2), 1
        weights = draw.weights(1, taps, taps, outputs, axis=3, dtype=dtype if x.dtype == "int8" else "int8")
        if x.dtype == "float32":
            weights.scale, weights.axis = np.broadcast_to(weights.scale, outputs), 3
        options |= {"table": "DepthwiseConv2D", "depthMultiplier": outputs // channels}
    bias, more, result = layer(draw, x, weights, outputs, taps * taps * depth, name == "CONV_2D")
    file.op(name, [x, weights, bias], result, [2, size, size, outputs], **options, **more)


@case([*ALL, "float32"], "TRANSPOSE_CONV")
def _(file, draw, name):
    taps, channels = draw.pick(2, 3), draw.pick(3, 140)
    options, size = window(draw, 7, taps)
    x, weights = activations(draw, 1, size, size, channels), draw.weights(4, taps, taps, channels)
    if x.dtype == "float32":
        weights.scale = np.broadcast_to(weights.scale, 4)
    bias, more, result = layer(draw, x, weights, 4, taps * channels)
    file.op(name, [integers(1, 7, 7, 4), weights, x, bias], result, [1, 7, 7, 4], "TransposeConv", **options, **more)


@case([*ALL, "float32"], "FULLY_CONNECTED")
def _(file, draw, name):
    depth, keeps = draw.pick(2, 30, 4096), draw.pick(False, True)
    dtype = draw.pick("int8", "int8", "int4", *(["int16"] if draw.dtype == "int16" else []))
    x, weights = activations(draw, 2, 3, depth), draw.weights(9, depth, dtype=dtype)
    bias, options, result = layer(draw, x, weights, 9, depth)
    options |= {"keepNumDims": keeps, "asymmetricQuantizeInputs": draw.pick(False, True), **draw.activation()}
    operands = [x, weights, draw.pick(bias, bias, None)]
    file.op(name, operands, result, [2, 3, 9] if keeps else [6, 9], "FullyConnected", **options)


@case([*SIGNED, "float32"], "BATCH_MATMUL")
def _(file, draw, name):
    depth, flips = draw.pick(3, 700), [draw.pick(False, True) for _ in range(2)]
    x = activations(draw, 2, *(5, depth)[:: -1 if flips[0] else 1])
    shape = (*draw.pick((), (1,), (2,)), *(depth, 6)[:: -1 if flips[1] else 1])
    y = draw.weights(*shape[-2:], axis=None) if x.dtype == "float32" or draw.pick(0, 0, 1) else draw.tensor(*shape)
    options = {"adjX": flips[0], "adjY": flips[1], "asymmetricQuantizeInputs": draw.pick(False, True)}
    file.op(name, [x, y], layer(draw, x, y, 6, depth)[2], [2, 5, 6], "BatchMatMul", **options)


@case(["float32"], "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _(file, draw, name):
    x = activations(draw, 2, 3, 7)
    weights = [draw.weights(5, depth, axis=None) for depth in [7] * 4 + [5] * 4]
    biases = [layer(draw, x, None, 5, 7)[0] for _ in range(4)]
    states = [Tensor("float32", array=np.zeros((2, 5)), is_state=True) for _ in range(2)]
    operands = [x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    options = {"fusedActivationFunction": TANH, "asymmetricQuantizeInputs": draw.pick(False, True)}
    file.op(name, operands, Tensor("float32"), [2, 3, 5], "UnidirectionalSequenceLSTM", **options)


@case(["int8"], "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _(file, draw, name):
    couples, peeps, norms, projects, is_time_major = (draw.random.random() < 0.4 for _ in range(5))
    units, x = draw.pick(5, 8, 32), draw.tensor(4, 4, 7, scale=draw.factor(0.005, 0.05))
    result = Tensor("int8", draw.factor(0.004, 0.01), draw.pick(0, -1, 20))
    gates = [not couples, True, True, True]

    def each(used, make):
        return [make() if is_used else None for is_used in used]

    def bias():
        return Tensor("int32", 1e-4, 0, draw.random.integers(-9000, 9000, units).astype(np.int32), is_constant=True)

    def state(encoding):
        return Tensor(encoding.dtype, encoding.scale, encoding.zero, np.zeros((4, units)), is_state=True)

    operands = [
        x,
        *each(gates, lambda: draw.weights(units, 7, axis=None)),
        *each(gates, lambda: draw.weights(units, units, axis=None)),
        *each([peeps and not couples, peeps, peeps], lambda: draw.weights(units, axis=None, dtype="int16")),
        *each(gates, bias),
        *each([projects], lambda: draw.weights(units, units, axis=None)),
        *each([projects], bias),
        state(result),
        state(Tensor("int16", 2.0 ** -draw.pick(9, 10, 11, 12, 15))),
        *each([norms and gate for gate in gates], lambda: draw.weights(units, axis=None, dtype="int16")),
    ]
    inner = [
        *(Tensor("int16", draw.factor(2e-4, 1e-3)) for _ in gates),
        Tensor("int8", 0.007, 3) if projects else result,
    ]
    options = {"cellClip": draw.pick(0, 0.7, 10), "projClip": draw.pick(0, 0.3), "timeMajor": is_time_major}
    file.op(
        name,
        operands,
        result,
        [4, 4, units],
        "UnidirectionalSequenceLSTM",
        inner,
        fusedActivationFunction=TANH,
        **options,
    )


def both_results(file, folder):
    path = file.write(folder / "model.tflite")
    litert = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    return list(run(folder, path, *file.inputs).values()), call_by_position(litert, file.inputs)


def check(file, folder, tolerance=0):
    faults = []
    for op, ours, theirs in zip(file.ops, *both_results(file, folder), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), op
        differs = np.abs(ours.astype(float) - theirs) > tolerance * np.abs(theirs.astype(float)).max()
        if differs.any():
            faults.append(f"{op}: {differs.sum()} of {differs.size}, {ours[differs][:4]} for {theirs[differs][:4]}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_kernel(name, dtype, tmp_path):
    file, draw = File(), Draw(name, dtype)
    for _ in range(VARIANTS):
        CASES[name, dtype](file, draw, name)
    # The hybrid kernels scale their sums in floats, each in an order of its own.
    check(file, tmp_path, tolerance=1e-5 if dtype == "float32" else 0)


def test_dynamic_scales_have_the_last_bit_of_litert(tmp_path):
    """Each row has its ends, and numbers so close to a tie that this bit moves them by a step."""
    file, draw = File(), Draw("ties", "float32")
    low, high = np.float32(draw.random.uniform([-1, 2], [-0.1, 3], (200, 2))).T[..., None]
    rows = np.float32(np.hstack([low, high, (np.arange(100, 130) + 0.5) * (high - low) / 255]))
    operands = [Tensor("float32", array=rows), draw.weights(9, 32), None]
    file.op("FULLY_CONNECTED", operands, Tensor("float32"), [200, 9], "FullyConnected", asymmetricQuantizeInputs=True)
    check(file, tmp_path, tolerance=1e-5)


def filled(dtype, value, *shape, scale=1.0, zero=0, is_constant=False):
    return Tensor(dtype, scale, zero, np.full(shape, value, dtype), is_constant)


def test_sums_wrap_around(tmp_path):
    file, wide = File(), Tensor("int16", 1.0)
    image, rows = filled("int16", 30_000, 1, 300, 300, 1), filled("int8", 127, 1, 70_000, zero=-128)
    weights, bias = filled("int8", 127, 1, 70_000, is_constant=True), filled("int32", 5, 1, is_constant=True)
    file.op("MEAN", [image, integers(1, 2)], wide, [1, 1], "Reducer")
    file.op("SUM", [image, integers(1, 2)], Tensor("int16", 1e5), [1, 1], "Reducer")
    pool = {"padding": 1, "strideH": 1, "strideW": 1}
    file.op("AVERAGE_POOL_2D", [image], wide, [1] * 4, "Pool2D", filterHeight=300, filterWidth=300, **pool)
    file.op("FULLY_CONNECTED", [rows, weights, bias], Tensor("int8", 2e7), [1, 1], "FullyConnected")
    file.op("BATCH_MATMUL", [rows, weights], Tensor("int8", 2e7), [1, 1], "BatchMatMul", adjY=True)
    operands = [filled("int16", 30_000, 1, 1, 1, 700), filled("int8", 127, 1, 1, 1, 700, is_constant=True), bias]
    file.op("CONV_2D", operands, Tensor("int16", 1e5), [1] * 4, "Conv2D", quantizedBiasType=INT32, **pool)
    ours, theirs = both_results(file, tmp_path)
    assert [y.item() for y in ours] == [y.item() for y in theirs]
    assert all(y.item() < 0 for y in ours)


def test_a_resize_that_reads_past_the_image_fails(tmp_path):
    file, x = File(), filled("int8", 1, 1, 2, 2, 1)
    file.op("RESIZE_BILINEAR", [x, integers(99, 2)], Tensor("int8", 1.0), [1, 99, 2, 1], "ResizeBilinear")
    with pytest.raises(RefusedError, match="reads past the image when it resizes 2 pixels to 99"):
        run(tmp_path, file.write(tmp_path / "model.tflite"), x.array)


@pytest.mark.parametrize(("name", "dtype"), [case for case in CASES if case[1] in ("int8", "float32")])
def test_operands_that_do_not_fit_cause_no_panic(name, dtype, tmp_path):
    draw = Draw(f"damaged {name}", dtype)
    for _ in range(VARIANTS // 3):
        file = File()
        CASES[name, dtype](file, draw, name)
        for tensor in file.graph.tensors:
            if tensor.quantization and draw.pick(False, True):
                tensor.quantization.scale[:] = draw.pick(1e-44, 1e-20, 1e20, 3e38)
                tensor.quantization.zeroPoint[:] = draw.pick(0, -128, 127, 2**31 - 1, -(2**63))
            if tensor.buffer and draw.pick(False, False, True):
                tensor.shape = draw.pick(tensor.shape[::-1], [np.prod(tensor.shape)], [1, *tensor.shape])
        # Any status but 0 or 1 fails an assertion.
        with contextlib.suppress(RefusedError):
            run(tmp_path, file.write(tmp_path / "model.tflite"), *file.inputs)


STEP = Tensor("int8", 1.0)
FAILURES = {
    "negative number": ("RSQRT", [filled("int8", -1, 2)], STEP),
    "fails on a negative number": ("SQRT", [filled("int16", -1, 2)], Tensor("int16", 1.0)),
    "scale 1": ("LESS", [filled("int8", 1, 2)] * 2, Tensor("bool")),
    "divisor of 0": ("DIV", [filled("int8", 1, 2), filled("int8", 3, 2, zero=3)], STEP, None, "Div"),
    "too far below": ("ADD", [filled("int16", 1, 2)] * 2, Tensor("int16", 5e-5), None, "Add"),
    "scale is too far below": ("SQUARED_DIFFERENCE", [filled("int8", 1, 2)] * 2, Tensor("int8", 2e-4)),
    "1/128": ("HARD_SWISH", [filled("int8", 1, 2)], Tensor("int8", 0.007)),
    "1/512": ("SOFTMAX", [filled("int8", 1, 1, 600)], Tensor("int8", 1 / 256, -128), None, "Softmax"),
    "2\\^-26": ("SOFTMAX", [filled("int8", 1, 1, 4, scale=1e-8)], Tensor("int8", 1 / 256, -128), None, "Softmax"),
}
# Some of the kernels end the process.
CHILD = """
import sys, numpy
from ai_edge_litert.interpreter import Interpreter, OpResolverType
litert = Interpreter(sys.argv[1], experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
print("loaded", flush=True)
litert.allocate_tensors()
for detail, array in zip(litert.get_input_details(), numpy.load(sys.argv[2]).values()):
    litert.set_tensor(detail["index"], array)
litert.invoke()
"""


@pytest.mark.parametrize("message", FAILURES)
def test_what_fails_on_litert_fails(message, tmp_path):
    file, op = File(), FAILURES[message]
    file.op(*op, **({"beta": 1} if op[0] == "SOFTMAX" else {}))
    path = file.write(tmp_path / "model.tflite")
    with pytest.raises(RefusedError, match=message):
        run(tmp_path, path, *file.inputs)
    child = subprocess.run([sys.executable, "-c", CHILD, path, tmp_path / "in.npz"], capture_output=True, timeout=60)
    assert child.stdout == b"loaded\n"
    assert child.returncode != 0
