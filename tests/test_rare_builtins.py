"""The built-in ops that no conversion emits give on the interpreter what they give on LiteRT."""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from crafted import Subgraph
from harness import RefusedError, tensorkiln, values
from single_op import Constant, SingleOp


def floats(*shape):
    return [(shape, "float32")]


def with_body(op, name, dtype="float32"):
    """Without a name, the body gives its second argument."""
    body = Subgraph(op.model)
    x, y = body.input([], dtype), body.input([], dtype)
    body.returns(body.op(name, [x, y], body.tensor([], dtype)) if name else y)
    return op


@pytest.mark.parametrize("table", [values(4, 3), np.array([b"a", b"", b"long", b"d"])], ids=["floats", "strings"])
def test_hashtable_lookup(table, tmp_path):
    operands = [np.int32([7, -3, 8, 100, 7]), np.int32([-3, 0, 7, 100]), table]
    found = ([5, 3], "float32") if table.ndim == 2 else ([5], "string")
    SingleOp("HASHTABLE_LOOKUP", operands, [found, ([5], "uint8")]).check(tmp_path)


@pytest.mark.parametrize("combiner", range(3))
def test_embedding_lookup_sparse(combiner, tmp_path):
    positions = np.int32([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 2, 0], [1, 2, 1]])
    operands = [np.int32([1, 3, 0, 2, 2]), positions, np.int32([2, 3, 2]), values(5), values(4, 3, 2)]
    options = schema.EmbeddingLookupSparseOptionsT(combiner)
    SingleOp("EMBEDDING_LOOKUP_SPARSE", operands, [(None, "float32")], options).check(tmp_path)


@pytest.mark.parametrize("width", [1, 2, 5, 12, 16, 40])
def test_lsh_projection(width, tmp_path):
    """The hash has a formula for each range of lengths."""
    operands = [values(4, 9), values(6, width, dtype=np.int32), values(6)]
    for kind, count, length in [(1, 2, 4), (2, 3, 36)]:
        options = schema.LSHProjectionOptionsT(kind)
        SingleOp("LSH_PROJECTION", operands[:count], [([length], "int32")], options).check(tmp_path)


def test_lsh_projection_of_strings(tmp_path):
    operands = [values(4, 9), np.array([b"the", b"quick", b"fox"])]
    SingleOp("LSH_PROJECTION", operands, [([36], "int32")], schema.LSHProjectionOptionsT(2)).check(tmp_path)


@pytest.mark.parametrize("sentence", [b"the quick\tbrown  fox jumps over it\n", b" led by a space", b" one", b"a b"])
def test_skip_gram(sentence, tmp_path):
    for options in [(1, 0, False), (2, 0, True), (3, 2, False), (3, 1, True)]:
        op = SingleOp("SKIP_GRAM", [np.array([sentence])], [(None, "string")], schema.SkipGramOptionsT(*options))
        op.check(tmp_path)


def test_too_many_skip_grams_are_an_error(tmp_path):
    options = schema.SkipGramOptionsT(30, 100, False)
    with pytest.raises(RefusedError, match="too many n-grams"):
        SingleOp("SKIP_GRAM", [np.array([b"a " * 100])], [(None, "string")], options).ours(tmp_path)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *itertools.product(["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"], ["float32", "int32"]),
        *[("AND", "bool"), ("AND", "int32"), ("SHIFT_LEFT", "int32")],
    ],
)
def test_elementwise(name, dtype, tmp_path):
    x, y = (values(2, 5, dtype=np.dtype(dtype).type, seed=seed) for seed in range(2))
    SingleOp(f"STABLEHLO_{name}", [x, abs(y)], [([2, 5], dtype)]).check(tmp_path)


def test_pad(tmp_path):
    options = schema.StablehloPadOptionsT([1, -1], [-2, 2], [2, 1])
    SingleOp("STABLEHLO_PAD", [values(3, 4), Constant([9], "float32")], floats(6, 8), options).check(tmp_path)


def test_gather(tmp_path):
    options = schema.StablehloGatherOptionsT([2, 3], [0], [1, 0], 2, [1, 2, 2])
    starts = np.int64([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [9, 2]]])
    SingleOp("STABLEHLO_GATHER", [values(3, 4, 2), starts], floats(2, 3, 2, 2), options).check(tmp_path)


@pytest.mark.parametrize("body", [None, "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM"])
def test_scatter(body, tmp_path):
    options = schema.StablehloScatterOptionsT(False, [2, 3], [0], [1, 0], 2, False, 1)
    starts = np.int64([[[0, 2], [1, 0], [2, 1]], [[0, 1], [1, 0], [0, 9]]])
    op = SingleOp("STABLEHLO_SCATTER", [values(3, 4, 2), starts, values(2, 3, 2, 2)], floats(3, 4, 2), options)
    with_body(op, body).check(tmp_path)


@pytest.mark.parametrize("body", ["STABLEHLO_ADD", "MUL", "STABLEHLO_MAXIMUM", "MINIMUM"])
def test_stablehlo_reduce_window(body, tmp_path):
    options = schema.StablehloReduceWindowOptionsT([2, 3], [2, 1], [2, 1], [1, 2], [1, 0, -1, 2], 1)
    op = SingleOp("STABLEHLO_REDUCE_WINDOW", [values(4, 7), Constant(0.5, "float32")], floats(4, 4), options)
    with_body(op, body).check(tmp_path)
    tensorkiln("convert", tmp_path / "model.tflite", "-o", tmp_path / "old.tflite", "--target", "litert@2.14")
    np.testing.assert_allclose(op.litert((tmp_path / "old.tflite").read_bytes()), op.litert(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("function", range(1, 7))
def test_reduce_window(function, tmp_path):
    dtype = np.float32 if function < 5 else np.bool_
    window = [Constant(sizes, "int64") for sizes in ([2, 2], [1, 2], [2, 1])]
    operands = [values(5, 6, dtype=dtype), Constant(function != 6, dtype), *window]
    options = schema.ReduceWindowOptionsT(function)
    SingleOp("REDUCE_WINDOW", operands, [([3, 3], np.dtype(dtype))], options).check(tmp_path)


@pytest.mark.parametrize("index", [0, 1, 5, -1])
def test_case(index, tmp_path):
    op = SingleOp(
        "STABLEHLO_CASE", [np.array(index, np.int32), values(3)], floats(3), schema.StablehloCaseOptionsT([1, 2])
    )
    for name in ("NEG", "EXP"):
        branch = Subgraph(op.model)
        branch.returns(branch.op(name, [branch.input([3])], [3]))
    op.check(tmp_path)


@pytest.mark.parametrize(("algorithm", "length"), [(0, 2), (1, 3), (2, 2)])
@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_rng_bit_generator(algorithm, length, dtype, tmp_path):
    state = np.uint64([0x123456789ABCDEF0, 2**32 - 2, 77][:length])
    options = schema.StablehloRngBitGeneratorOptionsT(algorithm)
    op = SingleOp("STABLEHLO_RNG_BIT_GENERATOR", [state], [([length], "uint64"), ([3, 5], dtype)], options)
    np.testing.assert_equal(op.ours(tmp_path), op.litert())


@pytest.mark.parametrize("name", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"])
def test_seeded_random_numbers(name, tmp_path):
    operands, results = [np.int32([3, 7])], floats(3, 7)
    if name == "MULTINOMIAL":
        operands, results = [values(3, 9), Constant(7, "int32")], [([3, 7], "int64")]
    op = SingleOp(name, operands, results, schema.RandomOptionsT(-5, 2**40))
    op.check(tmp_path)
    with pytest.raises(RefusedError, match="draws random numbers"):
        tensorkiln("convert", tmp_path / "model.tflite", "-o", tmp_path / "again.tflite", "--verify")
