"""Random networks, large enough that their kernels share loops, in floats and quantized, on each processor."""

import os

import numpy as np
import pytest
import tensorflow as tf
from graphs import freeze
from harness import Converted, assert_all_close, run, tensorkiln, values
from quantized import calibration, decibels, is_exact
from random_programs.quantized import program
from targets import RUNNABLE, TARGETS, Compiled
from test_random_quantized import on_litert

FIRST = int(os.environ.get("FIRST_NATIVE_NETWORK", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("NATIVE_NETWORKS", 17)))


class Network:
    """Draws layers for images. `room` bounds the elements of a tensor."""

    def __init__(self, seed, room):
        self.random, self.room = np.random.default_rng(seed), room
        channels, batch = self.pick(1, 3, 8, 32), self.pick(1, 1, 2)
        width = self.pick(1, 7, 12, 16, 29, 40)
        height = int(np.clip(room // (batch * width * 40), 6, 300)) + self.pick(0, 1, 2, 3)
        self.shape = (batch, height, width, channels)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def weights(self, *shape, depth=None):
        scale = (depth or np.prod(shape[:-1])) ** -0.5
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def window(self, x):
        taps = [min(self.pick(1, 2, 3, 3, 3, 5), size) for size in x.shape[1:3]]
        stride = self.pick(1, 1, 1, 2) if x.shape[1] > 8 else 1
        return taps, stride, self.pick("SAME", "SAME", "VALID") if x.shape[1] > 12 else "SAME"

    def finish(self, y):
        y += self.weights(y.shape[-1], depth=4)
        return self.pick(tf.nn.relu, tf.nn.relu6, tf.identity, tf.nn.silu, tf.tanh)(y)

    def channels(self):
        return self.pick(5, 8, 16, 24, 32, 40)

    def convolution(self, x):
        taps, stride, padding = self.window(x)
        dilation = self.pick(1, 1, 2) if stride == 1 and padding == "SAME" else 1
        weights = self.weights(*taps, x.shape[-1], self.channels())
        return self.finish(tf.nn.conv2d(x, weights, stride, padding, dilations=dilation))

    def depthwise(self, x):
        taps, stride, padding = self.window(x)
        weights = self.weights(*taps, x.shape[-1], 2 if x.shape[-1] < 8 else 1, depth=np.prod(taps))
        return self.finish(tf.nn.depthwise_conv2d(x, weights, [1, stride, stride, 1], padding))

    def same(self, x, channels, taps):
        return self.finish(tf.nn.conv2d(x, self.weights(taps, taps, x.shape[-1], channels), 1, "SAME"))

    def pool(self, x):
        return self.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)(x, *self.window(x))

    def residual(self, x):
        return x + self.same(self.same(x, self.channels(), self.pick(1, 3)), x.shape[-1], 3)

    def branches(self, x):
        return tf.concat([self.same(x, 8, 1), self.same(self.same(x, 8, 1), 12, 3), x[..., :4]], -1)

    def padding(self, x):
        return self.depthwise(tf.pad(x, [[0, 0], [self.pick(0, 1, 3), 1], [self.pick(0, 2), 1], [0, 0]]))

    def crop(self, x):
        return x[:, self.pick(1, 2) :] if x.shape[1] > 6 else tf.reverse(x, [1])

    def upsample(self, x):
        batch, height, width, channels = x.shape
        if 4 * batch * height * width * 40 > self.room:
            return self.pool(x)
        shape = [batch, 2 * height, 2 * width, 8]
        return tf.nn.conv2d_transpose(x, self.weights(3, 3, 8, channels, depth=2 * channels), shape, 2)

    def excite(self, x):
        return x * tf.sigmoid(self.same(tf.reduce_mean(x, [1, 2], keepdims=True), x.shape[-1], 1))

    def norm(self, x):
        x = self.same(x, 24, 1)
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 0.1)

    def attention(self, x):
        queries, keys, items = (tf.transpose(self.same(x, 8, 1), [0, 2, 1, 3]) for _ in range(3))
        if x.shape[1] ** 2 * x.shape[0] * x.shape[2] > 8 * self.room:
            return x
        return tf.transpose(tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)) @ items, [0, 2, 1, 3])

    def __call__(self, x):
        layers = [self.convolution, self.depthwise, self.residual] * 2 + [self.pool, self.branches, self.padding]
        layers += [self.crop, self.upsample, self.excite, self.norm, self.attention]
        outputs = [self.convolution(x)]
        for _ in range(self.random.integers(2, 7)):
            outputs.append(self.pick(*layers)(outputs[-1]))
        return [outputs[-1], *self.pick([], [], [outputs[len(outputs) // 2 - 1]])]


def network_for(seed, target, folder, element_size):
    # Caches are much larger than a board's RAM.
    network = Network(seed, (40_000 if TARGETS[target].megahertz else 800_000) // element_size)
    x = values(*network.shape, seed=seed)
    return x, *freeze(folder, network, [x])


@pytest.mark.parametrize("seed", SEEDS)
def test_in_floats(seed, tmp_path):
    target = ["host", "m4", "host", RUNNABLE[seed // 4 % len(RUNNABLE)]][seed % 4]
    x, path, flags, wanted = network_for(seed, target, tmp_path, 4)
    compiled = Compiled(target, tmp_path, path, *flags)
    (found,) = compiled.run([x])
    assert_all_close(found, wanted)
    np.testing.assert_equal(compiled.run([x], threads=2 + seed % 5), [found])


@pytest.mark.parametrize("seed", SEEDS)
def test_quantized(seed, tmp_path):
    target = RUNNABLE[seed % len(RUNNABLE)]
    mode = "int16x8" if seed % 5 == 0 else "int8"
    x, path, flags, _ = network_for(1_000_000 + seed, target, tmp_path, 2)
    samples = calibration(tmp_path, Placeholder=x)
    flags += ["--quantize", mode, "--integer-only", "--min-snr", "off", "--calibration", samples]
    tensorkiln("convert", path, "-o", tmp_path / "model.tflite", *flags)
    wanted = list(run(tmp_path, tmp_path / "model.tflite", x).values())
    np.testing.assert_equal(Compiled(target, tmp_path, path, *flags).run([x], threads=1 + seed % 3), [wanted])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed, tmp_path):
    """These have every kind of op, loops, variables and recipes."""
    made = program(seed)
    source = tmp_path / "source.mlir"
    source.write_text(made.text)
    samples = calibration(tmp_path, **{f"input_{at}": batch for at, batch in enumerate(made.samples)})
    converted = Converted(source, *made.flags, "--calibration", samples, "--min-snr", "off")
    inputs, wanted, _ = on_litert(converted, made.samples)
    (found,) = Compiled(RUNNABLE[seed % len(RUNNABLE)], tmp_path, converted.path).run(inputs)
    if is_exact(converted):
        np.testing.assert_equal(found, wanted)
    else:
        assert decibels(found, wanted) > 30
