"""Each TensorFlow op: converted, folded by our own kernels, and with a dynamic batch."""

import numpy as np
import pytest
import tensorflow as tf
from harness import RefusedError, check_graph, check_saved_model, save, values

IMAGE, MATRIX, CUBE = (2, 9, 8, 4), (2, 5), (2, 3, 4)
nn, raw = tf.nn, tf.raw_ops


def positive(function):
    return lambda x: function(tf.abs(x) + 0.1)


def nchw(x):
    return tf.transpose(x, [0, 3, 1, 2])


def batch_norm(x, **options):
    scale, offset, mean, variance = (values(4, seed=seed) for seed in range(4))
    statistics = [] if options["is_training"] else [mean, variance**2]
    return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, *statistics, **options)[0]


def transposed_conv(size, stride, padding):
    def function(x):
        return nn.conv2d_transpose(
            x, tf.cast(values(3, 2, 5, 4) * 4, x.dtype), [tf.shape(x)[0], *size, 5], stride, padding
        )

    return function


def resize(op, **flags):
    return lambda x: op(images=x, size=[13, 5], **flags)


def einsum(equation, *weights):
    return lambda *inputs: tf.einsum(equation, *inputs, *(values(*shape) for shape in weights))


# Each case is a function and the shapes of its inputs, whose first axis is a batch of 2.
UNARY = {
    **{
        function.__name__: function
        for function in (
            *(tf.abs, tf.math.ceil, tf.cos, tf.exp, tf.math.expm1, tf.floor, tf.negative, tf.round, tf.sigmoid),
            *(tf.sign, tf.sin, tf.tanh, tf.square, tf.math.reciprocal, nn.relu, nn.relu6, nn.elu, nn.selu),
            *(nn.softplus, nn.softsign, nn.leaky_relu, nn.softmax, nn.log_softmax, nn.silu, nn.gelu),
            *(tf.zeros_like, tf.ones_like, tf.stop_gradient, tf.shape, tf.size, tf.rank),
        )
    },
    **{function.__name__: positive(function) for function in (tf.math.log, tf.math.log1p, tf.sqrt, tf.math.rsqrt)},
    "gelu_tanh": lambda x: nn.gelu(x, approximate=True),
    "softplus_of_large": lambda x: nn.softplus(x * 200),
    "pow_2": lambda x: x**2,
    "pow_3": lambda x: x**3,
    "clip": lambda x: raw.ClipByValue(t=x, clip_value_min=tf.cast(-1, x.dtype), clip_value_max=tf.cast(2, x.dtype)),
    "cast_to_int": lambda x: tf.cast(x * 3, tf.int32),
    "cast_to_bool": lambda x: tf.cast(tf.round(x), tf.bool),
    "check_numerics": lambda x: tf.debugging.check_numerics(x, "finite") + 1,
    "ensure_shape": lambda x: tf.ensure_shape(-x, [None, 3, 4]),
    "shape_n": lambda x: tf.shape_n([x, x[:, 0]], tf.int64),
    "fill": lambda x: tf.fill(tf.shape(x)[:2], x[0, 0, 0]),
    "range": lambda x: tf.range(1, tf.shape(x)[0] * 4, 3),
    "reshape": lambda x: tf.reshape(x, [-1, 6]),
    "reshape_by_batch": lambda x: tf.reshape(x, [tf.shape(x)[0], -1]),
    "reshape_to_scalar": lambda x: tf.reshape(x[:1, :1, :1], []),
    "transpose": lambda x: tf.transpose(x, [2, 0, 1]),
    "expand_and_squeeze": lambda x: tf.squeeze(tf.expand_dims(x[:, :1], -1), [1]),
    "reverse": lambda x: tf.reverse(x, [0, -1]),
    "tile": lambda x: tf.tile(x, [2, 1, 3]),
    "broadcast_to": lambda x: tf.broadcast_to(x[:, :1], [2, tf.shape(x)[0], 5, 4]),
    "concat": lambda x: tf.concat([x, x[:, :1]], -2),
    "stack": lambda x: tf.stack([x, x[::-1]], -2),
    "unstack": lambda x: tf.unstack(x, axis=-2),
    "split": lambda x: tf.split(x, 2, -1),
    "split_by_sizes": lambda x: tf.split(x, [1, -1], 1),
    "pad": lambda x: tf.pad(x, [[0, 1], [2, 0], [1, 1]]),
    "pad_with_value": lambda x: tf.pad(x, [[0, 0], [2, 0], [1, 1]], constant_values=tf.ones([], x.dtype)),
    "reflect": lambda x: tf.pad(x, [[0, 0], [2, 1], [0, 3]], "REFLECT"),
    "symmetric": lambda x: tf.pad(x, [[0, 0], [3, 1], [0, 2]], "SYMMETRIC"),
    "slice": lambda x: tf.slice(x, [0, 1, 1], [-1, 2, -1]),
    "index": lambda x: x[:, -1],
    "index_all": lambda x: x[0, 2, -3],
    "step_back": lambda x: x[:, ::-2, -1:0:-1],
    "past_the_ends": lambda x: x[:, -9:9, 3:-9:-1],
    "ellipsis": lambda x: x[..., None, 1::2],
    "new_axes": lambda x: x[None, :, None, 1, ..., None],
    "computed_bounds": lambda x: x[..., None, tf.shape(x)[0] - 1 :],
    "computed_index": lambda x: x[:, tf.shape(x)[0] - 1],
    "gather": lambda x: tf.gather(x, [[2, 0], [1, 1]], axis=-2),
    "gather_one": lambda x: raw.Gather(params=x, indices=tf.constant(0, tf.int64)),
    "gather_per_row": lambda x: tf.gather(x, tf.argmax(tf.cast(x, tf.float32), 2), axis=2, batch_dims=2),
    "one_hot": lambda x: tf.one_hot(tf.argmin(x, 1), 4, 2.0, -1.0, axis=1),
    "band": lambda x: tf.linalg.band_part(x, 1, 0),
    "triangle": lambda x: tf.linalg.band_part(x[:, 0], -1, 1),
    "argmax": lambda x: tf.argmax(x, -1, tf.int32),
    "sum": lambda x: tf.reduce_sum(x, [0, -1]),
    "sum_of_none": lambda x: tf.reduce_sum(-x, []),
    "prod": lambda x: tf.reduce_prod(x, 1, keepdims=True),
    "max": lambda x: tf.reduce_max(x),
    "min": lambda x: tf.reduce_min(x, -1),
    "mean": lambda x: tf.reduce_mean(x, [1, 2], keepdims=True),
    "any_and_all": lambda x: [tf.reduce_any(x > 1, 1), tf.reduce_all(x > -1, 2)],
    "moments": lambda x: nn.moments(x, [-1], keepdims=True),
    "select_rows": lambda x: tf.compat.v1.where(x[:, 0, 0] > 0, x, -x),
    "dense": lambda x: tf.tensordot(x, values(4, 6), 1) + values(6),
    "dense_batched": lambda x: tf.matmul(x, values(1, 6, 3), adjoint_a=True, adjoint_b=True),
    "weights_first": lambda x: tf.matmul(values(5, 3), x),
    "einsum_heads": einsum("abc,cde->abde", (4, 2, 3)),
    "einsum_two_summed": einsum("abc,bcd->ad", (3, 4, 5)),
    "einsum_ellipsis": einsum("...c,dc->d...", (5, 4)),
    "einsum_sum": einsum("abc->ca"),
    "einsum_private": einsum("abc,de->ad", (2, 3)),
    "conv_1d": lambda x: nn.relu(nn.conv1d(x, values(2, 4, 3), 1, "SAME") + values(3)),
}
BINARY = {
    **{
        function.__name__: function
        for function in (
            *(tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tf.math.squared_difference),
            *(tf.math.floordiv, tf.math.floormod, tf.equal, tf.not_equal, tf.less, tf.less_equal, tf.greater),
            tf.greater_equal,
        )
    },
    "div": lambda x, y: raw.Div(x=x, y=y),
    "pow": lambda x, y: tf.abs(x) ** tf.abs(y),
    "div_no_nan": lambda x, y: tf.math.divide_no_nan(x, nn.relu(y)),
    "logic": lambda x, y: ((x > 0) & ~(y > 0)) | (x > 2),
    "where": lambda x, y: tf.where(y > 0, x, y),
    "add_n": lambda x, y: tf.add_n([x, x * y, x]),
}
IMAGES = {
    "conv": lambda x: nn.conv2d(x, values(3, 2, 4, 5), [2, 3], "SAME"),
    "conv_dilated": lambda x: nn.conv2d(x, values(3, 2, 4, 5), 1, "VALID", dilations=[2, 3]),
    "conv_explicit": lambda x: nn.conv2d(x, values(3, 3, 4, 5), 2, [[0, 0], [2, 1], [0, 3], [0, 0]]),
    "conv_grouped": lambda x: nn.conv2d(x, values(3, 3, 2, 6), 1, "SAME"),
    "conv_per_channel": lambda x: nn.conv2d(x, values(3, 3, 1, 8), 1, "SAME"),
    "conv_by_input": lambda x: nn.conv2d(x, tf.reshape(x[0, :3, :4], [2, 2, 4, 3]), 1, "VALID"),
    "atrous_conv": lambda x: nn.atrous_conv2d(x, values(3, 3, 4, 2), 2, "SAME"),
    "depthwise": lambda x: nn.depthwise_conv2d(x, values(3, 2, 4, 2), [1, 2, 2, 1], "SAME"),
    "depthwise_dilated": lambda x: nn.depthwise_conv2d(x, values(3, 3, 4, 1), [1] * 4, "SAME", dilations=[2, 2]),
    "transposed_same": transposed_conv((18, 15), 2, "SAME"),
    "transposed_valid": transposed_conv((20, 16), 2, "VALID"),
    "max_pool": lambda x: nn.max_pool2d(x, [3, 2], [2, 1], "SAME"),
    "max_pool_explicit": lambda x: nn.max_pool2d(x - 9, 3, 2, [[0, 0], [1, 2], [2, 0], [0, 0]]),
    "average_pool": lambda x: nn.avg_pool2d(x, [2, 3], [2, 2], "SAME"),
    "bias_nchw": lambda x: nn.bias_add(nchw(x), values(4), "NCHW"),
    "batch_norm": lambda x: batch_norm(x, is_training=False),
    "batch_norm_nchw": lambda x: batch_norm(nchw(x), is_training=False, data_format="NCHW"),
    "batch_norm_of_batch": lambda x: batch_norm(x, is_training=True),
    "local_response_norm": lambda x: nn.lrn(x, 1, 2.0, 0.3, 0.75),
    "space_to_depth": lambda x: nn.space_to_depth(x[:, 1:], 2),
    "depth_to_space": lambda x: nn.depth_to_space(x, 2),
    "resize_by_factor": lambda x: tf.image.resize(x, tf.cast(tf.cast(tf.shape(x)[1:3], "float32") * 1.5, "int32")),
    "resize_to_same": lambda x: tf.image.resize(-x, [9, 8]),
    **{
        f"{op.__name__}_{sampling}": resize(op, **flags)
        for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor)
        for sampling, flags in dict(
            plain={}, corners={"align_corners": True}, half={"half_pixel_centers": True}
        ).items()
    },
}
CASES = {
    **{name: (function, [CUBE]) for name, function in UNARY.items()},
    **{name: (function, [CUBE, (2, 1, 4)]) for name, function in BINARY.items()},
    **{name: (function, [IMAGE]) for name, function in IMAGES.items()},
    "matmul": (lambda x, y: tf.matmul(x, y, transpose_a=True), [MATRIX, (2, 3)]),
    "batch_matmul": (lambda x, y: tf.matmul(x, y, adjoint_b=True), [CUBE, (2, 5, 4)]),
    "einsum_scores": (einsum("aecd,abcd->acbe"), [(2, 3, 4, 5), (2, 6, 4, 5)]),
    "einsum_outer": (einsum("ab,cd->cabd"), [MATRIX, (2, 3)]),
    "einsum_dot": (einsum("abc,abc->a"), [CUBE, CUBE]),
    "einsum_broadcast": (einsum("...ab,...bc->...ac"), [(2, 1, 3, 4), (2, 5, 4, 2)]),
}


def inputs_of(shapes, batch=2, dtype=np.float32):
    return [values(batch, *shape[1:], dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", CASES)
def test_converted(name, tmp_path):
    function, shapes = CASES[name]
    check_graph(tmp_path, function, inputs_of(shapes))


@pytest.mark.parametrize("name", CASES)
def test_folded(name, tmp_path):
    function, shapes = CASES[name]
    assert not check_graph(tmp_path, function, inputs_of(shapes), constant=True).ops


@pytest.mark.parametrize("name", CASES)
def test_dynamic_batch(name, tmp_path):
    function, shapes = CASES[name]
    specs = [tf.TensorSpec([None, *shape[1:]], name=f"x{at}") for at, shape in enumerate(shapes)]
    batches = [{f"x{at}": value for at, value in enumerate(inputs_of(shapes, batch))} for batch in (2, 1, 3)]
    check_saved_model(save(tmp_path, function, specs), batches)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.int16, np.int8, np.uint8, np.bool_, np.float16, np.float64])
def test_other_types_are_right_or_refused(dtype, tmp_path):
    converted = []
    for name, (function, shapes) in CASES.items():
        inputs = inputs_of(shapes, dtype=dtype)
        try:
            function(*map(tf.constant, inputs))
        except (TypeError, ValueError, tf.errors.OpError):
            continue  # TensorFlow does not take this type either.
        try:
            check_graph(tmp_path, function, inputs, **({"rtol": 1e-2, "atol": 1e-2} if dtype == np.float16 else {}))
            converted.append(name)
        except RefusedError as refusal:
            assert "cannot be converted: LiteRT" in str(refusal), name
        except Exception as failure:
            failure.add_note(f"in the case {name}")
            raise
    assert "reshape" in converted
    assert dtype not in (np.int32, np.int64) or {"add", "less", "sum", "gather", "index"} <= set(converted)


def test_quotients_round_as_in_tensorflows_graphs(tmp_path):
    def function(x):
        return [tf.floor(x / 41), tf.cast(x / 47 + 0.0, tf.int32)]

    check_graph(tmp_path, function, [np.arange(400, dtype=np.float32)], atol=0)


def test_expm1_keeps_the_digits_of_small_arguments(tmp_path):
    check_graph(tmp_path, tf.math.expm1, [np.float32([1e-9, -1e-7, 3e-5, -1e-3, 0.5, 20])], rtol=1e-5, atol=0)


@pytest.mark.parametrize("rank", [5, 6])
def test_high_ranks_are_right_or_refused(rank, tmp_path):
    full, thin = values(*[2] * rank), values(2, 1, 2, 1, *[2] * (rank - 4), seed=1)
    layouts = [tf.transpose, lambda x: x[..., ::-1], lambda x: tf.pad(x, [[0, 1]] * rank), nn.softmax, tf.reduce_sum]
    cases = [(it, [full, other]) for it in BINARY.values() for other in (thin, values(2, 1, seed=1))] + [
        (it, [full]) for it in layouts
    ]
    refusals = []
    for function, inputs in [*cases, (tf.matmul, [full, full])]:
        try:
            check_graph(tmp_path, function, inputs)
        except RefusedError as refusal:
            refusals.append(str(refusal))
    assert len(refusals) < len(cases)
    assert all("at most" in refusal for refusal in refusals)
