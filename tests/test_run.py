"""`tensorkiln run`, with arrays that NumPy writes and reads."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import ROOT, RefusedError, assert_close, run, tensorkiln, values
from test_ops import CASES, inputs_of


def test_the_example_gives_tensorflows_result(tmp_path):
    path, image = ROOT / "examples/tiny_convnet", values(3, 28, 28, 1)
    loaded = tf.saved_model.load(str(path))
    assert_close(run(tmp_path, path, image=image)["scores"], loaded.serve(image)["scores"])


def test_control_flow_runs(tmp_path):
    module = tf.Module()
    module.step = tf.Variable(values(3))

    def function(x):
        def body(y, count):
            return tf.cond(count % 2 == 0, lambda: tf.math.erf(y), lambda: y * 3) + module.step, count + 1

        y, _ = tf.while_loop(lambda _, count: count < 5, body, [x, 0])
        return {"y": tf.while_loop(lambda z: tf.reduce_sum(z) < 9, lambda z: [z + 1], [y])[0]}

    path, x = save(tmp_path, function, [tf.TensorSpec([3], name="x")], module), values(3, seed=1)
    assert_close(run(tmp_path, path, x=x)["y"], module.serve(x)["y"])


@pytest.mark.parametrize("name", CASES)
def test_each_op_runs(name, tmp_path):
    function, shapes = CASES[name]
    inputs = inputs_of(shapes)
    concrete = tf.function(function, autograph=False).get_concrete_function(*map(tf.constant, inputs))
    (tmp_path / "graph.pb").write_bytes(concrete.graph.as_graph_def().SerializeToString())
    inputs_and_outputs = (",".join(tensor.name for tensor in side) for side in (concrete.inputs, concrete.outputs))
    flags = [f"--{side}={names}" for side, names in zip(("inputs", "outputs"), inputs_and_outputs, strict=True)]
    results = run(tmp_path, tmp_path / "graph.pb", *inputs, flags=flags).values()
    for found, wanted in zip(results, tf.nest.flatten(concrete(*map(tf.constant, inputs))), strict=True):
        assert_close(found, wanted)


def test_arrays_match_by_name_or_by_position(tmp_path):
    specs = [tf.TensorSpec([None, 3], name=name) for name in "ab"]
    path, a, b = save(tmp_path, lambda a, b: {"difference": a - b}, specs), values(2, 3), values(2, 3, seed=1)
    assert_close(run(tmp_path, path, b=b, a=a)["difference"], a - b)
    assert_close(run(tmp_path, path, b, a)["difference"], b - a)
    with pytest.raises(RefusedError, match=r'inputs are \["a", "b"\], but the arrays are \["a", "c"\]'):
        run(tmp_path, path, a=a, c=b)
    with pytest.raises(RefusedError, match=r"'b' must be a tensor<\?x3xf32>, but its array is a tensor<2x3xf64>"):
        run(tmp_path, path, a=a, b=b.astype(np.float64))


@pytest.mark.parametrize(
    "element, array",
    [
        ("f32", np.asfortranarray(values(2, 3, 4))),
        ("i32", np.arange(6, dtype=">i4").reshape(2, 3)),
        ("complex<f32>", np.array([1 + 2j], ">c8")),
        ("f16", np.float16(1.5)),
        ("i1", np.array([True, False])),
        ("ui8", np.zeros((0, 2), np.uint8)),
    ],
)
def test_arrays_pass_through_unchanged(element, array, tmp_path):
    ty = f"tensor<*x{element}>"
    (tmp_path / "same.mlir").write_text(f"func.func @same(%x: {ty}) -> {ty} {{ return %x : {ty} }}")
    (result,) = run(tmp_path, tmp_path / "same.mlir", anything=array, write=np.savez_compressed).values()
    np.testing.assert_array_equal(result, array.astype(array.dtype.newbyteorder("=")), strict=True)


def test_bad_archives_are_named(tmp_path):
    path = ROOT / "examples/tiny_convnet"
    with pytest.raises(RefusedError, match=r"in\.npz: .*array 'image': the type '.V4' is not supported"):
        run(tmp_path, path, image=np.zeros(1, "V4"))
    np.save(tmp_path / "single.npy", values(2))
    with pytest.raises(RefusedError, match=r"single\.npy: .*numpy\.savez"):
        tensorkiln("run", path, "--input", tmp_path / "single.npy")
