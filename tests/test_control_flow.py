"""Branches, loops and tensor lists, as TensorFlow 2 and TensorFlow 1 write them."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_saved_model, freeze, save
from harness import Converted, assert_all_close, run, values
from xla import check_on_xla


def repeat(count, body, *state, **options):
    """The final state of a loop whose body also takes the round."""
    return tf.while_loop(lambda i, *_: i < count, lambda i, *rest: (i + 1, *body(i, *rest)), (0, *state), **options)[1:]


def nested(x):
    def outer(i, y):
        return repeat(i + 1, lambda j, z: [tf.cond(j % 2 < 1, lambda: tf.sin(z), lambda: z + x)], y)

    return repeat(3, outer, x)


def loop_in_branch(x):
    return tf.cond(x[0, 0] > 0, lambda: repeat(2, lambda _, y: [y * x], x)[0], lambda: -x)


def nested_branches(x):
    def inner():
        return tf.cond(x[0, 1] > 0, lambda: x, lambda: tf.ones_like(x))

    return tf.cond(x[0, 0] > 0, inner, lambda: inner() * 2)


def cases(x):
    branches = [lambda: tf.sin(x), lambda: x, lambda: x * x]
    return [tf.switch_case(tf.cast(x[0, 0] > 0, tf.int32) + index, branches) for index in range(-2, 4)]


def array(x, **options):
    rows = tf.TensorArray(tf.float32, tf.shape(x)[0], **options)
    return repeat(tf.shape(x)[0], lambda i, rows: [rows.write(i, x[i] * tf.cast(i, tf.float32))], rows)[0].stack()


def growing(x):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return repeat(tf.argmax(x[0], output_type=tf.int32) + 1, lambda i, it: [it.write(i, x * x[0, i])], rows)[0].stack()


def ragged(x):
    rows = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=[None])
    return repeat(3, lambda i, it: [it.write(i, x[0, : i + 1])], rows)[0].concat()


def scattered(x):
    rows = tf.TensorArray(tf.float32, 4, clear_after_read=False).scatter([2, 0, 3, 1], tf.transpose(x))
    return [rows.gather([3, 0]), rows.read(1), rows.size()]


def longer(x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 4]))
    return repeat(3, lambda _, y: [tf.concat([y, y[-1:] * 2], 0)], x, shape_invariants=shapes)


# Each takes rows of 4.
FIXED = {
    "branch": lambda x: tf.cond(x[0, 0] > 0, lambda: [x + 1, x], lambda: [x * x, -x]),
    "branch_of_constants": lambda x: x + tf.cond(x[0, 0] > 0, lambda: 1.0, lambda: 2.0),
    "nested_branches": nested_branches,
    "cases": cases,
    "until_small": lambda x: tf.while_loop(lambda y: tf.norm(y) > 0.1, lambda y: [y / 2], [x]),
    "never": lambda x: repeat(tf.cast(x[0, 0] * 0, tf.int32), lambda _, y: [y + 1], x),
    "swap": lambda x: repeat(3, lambda _, a, b: [b, a + x], x, -x),
    "nested": nested,
    "loop_in_branch": loop_in_branch,
    "array": array,
    "array_of_known_rows": lambda x: array(x, element_shape=[4]),
    "scattered": scattered,
    "map": lambda x: tf.map_fn(lambda row: tf.nn.softmax(row)[1:], x),
    "map_in_map": lambda x: tf.map_fn(lambda row: tf.map_fn(lambda it: it * row, row), x),
    "scan": lambda x: tf.scan(lambda total, row: tf.tanh(total + row), x, reverse=True),
    "fold": lambda x: tf.foldl(lambda total, row: total * 0.5 + row, x),
}
CHANGING = {
    "growing": growing,
    "ragged": ragged,
    "longer": longer,
    "unlike_branches": lambda x: tf.cond(x[0, 0] > 0, lambda: x[:, :1], lambda: x),
}
CASES = FIXED | CHANGING


@pytest.fixture(params=["functions", "switch_and_merge"])
def style(request):
    if request.param == "switch_and_merge":
        tf.compat.v1.disable_control_flow_v2()
    yield
    tf.compat.v1.enable_control_flow_v2()


@pytest.mark.parametrize("name", CASES)
def test_graphs(name, style, tmp_path):
    for sign in (1, -1):
        x = values(3, 4) * sign
        path, flags, expected = freeze(tmp_path, CASES[name], [x])
        Converted(path, *flags).check_by_position([x], expected)
        assert_all_close(run(tmp_path, path, x, flags=flags).values(), expected)
        if name in FIXED:
            check_on_xla(path, [x], expected, *flags)


@pytest.mark.parametrize("name", CASES)
def test_any_number_of_rows(name, tmp_path):
    batches = [{"x": values(rows, 4) * sign} for rows in (3, 1, 5) for sign in (1, -1)]
    check_saved_model(save(tmp_path, CASES[name], [tf.TensorSpec([None, 4], name="x")]), batches)


def test_pushing_and_popping(tmp_path):
    def function(x):
        stack = tf.raw_ops.EmptyTensorList(element_shape=[4], max_num_elements=-1, element_dtype=tf.float32)
        push = tf.raw_ops.TensorListPushBack
        (stack,) = repeat(tf.shape(x)[0], lambda i, it: [push(input_handle=it, tensor=x[i] * 2)], stack)
        rest, last = tf.raw_ops.TensorListPopBack(input_handle=stack, element_shape=[4], element_dtype=tf.float32)
        return [last, tf.raw_ops.TensorListStack(input_handle=rest, element_shape=[4], element_dtype=tf.float32)]

    path = save(tmp_path, function, [tf.TensorSpec([None, 4], name="x")])
    check_saved_model(path, [{"x": values(rows, 4)} for rows in (3, 2, 6)])


def test_a_graph_in_text_form(tmp_path):
    x = values(3, 4)
    path, flags, expected = freeze(tmp_path, lambda x: nested(x @ values(4, 4) + np.float32(0.5)), [x])
    text = tmp_path / "graph.pbtxt"
    text.write_text(str(tf.compat.v1.GraphDef.FromString(path.read_bytes())))
    Converted(text, *flags).check_by_position([x], expected)


@pytest.mark.parametrize("start, step, additions", [(0, 1, 1), (1, 1, 2), (0, 2, 2)])
def test_only_counters_that_run_alike_are_merged(start, step, additions, tmp_path):
    def count(limit):
        return tf.while_loop(lambda a, _: a < limit, lambda a, b: (a + 1, b + step), [0, start])

    path = save(tmp_path, count, [tf.TensorSpec([], tf.int32, "limit")])
    assert check_saved_model(path, [{"limit": np.int32(limit)} for limit in (3, 0)]).ops["ADD"] == additions
