"""Layers at the sizes of real models, where accumulators, tables and fixed-point positions reach their limits."""

import json
import re

import numpy as np
import tensorflow as tf
from graphs import freeze
from harness import Converted, values
from quantized import decibels

nn = tf.nn
DEPTH, CLASSES, SIDE = 4096, 32_000, 640


def noise(*shape):
    return lambda: values(2, *shape)


def bright(*shape):
    """All of one sign and near the greatest, so that sums grow as fast as they can."""
    return lambda: 1 - np.abs(values(2, *shape)) / 16


def peaked(classes):
    return lambda: values(2, 2, classes) + 14 * (np.arange(classes) == 7).astype(np.float32)


def heavy(*shape):
    return 3 - np.abs(values(*shape)) / 4


def unlike(*shape):
    """Weights whose last axis has channels of unlike sizes."""
    return values(*shape) * np.geomspace(0.5, 3, shape[-1], dtype=np.float32)


def layer_norm(x):
    mean, variance = nn.moments(x, -1, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


def resize(size, **options):
    return lambda x: tf.raw_ops.ResizeBilinear(images=x, size=size, **options)


# Each has a function, and what makes two samples of its input.
CASES = {
    "dense": (lambda x: x @ unlike(DEPTH, 16) + values(16), noise(2, DEPTH)),
    "dense_without_bias": (lambda x: x @ heavy(DEPTH, 8), bright(1, DEPTH)),
    "dense_of_an_image": (lambda x: tf.reshape(x, [1, -1]) @ heavy(224 * 224 * 3, 4), bright(1, 224, 224, 3)),
    "deep_convolution": (lambda x: nn.conv2d(x, heavy(3, 3, 512, 4), 1, "SAME"), bright(1, 5, 5, 512)),
    "convolution": (lambda x: nn.relu(nn.conv2d(x, unlike(3, 3, 3, 8), 4, "SAME")), noise(1, SIDE, SIDE, 3)),
    "depthwise": (lambda x: nn.depthwise_conv2d(x, values(5, 5, 8, 1), [1] * 4, "SAME"), noise(1, 40, 40, 8)),
    "sparse_depthwise": (lambda x: nn.depthwise_conv2d(x, values(2, 2, 8, 1), [1, 4, 4, 1], "SAME"), noise(1, 8, 8, 8)),
    "sparse_pools": (lambda x: nn.max_pool2d(x, 2, 4, "SAME") + nn.avg_pool2d(x, 2, 4, "SAME"), noise(1, 8, 8, 8)),
    "transposed": (lambda x: nn.conv2d_transpose(x, heavy(3, 3, 4, 512), [1, 8, 8, 4], 2), bright(1, 4, 4, 512)),
    "matrix_product": (lambda x: tf.matmul(x, x * x, transpose_b=True), bright(2, 4, DEPTH)),
    "constant_matrices": (lambda x: x @ unlike(2, 64, 32), noise(2, 8, 64)),
    "mean_of_an_image": (lambda x: tf.reduce_mean(x, [1, 2]), bright(1, SIDE, SIDE, 2)),
    "mean_of_a_row": (lambda x: tf.reduce_mean(x, 1), bright(2, 160_000)),
    "mean_of_a_short_row": (lambda x: tf.reduce_mean(x, 1), bright(2, 8000)),
    "mean_of_planes": (lambda x: tf.reduce_mean(x, [2, 3]), bright(1, 3, 112, 112)),
    "mean_of_all": (tf.reduce_mean, bright(1, 3, 112, 112)),
    "mean_of_a_gray_image": (lambda x: tf.reduce_mean(x, [1, 2]), bright(1, SIDE, SIDE, 1)),
    "mean_of_a_prime_length": (lambda x: tf.reduce_mean(x, 1), bright(2, 16_001)),
    "sum_of_a_long_row": (lambda x: tf.reduce_sum(x, 1, keepdims=True), bright(2, 16_000)),
    "sum_of_an_image": (lambda x: tf.reduce_sum(x, [1, 2]), bright(1, SIDE, SIDE, 2)),
    "sum_of_a_row": (lambda x: tf.reduce_sum(x, 1), bright(2, DEPTH)),
    "average_pool": (lambda x: nn.avg_pool2d(x, 320, 320, "VALID"), bright(1, SIDE, SIDE, 1)),
    "average_pool_within_limits": (lambda x: nn.avg_pool2d(x, 160, 160, "VALID"), bright(1, SIDE, SIDE, 1)),
    "max_pool": (lambda x: nn.max_pool2d(x, 20, 20, "SAME"), noise(1, SIDE, SIDE, 1)),
    "softmax_of_a_vocabulary": (nn.softmax, peaked(CLASSES)),
    "softmax_of_alike_classes": (nn.softmax, noise(1, CLASSES)),
    "softmax_within_limits": (nn.softmax, peaked(512)),
    "log_softmax_of_a_vocabulary": (nn.log_softmax, peaked(CLASSES)),
    "layer_norm": (layer_norm, noise(1, 4, DEPTH)),
    "l2_norm": (lambda x: nn.l2_normalize(x, -1), noise(4, DEPTH)),
    "bilinear_down": (resize([300, 300], half_pixel_centers=True), noise(1, 480, SIDE, 1)),
    "bilinear_up": (resize([SIDE, SIDE], align_corners=True), noise(1, 80, 80, 1)),
    "bilinear_twice": (resize([SIDE, SIDE], half_pixel_centers=True), noise(1, 320, 320, 1)),
    "nearest": (lambda x: tf.image.resize(x, [300, 300], "nearest"), noise(1, 480, SIDE, 1)),
    "prelu": (lambda x: nn.relu(x) - values(DEPTH) / 4 * nn.relu(-x), noise(1, DEPTH)),
    "bell": (lambda x: tf.exp(-40 * x * x), noise(1, DEPTH)),
    "gelu": (nn.gelu, noise(1, DEPTH)),
    "faint_sigmoid": (lambda x: tf.sigmoid(x / 4 - 7), noise(1, DEPTH)),
    "table": (lambda x: tf.gather(unlike(64, 64), tf.cast(tf.abs(x) * 9, tf.int32)), noise(16)),
}


def four_bit_rule(activation_bits):
    weights = {"num_bits": 4, "granularity": "CHANNELWISE"}
    activations = {"num_bits": activation_bits, "symmetric": activation_bits == 16}
    config = {"compute_precision": "INTEGER", "weight_tensor_config": weights, "activation_tensor_config": activations}
    return [{"regex": ".*", "operation": "*", "algorithm_key": "min_max_uniform_quantize", "op_config": config}]


# The flags or the recipe of each, and the decibels that it must keep.
MODES = {
    "int8": ("--quantize int8", 20),
    "int16x8": ("--quantize int16x8", 29),
    "int8x4": (four_bit_rule(8), 12),
    "int16x4": (four_bit_rule(16), 12),
    "float16": ("--quantize float16", 60),
    "dynamic-int8": ("--quantize dynamic-int8", 30),
    "dynamic-int8 per tensor": ("--quantize dynamic-int8 --per-tensor all", 25),
    "weight-int8": ("--quantize weight-int8", 30),
    "weight-int4": ("--quantize weight-int4", 12),
    "weight-int4 per tensor": ("--quantize weight-int4 --per-tensor all", 8),
    "weight-int4 per block": ("--quantize weight-int4 --block-size 32", 12),
}
WITH_WEIGHTS = [
    *("dense", "dense_without_bias", "deep_convolution", "convolution", "depthwise"),
    *("transposed", "constant_matrices", "table"),
]


class Case:
    """A function with samples of its inputs, of which the first is judged."""

    def __init__(self, folder, function, *samples):
        self.inputs = [column[0] for column in samples]
        self.path, self.flags, self.wanted = freeze(folder, function, self.inputs)
        np.savez(folder / "samples.npz", *samples)

    @classmethod
    def named(cls, folder, name):
        function, samples = CASES[name]
        return cls(folder, function, samples())

    def quantized(self, mode, *flags):
        how, folder = MODES[mode][0], self.path.parent
        (folder / "recipe.json").write_text(json.dumps(how))
        how = how.split() if isinstance(how, str) else ["--recipe", folder / "recipe.json"]
        return Converted(self.path, *self.flags, *how, "--calibration", folder / "samples.npz", *flags)

    def decibels(self, found):
        return decibels(found, self.wanted)


def claimed_runtime(converted):
    return tuple(map(int, re.search(r"for runtime (\d+)\.(\d+)", converted.summary).groups()))
