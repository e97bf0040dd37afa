"""Compiled code returns an error where it would otherwise crash or be wrong."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from hand_made import File
from harness import Converted, RefusedError, assert_all_close, assert_close, run, values
from targets import TARGETS, Compiled, StatusError
from test_empty_and_out_of_range import ACCESSES
from test_reference_kernels import FAILURES

UNSUPPORTED_PROCESSOR, INDEX_OUT_OF_RANGE, DOMAIN_ERROR = 2, 3, 4
INDEX = [tf.TensorSpec([], tf.int32, "at")]
TABLE = values(5, 3)
INDEXING = ACCESSES | {
    "rows": (lambda at: tf.gather(TABLE, [0, at]), [5, -1, 2**31 - 1]),
    "columns": (lambda at: tf.gather(TABLE, at, axis=1), [3, -(2**31)]),
    "subscript": (lambda at: tf.constant(TABLE)[at], [5, -6]),
    "slice": (lambda at: tf.slice(TABLE, [at, 0], [2, 3]), [4, -1]),
    "update": (lambda at: tf.tensor_scatter_nd_update(TABLE, [[at]], [[1.0, 2.0, 3.0]]), [5]),
    "in_a_branch": (lambda at: tf.cond(at > 9, lambda: TABLE[0], lambda: tf.gather(TABLE, at)), [9]),
}
# Their sizes depend on the index.
del INDEXING["growing_write"], INDEXING["scatter"]
# LiteRT's kernels let these pass.
PAST_ONE_AXIS = {
    "gather_nd": lambda at: tf.gather_nd(TABLE, [[1, at]]),
    "scatter_nd": lambda at: tf.scatter_nd([[1, at]], [1.0], [5, 3]),
    "add": lambda at: tf.tensor_scatter_nd_add(TABLE, [[0, at]], [1.0]),
}


def status_of(compiled, *inputs, **options):
    try:
        compiled.run(inputs, **options)
    except StatusError as error:
        return error.args[0]
    return 0


@pytest.mark.parametrize("name", INDEXING)
@pytest.mark.parametrize("converted", [False, True])
def test_an_index_out_of_range(name, converted, tmp_path):
    function, bad_indices = INDEXING[name]
    path = save(tmp_path, function, INDEX)
    compiled = Compiled("host", tmp_path, Converted(path).path if converted else path)
    assert_close(compiled.run([np.int32(2)])[0][0], function(tf.constant(2)))
    for at in map(np.int32, bad_indices):
        assert status_of(compiled, at) == INDEX_OUT_OF_RANGE
    assert status_of(compiled, at, threads=3) == INDEX_OUT_OF_RANGE


@pytest.mark.parametrize("name", PAST_ONE_AXIS)
@pytest.mark.parametrize("engine", ["interpreter", "native"])
def test_each_axis_is_checked(name, engine, tmp_path):
    path, flags = save(tmp_path, PAST_ONE_AXIS[name], INDEX), ["--engine", engine]
    assert_all_close(run(tmp_path, path, at=np.int32(2), flags=flags).values(), [PAST_ONE_AXIS[name](2)])
    for at in map(np.int32, (3, -1)):
        with pytest.raises(RefusedError, match="out of range"):
            run(tmp_path, path, at=at, flags=flags)


def test_a_branch_that_does_not_run_fails_nothing(tmp_path):
    path = save(tmp_path, INDEXING["in_a_branch"][0], INDEX)
    assert_close(Compiled("host", tmp_path, path).run([np.int32(10)])[0][0], TABLE[0])


def test_stablehlo_takes_the_nearest_index_as_its_specification_says(tmp_path):
    (tmp_path / "model.mlir").write_text("""
        func.func @main(%x: tensor<5xf32>, %at: tensor<i32>) -> tensor<2xf32> {
          %y = stablehlo.dynamic_slice %x, %at, sizes = [2] : (tensor<5xf32>, tensor<i32>) -> tensor<2xf32>
          return %y : tensor<2xf32>
        }""")
    x = values(5)
    found = Compiled("host", tmp_path, tmp_path / "model.mlir").run([x, np.int32(99)], [x, np.int32(-99)])
    np.testing.assert_equal(found, [[x[3:]], [x[:2]]])


@pytest.mark.parametrize("target", ["host", "m4", "wasm"])
@pytest.mark.parametrize("function", [tf.math.floordiv, tf.math.floormod])
def test_a_division_by_zero(function, target, tmp_path):
    specs = [tf.TensorSpec([3], tf.int32, name) for name in "xy"]
    compiled = Compiled(target, tmp_path, save(tmp_path, lambda x, y: function(x, y), specs))
    x = np.int32([7, -(2**31), -7])
    assert status_of(compiled, x, np.int32([2, -1, 3])) == 0
    assert status_of(compiled, x, np.int32([2, 1, 0])) == DOMAIN_ERROR


@pytest.mark.parametrize("target", ["host", "m4"])
@pytest.mark.parametrize("failure", ["negative number", "fails on a negative number", "divisor of 0"])
def test_a_quantized_operand_on_which_litert_fails(failure, target, tmp_path):
    file = File()
    file.op(*FAILURES[failure])
    compiled = Compiled(target, tmp_path, file.write(tmp_path / "model.tflite"))
    *others, bad = file.inputs
    operand = np.full_like(bad, 9)
    assert status_of(compiled, *others, operand) == 0
    operand[-1] = bad[-1]
    assert status_of(compiled, *others, operand) == DOMAIN_ERROR


@pytest.mark.parametrize(
    ("target", "needs", "older"),
    [
        ("avx2", "AVX2", "qemu-x86_64 -cpu Nehalem"),
        ("avx2", "AVX2", "qemu-x86_64 -cpu SandyBridge"),
        ("avx-vnni", "AVX-VNNI", "qemu-x86_64 -cpu Haswell"),
        ("avx512", "AVX-512", "qemu-x86_64 -cpu Haswell"),
        ("neon-dot", "dot products", TARGETS["neon"].emulator),
        ("armv7", "VFPv4", "qemu-arm -cpu cortex-a9"),
        ("m4-soft", "the DSP extension", TARGETS["m3"].emulator),
    ],
)
def test_a_processor_that_lacks_a_feature(target, needs, older, tmp_path):
    path = save(tmp_path, lambda x: tf.tanh(x @ values(24, 40)), [tf.TensorSpec([8, 24], name="x")])
    compiled = Compiled(target, tmp_path, path)
    assert needs in compiled.summary
    assert needs in compiled.header
    # The code around the model must itself run on the older processor.
    compiled.target = TARGETS["m3"] if target == "m4-soft" else compiled.target
    assert status_of(compiled, values(8, 24), emulator=older) == UNSUPPORTED_PROCESSOR
