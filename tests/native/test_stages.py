"""The stages of code generation, and where their rewrites fire."""

import re
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from graphs import freeze
from harness import BINARY, ROOT, assert_all_close, values
from quantized import calibration
from targets import Compiled

EXAMPLE = [ROOT / "examples/tiny_convnet", "--input-shape", "image=1,28,28,1"]


def dump(folder, stage, *arguments):
    command = [BINARY, "compile", *arguments, "-o", folder / "dumped.o", "--print-ir-after", stage]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        ("primitives", "Convolution"),
        ("kernels", "reduced = Add over"),
        ("plan", "columns in vectors of"),
        ("mlir", "scf.for"),
        ("llvm", "@model_run("),
        ("assembly", "model_run:"),
    ],
)
def test_each_stage_can_be_printed(stage, text, tmp_path):
    printed = dump(tmp_path, stage, *EXAMPLE)
    assert re.findall(r"IR Dump After (\w+)", printed) == [stage]
    assert text in printed
    Compiled("host", tmp_path, *EXAMPLE)
    assert (tmp_path / "dumped.o").read_bytes() == (tmp_path / "host/model.o").read_bytes()


def checked(folder, target, function, x):
    path, flags, wanted = freeze(folder, function, [x])
    compiled = Compiled(target, folder, path, *flags)
    assert_all_close(compiled.run([x])[0], wanted)
    return compiled, [path, *flags]


FILTER = values(3, 3, 64, 64) / 24
WITH_INFINITY = np.where(np.arange(FILTER.size).reshape(FILTER.shape) == 4 * 64 * 64, np.inf, FILTER).astype("f")


@pytest.mark.parametrize(
    ("target", "shape", "weights", "options", "growth"),
    [
        ("host", (1, 24, 32), FILTER, {}, 4),
        ("neon", (1, 26, 34), FILTER, {"padding": "VALID"}, 4),
        ("host", (2, 18, 14), FILTER, {}, 16 / 9),
        ("host", (1, 23, 32), FILTER, {}, 1),
        ("host", (1, 4, 4), FILTER, {}, 1),
        ("host", (1, 48, 48), FILTER, {"strides": 2}, 1),
        ("host", (1, 24, 32), FILTER, {"dilations": 2}, 1),
        ("host", (1, 24, 32), WITH_INFINITY, {}, 1),
        ("m55", (1, 24, 24), FILTER, {}, 1),
    ],
)
def test_winograd_is_used_only_where_it_is_right_and_gains(target, shape, weights, options, growth, tmp_path):
    options = {"strides": 1, "padding": "SAME"} | options
    compiled, _ = checked(tmp_path, target, lambda x: tf.nn.conv2d(x, weights, **options), values(*shape, 64))
    assert compiled.object.stat().st_size / weights.nbytes == pytest.approx(growth + 0.1, abs=0.11)


def by_sum(powers):
    return powers / tf.reduce_sum(powers, -1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "divisions"),
    [
        (tf.nn.softmax, "[6, 1]"),
        # The reciprocal of these sums could overflow.
        (lambda x: by_sum(tf.exp(x)), "[6, 50]"),
        (lambda x: by_sum(tf.exp(x - tf.reduce_max(x, 0, keepdims=True))), "[6, 50]"),
    ],
)
def test_only_a_softmax_multiplies_by_a_reciprocal(function, divisions, tmp_path):
    _, arguments = checked(tmp_path, "host", function, values(6, 50))
    assert re.findall(r"f32(\[.*\]) = Binary\(Div\)", dump(tmp_path, "primitives", *arguments))[-1] == divisions


@pytest.mark.parametrize(("gate", "products"), [(lambda x: x, 0), (lambda x: tf.reverse(x, [1]), 1)])
def test_only_a_function_of_one_tensor_of_bytes_is_one_table(gate, products, tmp_path):
    x = values(4, 40)
    path, flags, _ = freeze(tmp_path, lambda x: x * tf.sigmoid(gate(x)), [x])
    flags += ["--quantize", "int8", "--io-type", "int8", "--calibration", calibration(tmp_path, Placeholder=x)]
    assert dump(tmp_path, "kernels", path, *flags).count("Binary(Mul)") == products


def attention(x):
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / 8) @ x


def test_attention_never_stores_all_its_scores(tmp_path):
    compiled, _ = checked(tmp_path, "host", attention, values(2, 1024, 32))
    assert compiled.workspace < 1024 * 1024 * 4 / 4


def test_real_threads_give_the_same_bits(tmp_path):
    def function(x):
        x = tf.nn.relu(tf.nn.conv2d(x, FILTER, 1, "SAME"))
        return attention(tf.reshape(tf.nn.depthwise_conv2d(x, values(3, 3, 64, 1), [1] * 4, "SAME"), [2, -1, 64]))

    x = values(1, 40, 40, 64) / 4
    compiled, _ = checked(tmp_path, "host", function, x)
    alone = compiled.run([x])
    compiled.target = compiled.target._replace(
        compiler=f"cc -fopenmp -DPOOL=run_on_threads {ROOT}/examples/native/pool.c"
    )
    np.testing.assert_equal(compiled.run(*[[x]] * 20, threads=4), alone * 20)
