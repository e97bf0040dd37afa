"""`--target gpu`: results on the CPU against TensorFlow. `sweep_gpu.py` runs the same on a GPU."""

import contextlib
import io

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_saved_model, freeze, save
from harness import Converted, RefusedError, schema, tensorkiln, values

GPU = "--target", "gpu"
CPU_ONLY = {"ARG_MAX", "BROADCAST_TO", "CONV_3D", "GATHER_ND", "LOG_SOFTMAX", "ROUND", "UNPACK", "WHILE"}
IMAGE, TOKENS = (2, 8, 8, 12), (2, 5, 24)


def complaints(converted):
    """What the Analyzer objects to. That of TensorFlow 2.15 checks each op, that of 2.22 none."""
    with contextlib.redirect_stdout(io.StringIO()) as report:
        tf.lite.experimental.Analyzer.analyze(model_content=converted.content, gpu_compatibility=True)
    lines = report.getvalue().splitlines()
    found = [line for line in lines if "GPU COMPATIBILITY WARNING" in line]
    assert found or any("looks compatible with GPU delegate" in line for line in lines)
    return found


def tensors(converted):
    return [tensor for graph in converted.model.subgraphs for tensor in graph.tensors]


def highest_rank(converted):
    return max(len(tensor.shape) for tensor in tensors(converted) if tensor.shape is not None)


def assert_fits(converted):
    assert complaints(converted) == []
    assert highest_rank(converted) <= 4
    assert not CPU_ONLY & converted.ops.keys()
    assert not any(it.shapeSignature is not None and -1 in it.shapeSignature for it in tensors(converted))


def through(x, inner, order, outer):
    return tf.reshape(tf.transpose(tf.reshape(x, inner), order), outer)


def packed_attention(x):
    q, k, v = tf.unstack(tf.transpose(tf.reshape(x, [2, 5, 3, 2, 4]), [2, 0, 3, 1, 4]))
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True)) @ v


def window_attention(x):
    windows = through(x, [2, 2, 4, 2, 4, 3, 4], [0, 1, 3, 5, 2, 4, 6], [2, 4, 3, 16, 4])
    scores = tf.matmul(windows, windows, transpose_b=True) + values(4, 1, 16, 16)
    return through(tf.nn.softmax(scores) @ windows, [2, 2, 2, 3, 4, 4, 4], [0, 1, 4, 2, 5, 3, 6], IMAGE)


def group_norm(x):
    groups = tf.reshape(x, [2, 8, 8, 3, 4])
    mean, variance = tf.nn.moments(groups, [1, 2, 4], keepdims=True)
    return tf.reshape((groups - mean) * tf.math.rsqrt(variance + 1e-3) * values(3, 4), IMAGE)


def in_six_axes(function):
    return lambda x: tf.reshape(function(tf.reshape(x, [2, 4, 2, 8, 3, 4])), [2, -1])


def counted_loop(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y) + x), (0, x))[1]


HIGH_RANK = {
    "channel_shuffle": (lambda x: through(x, [2, 8, 8, 3, 4], [0, 1, 2, 4, 3], IMAGE), IMAGE),
    "pixel_shuffle": (lambda x: through(x, [2, 8, 8, 3, 2, 2], [0, 1, 4, 2, 5, 3], [2, 16, 16, 3]), IMAGE),
    "packed_attention": (packed_attention, TOKENS),
    "window_attention": (window_attention, IMAGE),
    "group_norm": (group_norm, IMAGE),
    "reduce": (in_six_axes(lambda x: tf.reduce_max(x, [1, 3, 5]) + tf.reduce_mean(x, [1, 3, 5])), IMAGE),
    "slice": (in_six_axes(lambda x: x[:, 1:, ::-1, ::3, 1, 1:3]), IMAGE),
    "pad": (in_six_axes(lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 2], [1, 1], [2, 0], [0, 1]])), IMAGE),
    "tile": (in_six_axes(lambda x: tf.tile(x, [1, 2, 1, 2, 1, 3])), IMAGE),
    "split_and_join": (in_six_axes(lambda x: tf.concat(tf.split(x, [3, 5], 3)[::-1], 3)), IMAGE),
    "stack": (in_six_axes(lambda x: tf.stack([x, tf.sin(x)], 3)), IMAGE),
    "broadcast": (in_six_axes(lambda x: x * values(2, 1, 2, 1, 3, 4)), IMAGE),
    "select": (in_six_axes(lambda x: tf.where(x[:, :1] > 0, x, values(3, 4))), IMAGE),
    "volume": (in_six_axes(lambda x: tf.nn.conv3d(x[0], values(2, 2, 2, 4, 3), [1] * 5, "SAME")), IMAGE),
}

LACKING = {
    "broadcast_to": (lambda x: tf.concat([tf.broadcast_to(x[:1, :1], [2, 3, 24]), x], 1), TOKENS),
    "gather_nd": (lambda x: tf.gather_nd(x, [[1, 4], [0, 2], [1, 0]]), TOKENS),
    "gather_by_data": (lambda x: tf.gather(x, tf.cast(x[:, :2, :3] > 0, tf.int32), batch_dims=1), TOKENS),
    "arg_max": (lambda x: tf.argmax(tf.round(x), -1, tf.int32), TOKENS),
    "log_softmax": (tf.nn.log_softmax, TOKENS),
    "unstack": (lambda x: tf.unstack(x, axis=1), TOKENS),
    "matrix_slices": (lambda x: [x[:, 1:3], x[::-1, ::2]], (3, 8)),
    "symmetric_pad": (lambda x: tf.pad(x, [[0, 0], [2, 1], [1, 2]], "SYMMETRIC"), TOKENS),
    "depth_multiplier": (lambda x: tf.nn.depthwise_conv2d(x, values(3, 3, 12, 2), [1] * 4, "SAME"), IMAGE),
    "space_to_batch": (lambda x: tf.space_to_batch(x, [2, 2], [[0, 2], [1, 1]]), IMAGE),
    "causal_mask": (lambda x: tf.nn.softmax(tf.where(np.tri(5, 24, dtype=bool), x, -np.inf)), TOKENS),
    "counted_loop": (counted_loop, TOKENS),
}

# Forms of the delegate's ops that it would get wrong.
MISREAD = {
    "integers_after_a_constant": (
        lambda x: (
            tf.cast(tf.range(6) * 5 - tf.cast(x * 9, tf.int32), tf.float32)
            + tf.cast(tf.range(6) < tf.cast(x * 9, tf.int32), tf.float32)
        ),
        (3, 6),
    ),
    "and_with_a_constant": (lambda x: tf.cast((x > 0) & (tf.range(6) < 4), tf.float32), (3, 6)),
    "running_sums": (lambda x: tf.cumsum(x, 1, exclusive=True, reverse=True), TOKENS),
    "matrix_product": (lambda x: tf.matmul(x, tf.sin(x), transpose_a=True), TOKENS),
    "outer_sum": (lambda x: x[:, :, :1] + x[:, :1] + values(2, 5, 1), TOKENS),
    "rejoined_split": (lambda x: tf.concat(tf.split(x, 3, 2), 1), TOKENS),
    "steep_leaky_relu": (tf.nn.selu, TOKENS),
    "fractional_padding": (lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=1e-7) * 1e7, TOKENS),
    "integer_vector": (lambda x: tf.cast(x * 4, tf.int32) + np.arange(24, dtype=np.int32), TOKENS),
    "scalar": (lambda x: [x * x[0, 1, 2], x[1, 0, 0] > 0], TOKENS),
    "upsampling": (lambda x: tf.nn.conv2d_transpose(x, values(4, 5, 3, 12), [2, 24, 22, 3], 3), IMAGE),
    "whole_powers": (lambda x: [x**3, x**10, (x - 9) ** -3], TOKENS),
    "rounding": (lambda x: [tf.round(tf.floor(x * 8) / 4), tf.math.ceil(x * 3)], TOKENS),
}


def convolve(x, padding="SAME"):
    return tf.nn.conv2d(x, values(3, 3, 12, 12), 1, padding)


def with_its_input(first, second):
    return lambda x: [between := first(x), second(between)], IMAGE


def residual(x):
    return x + tf.sin(x)


def framed(x):
    return tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])


# Outputs between two ops that the delegate would fuse.
EXPOSED = {
    "add_sum": with_its_input(residual, lambda y: tf.reduce_sum(y, -1)),
    "add_mean": with_its_input(residual, lambda y: tf.reduce_mean(y, [1, 2])),
    "add_max": with_its_input(residual, lambda y: tf.reduce_max(y, 1, keepdims=True)),
    "add_min": with_its_input(residual, lambda y: tf.reduce_min(y, 2)),
    "add_product": with_its_input(residual, lambda y: tf.reduce_prod(y, -1)),
    "add_global_pool": with_its_input(residual, lambda y: tf.nn.avg_pool2d(y, 8, 8, "VALID")),
    "convolution_shift": with_its_input(convolve, lambda y: y + values(12)),
    "convolution_scale": with_its_input(convolve, lambda y: y * 3),
    "dense_scale": with_its_input(lambda x: x @ values(12, 12), lambda y: y * values(12)),
    "scale_convolution": with_its_input(lambda x: x * values(12), convolve),
    "shift_convolution": with_its_input(lambda x: x + values(12), lambda y: convolve(y, "VALID")),
    "scale_shift_convolution": with_its_input(lambda x: x * values(12), lambda y: convolve(y + values(12), "VALID")),
    "pad_convolution": with_its_input(framed, lambda y: tf.nn.conv2d(y, values(2, 2, 12, 4), 3, "VALID")),
    "pad_pool": with_its_input(framed, lambda y: tf.nn.max_pool2d(y, 2, 1, "VALID")),
    "mish": (lambda x: [soft := tf.math.log(tf.exp(x) + 1), x * tf.tanh(soft)], IMAGE),
}

# Outputs whose readers it leaves alone.
SHARED = {
    "product_sum": with_its_input(lambda x: x * tf.sin(x), lambda y: tf.reduce_sum(y, -1)),
    "add_softmax": with_its_input(residual, tf.nn.softmax),
    "add_two_readers": with_its_input(residual, lambda y: [tf.reduce_sum(y, -1), tf.tanh(y)]),
    "activation_scale": with_its_input(lambda x: tf.nn.relu(convolve(x)), lambda y: y * values(12)),
}


def standardized(x, axes):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, values(x.shape[-1]), values(x.shape[-1], seed=1), 1e-3)


def divided_layer_norm(x):
    deviations = x - tf.reduce_mean(x, -1, keepdims=True)
    return deviations / tf.sqrt(tf.reduce_mean(deviations**2, -1, keepdims=True) + 1e-5) * values(x.shape[-1])


LAYER_NORMS = {
    "layer_norm": (lambda x: standardized(x, [2]), (2, 5, 1024)),
    "layer_norm_of_rows": (lambda x: standardized(x, [1]), (3, 24)),
    "divided_layer_norm": (divided_layer_norm, TOKENS),
}
# Those for which the delegate has no kernel.
OTHER_NORMS = {
    "rms_norm": (lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-6), (2, 5, 1024)),
    "instance_norm": (lambda x: standardized(x, [1, 2]), (1, 128, 128, 4)),
    "group_norm": (group_norm, IMAGE),
    "l2_norm": (lambda x: tf.math.l2_normalize(x, -1), TOKENS),
    "length": (lambda x: tf.norm(x, axis=1), TOKENS),
    "layer_norm_and_mean": (lambda x: [standardized(x, [2]), tf.reduce_mean(x, [2], keepdims=True)], TOKENS),
}
NORMS = LAYER_NORMS | OTHER_NORMS

FITTED = HIGH_RANK | LACKING | MISREAD | EXPOSED | SHARED


@pytest.mark.parametrize("name", FITTED)
def test_fits_and_keeps_its_results(name, tmp_path):
    function, shape = FITTED[name]
    inputs = [values(*shape)]
    path, flags, expected = freeze(tmp_path, function, inputs)
    fitted = Converted(path, *flags, *GPU)
    assert_fits(fitted)
    fitted.check_by_position(inputs, expected)


@pytest.mark.parametrize("name", ["window_attention", "broadcast_to", "arg_max"])
def test_does_not_fit_without_the_target(name, tmp_path):
    function, shape = FITTED[name]
    path, flags, _ = freeze(tmp_path, function, [values(*shape)])
    with pytest.raises(AssertionError):
        assert_fits(Converted(path, *flags))


def read_outputs(converted):
    """The outputs that an op reads too."""
    (graph,) = converted.model.subgraphs
    return set(graph.outputs) & {index for op in graph.operators for index in op.inputs}


@pytest.mark.parametrize("name", EXPOSED | SHARED)
def test_an_output_is_copied_only_if_the_delegate_would_lose_it(name, tmp_path):
    function, shape = FITTED[name]
    path, flags, _ = freeze(tmp_path, function, [values(*shape)])
    assert len(read_outputs(Converted(path, *flags, *GPU))) == (name in SHARED)


@pytest.mark.parametrize("name", NORMS)
def test_only_norms_without_a_kernel_are_scaled(name, tmp_path):
    function, shape = NORMS[name]
    # Rows of zeros, and rows in which epsilon counts.
    inputs = [values(*shape) * np.float32([0, 1e-3, 100])[np.arange(shape[1]) % 3].reshape(-1, *[1] * (len(shape) - 2))]
    path, flags, expected = freeze(tmp_path, function, inputs)
    fitted = Converted(path, *flags, *GPU)
    assert_fits(fitted)
    assert fitted.ops["REDUCE_MAX"] == (name in OTHER_NORMS)
    fitted.check_by_position(inputs, expected)
    assert Converted(fitted.path.rename(tmp_path / "fitted.bin"), *GPU).ops == fitted.ops


def steps(converted):
    """The kind and the operands' shapes of each op that does more than widen a weight."""
    (graph,) = converted.model.subgraphs
    codes = [code.builtinCode for code in converted.model.operatorCodes]
    ops = [(codes[op.opcodeIndex], [list(graph.tensors[at].shape) for at in op.inputs]) for op in graph.operators]
    return [op for op in ops if op[0] != schema.BuiltinOperator.DEQUANTIZE]


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8"])
def test_smaller_weights_leave_the_spelling_of_a_layer_norm(mode, tmp_path):
    function, shape = NORMS["layer_norm"]
    path, flags, _ = freeze(tmp_path, function, [values(*shape)])
    assert steps(Converted(path, *flags, "--quantize", mode)) == steps(Converted(path, *flags))


def test_no_op_reshapes_weights_in_f16(tmp_path):
    function, shape = NORMS["layer_norm"]
    path, flags, _ = freeze(tmp_path, function, [values(*shape)])
    ops = Converted(path, *flags, *GPU, "--quantize", "float16").ops
    assert (ops["DEQUANTIZE"], ops["RESHAPE"]) == (2, 0)


def layers_with_weights(x):
    """A table, and each kind of layer, with enough weights to be quantized."""
    rows = tf.gather(values(64, 128), tf.cast(tf.reshape(x, [-1]) > 0, tf.int32) * 9)
    image = tf.nn.depthwise_conv2d(tf.reshape(rows, [1, 4, 4, 128]), values(3, 3, 128, 1), [1] * 4, "SAME")
    return tf.reshape(tf.nn.conv2d(image, values(3, 3, 128, 32), 1, "SAME"), [16, 32]) @ values(32, 64)


def test_dynamic_int8_fits(tmp_path):
    inputs = [values(4, 4)]
    path, flags, expected = freeze(tmp_path, layers_with_weights, inputs)
    fitted = Converted(path, *flags, *GPU, "--quantize", "dynamic-int8")
    assert sum(tensor.type == schema.TensorType.INT8 for tensor in tensors(fitted)) == 4
    fitted.check_by_position(inputs, expected, atol=0.03)
    for others in ["weight-int8"], ["weight-int8", "--per-tensor", "all"], ["dynamic-int8", "--per-tensor", "all"]:
        with pytest.raises(RefusedError, match="does not fit the target gpu"):
            Converted(path, *flags, *GPU, "--quantize", *others)


def test_a_comparison_with_itself_still_finds_only_nan(tmp_path):
    inputs = [np.float32([[1, np.nan, np.inf, -np.inf]])]
    path, flags, expected = freeze(tmp_path, tf.math.is_nan, inputs)
    Converted(path, *flags, *GPU).check_by_position(inputs, expected)


def classifier(x):
    """A class token in front of patches, whatever the batch."""
    batch = tf.shape(x)[0]
    patches = through(x, [batch, 2, 4, 2, 4, 12], [0, 1, 3, 2, 4, 5], [batch, 4, 192]) @ values(192, 8)
    tokens = tf.concat([tf.broadcast_to(values(1, 1, 8), [batch, 1, 8]), patches], 1)
    return (tf.nn.softmax(tf.matmul(tokens, tokens, transpose_b=True) / 100) @ tokens)[:, 0]


@pytest.mark.parametrize("batch, flags", [(1, []), (3, ["--input-shape", "x=3,8,8,12"])])
def test_an_unknown_batch_is_fixed(batch, flags, tmp_path):
    path = save(tmp_path, classifier, [tf.TensorSpec([None, 8, 8, 12], name="x")])
    assert_fits(check_saved_model(path, [{"x": values(batch, 8, 8, 12)}], *GPU, *flags))


def test_only_whole_powers_become_products(tmp_path):
    path, flags, _ = freeze(tmp_path, lambda x: [x**5, tf.abs(x) ** 2.5], [values(*TOKENS)])
    assert Converted(path, *flags, *GPU).ops["POW"] == 1


@pytest.mark.parametrize("others", [["--quantize", "float16"], ["--quantize", "int8"], ["--target", "litert@2.14"]])
def test_it_combines_with_other_options(others, tmp_path):
    def function(x):
        image = tf.nn.relu(tf.nn.conv2d(x, values(3, 3, 12, 12) / 10, 1, "SAME"))
        return tf.reduce_mean(HIGH_RANK["channel_shuffle"][0](image), [1, 2]) @ values(12, 4)

    inputs = [values(*IMAGE)]
    path, flags, expected = freeze(tmp_path, function, inputs)
    if "int8" in others:
        np.savez(tmp_path / "samples.npz", inputs[0])
        flags += ["--calibration", tmp_path / "samples.npz"]
    fitted = Converted(path, *flags, *GPU, *others, "--verify")
    assert_fits(fitted)
    fitted.check_by_position(inputs, expected, atol=0.05)


def test_an_existing_file_is_fitted(tmp_path):
    inputs = [values(*IMAGE)]
    path, flags, expected = freeze(tmp_path, window_attention, inputs)
    source = Converted(path, *flags).path.rename(tmp_path / "plain.bin")
    fitted = Converted(source, *GPU)
    assert_fits(fitted)
    fitted.check_by_position(inputs, expected)


def test_all_that_does_not_fit_is_listed(tmp_path):
    def function(x):
        halved = tf.while_loop(lambda y: tf.reduce_max(y) > 1, lambda y: [y / 2], [x], name="halving")
        wide = tf.argmax(x, name="wide")
        return [halved, tf.math.top_k(x, 2, name="best")[0], wide, tf.reshape(x, [2, 5, 2, 3, 4], "deep")]

    path, flags, _ = freeze(tmp_path, function, [values(*TOKENS)])
    with pytest.raises(RefusedError) as refusal:
        tensorkiln("convert", path, "-o", tmp_path / "out.tflite", *flags, *GPU)
    faults = str(refusal.value).splitlines()[1:]
    causes = {"halving": "no loops", "best": "no kernel", "wide": "of i64", "deep": "5 axes"}
    assert len(faults) == len(causes)
    for node, cause in causes.items():
        assert any(node in fault and cause in fault for fault in faults), faults
    assert not (tmp_path / "out.tflite").exists()
