"""Models that have their channels first keep their results on LiteRT, with only the unavoidable transposes."""

import jax
import numpy as np
import pytest
import tensorflow as tf
from graphs import check_saved_model, save
from harness import Converted, RefusedError, assert_close, call_by_position, tensorkiln, values
from quantized import least_decibels, quantize, samples_of

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def conv(x, channels, size=3, stride=1):
    """As exporters from ONNX write it: padded, and between two transposes."""
    x = tf.pad(x, [[0, 0], [0, 0]] + [[size // 2] * 2] * 2)
    weights = values(size, size, x.shape[1], channels) / size
    return tf.transpose(tf.nn.conv2d(tf.transpose(x, TO_NHWC), weights, stride, "VALID"), TO_NCHW)


def norm(x):
    return x * values(x.shape[1], 1, 1) + values(1, x.shape[1], 1, 1)


def residual(x):
    x = tf.nn.relu(norm(conv(x, 8)))
    return tf.nn.relu(x + norm(conv(tf.nn.relu(norm(conv(x, 8))), 8)))


def squeeze_and_excite(x):
    x = conv(x, 8)
    gate = conv(tf.nn.relu(conv(tf.reduce_mean(x, [2, 3], keepdims=True), 2, 1)), 8, 1)
    return conv(x * tf.sigmoid(gate), 4)


def shuffle(x):
    kept, branch = tf.split(conv(x, 8), 2, axis=1)
    groups = tf.reshape(tf.concat([kept, conv(branch, 4)], 1), [-1, 2, 4, 6, 10])
    return conv(tf.reshape(tf.transpose(groups, [0, 2, 1, 3, 4]), [-1, 8, 6, 10]), 4)


def u_net(x):
    skip = tf.nn.leaky_relu(conv(x, 4))
    coarse = tf.transpose(conv(skip, 8, stride=2), TO_NHWC)
    fine = tf.transpose(tf.image.resize(coarse, [6, 10], "nearest"), TO_NCHW)
    return tf.sigmoid(conv(tf.concat([skip[..., 1:-1], fine[:, :5, :, 2:]], 1), 2))


def group_norm(x):
    groups = tf.reshape(conv(x, 8), [-1, 2, 4, 6, 10])
    mean, variance = tf.nn.moments(groups, [2, 3, 4], keepdims=True)
    return conv(tf.reshape((groups - mean) * tf.math.rsqrt(variance + 1e-3), [-1, 8, 6, 10]), 4)


def two_dense_heads(x):
    rows = tf.reshape(tf.tanh(conv(x, 4)), [-1, 240])
    return tf.tanh(rows @ values(240, 5)) * (rows @ values(240, 5, seed=1))


def generator(x):
    code = tf.reduce_mean(x, [2, 3]) @ values(3, 48) + values(48)
    return conv(tf.nn.elu(tf.reshape(code, [-1, 4, 3, 4])), 2)


def one_dimensional(x):
    x = tf.reshape(x, [-1, 3, 60])
    for channels in 4, 5:
        rows = tf.transpose(tf.pad(x, [[0, 0], [0, 0], [2, 0]]), [0, 2, 1])
        x = tf.transpose(tf.nn.conv1d(rows, values(3, x.shape[1], channels), 1, "VALID"), [0, 2, 1])
        x = tf.nn.relu(x + values(channels, 1))
    return tf.reduce_max(x, 2)


def classes(x):
    return tf.argmax(tf.nn.softmax(conv(x, 5), axis=1), 1)


def serve(folder, network, shape):
    return save(folder, lambda x: {"y": network(x)}, [tf.TensorSpec(shape, name="x")])


@pytest.mark.parametrize("batch", [1, None])
@pytest.mark.parametrize(
    ("network", "transposes"),
    [
        (residual, 2),
        (squeeze_and_excite, 2),
        (shuffle, 3),
        (u_net, 2),
        (group_norm, 2),
        (two_dense_heads, 1),
        (generator, 1),
        (one_dimensional, 1),
        (classes, 1),
    ],
)
def test_only_unavoidable_transposes_remain(tmp_path, network, transposes, batch):
    model = serve(tmp_path, network, [batch, 3, 6, 10])
    converted = check_saved_model(model, [{"x": values(batch or 2, 3, 6, 10)}])
    assert converted.ops["TRANSPOSE"] == transposes


def test_sizes_that_are_read_at_run_time(tmp_path):
    def network(x):
        x = tf.nn.relu(conv(x, 4))
        size = tf.shape(x)
        return conv(tf.slice(x, [0, 1, 0, 0], [-1, 3, size[2] - 1, size[3] // 2]), 2)

    model = serve(tmp_path, network, [None, 3, None, None])
    converted = check_saved_model(model, [{"x": values(2, 3, 6, 10)}, {"x": values(1, 3, 9, 4)}])
    assert converted.ops["TRANSPOSE"] == 2


def test_jax_convolutions(tmp_path):
    def network(x):
        for channels in 4, 6:
            x = jax.lax.conv(x, values(channels, x.shape[1], 3, 3), (1, 1), "SAME")
            x = jax.nn.relu(x + values(channels)[:, None, None])
            x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return x.reshape(2, -1) @ values(36, 5)

    x = values(2, 3, 8, 12)
    (tmp_path / "model.mlir").write_text(jax.jit(network).lower(x).as_text())
    converted = Converted(tmp_path / "model.mlir")
    converted.check_by_position([x], [network(x)])
    assert converted.ops["TRANSPOSE"] == 1
    assert converted.ops["ADD"] == 0


@pytest.fixture(scope="module")
def residual_model(tmp_path_factory):
    return serve(tmp_path_factory.mktemp("residual"), residual, [None, 3, 6, 10])


@pytest.mark.parametrize("names", ["x", "y", "xy"])
def test_channels_last_changes_the_interface(residual_model, names):
    flags = [word for name in names for word in ("--channels-last", name)]
    converted = Converted(residual_model, *flags, "--input-shape", "x=2,3,6,10")
    ports = {"x": values(2, 3, 6, 10)}
    ports["y"] = residual(tf.constant(ports["x"])).numpy()
    x, y = (np.moveaxis(port, 1, -1) if name in names else port for name, port in ports.items())
    converted.check_signature([({"x": x}, {"y": y})])
    assert converted.ops["TRANSPOSE"] == 2 - len(names)
    assert converted.ops.keys() <= {"CONV_2D", "ADD", "TRANSPOSE", "PAD"}


def test_calibration_samples_have_the_new_layout(residual_model):
    samples = samples_of(1, 3, 6, 10, count=8)
    wanted = [residual(tf.constant(x)).numpy() for x in samples]
    moved = np.moveaxis(samples, 2, -1)
    converted = quantize(residual_model, "int8", "--channels-last", "x", x=moved)
    assert least_decibels(converted, wanted, x=moved) > 25
    assert converted.ops["TRANSPOSE"] == 1


def test_declared_scales_move_with_their_tensors(tmp_path):
    def network(x):
        for limit in 4, 8:
            x = conv(tf.quantization.fake_quant_with_min_max_args(x, -limit, limit), 4)
        return tf.quantization.fake_quant_with_min_max_args(x, -16, 16)

    samples = samples_of(1, 3, 6, 10, count=4)
    converted = Converted(serve(tmp_path, network, [1, 3, 6, 10]))
    assert least_decibels(converted, [network(tf.constant(x)).numpy() for x in samples], x=samples) > 25
    assert converted.ops["TRANSPOSE"] == 2


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 4, 5, 6)])
def test_channels_last_in_other_ranks(tmp_path, shape):
    model = serve(tmp_path, lambda x: tf.cumsum(x, 1), shape)
    converted = Converted(model, "--channels-last", "x", "--channels-last", "y")
    x = np.moveaxis(values(*shape), 1, -1)
    converted.check_signature([({"x": x}, {"y": np.cumsum(x, -1)})])
    assert converted.ops == {"CUMSUM": 1}


@pytest.mark.parametrize("mode", ["dynamic-int8", "int8"])
def test_channels_last_in_a_quantized_file(tmp_path, mode):
    def network(x):
        return tf.transpose(tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), values(3, 3, 16, 16), 1, "SAME"), [0, 3, 1, 2])

    np.save(tmp_path / "x.npy", values(4, 16, 6, 10))
    integers = ["--calibration", tmp_path / "x.npy", "--io-type", "int8"] if mode == "int8" else []
    first = Converted(serve(tmp_path, network, [1, 16, 6, 10]), "--quantize", mode, *integers)
    flags = ["--channels-last=x", "--channels-last=y", *([] if integers else ["--quantize", mode])]
    last = Converted(first.path.rename(tmp_path / "first.bin"), *flags)
    assert last.ops == {"CONV_2D": 1}
    assert len(last.content) <= len(first.content)
    x = values(1, 16, 6, 10, dtype=np.int8 if integers else np.float32)
    for before, after in zip(first.interpreters(), last.interpreters(), strict=True):
        (wanted,) = call_by_position(before, [x])
        assert_close(call_by_position(after, [np.moveaxis(x, 1, 3).copy()])[0], np.moveaxis(wanted, 1, 3))


def test_channels_last_refusals(tmp_path):
    model = serve(tmp_path, two_dense_heads, [1, 3, 6, 10])
    for source, flags, message in [
        (model, ["image"], r"'image', which is no input or output; the inputs are \[\"x\"\] and the outputs are \[\"y"),
        (model, ["y"], "the output 'y': it is a tensor<1x5xf32>, but needs 3 to 5 axes"),
        (model, ["x", "--to", "stablehlo"], "only when a .tflite file is written"),
    ]:
        output = tmp_path / ("refused.mlir" if "--to" in flags else "refused.tflite")
        with pytest.raises(RefusedError, match=message):
            tensorkiln("convert", source, "-o", output, "--channels-last", *flags)
        assert not output.exists()
