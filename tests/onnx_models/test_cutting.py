"""The interface is the source's, or that of the tensors at which the graph is cut."""

import numpy as np
import onnx
import pytest
from graphs import check, check_converted, i64, on_onnx_runtime, parse, save
from harness import Converted, RefusedError, assert_close, run
from harness import values as v

GRAPH = """(float[batch,3,8,8] pixels, int64[batch] ids, bool[1] unused) => (scores, float[9] aside, ids) {
    [conv] features = Conv(pixels, w)
    [pool] pooled = ReduceMax<keepdims = 0>(features, axes)
    [lookup] rows = Gather(table, ids)
    [sum] scores = Add(pooled, rows)
    [best] aside = ArgMax<axis = 1>(scores)
}"""
WEIGHTS = {"w": v(4, 3, 3, 3), "table": v(10, 4), "axes": i64(2, 3)}
INPUTS = [v(2, 3, 8, 8), i64(9, -2), np.array([True])]


def model():
    made = parse(GRAPH, **WEIGHTS)
    made.graph.output[1].type.Clear()
    return made


def ports(converted):
    """The signature, and in their order the names, types and sizes of the inputs and outputs."""
    interpreter = converted.interpreters()[0]
    details = (interpreter.get_input_details(), interpreter.get_output_details())
    return [[(it["name"], it["dtype"], list(it["shape_signature"])) for it in side] for side in details]


def test_names_order_types_and_layout_stay(tmp_path):
    inputs, outputs = ports(check(tmp_path, model(), INPUTS))
    assert inputs == [("pixels", np.float32, [-1, 3, 8, 8]), ("ids", np.int64, [-1]), ("unused", np.bool_, [1])]
    assert outputs[:2] == [("scores", np.float32, [-1, 4]), ("aside", np.int64, [-1, 1])]


@pytest.mark.parametrize("name", ["input.1", "/a/b:0", "x, y", "größe 1", "0"])
def test_any_name_is_the_key_of_the_signature(tmp_path, name):
    made = parse("(float[2] x) => (y) { y = Neg(x) }")
    made.graph.input[0].name = made.graph.node[0].input[0] = name
    made.graph.output[0].name = made.graph.node[0].output[0] = f"{name}_out"
    path = save(tmp_path, made)
    Converted(path).check_signature([({name: v(2)}, {f"{name}_out": -v(2)})])
    assert_close(run(tmp_path, path, **{name: v(2)})[f"{name}_out"], -v(2))


def test_the_order_of_nodes_and_stale_annotations_do_not_matter(tmp_path):
    clean, untidy = save(tmp_path, model(), "clean.onnx"), model()
    untidy.graph.node.reverse()
    describe = onnx.helper.make_tensor_value_info
    untidy.graph.value_info.extend([describe("features", 7, [5]), describe("gone", 1, [])])
    untidy.graph.output[0].CopyFrom(describe("scores", 1, [1, 1000]))
    untidy.graph.input.insert(0, describe("w", 1, [4, 3, 3, 3]))
    converted = check_converted(save(tmp_path, untidy), INPUTS, oracle=lambda _, *xs: on_onnx_runtime(clean, *xs))
    assert ports(converted) == ports(Converted(clean))


@pytest.mark.parametrize(
    ("inputs", "outputs", "taken"),
    [
        ("", "pooled,features", ["pixels"]),
        ("rows,features", "scores", ["rows", "features"]),
        ("conv", "pool", ["features"]),
    ],
)
def test_a_cut_equals_that_of_onnx(tmp_path, inputs, outputs, taken):
    path = save(tmp_path, model())
    given = [{"pool": "pooled"}.get(name, name) for name in outputs.split(",")]
    part = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model())).extract_model(taken, given)
    part, sizes = save(tmp_path, part, "part.onnx"), {"pixels": (2, 3, 8, 8), "rows": (2, 4), "features": (2, 4, 6, 6)}
    flags = ["--outputs", outputs, *(["--inputs", inputs] if inputs else [])]
    call = [v(*sizes[name]) for name in taken]
    converted = check_converted(path, call, flags=flags, oracle=lambda _, *xs: on_onnx_runtime(part, *xs))
    assert [[name for name, *_ in side] for side in ports(converted)] == [taken, given]


@pytest.mark.parametrize(("flags", "size"), [([], 5), (["--input-shape", "ids=?"], -1)])
def test_a_named_size_is_fixed_in_each_input_that_has_it(tmp_path, flags, size):
    inputs, _ = ports(Converted(save(tmp_path, model()), "--input-shape", "pixels=5,3,8,8", *flags))
    assert inputs[1] == ("ids", np.int64, [size])


def test_a_weight_may_become_an_input(tmp_path):
    converted = Converted(save(tmp_path, model()), "--inputs", "table,ids", "--outputs", "rows")
    converted.check_by_position([v(10, 4, seed=1), i64(3)], [v(10, 4, seed=1)[3:4]])


def test_a_cut_leaves_out_what_cannot_be_converted(tmp_path):
    made = parse("(string[1] text) => (y) <float[1,4] x> { x = local.Tokenize(text) h = Relu(x) y = local.Decode(h) }")
    Converted(save(tmp_path, made), "--inputs", "x", "--outputs", "h").check_by_position([v(1, 4)], [v(1, 4).clip(0)])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--outputs", "feature"], r'no tensor .feature.*\s.*"features"'),
        (["--inputs", "features"], "also depend on the input 'ids'"),
        (["--outputs", "rows,lookup"], "named twice"),
        (["--input-shape", "pixels=1,4,8,8"], "pixels"),
        (["--input-shape", "image=1,3,8,8"], "image"),
        (["--signature", "other"], "other"),
    ],
)
def test_mistakes(tmp_path, flags, cause):
    with pytest.raises(RefusedError, match=cause):
        Converted(save(tmp_path, model()), *flags)


def test_channels_last(tmp_path):
    path = save(tmp_path, model())
    converted = Converted(path, "--channels-last", "pixels")
    converted.check_by_position([INPUTS[0].transpose(0, 2, 3, 1), *INPUTS[1:]], on_onnx_runtime(path, *INPUTS))
    assert "TRANSPOSE" not in converted.ops
