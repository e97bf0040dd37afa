"""Tensors without elements, regions that do not run, and indices out of range."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_graph, check_saved_model, save
from harness import Converted, RefusedError, run, values

raw = tf.raw_ops
ROWS = tf.TensorSpec([None, 3], name="x")


def filled(x, write):
    def body(at, rows):
        return at + 1, write(rows, at)

    rows = tf.TensorArray(tf.float32, tf.shape(x)[0], element_shape=[3])
    return tf.while_loop(lambda at, _: at < tf.shape(x)[0], body, [0, rows])[1].stack()


def if_any(x, then, least=1):
    return tf.cond(tf.shape(x)[0] >= least, lambda: then(x), lambda: tf.zeros([3]))


def halved_while_long(x):
    def body(x):
        return [x[1:] - x[tf.argmax(x[:, 0], output_type=tf.int32)]]

    return tf.while_loop(lambda x: tf.shape(x)[0] > 1, body, [x], [tf.TensorShape([None, 3])])[0]


ON_ROWS = {
    "scatter": lambda x: tf.tensor_scatter_nd_update(tf.ones([5, 3]), tf.range(tf.shape(x)[0])[:, None], x),
    "to_dense": lambda x: tf.sparse.to_dense(tf.SparseTensor(tf.where(x < 9), tf.reshape(x, [-1]), [5, 3])),
    "no_rows": lambda x: x[:0] * 2,
    "no_columns": lambda x: tf.concat([x, x[:, 1:0]], 1),
    "reverse": lambda x: tf.reverse(tf.transpose(x), [0]),
    "unstack": lambda x: tf.unstack(x, axis=1),
    "roll": lambda x: tf.roll(x, 1, 0),
    "map": lambda x: tf.map_fn(lambda row: row * 2, x),
    "scan": lambda x: tf.scan(tf.add, x, tf.zeros([3])),
    "filled_backwards": lambda x: filled(x, lambda rows, at: rows.write(tf.shape(x)[0] - 1 - at, x[at])),
    "filled_in_part": lambda x: filled(
        x, lambda rows, at: tf.cond(x[at, 0] > 0, lambda: rows.write(at, x[at]), lambda: rows)
    ),
    "guarded_argmax": lambda x: if_any(x, lambda x: tf.cast(tf.argmax(x), tf.float32)),
    "guarded_top_k": lambda x: if_any(x, lambda x: tf.nn.top_k(x[:, 0], 3).values, 3),
    "guarded_reshape": lambda x: if_any(x, lambda x: tf.reshape(x[:4], [2, 2, 3])[1, 0], 4),
    "guarded_softmax": lambda x: if_any(x, lambda x: tf.nn.softmax(tf.transpose(x))[:, 0]),
    "guarded_by_values": lambda x: tf.cond(tf.reduce_any(x < 9), lambda: tf.argmax(x), lambda: np.int64([7] * 3)),
    "guarded_loop": halved_while_long,
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_any_number_of_rows(name, tmp_path):
    def function(x):
        # LiteRT's Python binding cannot return every tensor that has become empty.
        return [tf.concat([tf.reshape(y, [-1]), [1]], 0) for y in tf.nest.flatten(ON_ROWS[name](x))]

    check_saved_model(save(tmp_path, function, [ROWS]), [{"x": values(count, 3)} for count in (4, 0, 1, 0, 5)])


@pytest.mark.parametrize("function", [tf.nn.softmax, tf.nn.log_softmax, tf.reduce_max, lambda x: x @ tf.transpose(x)])
def test_an_axis_that_is_known_to_be_empty(function, tmp_path):
    check_graph(tmp_path, function, [values(2, 0)])


def test_a_branch_that_takes_any_size_is_prepared_ahead(tmp_path):
    path = save(tmp_path, lambda x: tf.cond(tf.size(x) > 3, lambda: tf.tanh(x), lambda: x * 2), [ROWS])
    assert "RESHAPE" not in check_saved_model(path, [{"x": values(2, 3)}, {"x": values(0, 3)}]).ops


def test_a_loop_that_writes_at_its_counter_checks_nothing(tmp_path):
    path = save(tmp_path, lambda x: filled(x, lambda rows, at: rows.write(at, x[0])), [ROWS])
    ops = check_saved_model(path, [{"x": values(2, 3)}]).ops
    assert (ops["RANGE"], ops["GATHER"], ops["LESS"]) == (0, 0, 1)


def array(**options):
    return tf.TensorArray(tf.float32, 3, element_shape=[], **options)


def counted(count):
    return tf.while_loop(lambda at, _: at <= count, lambda at, rows: (at + 1, rows.write(at, 1.0)), [0, array()])[1]


ACCESSES = {
    "write": (lambda at: array().write(at, 5.0).stack(), [3, -1]),
    "write_in_a_loop": (lambda at: counted(at).stack(), [3]),
    "growing_write": (lambda at: array(dynamic_size=True).write(at, 5.0).stack(), [-1]),
    "scatter": (lambda at: array().scatter([at, 0], [5.0, 6.0]).stack(), [-1]),
    "read": (lambda at: array().unstack([1.0, 2.0, 3.0]).read(at), [3, -1]),
    "gather": (lambda at: array().unstack([1.0, 2.0, 3.0]).gather([0, at]), [3, -1]),
    "gather_nd": (lambda at: raw.GatherNd(params=values(3, 3), indices=[[0, at]], bad_indices_policy="ERROR"), [3]),
    "scatter_nd": (
        lambda at: raw.ScatterNd(indices=[[1, at]], updates=[1.0], shape=[3, 3], bad_indices_policy="ERROR"),
        [3, -1],
    ),
}


@pytest.mark.parametrize("name", ACCESSES)
def test_an_index_out_of_range_is_an_error(name, tmp_path):
    function, bad_indices = ACCESSES[name]
    path = save(tmp_path, function, [tf.TensorSpec([], tf.int32, "at")])
    converted = check_saved_model(path, [{"at": np.int32(2)}])
    for at in map(np.int32, bad_indices):
        with pytest.raises(RefusedError, match="out of range"):
            run(tmp_path, path, at=at)
        for interpreter in converted.interpreters():
            with pytest.raises(RuntimeError, match=r"GATHER|SEGMENT"):
                interpreter.get_signature_runner()(at=at)


def test_a_loop_that_counts_past_its_list_is_an_error(tmp_path):
    def function(x):
        return tf.while_loop(lambda at, _: at < 4, lambda at, rows: (at + 1, rows.write(at, x)), [0, array()])[
            1
        ].stack()

    interpreter, _ = Converted(save(tmp_path, function, [tf.TensorSpec([], name="x")])).interpreters()
    with pytest.raises(RuntimeError, match="GATHER"):
        interpreter.get_signature_runner()(x=np.float32(1))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_bad_indices_are_ignored_on_request(dtype, tmp_path):
    def function(x, indices):
        options = {"indices": indices, "bad_indices_policy": "IGNORE"}
        updates = values(5, 2, seed=1)
        scatters = [getattr(raw, f"TensorScatter{kind}") for kind in ("Update", "Add", "Sub", "Min", "Max")]
        return [
            raw.GatherNd(params=x, **options),
            raw.ScatterNd(updates=updates, shape=dtype([3, 4, 2]), **options),
            *(scatter(tensor=x, updates=updates, **options) for scatter in scatters),
        ]

    check_graph(tmp_path, function, [values(3, 4, 2), dtype([[1, 2], [0, 4], [3, 0], [1, -1], [2, 3]])])
