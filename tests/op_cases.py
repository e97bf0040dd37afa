"""Small TensorFlow functions, which between them use every op that converts."""

import numpy as np
import tensorflow as tf
from harness import values

IMAGE, MATRIX, CUBE = (2, 9, 8, 4), (2, 5), (2, 3, 4)
nn, raw = tf.nn, tf.raw_ops
CLASSES = tf.math.is_nan, tf.math.is_inf, tf.math.is_finite
BITWISE = tf.bitwise.bitwise_and, tf.bitwise.bitwise_or, tf.bitwise.bitwise_xor
SHIFTS = tf.bitwise.left_shift, tf.bitwise.right_shift


def positive(function):
    return lambda x: function(tf.abs(x) + 0.1)


def bounded(function):
    return lambda x: function(tf.tanh(x) * 0.95)


def whole(x):
    return tf.cast(x, tf.int32)


def parts(z):
    return [tf.math.real(z), tf.math.imag(z)]


def rgb(x):
    return tf.sigmoid(x[..., :3])


def sparse():
    return tf.SparseTensor([[0, 0], [0, 1], [2, 0]], np.int64([1, 2, 1]), [3, 2])


def boxes(x):
    return tf.reshape(x, [-1, 4])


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


def resample(method):
    return lambda x: tf.image.resize(x, [5, 11], method)


def scatter(op):
    return lambda x: op(x, [[0, 2], [0, 0], [0, 2]], x[0] * 2)


def segments(op, *arguments):
    return lambda x: op(x[0], *arguments)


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
    "atan2": tf.atan2,
    "xlogy": lambda x, y: [op(nn.relu(x), tf.abs(y)) for op in (tf.math.xlogy, tf.math.xlog1py, tf.math.xdivy)],
    "truncate": lambda x, y: [tf.truncatediv(x, y), tf.truncatemod(x, y)],
    "mul_no_nan": lambda x, y: tf.math.multiply_no_nan(1 / nn.relu(x), nn.relu(x) * y),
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
SPECIAL = {
    **{
        function.__name__: function
        for function in (
            *(tf.math.erf, tf.math.erfc, tf.atan, tf.sinh, tf.cosh, tf.asinh, tf.math.rint, tf.math.log_sigmoid),
            *(tf.math.reciprocal_no_nan, tf.math.reduce_logsumexp, tf.math.reduce_std, tf.math.count_nonzero),
            *(tf.math.reduce_euclidean_norm, nn.l2_loss, nn.l2_normalize, nn.crelu, tf.norm, nn.zero_fraction),
        )
    },
    **{
        function.__name__: bounded(function)
        for function in (tf.asin, tf.acos, tf.atanh, tf.tan, tf.math.erfinv, tf.math.bessel_i1e)
    },
    **{function.__name__: positive(function) for function in (tf.math.lgamma, tf.math.digamma)},
    "acosh": lambda x: tf.acosh(tf.abs(x) + 1.5),
    "bessel": lambda x: [op(x * 6) for op in (tf.math.bessel_i0e, tf.math.bessel_i0, tf.math.bessel_i1)],
    "ndtri": lambda x: tf.math.ndtri(tf.sigmoid(x)),
    "classify": lambda x: [test(tf.math.log(tf.round(x))) for test in CLASSES],
    "bitcast": lambda x: tf.bitcast(x, tf.int32),
    "bits": lambda x: [op(whole(x * 99), whole(x[..., ::-1] * 99)) for op in BITWISE],
    "shifts": lambda x: [op(whole(x * 99), whole(abs(x) * 3)) for op in SHIFTS],
    "invert": lambda x: tf.bitwise.invert(whole(x * 9)),
    "bucketize": lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 0.5]),
    "fake_quantize": lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1.1, 1.7, 5),
    "fake_quantize_channels": lambda x: tf.quantization.fake_quant_with_min_max_vars_per_channel(
        x, [-1, -2, 0.1, -0.5], [1, 0.3, 2, 0.6], narrow_range=True
    ),
    "round_in_range": lambda x: tf.quantization.quantize_and_dequantize_v2(x, -1.0, 1.5, num_bits=4, range_given=True),
    "round_channels": lambda x: tf.quantization.quantize_and_dequantize_v2(
        x, [0.0] * 3, [0.0] * 3, num_bits=3, round_mode="HALF_UP", narrow_range=True, axis=1
    ),
    "cross_entropy": lambda x: nn.softmax_cross_entropy_with_logits(nn.softmax(x[:, ::-1]), x),
    "sparse_cross_entropy": lambda x: nn.sparse_softmax_cross_entropy_with_logits(tf.argmin(x, -1), x),
}
PLACES = {
    "histogram": lambda x: tf.histogram_fixed_width(x, tf.cast([-1, 2], x.dtype), 5),
    "unravel": lambda x: tf.unravel_index(whole(abs(x[0, 0]) * 2), [3, 2, 4]),
    "sparse_rows": lambda x: [
        nn.embedding_lookup_sparse(x[0], sparse(), None, combiner) for combiner in ("sum", "mean", "sqrtn")
    ],
    "sparse_product": lambda x: tf.sparse.sparse_dense_matmul(tf.cast(sparse(), x.dtype), x[0], adjoint_a=True),
    "detections": lambda x: tf.image.combined_non_max_suppression(x[:, :, None], x[..., :2], 2, 5, 0.05, -0.5),
    "detections_per_class": lambda x: tf.image.combined_non_max_suppression(
        tf.stack([x, x * x], 2), tf.sigmoid(x[..., 2:]), 3, 9, 0.01, pad_per_class=True, clip_boxes=False
    ),
    "roll": lambda x: tf.roll(x, [1, -5, 2], [1, 2, 1]),
    "roll_by_batch": lambda x: tf.roll(x, tf.shape(x)[0], 2),
    "repeat": lambda x: tf.repeat(x, [2, 0, 1], 1),
    "reverse_sequence": lambda x: tf.reverse_sequence(x, tf.argmax(x[:, :, 0], 1) + 1, 1, 0),
    "sequence_mask": lambda x: tf.sequence_mask(tf.argmax(x, 1), 4),
    "gather_nd": lambda x: tf.gather_nd(x, [[0, 2], [0, 1]]),
    "gather_nd_per_row": lambda x: tf.gather_nd(x, tf.argmax(x, 1)[..., None], batch_dims=1),
    "scatter_nd": lambda x: tf.scatter_nd([[2], [0], [2]], x[0], [4, 4]),
    "scatter_update": lambda x: tf.tensor_scatter_nd_update(x, [[0, 2], [0, 0]], x[0, :2] * 2),
    **{
        op.__name__: scatter(op)
        for op in (
            *(tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub),
            *(tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min),
        )
    },
    **{
        op.__name__: segments(op, [0, 0, 2])
        for op in (
            tf.math.segment_sum,
            tf.math.segment_mean,
            tf.math.segment_max,
            tf.math.segment_min,
            tf.math.segment_prod,
        )
    },
    **{
        op.__name__: segments(op, [2, -1, 2], 4)
        for op in (
            *(tf.math.unsorted_segment_sum, tf.math.unsorted_segment_max),
            *(tf.math.unsorted_segment_min, tf.math.unsorted_segment_prod),
        )
    },
    "to_dense": lambda x: tf.sparse.to_dense(tf.SparseTensor([[0, 1], [2, 0], [2, 2]], x[0, :, 0], [3, 3])),
    "bincount": lambda x: raw.DenseBincount(input=whole(abs(x[0]) * 2), size=4, weights=x[0]),
    "cumsum": lambda x: [tf.cumsum(x, 1), tf.cumsum(x, -1, exclusive=True, reverse=True)],
    "cumprod": lambda x: [tf.math.cumprod(x, 1), tf.math.cumprod(x, -1, exclusive=True, reverse=True)],
    "top_k": lambda x: nn.top_k(x, 2),
    "in_top_k": lambda x: tf.math.in_top_k(tf.argmax(x[:, 1], 1), x[:, 0], 2),
    "sort": lambda x: [tf.sort(x, 1), tf.argsort(x, direction="DESCENDING")],
    "search_sorted": lambda x: [tf.searchsorted(tf.sort(x), x[..., :2], side) for side in ("left", "right")],
    "diagonal": lambda x: [tf.linalg.diag(x), tf.linalg.diag_part(x), tf.linalg.trace(x)],
    "off_diagonal": lambda x: [tf.linalg.diag(x, k=1), tf.linalg.diag_part(x, k=(-1, 1))],
    "set_diagonal": lambda x: tf.linalg.set_diag(x, x[..., 0] * 2),
    "eye": lambda x: tf.eye(3, 4, tf.shape(x)[:1], x.dtype) * x,
    "einsum_diagonal": lambda x: tf.einsum("abb->ab", x[..., :3]),
    "linspace": lambda x: tf.linspace(x[:, 0], x[:, 1], 5),
    "meshgrid": lambda x: tf.meshgrid(x[0, 0], x[:, 1, 0]),
    "cross": lambda x: tf.linalg.cross(x[..., :3], x[..., 1:]),
}
# The sizes of their results depend on the values.
SELECTIONS = {
    "count_values": lambda x: tf.math.bincount(whole(abs(x) * 2)),
    "nonzero": lambda x: tf.where(x > 0),
    "boolean_mask": lambda x: tf.boolean_mask(x, x[..., 0] > 0),
    "unique": lambda x: tf.unique(tf.reshape(whole(x * 2), [-1])),
    "suppress": lambda x: tf.image.non_max_suppression(boxes(x), tf.reshape(x[..., 0], [-1]), 4, 0.2),
    "suppress_softly": lambda x: tf.image.non_max_suppression_with_scores(
        boxes(x), tf.sigmoid(tf.reshape(x[..., 0], [-1])), 4, 0.9, 0.1, 0.5
    ),
}
SIGNALS = {
    "rfft": lambda x: parts(tf.signal.rfft(x, [32])),
    "rfft_of_any_length": lambda x: parts(tf.signal.rfft(x)),
    "rfft_2d": lambda x: parts(tf.signal.rfft2d(x, [4, 12])),
    "irfft": lambda x: tf.signal.irfft(tf.signal.rfft(x) ** 2),
    "fft": lambda x: parts(tf.signal.ifft(tf.signal.fft(tf.complex(x, x[:, ::-1])) * 1j)),
    "fft_2d": lambda x: parts(tf.signal.fft2d(tf.cast(x, tf.complex64))),
    "phase": lambda x: tf.math.angle(tf.math.conj(tf.complex(x, x[:, ::-1])) / tf.complex(x, 1.0)),
    "spectrogram": lambda x: tf.abs(tf.signal.stft(x, 10, 4)),
    "inverse_stft": lambda x: tf.signal.inverse_stft(tf.signal.stft(x, 8, 4), 8, 4),
    "frames": lambda x: tf.signal.overlap_and_add(tf.signal.frame(x, 6, 4, pad_end=True), 3),
    "dct": lambda x: [tf.signal.dct(x, norm="ortho"), tf.signal.idct(x)],
    "mfcc": tf.signal.mfccs_from_log_mel_spectrograms,
    "mel": lambda x: x @ tf.signal.linear_to_mel_weight_matrix(5, 30),
    "fftshift": lambda x: tf.signal.fftshift(x, -1),
}
PICTURES = {
    "patches": lambda x: tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
    "dilation": lambda x: nn.dilation2d(x, values(3, 2, 4), [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
    "erosion": lambda x: nn.erosion2d(x, values(2, 2, 4), [1] * 4, "VALID", "NHWC", [1] * 4),
    "max_pool_channels": lambda x: nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
    "max_pool_with_argmax": lambda x: nn.max_pool_with_argmax(x, 2, 2, "SAME"),
    **{f"resize_{method}": resample(method) for method in ("bicubic", "area", "lanczos3", "gaussian", "mitchellcubic")},
    "resize_antialias": lambda x: tf.image.resize(x, [4, 3], antialias=True),
    "resize_with_pad": lambda x: tf.image.resize_with_pad(x, 6, 12),
    "crop_and_resize": lambda x: tf.image.crop_and_resize(
        x, [[0.1, 0.2, 0.9, 0.7], [0.8, -0.2, 0.1, 1]], [0, 0], [3, 4]
    ),
    "central_crop": lambda x: tf.image.central_crop(x, 0.5),
    "rot90": tf.image.rot90,
    "standardize": tf.image.per_image_standardization,
    "sobel": tf.image.sobel_edges,
    "hsv": lambda x: tf.image.hsv_to_rgb(tf.image.rgb_to_hsv(rgb(x)) * 0.9),
    "hue": lambda x: tf.image.adjust_hue(rgb(x), 0.3),
    "saturation": lambda x: tf.image.adjust_saturation(rgb(x), 1.4),
    "contrast": lambda x: tf.image.adjust_contrast(x, 1.4),
    "grayscale": lambda x: tf.image.rgb_to_grayscale(rgb(x)),
    "projective": lambda x: raw.ImageProjectiveTransformV3(
        images=x,
        transforms=[[0.9, 0.21, -1.3, -0.13, 1.1, 0.4, 0.01, 0]],
        output_shape=[7, 6],
        fill_value=0.5,
        interpolation="BILINEAR",
    ),
}
VOLUMES = {
    "conv_3d": lambda x: nn.relu(nn.conv3d(x, values(2, 3, 2, 2, 3), [1, 2, 1, 2, 1], "SAME") + values(3)),
    "transposed_3d": lambda x: nn.conv3d_transpose(
        x, tf.cast(values(2, 3, 2, 3, 2), x.dtype), [tf.shape(x)[0], 8, 9, 6, 3], 2, "SAME"
    ),
    "max_pool_3d": lambda x: nn.max_pool3d(x, [2, 3, 2], [2, 2, 1], "SAME"),
    "average_pool_3d": lambda x: nn.avg_pool3d(x, [3, 2, 2], [2, 2, 1], "SAME"),
}
CASES = {
    **{name: (function, [CUBE]) for name, function in (SPECIAL | PLACES | SELECTIONS).items()},
    **{name: (function, [(2, 3, 30)]) for name, function in SIGNALS.items()},
    **{name: (function, [IMAGE]) for name, function in PICTURES.items()},
    **{name: (function, [(2, 4, 5, 3, 2)]) for name, function in VOLUMES.items()},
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
