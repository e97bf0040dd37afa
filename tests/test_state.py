"""Variables that change, tables, strings and custom ops."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from graphs import check_saved_model, freeze, save
from harness import Converted, RefusedError, assert_close, run, values

ROW = tf.TensorSpec([4], name="x")
WORDS = np.array([b"kiln", b"unknown", "naïve".encode(), b"", b"clay"])


def in_a_loop(v, x):
    def body(i):
        v.assign(v * 0.5 + x)
        return [i + 1]

    tf.while_loop(lambda i: i < 3, body, [0])
    return v + 0


def in_a_branch(v, x):
    tf.cond(x[0] > 0, lambda: v.assign_add(x), lambda: v.assign_sub(x * 2))
    return v + 0


def reads_around_writes(v, x):
    before = v.read_value()
    v.assign(x + before)
    between = v.read_value()
    v.assign(between * 2)
    return [before, between, v.read_value()]


CHANGES = {
    "add": lambda v, x: v.assign_add(x) + 0,
    "scatter": lambda v, x: v.scatter_nd_add([[1], [3], [1]], x[:3]) + 0,
    "rows": lambda v, x: v.scatter_update(tf.IndexedSlices(x[:2] + v[:2], [3, 0])) + 0,
    "slice": lambda v, x: v[1:3].assign(x[:2] + v[:2]) + 0,
    "in_a_loop": in_a_loop,
    "in_a_branch": in_a_branch,
    "reads_around_writes": reads_around_writes,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_variable_lasts_from_call_to_call(name, tmp_path):
    module = tf.Module()
    module.v = tf.Variable(values(4, seed=9))
    path = save(tmp_path, lambda x: CHANGES[name](module.v, x), [ROW], module)
    converted = check_saved_model(path, [{"x": values(4, seed=seed) * sign} for seed in range(2) for sign in (1, -1)])
    first = tf.nest.flatten(module.serve(values(4)))
    for model in (path, converted.path):
        for found, wanted in zip(run(tmp_path, model, x=values(4)).values(), first, strict=True):
            assert_close(found, wanted)


@pytest.mark.parametrize("op", [tf.multiply, tf.maximum, tf.matmul, lambda a, b: tf.concat([a, b], 0)])
def test_a_variable_is_several_operands_of_one_op(op, tmp_path):
    module = tf.Module()
    module.v = tf.Variable(values(4, 4, seed=9))

    def step(x):
        value = module.v.read_value()
        module.v.assign(x)
        return op(value, value)

    path = save(tmp_path, step, [tf.TensorSpec([4, 4], name="x")], module)
    check_saved_model(path, [{"x": values(4, 4, seed=seed)} for seed in range(3)])


def of_open_shape(folder, change, length):
    module = tf.Module()
    module.v = tf.Variable(values(4, seed=9), shape=[None])
    return save(folder, lambda x: module.v.assign(change(module.v, x)) + 0, [tf.TensorSpec([length], name="x")], module)


@pytest.mark.parametrize("change, length", [(lambda v, x: tf.concat([v, x], 0), 4), (lambda _, x: x, None)])
def test_a_variable_that_may_change_its_shape_is_refused(change, length, tmp_path):
    with pytest.raises(RefusedError, match="a variable cannot change its shape"):
        Converted(of_open_shape(tmp_path, change, length))


def test_a_variable_of_open_shape_that_keeps_its_size_converts(tmp_path):
    path = of_open_shape(tmp_path, lambda v, x: tf.concat([v[2:] * 2, x], 0), 2)
    check_saved_model(path, [{"x": values(2, seed=seed)} for seed in range(3)])


def test_a_variable_of_strings_is_a_constant_or_is_refused(tmp_path):
    module = tf.Module()
    module.words = tf.Variable([*WORDS, b"long" * 50])
    path = save(tmp_path, lambda x: tf.equal(x, module.words), [tf.TensorSpec([5, 1], tf.string, "x")], module)
    check_saved_model(path, [{"x": WORDS[:, None]}])

    def swap(x):
        before = module.words.read_value()
        module.words.assign(x)
        return before

    with pytest.raises(RefusedError, match="cannot hold strings"):
        Converted(save(tmp_path, swap, [tf.TensorSpec([6], tf.string, "x")], module))


def test_strings_that_are_packed_into_a_constant(tmp_path):
    path, flags, expected = freeze(tmp_path, lambda x: tf.equal(tf.gather(WORDS, x), "kiln"), [np.int32([3, 0, 2])])
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    (words,) = (node.attr["value"].tensor for node in graph.node if node.name.endswith("params"))
    words.ClearField("string_val")
    words.tensor_content = bytes(map(len, WORDS)) + b"".join(WORDS)
    path.write_bytes(graph.SerializeToString())
    Converted(path, *flags).check_by_position([np.int32([3, 0, 2])], expected)
    words.tensor_content = words.tensor_content[:-1]
    path.write_bytes(graph.SerializeToString())
    with pytest.raises(RefusedError, match="do not have their lengths"):
        Converted(path, *flags)


def test_signatures_share_state_and_weights(tmp_path):
    module = tf.Module()
    module.total, module.weights = tf.Variable(values(1, 64)), tf.Variable(values(64, 64))
    spec = [tf.TensorSpec([1, 64], name="x")]
    add = tf.function(lambda x: {"y": module.total.assign_add(x @ module.weights) + 0}, input_signature=spec)
    peek = tf.function(lambda x: {"y": (module.total + x) @ module.weights}, input_signature=spec)
    tf.saved_model.save(module, tmp_path / "model", signatures={"add": add, "peek": peek})
    converted, x = Converted(tmp_path / "model"), values(1, 64, seed=1)
    assert len(converted.content) < 1.3 * 64 * 64 * 4
    interpreter = Interpreter(model_content=converted.content)
    for key, function in [("peek", peek), ("add", add), ("add", add), ("peek", peek)]:
        assert_close(interpreter.get_signature_runner(key)(x=x)["y"], function(x)["y"])


def from_tensors(_):
    return tf.lookup.KeyValueTensorInitializer(["clay", "kiln", "naïve"], np.int64([7, 3, 5]))


def from_a_file(folder):
    (folder / "words.txt").write_text("clay\nkiln\nnaïve\n")
    index = tf.lookup.TextFileIndex
    return tf.lookup.TextFileInitializer(
        str(folder / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )


def from_columns(folder):
    (folder / "words.tsv").write_text("4\tclay\r\n9\tkiln")
    return tf.lookup.TextFileInitializer(str(folder / "words.tsv"), tf.string, 1, tf.int64, 0)


@pytest.mark.parametrize("initializer", [from_tensors, from_a_file, from_columns])
def test_words_are_looked_up(initializer, tmp_path):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(initializer(tmp_path), -1)
    path = save(tmp_path, lambda x: module.table.lookup(x), [tf.TensorSpec([None], tf.string, "x")], module)
    check_saved_model(path, [{"x": WORDS}, {"x": WORDS[:1]}])
    (found,) = run(tmp_path, path, x=WORDS).values()
    assert_close(found, module.serve(WORDS))


@pytest.mark.parametrize("keys, found", [(np.int64, np.int64), (np.int32, np.float32), (np.int64, np.int32)])
def test_numbers_are_looked_up(keys, found, tmp_path):
    module = tf.Module()
    initializer = tf.lookup.KeyValueTensorInitializer(keys([40, -2, 7]), found([1, 2, 3]))
    module.table = tf.lookup.StaticHashTable(initializer, -1)
    path = save(tmp_path, lambda x: module.table.lookup(x), [tf.TensorSpec([None, 2], keys, "x")], module)
    check_saved_model(path, [{"x": keys([[7, 8], [-9, 40], [-2, 99]])}])


def test_strings_are_moved_and_compared(tmp_path):
    def function(x):
        return [tf.equal(x, "kiln"), tf.not_equal(tf.gather(x, [4, 0, 0, 1, 4]), tf.reshape(x, [-1]))]

    check_saved_model(save(tmp_path, function, [tf.TensorSpec([5], tf.string, "x")]), [{"x": WORDS}])


def test_unknown_ops_become_custom_ops_on_request(tmp_path):
    path, flags, _ = freeze(tmp_path, lambda x: tf.linalg.inv(x, adjoint=True) + 1, [values(3, 3)])
    with pytest.raises(RefusedError, match="--allow-custom-ops"):
        Converted(path, *flags)
    model = Converted(path, *flags, "--allow-custom-ops").model
    op = model.subgraphs[0].operators[0]
    assert model.operatorCodes[op.opcodeIndex].customCode == b"MatrixInverse"
    assert flexbuffers.Loads(bytes(op.customOptions))["adjoint"] is True
