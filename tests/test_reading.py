"""The forms in which TensorFlow saves a model, and what can be wrong with them."""

import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_graph, check_saved_model, save
from harness import ROOT, Converted, RefusedError, tensorkiln, values
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2

v1 = tf.compat.v1
X = tf.TensorSpec([None, 40], name="x")
BATCH = [{"x": values(2, 40)}]


def dense_model(folder, **options):
    module = tf.Module()
    module.weights, module.bias = tf.Variable(values(40, 300)), tf.Variable(values(300))
    return save(folder, lambda x: x @ module.weights + module.bias, [X], module, **options)


def session_model(folder, build, *, more_tags=(), main_op=None):
    """Saves a TF1 model, and gives its path and a call with the result that the session computed."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 40], "x")
        y = build(x)
        session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
        builder = v1.saved_model.Builder(str(folder / "model"))
        options = dict(strip_default_attrs=True, main_op=main_op and main_op())
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, **options)
        if more_tags:
            builder.add_meta_graph(more_tags, {"negated": v1.saved_model.predict_signature_def({"x": x}, {"y": -y})})
        builder.save()
        return folder / "model", (BATCH[0], {"y": session.run(y, {x: BATCH[0]["x"]})})


def refusal(path, *flags):
    with pytest.raises(RefusedError) as raised:
        Converted(path, *flags)
    assert not path.with_suffix(".tflite").exists()
    return str(raised.value)


def test_field_numbers_are_tensorflows():
    messages = {}
    pending = [saved_model_pb2.SavedModel.DESCRIPTOR, tensor_bundle_pb2.BundleEntryProto.DESCRIPTOR]
    pending.append(tensor_bundle_pb2.BundleHeaderProto.DESCRIPTOR)
    while pending:
        message = pending.pop()
        if messages.setdefault(message.full_name, message) is message:
            pending += [
                f.message_type for f in message.fields if f.message_type and f.message_type.full_name not in messages
            ]
    aliases = {"FunctionHeader": "FunctionDef", "Named": "OpDef", "AttrKind": "AttrValue"}
    source = (ROOT / "crates/tf-import/src/proto.rs").read_text()
    declared = re.findall(r"(?:struct|enum) (\w+) \{(.*?)\n\}", source, re.DOTALL)
    assert len(declared) > 20
    for name, body in declared:
        fields = re.findall(r'tag = "(\d+)"\)\]\s+(?:pub\(crate\) )?(?:r#)?(\w+)', body)
        ours = {(field.lower(), int(number)) for number, field in fields}
        theirs = [
            {(f.name, f.number) for f in it.fields} for it in messages.values() if it.name == aliases.get(name, name)
        ]
        assert any(ours <= candidate for candidate in theirs), name


def test_a_variable_split_over_shards(tmp_path):
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=15_000)
    path = dense_model(tmp_path, options=tf.saved_model.SaveOptions(experimental_sharding_callback=policy))
    assert len(list(path.glob("variables/*.data-*"))) > 2
    check_saved_model(path, BATCH)


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("parts", [None, 3])
def test_session_variables(use_resource, parts, tmp_path):
    def build(x):
        partitioner = parts and v1.fixed_size_partitioner(parts, axis=1)
        weights = v1.get_variable("weights", [40, 300], partitioner=partitioner, use_resource=use_resource)
        return tf.nn.leaky_relu(tf.matmul(x, weights))

    path, call = session_model(tmp_path, build)
    Converted(path).check_signature([call])


def test_tags_select_the_graph(tmp_path):
    path, (inputs, outputs) = session_model(tmp_path, tf.tanh, more_tags=["serve", "gpu"])
    Converted(path, "--tags", "gpu,serve").check_signature([(inputs, {"y": -outputs["y"]})], "negated")
    Converted(path).check_signature([(inputs, outputs)])
    path.with_suffix(".tflite").unlink()
    assert "'serve', 'gpu,serve'" in refusal(path, "--tags", "train")


def test_a_variable_that_loading_overwrites_has_that_value(tmp_path):
    path, _ = session_model(
        tmp_path,
        lambda x: x * v1.get_variable("scale", []),
        main_op=lambda: tf.group(v1.global_variables()[0].assign(7.0)),
    )
    Converted(path).check_by_position([BATCH[0]["x"]], [BATCH[0]["x"] * 7])


def test_signatures_share_weights_and_can_be_chosen(tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(values(40, 300))
    plain = tf.function(lambda x: x @ module.weights, input_signature=[X])
    rectified = tf.function(lambda x: tf.nn.relu(x @ module.weights), input_signature=[X])
    path = tmp_path / "model"
    tf.saved_model.save(module, path, signatures={"plain": plain, "rectified": rectified})
    assert "no signature 'other'; the model has 'plain', 'rectified'" in refusal(path, "--signature", "other")
    for key in ("plain", "rectified"):
        assert len(check_saved_model(path, BATCH, key=key).content) < 1.1 * 40 * 300 * 4
    assert len(check_saved_model(path, BATCH, "--signature", "rectified", key="rectified").model.subgraphs) == 1


def test_unsupported_ops_are_reported_together(tmp_path):
    def function(x):
        determinant = tf.linalg.det(tf.reshape(x[:, :4], [-1, 2, 2]), name="first")
        return tf.raw_ops.Dawsn(x=tf.nn.relu(determinant) + 1, name="second"), tf.tanh(
            tf.cast(x, "float64"), name="third"
        )

    lines = refusal(save(tmp_path, function, [X])).splitlines()[1:]
    assert sorted(re.search(r'node "(\w+)"', line)[1] for line in lines) == ["first", "second", "third"]
    assert any("takes f32, but not f64" in line for line in lines)


def test_an_op_in_a_loop_is_reported_by_its_own_name(tmp_path):
    def body(y):
        return [tf.raw_ops.Dawsn(x=y, name="inner")]

    path = save(tmp_path, lambda x: tf.while_loop(lambda y: tf.reduce_sum(y) < 9, body, [x]), [X])
    (line,) = refusal(path).splitlines()[1:]
    assert "inner" in line


def test_dataflow_loops_survive_as_text(tmp_path):
    v1.disable_control_flow_v2()
    try:
        path, _ = session_model(
            tmp_path, lambda x: tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: y + 1, [x])[0]
        )
    finally:
        v1.enable_control_flow_v2()
    text = tensorkiln("opt", path)
    assert all(f"tf_executor.{op}" in text for op in ("Enter", "Merge", "Switch", "NextIteration.Sink", "Exit"))
    (tmp_path / "graph.mlir").write_text(text)
    assert tensorkiln("opt", tmp_path / "graph.mlir") == text
    assert Converted(tmp_path / "graph.mlir").ops["WHILE"] == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint16", "int64", "uint32", "bool"])
def test_constants_that_list_their_elements(dtype, tmp_path):
    def function(x):
        listed = v1.constant([1, 0, 1] if dtype != "bool" else [True, False, True], dtype, shape=[5])
        return x + tf.cast(listed, tf.float32) + tf.cast(tf.ones([], dtype), tf.float32)

    check_graph(tmp_path, function, [values(5)])


def test_a_graph_can_be_cut_anywhere(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, name="x")
        tf.negative(tf.exp(tf.math.lgamma(x, name="unsupported"), name="middle"), name="end")
    path = tmp_path / "graph.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    assert "--input-shape x=" in refusal(path)
    assert "no output 'y'; the model has 'end'" in refusal(path, "--outputs", "y")
    for sizes, x in [("2,3", values(2, 3)), ("", values())]:
        converted = Converted(
            path, "--inputs", "unsupported:0", "--input-shape", f"unsupported={sizes}", "--outputs", "end,middle"
        )
        converted.check_by_position([x], [-np.exp(x), np.exp(x)])


@pytest.mark.parametrize(
    "name, damage, message",
    [
        ("saved_model.pb", lambda data: data[: len(data) // 2], "truncated or corrupt"),
        ("variables/variables.index", lambda data: data[:-9], "truncated or corrupt"),
        ("variables/variables.index", lambda data: data[:20] + b"?" + data[21:], "checksum of a block"),
        ("variables/variables.data-00000-of-00001", lambda data: data[:999], "ends before the variable"),
        (
            "variables/variables.data-00000-of-00001",
            lambda data: data[:2000] + b"????" + data[2004:],
            "checksum of the",
        ),
    ],
)
def test_damaged_files_are_named(name, damage, message, tmp_path):
    path = dense_model(tmp_path)
    (path / name).write_bytes(damage((path / name).read_bytes()))
    assert re.search(f"{name}: .*{message}", refusal(path))


def test_missing_variables_are_named(tmp_path):
    path = dense_model(tmp_path)
    (path / "variables/variables.index").unlink()
    assert "variables.index: cannot read it" in refusal(path)
    shutil.rmtree(path / "variables")
    assert "variables: the model's weights belong in this folder, but it is missing" in refusal(path)
