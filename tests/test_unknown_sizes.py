"""Unknown sizes cost few ops, and what is folded holds for every size."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_saved_model, save
from harness import values


def converted(folder, function, specs, *shapes):
    path = save(folder, function, [tf.TensorSpec(shape, name=name) for name, shape in specs.items()])
    batches = [{name: values(*shape) for name, shape in zip(specs, batch, strict=True)} for batch in shapes]
    return check_saved_model(path, batches).ops


def test_dense_layers_need_no_shapes(tmp_path):
    def function(x):
        for _ in range(3):
            x = tf.tanh(tf.tensordot(x, values(8, 8) / 4, 1))
        return x

    ops = converted(tmp_path, function, {"x": [None, None, 8]}, [(2, 3, 8)], [(1, 5, 8)])
    assert ops == {"FULLY_CONNECTED": 3, "TANH": 3}


def test_a_size_is_read_once(tmp_path):
    def function(x):
        for _ in range(3):
            heads = tf.reshape(tf.tanh(x), [tf.shape(x)[0], tf.shape(x)[1], 2, 4])
            x = tf.reshape(tf.nn.softmax(heads), [tf.shape(heads)[0], -1, 8])
        return x

    assert converted(tmp_path, function, {"x": [None, None, 8]}, [(2, 3, 8)], [(1, 5, 8)])["SHAPE"] == 1


@pytest.mark.parametrize("axes, most", [((1, 2), 4), ((2, 1), 7)])
def test_sizes_in_their_order_are_scaled_together(axes, most, tmp_path):
    def function(x):
        return tf.image.resize(x, [tf.shape(x)[axes[0]] * 2, tf.shape(x)[axes[1]] * 3])

    ops = converted(tmp_path, function, {"x": [None, None, None, 2]}, [(2, 3, 4, 2)], [(1, 5, 2, 2)])
    assert ops.total() == most


@pytest.mark.parametrize(
    "kernel, stride, padding, extra, stays",
    [
        ((2, 2), 2, "VALID", 0, False),
        ((3, 3), 2, "SAME", 0, False),
        ((4, 4), 2, "SAME", 0, False),
        ((5, 2), 2, "SAME", 0, False),
        ((2, 3), 3, "SAME", 0, False),
        ((8, 8), 4, "SAME", 0, False),
        ((1, 1), 2, "SAME", 0, True),
        ((3, 3), 2, "SAME", -1, True),
        ((3, 3), 2, "VALID", 1, True),
    ],
)
def test_upsampling_by_a_whole_factor_needs_no_shape(kernel, stride, padding, extra, stays, tmp_path):
    def function(x):
        batch, height, width, _ = tf.unstack(tf.shape(x))
        shape = [batch, height * stride + extra, width * stride + extra, 3]
        return tf.nn.relu(tf.nn.conv2d_transpose(x, values(*kernel, 3, 2), shape, stride, padding) + values(3))

    ops = converted(tmp_path, function, {"x": [None, None, None, 2]}, [(2, 3, 4, 2)], [(1, 5, 2, 2)])
    assert ("TRANSPOSE_CONV" in ops, "SHAPE" in ops) == (stays, stays)


def test_swapped_sizes_are_not_the_same(tmp_path):
    def function(x):
        return tf.tanh(tf.reshape(tf.tanh(x), [tf.shape(x)[1], tf.shape(x)[0]]))

    assert "RESHAPE" in converted(tmp_path, function, {"x": [None, None]}, [(2, 3)], [(4, 1)])


def test_either_operand_may_set_a_broadcast_size(tmp_path):
    def function(x, y):
        return tf.fill(tf.shape(x + y), 2.0) * x + tf.fill(tf.shape(y), 3.0) * y

    shapes = [[(1, 3), (4, 3)], [(4, 1), (1, 5)], [(2, 2), (2, 2)]]
    assert converted(tmp_path, function, {"x": [None, None], "y": [None, None]}, *shapes)["FILL"] == 1


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("rank", [1, 2])
def test_dilation(rank, padding, tmp_path):
    weights = [3] * rank + [2, 4]

    def convolve(x, *_):
        return tf.nn.convolution(x, values(*weights), padding="VALID")

    def function(x):
        return tf.nn.with_space_to_batch(x, [3] * rank, padding, convolve, filter_shape=np.int32(weights))

    shapes = [[(2, *[size] * rank, 2)] for size in (9, 10, 14)]
    ops = converted(tmp_path, function, {"x": [None] * (rank + 1) + [2]}, *shapes)
    assert "SPACE_TO_BATCH_ND" not in ops
