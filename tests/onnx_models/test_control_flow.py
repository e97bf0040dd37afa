"""Branches, loops, scans, sequences, functions and recurrent layers."""

from itertools import product

import numpy as np
import pytest
from graphs import Stored as S
from graphs import check, check_converted, f32, i64, node, on_litert, on_onnx_runtime, parse, save
from harness import Converted, RefusedError, assert_all_close, run, tensorkiln
from harness import values as v

NUMBERS = {"zero": i64(0)[0], "one": i64(1)[0], "first": i64(0), "second": i64(1), "yes": np.bool_(True)}


def test_a_branch_reads_outer_values_and_may_change_sizes(tmp_path):
    model = parse(
        """(float[N,3] x, bool[1] flag) => (y) {
            y = If<then_branch = a () => (t) { t = Concat<axis = 0>(x, w) },
                   else_branch = b () => (e) <float two = {2}> { e = Mul(x, two) }>(flag)
        }""",
        w=v(2, 3),
    )
    converted = check(tmp_path, model, [v(4, 3), np.array([True])], [v(1, 3), np.array([False])])
    assert converted.ops["IF"] == 1


SQUEEZES = """(float[N,4,T] x) => (y) {
    length = Shape<start = 2>(x)
    is_one = Equal(length, second)
    rows = If<then_branch = a () => (t) <int64[1] last = {2}> { t = Squeeze(x, last) },
              else_branch = b () => (e) { e = Identity(x) }>(is_one)
    %s
}"""


def test_of_two_ranks_the_one_is_taken_that_can_run(tmp_path):
    model = parse(SQUEEZES % "y = Transpose<perm = [1, 0]>(rows)", **NUMBERS)
    converted = check(tmp_path, model, [v(2, 4, 1)], [v(3, 4, 1)])
    # The source fails on any other length, and so must the file.
    for interpreter in converted.interpreters():
        with pytest.raises(RuntimeError):
            on_litert(interpreter, [v(2, 4, 3)])


def test_two_ranks_that_can_both_run_need_fixed_sizes(tmp_path):
    path = save(tmp_path, parse(SQUEEZES % "y = Softmax(rows)", **NUMBERS))
    assert [run(tmp_path, path, v(2, 4, length))["y"].ndim for length in (1, 3)] == [2, 3]
    with pytest.raises(RefusedError, match="--input-shape"):
        Converted(path)
    check_converted(path, [v(2, 4, 1)], flags=["--input-shape", "x=2,4,1"])


def test_a_branch_that_cannot_run_at_these_sizes_fails_only_if_it_is_taken(tmp_path):
    model = parse(
        """(float[N] x, bool flag) => (y) {
            y = If<then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (e) { e = Add(x, w) }>(flag)
        }""",
        w=v(4),
    )
    converted = check(tmp_path, model, [v(6), np.bool_(True)], flags=["--input-shape", "x=6"])
    for interpreter in converted.interpreters():
        with pytest.raises(RuntimeError):
            on_litert(interpreter, [v(6), np.bool_(False)])


LOOP = """(float[%s] x, int64 count, float limit) => (last, all, grown) {
    last, grown, all = Loop<body = step (int64 i, bool on, sum, chain) => (next_on, next, longer, row) {
        number = Cast<to = 1>(i)
        next = Add(sum, number)
        longer = Concat<axis = 0>(chain, next)
        row = Neg(next)
        %s
    }>(%s, yes, x, x)
}"""
UNTIL = "greatest = ReduceMax<keepdims = 0>(next) next_on = Less(greatest, limit)"


@pytest.mark.parametrize("size", ["3", "N"])
@pytest.mark.parametrize(("test", "count"), [("next_on = Identity(on)", "count"), (UNTIL, "count"), (UNTIL, '""')])
def test_loop(tmp_path, size, test, count):
    calls = [[v(3), i64(rounds)[0], f32(limit)[0]] for rounds, limit in [(4, 100), (9, 5), (1, 0)]]
    check(tmp_path, parse(LOOP % (size, test, count), **NUMBERS), *calls)


def test_a_loop_whose_tensors_grow_becomes_stablehlo(tmp_path):
    path, inputs = save(tmp_path, parse(LOOP % ("3", UNTIL, "count"), **NUMBERS)), [v(3), i64(9)[0], f32(5)[0]]
    tensorkiln("convert", path, "--to", "stablehlo", "-o", tmp_path / "loop.mlir")
    assert_all_close(run(tmp_path, tmp_path / "loop.mlir", *inputs).values(), on_onnx_runtime(path, *inputs))


def test_a_loop_of_no_rounds_gives_empty_stacks(tmp_path):
    model = parse(LOOP % ("3", "next_on = Identity(on)", "count"), **NUMBERS)
    x = v(3)
    check(tmp_path, model, [x, i64(0)[0], f32(0)[0]], oracle=lambda *_: [x, np.zeros((0, 3), np.float32), x])


SCAN = """(float[%s] x, float[N,3] state) => (last, all) {
    last, all = Scan<num_scan_inputs = 2, scan_input_axes = [1, -2], scan_input_directions = [0, 1],
                     scan_output_axes = [-1], scan_output_directions = [1],
                     body = step (sum, ahead, back) => (next, row) {
        half = Mul(sum, back)
        next = Add(half, ahead)
        row = Tanh(next)
    }>(state, x, x)
}"""


@pytest.mark.parametrize("sizes", ["2,5,3", "N,T,3"])
def test_scan_along_other_axes_and_backwards(tmp_path, sizes):
    model = parse(SCAN % sizes)
    check(tmp_path, model, [v(2, 5, 3), v(2, 3)])


def test_a_sequence_of_known_items_leaves_no_op(tmp_path):
    model = parse(
        """(float[N,6] x) => (y, count) {
            parts = SplitToSequence<axis = 1>(x, four)
            short = SequenceAt(parts, one)
            more = SequenceInsert(parts, short, zero)
            fewer = SequenceErase(more)
            y = ConcatFromSequence<axis = 1>(fewer)
            count = SequenceLength(more)
        }""",
        four=i64(4)[0],
        **NUMBERS,
    )
    assert set(check(tmp_path, model, [v(2, 6)], [v(3, 6)]).ops) <= {
        "SLICE",
        "STRIDED_SLICE",
        "SPLIT_V",
        "CONCATENATION",
        "RESHAPE",
    }


FILLS = """(float[2,5] x, int64 count, int64 at) => (joined, picked, length, rest) {
    empty = SequenceEmpty()
    all = Loop<body = step (int64 i, bool on, so_far) => (still, more) {
        still = Identity(on)
        number = Cast<to = 1>(i)
        end = Add(i, second)
        item = %s
        more = SequenceInsert(so_far, item%s)
    }>(count, yes, empty)
    joined = ConcatFromSequence<%s>(all)
    picked = SequenceAt(all, at)
    length = SequenceLength(all)
    fewer = SequenceErase(all, at)
    rest = ConcatFromSequence<%s>(fewer)
}"""


@pytest.mark.parametrize(
    ("item", "join"), [("Slice(x, first, end, second)", "axis = 1"), ("Mul(x, number)", "axis = -1, new_axis = 1")]
)
@pytest.mark.parametrize("position", ["", ", zero"])
def test_a_loop_fills_a_sequence(tmp_path, item, join, position):
    model = parse(
        FILLS % (item, position, join, join),
        **NUMBERS,
    )
    check(tmp_path, model, [v(2, 5), i64(4)[0], i64(-3)[0]], [v(2, 5), i64(2)[0], i64(1)[0]])


MAPS = """(float[N,3] x, int64[K] lengths) => (y, last) {
    parts = SplitToSequence%s
    changed = SequenceMap<body = each (float[] part, float[] w) => (float[] out) {
        out = Mul(part, w)
    }>(parts, weights)
    y = ConcatFromSequence<axis = 0>(changed)
    last = SequenceAt(changed, back)
}"""


@pytest.mark.parametrize("split", ["<keepdims = 0>(x)", "(x)", "(x, two)", "(x, lengths)"])
def test_an_open_axis_is_split_and_mapped(tmp_path, split):
    model = parse(
        MAPS % split,
        two=i64(2)[0],
        back=i64(-1)[0],
        weights=v(3),
    )
    check(tmp_path, model, [v(5, 3), i64(1, 4)], [v(4, 3), i64(2, 1, 1)])


def test_functions_take_attributes_defaults_and_one_another(tmp_path):
    functions = """
        <domain: "local", opset_import: ["" : 21]>
        Leaky <slope: float = 0.5> (x, bound) => (y) {
            clipped = Clip(x, "", bound)
            y = LeakyRelu<alpha: float = @slope>(clipped)
        }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Twice <first> (x, bound) => (y, unused) {
            once = local.Leaky<slope: float = @first>(x, bound)
            y = local.Leaky(once)
            unused = Exp(y)
        }"""
    graph = "(float[N] x) => (float[N] y) { y, other = local.Twice<first = 0.1>(x, bound) }"
    assert "EXP" not in check(tmp_path, parse(graph, functions=functions, bound=f32(0.5)[0]), [v(9)]).ops


@pytest.mark.parametrize(("images", "classes", "centred"), [(1, 1, 0), (2, 3, 1)])
@pytest.mark.parametrize("axes", [(), (0, 1)])
def test_suppression(tmp_path, images, classes, centred, axes):
    boxes = np.abs(v(images, 40, 4)) + 0.5
    case = node(
        "NonMaxSuppression",
        boxes,
        v(images, classes, 40),
        S(i64(2**63 - 1)),
        f32(0.3),
        S(f32(0.1)),
        center_point_box=centred,
    )
    check(tmp_path, case.model(axes), case.inputs, [boxes, -np.abs(case.inputs[1]), f32(0.3)])


def recurrent(op, direction="forward", *, lengths=None, states=True, peepholes=False, **settings):
    gates, ways = {"LSTM": 4, "GRU": 3, "RNN": 1}[op], 1 + (direction == "bidirectional")
    weights = [S(v(ways, gates * 4, 3)), S(v(ways, gates * 4, 4) / 2), S(v(ways, gates * 8))]
    first = [v(ways, 3, 4, seed=at) if states else None for at in range(1 + (op == "LSTM"))]
    last = [S(v(ways, 12))] if peepholes else []
    return node(
        op,
        v(6, 3, 3),
        *weights,
        lengths,
        *first,
        *last,
        outputs=len(first) + 1,
        hidden_size=4,
        direction=direction,
        **settings,
    )


LAYERS = [
    *(recurrent(op, way) for op, way in product(["LSTM", "GRU", "RNN"], ["forward", "reverse", "bidirectional"])),
    *(recurrent(op, "bidirectional", lengths=np.int32([6, 0, 2])) for op in ("LSTM", "GRU", "RNN")),
    recurrent("LSTM", states=False, peepholes=True, clip=0.7),
    recurrent("LSTM", input_forget=1),
    recurrent(
        "LSTM",
        activations=["HardSigmoid", "ScaledTanh", "LeakyRelu"],
        activation_alpha=[0.3, 1.5, 0.2],
        activation_beta=[0.4, 0.7],
    ),
    recurrent("GRU", "bidirectional", states=False, linear_before_reset=1, clip=0.9),
    recurrent(
        "RNN", "bidirectional", activations=["Relu", "Affine"], activation_alpha=[0.0, 0.5], activation_beta=[0.0, 0.1]
    ),
]


@pytest.mark.parametrize("axes", [(), (0, 1)], ids=["fixed", "open"])
@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_recurrent_layer(tmp_path, layer, axes):
    check(tmp_path, layer.model(axes), layer.inputs)


@pytest.mark.parametrize(
    ("mode", "op"), [("loop", "WHILE"), ("fused", "UNIDIRECTIONAL_SEQUENCE_LSTM"), ("unrolled", None)]
)
def test_the_forms_of_a_recurrent_layer(tmp_path, mode, op):
    layer = recurrent("LSTM", "bidirectional", states=False)
    layer.outputs = 1
    converted = check(tmp_path, layer.model(), layer.inputs, flags=["--rnn", mode])
    assert {"WHILE", "UNIDIRECTIONAL_SEQUENCE_LSTM"} & set(converted.ops) == ({op} if op else set())
