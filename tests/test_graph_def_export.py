"""Graphs that are imported, transformed and written back give the same results in TensorFlow."""

import itertools

import numpy as np
import op_signatures
import pytest
import tensorflow as tf
from graphs import freeze, save
from harness import ROOT, RefusedError, assert_all_close, tensorkiln, values
from networks import BOTH, export_layers
from op_cases import CASES, batch_norm, inputs_of
from tensorflow.core.protobuf import saved_model_pb2
from test_control_flow import CASES as CONTROL_FLOW
from test_control_flow import repeat
from test_random_graphs import SEEDS, Grower

v1 = tf.compat.v1

PLAIN = "--tf-functionalize-control-flow --tf-executor-island-coarsening --tf-executor-to-functional-conversion"
SIMPLIFY = "--inline --tf-shape-inference --tf-broadcast-fold --canonicalize --cse --symbol-dce"
PIPELINES = {
    "unchanged": "",
    "coarsened": "--tf-executor-island-coarsening --tf-shape-inference",
    "simplified": f"{PLAIN} {SIMPLIFY} --tf-remove-unused-arguments",
    "regions": f"{PLAIN} --tf-functional-control-flow-to-regions {SIMPLIFY}",
    "nested_graphs": "--tf-functionalize-control-flow --tf-functional-control-flow-to-regions --inline --canonicalize",
}


def export(source, passes="", flags=()):
    output = source.with_name("out.pb")
    tensorkiln("opt", source, *flags, *passes.split(), "--emit-graphdef", "-o", output)
    return v1.GraphDef.FromString(output.read_bytes())


def session_of(graph_def):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    # Grappler could hide a faulty graph, or spend seconds on a large one.
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=graph, config=config)


def results(graph_def, flags, inputs):
    """Feeds and fetches by the names that the original graph has."""
    names = dict(zip(flags[::2], (names.split(",") for names in flags[1::2]), strict=True))
    with session_of(graph_def) as session:
        return session.run(names["--outputs"], dict(zip(names.get("--inputs", []), inputs, strict=True)))


def check(folder, function, inputs, pipelines=PIPELINES):
    """Gives the graph that each pipeline makes."""
    path, flags, expected = freeze(folder, function, inputs)
    graphs = {name: export(path, passes, flags) for name, passes in pipelines.items()}
    for graph in graphs.values():
        assert_all_close(results(graph, flags, inputs), expected)
    return graphs


def nodes_of(graph):
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def kinds(graph):
    return {node.op for node in nodes_of(graph)}


def test_the_table_is_tensorflows_registry():
    table = (ROOT / "crates/tf-import/src/signatures.txt").read_text()
    assert table == op_signatures.table(), "write it again with tests/op_signatures.py"


@pytest.mark.parametrize("in_function", [False, True])
def test_every_op_case(in_function, tmp_path):
    """In a function, edges also need the names of outputs."""
    shapes = list({tuple(shapes): None for _, shapes in CASES.values()})

    def everything(*flat):
        flat = iter(flat)
        inputs = {group: [next(flat) for _ in group] for group in shapes}
        return [function(*inputs[tuple(group)]) for function, group in CASES.values()]

    function = tf.function(everything, autograph=False) if in_function else everything
    pipelines = {name: PIPELINES[name] for name in ("unchanged", "simplified")}
    graphs = check(tmp_path, function, [x for group in shapes for x in inputs_of(group)], pipelines)
    assert len(nodes_of(graphs["simplified"])) < len(nodes_of(graphs["unchanged"]))

    # With no passes, every attribute comes back as TensorFlow wrote it.
    original = v1.GraphDef.FromString((tmp_path / "graph.pb").read_bytes())
    if not in_function:
        written = {node.name: node for node in original.node}
        for node in graphs["unchanged"].node:
            if (node.op, written[node.name].op) == ("Identity", "Cast"):
                continue
            assert node.op == written[node.name].op
            for name in written[node.name].attr.keys() - {
                "value",
                "output_shapes",
                "_class",
                "_read_only_resource_inputs",
            }:
                assert node.attr[name] == written[node.name].attr[name], (node.name, name)
        assert graphs["unchanged"].versions == original.versions


@pytest.mark.parametrize("uses_functions", [True, False], ids=["v2", "v1"])
def test_control_flow(uses_functions, tmp_path):
    def everything(*inputs):
        return [function(x) for x in inputs for function in CONTROL_FLOW.values()]

    (v1.enable_control_flow_v2 if uses_functions else v1.disable_control_flow_v2)()
    try:
        graphs = check(tmp_path, everything, [values(3, 4), -values(3, 4)])
    finally:
        v1.enable_control_flow_v2()
    dataflow = {"Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond"}
    assert dataflow & kinds(graphs["coarsened"]) == (set() if uses_functions else dataflow)
    assert not dataflow & kinds(graphs["regions"])


def test_random_graphs(tmp_path):
    check(tmp_path, lambda x: [Grower(seed, x).grow() for seed in SEEDS], [values(2, 5, 6, 3)])


def test_layouts(tmp_path):
    """Not every processor has kernels for NCHW, so the graph that runs has been there and back."""

    def function(x):
        y = tf.nn.conv2d(x, values(3, 2, 4, 4), [1, 2, 1, 1], [[0, 0], [1, 0], [2, 1], [0, 0]])
        y = tf.pad(y, [[0, 0], [1, 2], [0, 1], [0, 0]])
        y = tf.nn.relu(batch_norm(tf.nn.bias_add(y, values(4)), is_training=False))
        z = tf.nn.max_pool2d(y, [3, 2], [2, 1], "SAME")
        return [tf.reduce_mean(y, [1, 2]), z + tf.nn.conv2d(z, values(1, 3, 4, 4), 1, "SAME") * values(4)]

    def laid_out(layout, direction):
        assign = f"--tf-layout-assignment=force-data-format={layout}"
        return f"{assign} --tf-move-transposes=direction={direction} --canonicalize"

    x = values(2, 9, 8, 4)
    path, flags, expected = freeze(tmp_path, function, [x])
    for there, back in itertools.product(["begin", "end"], repeat=2):
        passes = f"{PIPELINES['simplified']} {laid_out('NCHW', there)}"
        graph = export(path, passes, flags)
        assert {node.attr["data_format"].s for node in graph.node if node.op == "Conv2D"} == {b"NCHW"}
        with session_of(graph) as session:
            inferred = [session.graph.get_tensor_by_name(name).shape for name in flags[1].split(",")]
        assert inferred == [it.shape for it in expected]
        assert_all_close(results(export(path, f"{passes} {laid_out('NHWC', back)}", flags), flags, [x]), expected)


def test_state_keeps_its_order(tmp_path):
    def function(x):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="total")

        def read():
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

        @tf.function(autograph=False)
        def add(amount):
            before = read()
            tf.raw_ops.AssignAddVariableOp(resource=handle, value=amount)
            return before

        @tf.function(autograph=False)
        def steps():
            tf.raw_ops.AssignVariableOp(resource=handle, value=x)
            seen = [add(x * 2), read()]
            # Nothing uses the results of these.
            tf.cond(x[0] < 100, lambda: add(x * x), lambda: x)
            repeat(3, lambda _, y: [add(read() * 0.5) + y], x)
            seen.append(read())
            tf.raw_ops.AssignVariableOp(resource=handle, value=-x)
            return seen

        return steps()

    x = values(3)
    pipelines = {name: PIPELINES[name] for name in ("unchanged", "coarsened", "simplified", "regions", "nested_graphs")}
    for graph in check(tmp_path, function, [x], pipelines).values():
        assert all(function.signature.is_stateful for function in graph.library.function if function.control_ret)
        (handle,) = (node.name for node in graph.node if node.op == "VarHandleOp")
        with session_of(graph) as session, session.graph.as_default():
            session.run("Identity:0", {"Placeholder:0": x})
            last = tf.raw_ops.ReadVariableOp(resource=session.graph.get_tensor_by_name(f"{handle}:0"), dtype=tf.float32)
            np.testing.assert_array_equal(session.run(last), -x)


def test_ops_that_nothing_declares(tmp_path):
    @tf.function(autograph=False)
    def function(x):
        _, r = tf.linalg.qr(x)
        words = tf.strings.split(tf.strings.as_string(x[0]), ".").values
        low, *bounds = tf.quantization.quantize(x, -4.0, 4.0, tf.quint8)
        table = tf.quantization.dequantize(tf.constant(np.uint8([1, 200]).view(tf.quint8.as_numpy_dtype)), *bounds)
        return [r, tf.strings.length(words) + 1, tf.quantization.dequantize(low, *bounds), table]

    assert {"Qr", "StringSplitV2", "QuantizeV2"} <= kinds(check(tmp_path, function, [values(3, 3)])["simplified"])


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "int8", "uint16", "uint32", "int64", "bool"]
)
def test_constants(dtype, tmp_path):
    elements = (np.arange(-3, 3) * 50.25).astype(np.int64 if "int" in dtype else float)
    elements = elements.astype(tf.as_dtype(dtype).as_numpy_dtype)

    def function():
        repeated = tf.constant(elements[0], shape=[40, 50])
        return [repeated, tf.constant(elements), tf.constant(elements[:0]), tf.constant([b"a", b"\xff"])]

    check(tmp_path, function, [], {"unchanged": ""})


def test_devices_and_tensors_from_the_middle_of_a_graph(tmp_path):
    def function(x):
        with tf.device("/device:CPU:0"):
            _, b, c = tf.split(x, 3, name="parts")
            best = tf.math.top_k(b * c, 2, name="best")
        with v1.colocate_with(x):
            return best.values + tf.sin(b[:2], name="beside")

    x = values(9)
    path, _, _ = freeze(tmp_path, function, [x])
    flags = ["--inputs", "parts:2,parts:1", "--outputs", "best:1,beside:0,parts:2"]
    inputs = [x[:3], x[3:6]]
    expected = results(v1.GraphDef.FromString(path.read_bytes()), flags, inputs)
    for passes in PIPELINES.values():
        graph = export(path, passes, flags)
        assert_all_close(results(graph, flags, inputs), expected)
        assert [node.device for node in graph.node if node.op == "TopKV2"] == ["/device:CPU:0"]


def convnet(layers, x):
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x))
    y = layers.Add()([y, layers.DepthwiseConv2D(3, padding="same", activation="relu")(y)])
    return layers.Dense(3, activation="softmax")(layers.GlobalAveragePooling2D()(layers.MaxPool2D()(y)))


def reader(layers, x):
    y = layers.LSTM(4, return_sequences=True)(layers.Embedding(6, 5)(x))
    return layers.LayerNormalization()(layers.MultiHeadAttention(2, 3)(y, y))


def check_model(path, x, pipelines):
    loaded = tf.saved_model.load(str(path))
    (expected,) = loaded.signatures["serving_default"](x=tf.constant(x)).values()
    (model,) = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
    signature = model.signature_def["serving_default"]
    flags = ["--inputs", signature.inputs["x"].name, "--outputs", *(it.name for it in signature.outputs.values())]
    graphs = [export(path, passes) for passes in pipelines]
    for graph in graphs:
        assert_all_close(results(graph, flags, [x]), [expected])
        assert "VarHandleOp" not in kinds(graph)
    return graphs


@BOTH
def test_keras_networks(k, tmp_path):
    check_model(export_layers(tmp_path, k, (8, 8, 3), convnet), values(2, 8, 8, 3), PIPELINES.values())
    check_model(export_layers(tmp_path, k, (7,), reader), np.abs(values(2, 7)) % 6, PIPELINES.values())


def test_state_that_a_graph_def_cannot_hold_is_refused(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([], name="x")]
    module.total = tf.Variable(1.0, name="total")
    with pytest.raises(RefusedError, match=r'node "total".*may write.*keep the SavedModel'):
        export(save(tmp_path, lambda x: module.total.assign_add(x), spec, module))

    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2.0]), 0.0)
    with pytest.raises(RefusedError, match="on loading"):
        export(save(tmp_path, lambda x: module.table[tf.cast(x, tf.int32)], spec, module))

    path, flags, _ = freeze(
        tmp_path, lambda x: v1.assign(tf.raw_ops.VariableV2(shape=[], dtype=x.dtype), x), [values()]
    )
    with pytest.raises(RefusedError, match=r'node "Assign".*use resource variables'):
        export(path, flags=flags)
    assert not (tmp_path / "out.pb").exists()
