"""Objects for Cortex-M and RISC-V: their memory, what they need to link, and the example on QEMU's boards."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import freeze
from harness import assert_all_close, tensorkiln, values
from networks import export_layers
from quantized import quantize, reference_kernels, results
from targets import Compiled, shell

BOARDS = ["m0", "m3", "m4", "m4-soft", "m55", "m55-soft"]
IMAGES = np.int8(values(2, 1, 64, 64, 3) * 30)


def mobilenet(layers, x):
    x = layers.Conv2D(8, 3, 2, "same", activation="relu6")(x)
    for stride, channels in [(1, 16), (2, 32), (1, 32), (2, 64), (2, 128), (1, 256), (1, 256)]:
        x = layers.DepthwiseConv2D(3, stride, "same", activation="relu6")(x)
        x = layers.Conv2D(channels, 1, activation="relu6")(x)
    return layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(x))


@pytest.fixture(scope="module")
def in_int8(tmp_path_factory):
    path = export_layers(tmp_path_factory.mktemp("mobilenet"), keras, (64, 64, 3), mobilenet)
    flags = ["--io-type", "int8", "--target", "micro", "--input-shape", "x=1,64,64,3", "--min-snr", "off"]
    return quantize(path, "int8", *flags, x=values(8, 64, 64, 3))


@pytest.mark.parametrize("board", BOARDS)
def test_the_example_gives_the_bits_of_litert_in_little_memory(board, in_int8, tmp_path):
    compiled = Compiled(board, tmp_path, in_int8.path)
    found, instructions = compiled.run_firmware(*([image] for image in IMAGES))
    np.testing.assert_equal([y for (y,) in found], results(reference_kernels(in_int8), x=IMAGES))
    assert len(instructions) == len(IMAGES)
    # The largest tensor alone has 32 x 32 x 16 bytes.
    assert compiled.workspace < 32 * 32 * 16
    assert compiled.object.stat().st_size < 1.1 * len(in_int8.content)


def undefined(path):
    return set(shell(path.parent, "llvm-nm-22 --undefined-only --just-symbol-name", path).stdout.split())


@pytest.mark.parametrize("triple", ["thumbv6m-none-eabi", "thumbv7em-none-eabi", "riscv32imc-unknown-elf"])
def test_integer_code_does_no_arithmetic_on_floats(triple, in_int8, tmp_path):
    tensorkiln("compile", in_int8.path, "-o", tmp_path / "model.o", "--triple", triple)
    for name in undefined(tmp_path / "model.o"):
        assert re.fullmatch(r"(__aeabi_)?mem\w+|__aeabi_(lmul|lasr|llsl|llsr|u?idiv(mod)?)|__\w+di3", name)


def rounding_and_extremes(x):
    y = tf.nn.softmax(x @ values(12, 12))
    return [tf.round(x * 3), tf.floor(x), tf.maximum(x, y), tf.math.log(y), tf.math.erf(x), tf.sin(x), y**x]


@pytest.mark.parametrize("board", BOARDS)
def test_floats_link_with_newlib_and_use_an_fpu_only_if_the_triple_has_one(board, tmp_path):
    x = values(3, 12)
    path, flags, wanted = freeze(tmp_path, rounding_and_extremes, [x])
    compiled = Compiled(board, tmp_path, path, *flags)
    assert_all_close(compiled.run([x])[0], wanted)
    listing = shell(tmp_path, "llvm-objdump-22 -d", compiled.object).stdout
    assert bool(re.search(r"\bv(?!mov)\w+\.f32", listing)) == ("eabihf" in compiled.target.flags)
    assert ("an FPU" in compiled.summary) == ("eabihf" in compiled.target.flags)


def test_branches_run_one_after_the_other(tmp_path):
    def function(x):
        wide = [tf.reshape(tf.tanh(x @ values(16, 1024, seed=seed)), [32, 32]) for seed in range(6)]
        return tf.add_n([tf.reduce_max(tf.transpose(y) @ y, 0) for y in wide])

    x = values(1, 16)
    path, flags, wanted = freeze(tmp_path, function, [x])
    compiled = Compiled("m4", tmp_path, path, *flags)
    assert_all_close(compiled.run([x])[0], wanted)
    assert compiled.workspace < 2.5 * 4096
