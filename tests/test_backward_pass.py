"""TensorFlow's gradient of each kind of op, converted and interpreted, for a fixed and for an unknown batch."""

import numpy as np
import pytest
import tensorflow as tf
from harness import Converted, RefusedError, assert_all_close, run, values

nn = tf.nn
raw = tf.raw_ops
SHAPE = (3, 7, 10, 4)
EXPLICIT = [[0, 0], [2, 0], [1, 2], [0, 0]]


def weights(w, *shape):
    return tf.reshape(w[: np.prod(shape)], shape)


def batch_norm(x, w, training, share):
    scale, offset, mean, variance = tf.unstack(weights(w, 4, 4))
    mean, variance = tf.stop_gradient(mean), tf.stop_gradient(variance**2)
    y, *moving = tf.compat.v1.nn.fused_batch_norm(
        x, scale, offset, mean, variance, is_training=training, exponential_avg_factor=share
    )
    return y * tf.stop_gradient(moving[0] + moving[1])


def volume(x):
    return tf.reshape(x, (-1, 7, 5, 4, 2))


def ties(x):
    return x + tf.stop_gradient(tf.round(x) - x)


# Each case lists results. The operand `w` is a vector from which weights are cut.
CASES = {
    "convolutions": lambda x, w: [
        nn.conv2d(x, weights(w, 3, 2, 4, 5), [2, 3], "SAME"),
        nn.conv2d(x, weights(w, 3, 3, 4, 2), [3, 2], "VALID"),
        nn.conv2d(x, weights(w, 3, 3, 4, 2), [1, 2], EXPLICIT),
        nn.conv2d(x, weights(w, 1, 1, 4, 1), 2, "SAME"),
        nn.conv2d(x[..., :1], weights(w, 2, 3, 1, 3), 1, "SAME"),
        nn.conv1d(x[:, 0], weights(w, 3, 4, 2), 2, "SAME"),
        nn.conv2d_transpose(x, weights(w, 3, 3, 2, 4), [tf.shape(x)[0], 14, 20, 2], 2),
        nn.conv3d(volume(x), weights(w, 2, 3, 2, 2, 3), [1, 2, 1, 2, 1], "SAME"),
    ],
    "dilation_and_groups": lambda x, w: [
        nn.conv2d(x, weights(w, 2, 3, 4, 2), 1, "SAME", dilations=[3, 2]),
        nn.conv2d(x, weights(w, 2, 2, 4, 2), 2, "VALID", dilations=[2, 3]),
        nn.conv2d(x, weights(w, 3, 2, 2, 6), [1, 2], "SAME"),
        nn.conv2d(x, weights(w, 3, 3, 1, 8), 1, "SAME"),
        raw.DepthwiseConv2dNative(
            input=x, filter=weights(w, 2, 3, 4, 2), strides=[1] * 4, padding="SAME", dilations=[1, 3, 2, 1]
        ),
    ],
    "depthwise": lambda x, w: [
        nn.depthwise_conv2d(x, weights(w, 3, 3, 4, 1), [1, 1, 1, 1], "SAME"),
        nn.depthwise_conv2d(x, weights(w, 2, 3, 4, 3), [1, 2, 2, 1], "VALID"),
        nn.depthwise_conv2d(x, weights(w, 3, 3, 4, 2), [1, 2, 2, 1], EXPLICIT),
        nn.depthwise_conv2d(x, weights(w, 2, 2, 4, 1), [1, 1, 1, 1], "SAME", dilations=[2, 3]),
        nn.depthwise_conv2d(x[..., :1], weights(w, 2, 2, 1, 3), [1, 1, 1, 1], "SAME"),
    ],
    "max_pooling_with_ties": lambda x, w: [
        *(
            nn.max_pool2d(ties(x), *window)
            for window in [(2, 2, "VALID"), (3, 2, "SAME"), (2, 3, "SAME"), (3, 1, "SAME")]
        ),
        nn.max_pool2d(ties(x), 3, 2, EXPLICIT),
        nn.max_pool2d(ties(x), (7, 9), 2, "VALID"),
        nn.max_pool2d(ties(x), (5, 3), 3, "VALID"),
        nn.max_pool1d(tf.reshape(ties(x), (-1, 70, 4)), 11, 11, "VALID"),
        raw.MaxPoolV2(input=ties(x), ksize=[1, 2, 3, 1], strides=[1, 1, 2, 1], padding="SAME"),
        nn.max_pool3d(volume(x), 2, 2, "SAME"),
        tf.reduce_max(ties(x), [1, 2]),
    ],
    "average_pooling": lambda x, w: [
        *(
            nn.avg_pool2d(x, *window)
            for window in [(2, 2, "VALID"), (3, 2, "SAME"), (2, 3, "SAME"), ((7, 10), 1, "VALID")]
        ),
        nn.avg_pool3d(volume(x), 2, 2, "VALID"),
        tf.reduce_mean(x, [1, 2]),
    ],
    "normalization": lambda x, w: [
        batch_norm(x, w, training=True, share=1.0),
        batch_norm(x, w, training=True, share=0.1),
        batch_norm(x, w, training=False, share=1.0),
        nn.batch_normalization(x, *nn.moments(x, [3], keepdims=True), w[:4], w[4:8], 1e-3),
        nn.bias_add(x, w[:7], "NCHW"),
    ],
    "resizing": lambda x, w: [
        *(tf.image.resize(x, size, method) for size in [(14, 20), (5, 13)] for method in ["bilinear", "nearest"]),
        tf.compat.v1.image.resize_bilinear(x, (9, 4), align_corners=True),
    ],
    "layout": lambda x, w: [
        *(x[index] for index in np.s_[0, 1:, ::-2]),
        x[:, tf.argmax(w[:7]), tf.argmin(w[:7]) :],
        x[:, -1, None, 8:1:-3, 1::2],
        tf.concat([x, x[:, :2] * 2], -3),
        tf.concat([x, tf.square(x)], 0),
        *(tf.pad(x, EXPLICIT, mode) for mode in ["CONSTANT", "REFLECT", "SYMMETRIC"]),
        tf.tile(x[:, 0], [1, 2, 3]),
        tf.gather(weights(w, 9, 5), tf.cast(tf.abs(x[:, 0]) * 2, tf.int32)),
    ],
    "broadcasting": lambda x, w: [
        x * w[:4],
        x / (2 + tf.sin(x[:, :1])),
        # This unknown size is 1 for the first batch, and the whole of the second.
        x * x[: tf.where(tf.shape(x)[0] > 2, 1, 2)],
        tf.where(x > 0, x, w[0]),
        x @ weights(w, 7, 4, 2),
        tf.einsum("c...a,ab->c...b", x, weights(w, 4, 2)),
        tf.broadcast_to(w[:4], tf.shape(x)),
    ],
}


def save(folder, function, *specs):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, folder / "model", signatures=module.serve)
    return module.serve


def check(folder, function, calls, **tolerance):
    Converted(folder / "model").check_signature([(inputs, function(**inputs)) for inputs in calls], **tolerance)


@pytest.mark.parametrize("batch", [SHAPE[0], None])
@pytest.mark.parametrize("name", CASES)
def test_gradients(name, batch, tmp_path):
    def gradients(x, w):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, w])
            losses = [tf.reduce_sum(tf.sin(y + 1)) for y in CASES[name](x, w)]
        each = (gradient for loss in losses for gradient in tape.gradient(loss, [x, w]))
        return {f"g{at:02}": tf.convert_to_tensor(found) for at, found in enumerate(each) if found is not None}

    function = save(tmp_path, gradients, tf.TensorSpec((batch, *SHAPE[1:])), tf.TensorSpec([120]))
    # TensorFlow's own CPU kernels lack these gradients.
    function = tf.function(gradients, jit_compile=True, autograph=False) if name == "dilation_and_groups" else function
    calls = [{"x": values(size, *SHAPE[1:]), "w": values(120) / 3} for size in ([batch] if batch else [3, 2])]
    check(tmp_path, function, calls, atol=1e-4)
    assert_all_close(run(tmp_path, tmp_path / "model", **calls[0]).values(), function(**calls[0]).values())


def test_sum_along_computed_axes_stays_unless_they_fit_the_tensor(tmp_path):
    def function(x, w):
        axes, _ = raw.BroadcastGradientArgs(s0=tf.shape(w), s1=[5, 3])
        return tf.reshape(tf.reduce_sum(x, axes), [-1])

    save(tmp_path, function, tf.TensorSpec([2, 3]), tf.TensorSpec([None, 3]))
    with pytest.raises(RefusedError, match="BroadcastGradientArgs"):
        Converted(tmp_path / "model")


@pytest.mark.parametrize("batch", [3, None])
def test_seeded_random_numbers_are_those_of_tensorflow(batch, tmp_path):
    module, spec = tf.Module(), tf.TensorSpec((batch, 7))
    module.weight = tf.Variable(1.0)

    @tf.function(input_signature=[spec, tf.TensorSpec([2], tf.int64), tf.TensorSpec([2], tf.int64)])
    def step(x, seed, counter):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(x * module.weight)
        module.weight.assign_sub(tape.gradient(loss, module.weight))
        key, counter = tf.bitcast(seed[:1], tf.uint64), tf.bitcast(counter, tf.uint64)
        return {
            "a": tf.random.stateless_uniform(tf.shape(x), seed),
            "b": tf.random.stateless_uniform(tf.shape(x), tf.cast(seed % 1000 - 500, tf.int32)),
            "c": raw.StatelessRandomUniformV2(shape=tf.shape(x), key=key, counter=counter, alg=1),
            "weight": module.weight.read_value(),
        }

    tf.saved_model.save(module, tmp_path / "model", signatures=step)
    # The last counter carries into its upper half.
    pairs = [([1, 2], [0, 0]), ([-(2**62) - 5, 2**40 + 1], [-2, 7])]
    calls = [{"x": np.ones((3, 7), np.float32), "seed": np.int64(a), "counter": np.int64(b)} for a, b in pairs]
    check(tmp_path, step, calls, rtol=0, atol=0)
