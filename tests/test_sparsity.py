"""Pruned weights are stored sparsely on request, in forms that LiteRT gets right with and without XNNPACK."""

import contextlib
import json

import numpy as np
import pytest
import tensorflow as tf
import tensorkiln as package
from ai_edge_litert.interpreter import Interpreter
from crafted import Subgraph, empty_model, pack, schema, unpack
from graphs import save
from harness import OP_NAMES, RESOLVERS, assert_close, call_by_position, tensorkiln, values
from runtimes import Runtime
from task_models import convert

MODES = [None, "float16", "weight-int8", "dynamic-int8", "int8", "int16x8"]
X = values(2, 4, 4, 32)


def pruned(*shape, block=1, kept=0.2):
    """Blocks lie along the input channels. Like any product with a mask, it has negative zeros."""
    mask = np.random.default_rng(block).random((*shape[:-2], shape[-2] // block, shape[-1])) < kept
    return values(*shape) / np.float32(8) * np.repeat(mask, block, -2)


def network(x):
    """A convolution, and dense layers that are pruned in blocks of 1, 4 and 16 and not at all."""
    x = tf.reshape(tf.nn.relu(tf.nn.conv2d(x, pruned(3, 3, 32, 32), 2, "SAME") + values(32)), [-1, 128])
    for weights in pruned(128, 128), pruned(128, 128, block=4), pruned(128, 128, block=16), values(128, 16):
        x = x @ weights + values(weights.shape[1]) / 4
        x = tf.nn.leaky_relu(x)
    return x


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pruned")
    np.save(folder / "samples.npy", values(16, 4, 4, 32))
    return save(folder, network, [tf.TensorSpec([None, 4, 4, 32], name="x")])


@pytest.fixture(scope="module")
def older():
    with contextlib.ExitStack() as stack:
        yield {it: stack.enter_context(Runtime(it, xnnpack=True)) for it in ("litert@2.14", "litert@2.20")}


def in_mode(model, mode):
    options = {"quantize": mode} if mode else {}
    samples = {"calibration": model.parent / "samples.npy", "min_snr": "off"}
    return options | samples if mode in ("int8", "int16x8") else options


def encodings(path):
    """The op that reads each sparse tensor, and the length of its blocks."""
    model, found = unpack(path), []
    for graph in model.subgraphs:
        for op in graph.operators:
            for sparsity in filter(None, (graph.tensors[at].sparsity for at in op.inputs if at >= 0)):
                name = OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode]
                found.append((name, sparsity.dimMetadata[-1].denseSize or 1))
    return found


def ops_and_versions(path):
    model = unpack(path)
    codes = (model.operatorCodes[op.opcodeIndex] for op in model.subgraphs[0].operators)
    return sorted((code.builtinCode, code.version) for code in codes)


def results(path, *inputs):
    """One interpreter is resized for each input, without XNNPACK and with it."""
    interpreters = [Interpreter(str(path), experimental_op_resolver_type=it, num_threads=2) for it in RESOLVERS]
    return [call_by_position(interpreter, [x])[0] for interpreter in interpreters for x in inputs]


def assert_same(found, wanted, mode):
    # Kernels for integers round differently, and float16 rounds the biases too.
    tolerance = {"float16": 1e-3, "dynamic-int8": 0.03, "int8": 0.03, "int16x8": 1e-3}.get(mode, 1e-5)
    for value, expected in zip(found, wanted, strict=True):
        assert_close(value, expected, atol=tolerance)


@pytest.mark.parametrize("mode", MODES)
def test_pruned_weights_shrink_and_compute_the_same(model, tmp_path, mode):
    dense, _ = convert(model, tmp_path, **in_mode(model, mode))
    sparse, _ = convert(model, tmp_path, "--sparse", "--verify", **in_mode(model, mode))
    with_kernels = {None: [4, 16], "dynamic-int8": [16], "int8": [16]}.get(mode, [])
    kernel = ("FULLY_CONNECTED", 4 if mode is None else 16)
    assert encodings(sparse) == [kernel if it in with_kernels else ("DENSIFY", it) for it in (1, 1, 4, 16)]
    assert sparse.stat().st_size < 0.6 * dense.stat().st_size
    inputs = X, values(5, 4, 4, 32), X[:1]
    assert_same(results(sparse, *inputs), results(dense, *inputs), mode)

    again, summary = convert(sparse, tmp_path, "--sparse")
    assert encodings(again) == encodings(sparse)
    assert "--sparse changes nothing" in summary
    assert_same(results(again, X), results(sparse, X), None)


@pytest.mark.parametrize(("target", "mode"), [("litert@2.14", "int8"), ("litert@2.20", "float16")])
def test_older_runtimes_get_forms_that_they_read(model, older, tmp_path, target, mode):
    dense, _ = convert(model, tmp_path, target=target, **in_mode(model, mode))
    sparse, _ = convert(model, tmp_path, "--sparse", target=target, **in_mode(model, mode))
    assert len(encodings(sparse)) == 4
    assert_same(older[target].run(sparse, [X]), results(dense, X)[:1], mode)


@pytest.mark.parametrize("mode", [None, "float16", "dynamic-int8", "int8"])
def test_a_file_becomes_sparse_and_dense_again(model, tmp_path, mode):
    dense, _ = convert(model, tmp_path, **in_mode(model, mode))
    sparse, _ = convert(dense, tmp_path, "--sparse", "--verify")
    # With dynamic kernels, a sparse convolution would round otherwise than the file does.
    assert len(encodings(sparse)) == (3 if mode == "dynamic-int8" else 4)
    has_only_small_weights = mode in ("float16", "dynamic-int8")
    assert_same(results(sparse, X), results(dense, X), None if mode == "float16" else mode)
    for target in ["gpu"] if has_only_small_weights else ["gpu", "micro@2026-10"]:
        restored, wanted = (convert(path, tmp_path, target=target)[0] for path in (sparse, dense))
        assert not encodings(restored)
        assert ops_and_versions(restored) == ops_and_versions(wanted)
        assert_same(results(restored, X[:1]), results(wanted, X[:1]), None)


def dense_layer(folder, weights, activation=0, also_added=False):
    graph = Subgraph(empty_model())
    x, stored = graph.input([1, weights.shape[1]]), graph.constant(np.ascontiguousarray(weights))
    if weights.dtype == np.float16:
        stored = graph.op("DEQUANTIZE", [stored], weights.shape, version=3)
    options = schema.FullyConnectedOptionsT(activation)
    outputs = [graph.op("FULLY_CONNECTED", [x, stored, -1], [1, len(weights)], options)]
    if also_added:
        outputs.append(graph.op("ADD", [x, graph.constant(weights)], weights.shape, schema.AddOptionsT()))
    (folder / "layer.tflite").write_bytes(pack(graph.returns(*outputs)))
    return folder / "layer.tflite"


@pytest.mark.parametrize(
    "layer",
    [
        {"weights": pruned(64, 64, kept=0.9)},
        {"weights": pruned(8, 8)},
        {"weights": np.zeros((64, 64), np.float32)},
        {"weights": pruned(64, 64), "also_added": True},
        {"weights": np.float16(pruned(64, 64)), "activation": schema.ActivationFunctionType.TANH},
    ],
    ids=["few zeros", "small", "only zeros", "shared with another op", "not for XNNPACK"],
)
def test_weights_that_stay_dense(tmp_path, layer):
    source = dense_layer(tmp_path, **layer)
    sparse, summary = convert(source, tmp_path, "--sparse")
    assert sparse.read_bytes() == convert(source, tmp_path)[0].read_bytes()
    assert "--sparse changes nothing" in summary


def test_no_file_grows_near_the_break_even(tmp_path):
    savings = []
    for kept in np.linspace(0.68, 0.8, 13):
        source = dense_layer(tmp_path, pruned(48, 48, kept=kept))
        savings.append(len(package.convert(source)) - len(package.convert(source, sparse=True)))
    assert savings[0] > 0
    assert min(savings) == 0


def test_a_row_that_is_too_long_for_the_hybrid_kernel(tmp_path):
    source, x = dense_layer(tmp_path, pruned(8192, 8, block=16).T), values(1, 8192)
    dense, _ = convert(source, tmp_path, quantize="dynamic-int8")
    sparse, _ = convert(source, tmp_path, "--sparse", quantize="dynamic-int8")
    assert encodings(sparse) == [("DENSIFY", 16)]
    assert_same(results(sparse, x), results(dense, x), "dynamic-int8")


def test_weights_in_a_loop(tmp_path):
    def repeated(x):
        rounds = tf.cast(tf.reduce_max(x), tf.int32)
        return tf.while_loop(lambda at, _: at < rounds, lambda at, x: (at + 1, x @ pruned(64, 64) + 1), (0, x))[1]

    source, x = save(tmp_path, repeated, [tf.TensorSpec([2, 64])]), values(2, 64) + 2
    sparse, _ = convert(source, tmp_path, "--sparse", "--verify")
    assert encodings(sparse) == [("DENSIFY", 1)]
    assert_same(results(sparse, x, x), [repeated(x)] * 4, None)


@pytest.mark.parametrize("target", ["gpu", "micro", "litert@2.13"])
def test_targets_without_sparse_weights_refuse(model, target):
    with pytest.raises(ValueError, match=f"sparse needs LiteRT 2.14.0 or later on a CPU, which the target {target}"):
        package.convert(model, sparse=True, target=target)


def test_it_is_no_larger_than_what_tensorflow_writes(model, tmp_path):
    for name, lite in ("ours", package), ("theirs", tf.lite):
        converter = lite.TFLiteConverter.from_saved_model(str(model))
        converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
        (tmp_path / name).write_bytes(converter.convert())
    assert (tmp_path / "ours").stat().st_size <= (tmp_path / "theirs").stat().st_size
    assert_same(results(tmp_path / "ours", X), results(tmp_path / "theirs", X), None)
    weights = json.loads(tensorkiln("inspect", tmp_path / "ours", "--json"))["weights"]
    assert 0.9 < sum(weights.values()) / (tmp_path / "ours").stat().st_size < 1
    assert "sparse f32" in weights
