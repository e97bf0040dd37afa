"""Seeded random graphs, in which rewrites meet ops that nobody put together on purpose."""

import os
import random

import pytest
import tensorflow as tf
from graphs import check_saved_model, freeze, save
from harness import Converted, assert_all_close, run, values
from quantized import least_decibels, quantize, results
from xla import check_on_xla

SEEDS = range(int(os.environ.get("RANDOM_GRAPHS", 25)))
nn = tf.nn


class Grower:
    """Every value has rank 4 and keeps the batch first. All steps are continuous, so rounding stays small."""

    def __init__(self, seed, x):
        self.random, self.made = random.Random(seed), [x]

    def weights(self, *shape):
        return values(*shape, seed=self.random.random()) * 0.5

    def axis(self):
        return self.random.choice([1, 2, 3, -1])

    def companion(self, x):
        """An earlier value or a constant that broadcasts to `x`."""
        alike = [it for it in self.made if it.shape[1:] == x.shape[1:]]
        shape = [self.random.choice([1, size]) for size in x.shape[self.random.randint(1, 4) :]]
        return self.random.choice([self.random.choice(alike), self.weights(*shape)])

    def unary(self, x):
        functions = [nn.relu, nn.relu6, tf.tanh, tf.sigmoid, tf.abs, tf.negative, nn.gelu, nn.silu, nn.softmax]
        return self.random.choice([*functions, nn.leaky_relu, tf.math.erf, lambda y: tf.clip_by_value(y, -1, 1)])(x)

    def binary(self, x):
        function = self.random.choice([tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum])
        return function(*self.random.sample([x, self.companion(x)], 2))

    def convolve(self, x):
        taps, stride = self.random.choices([1, 2, 3], k=2), self.random.choice([1, 2])
        padding = self.random.choice(["SAME", "VALID"]) if min(x.shape[1:3]) > 2 else "SAME"
        function = self.random.choice([nn.conv2d, nn.depthwise_conv2d])
        return function(x, self.weights(*taps, x.shape[3], self.random.randint(1, 2)), [1, stride, stride, 1], padding)

    def dense(self, x):
        return tf.tensordot(x, self.weights(x.shape[3], self.random.randint(1, 5)), 1)

    def pool(self, x):
        function = self.random.choice([nn.max_pool2d, nn.avg_pool2d])
        return function(x, self.random.randint(2, 3), self.random.randint(1, 2), "SAME")

    def reduce(self, x):
        function = self.random.choice([tf.reduce_mean, tf.reduce_max, tf.reduce_sum])
        return x - function(x, self.axis(), keepdims=True) * 0.5

    def transpose(self, x):
        return tf.transpose(x, [0, *self.random.sample([1, 2, 3], 3)])

    def reshape(self, x):
        return tf.reshape(x, [-1, *self.random.sample(list(x.shape[1:]), 3)])

    def pad(self, x):
        return tf.pad(x, [[0, 0], *(self.random.choices([0, 1], k=2) for _ in range(2)), [0, 0]])

    def slice(self, x):
        return x[:, :: self.random.choice([1, -1, 2]), self.random.randrange(x.shape[2]) :]

    def concat(self, x):
        return tf.concat([x, self.unary(x)], self.axis())

    def branch(self, x):
        ours, theirs = self.companion(x), self.companion(x)
        return tf.cond(self.made[0][0, 0, 0, 0] > 0, lambda: x * ours, lambda: x + theirs)

    def loop(self, x):
        other, rounds = self.companion(x), self.random.randint(0, 3)
        state = tf.while_loop(lambda i, _: i < rounds, lambda i, y: (i + 1, tf.tanh(y + other)), (0, x))
        return state[1]

    def grow(self):
        steps = [self.unary, self.convolve, self.dense, self.pool, self.reduce, self.transpose, self.reshape]
        steps += [self.pad, self.slice, self.concat, self.branch, self.loop, *[self.binary] * 5]
        for _ in range(self.random.randint(4, 14)):
            self.made.append(self.random.choice(steps)(self.random.choice(self.made[-2:])))
        return [self.made[-1], self.random.choice(self.made[1:])]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_agrees_with_tensorflow(seed, tmp_path):
    def function(x):
        return Grower(seed, x).grow()

    x = values(2, 5, 6, 3, seed=seed)
    path, flags, expected = freeze(tmp_path, function, [x])
    Converted(path, *flags).check_by_position([x], expected)
    assert_all_close(run(tmp_path, path, x, flags=flags).values(), expected)
    check_on_xla(path, [x], expected, *flags)
    check_saved_model(save(tmp_path, function, [tf.TensorSpec([None, 5, 6, 3], name="x")]), [{"x": x}, {"x": -x[:1]}])


@pytest.mark.parametrize("seed", SEEDS[:50])
def test_litert_computes_them_in_integers(seed, tmp_path):
    def function(x):
        return Grower(seed, x).grow()

    x = values(8, 2, 5, 6, 3, seed=seed)
    path = save(tmp_path, function, [tf.TensorSpec([None, 5, 6, 3], name="x")])
    wanted = results(Converted(path).interpreters()[0], x=x)
    for mode, least in ("int8", 10), ("int16x8", 25):
        assert least_decibels(quantize(path, mode, x=x), wanted, x=x) > least, mode
