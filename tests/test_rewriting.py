"""A rewritten .tflite file keeps all that it said, or is refused as unsupported."""

import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from crafted import Subgraph, add_buffer, empty_model, pack, unpack
from flatbuffers import flexbuffers
from harness import OP_NAMES, RESOLVERS, RefusedError, assert_close, call_by_position, run, tensorkiln, values

X = values(4, 32)
WEIGHTS = values(32, 32, seed=1) / 6
Quantization = schema.QuantizationParametersT


@pytest.fixture
def rewrite(tmp_path):
    """Converts a model or the bytes of one, and gives the path of the result."""

    def convert(source, *flags):
        (tmp_path / "source.tflite").write_bytes(source if isinstance(source, bytes) else pack(source))
        (tmp_path / "result.tflite").unlink(missing_ok=True)
        tensorkiln("convert", tmp_path / "source.tflite", "-o", tmp_path / "result.tflite", *flags)
        return tmp_path / "result.tflite"

    return convert


def dense(graph, x, weights, version=1, **options):
    return graph.op("FULLY_CONNECTED", [x, weights, -1], X.shape, schema.FullyConnectedOptionsT(**options), version)


def dense_model():
    graph = Subgraph(empty_model())
    return graph.returns(dense(graph, graph.input(X.shape), graph.constant(WEIGHTS)))


def with_metadata(model, **entries):
    model.metadata = [schema.MetadataT(name, add_buffer(model, content)) for name, content in entries.items()]
    return model


def metadata(model):
    return {entry.name.decode(): bytes(model.buffers[entry.buffer].data) for entry in model.metadata}


def versions(path):
    return {OP_NAMES[code.builtinCode]: code.version for code in unpack(path).operatorCodes}


def named(model, name):
    (tensor,) = (tensor for graph in model.subgraphs for tensor in graph.tensors if tensor.name == name.encode())
    return tensor


def assert_gives(path, expected, inputs=(X,), **tolerance):
    for resolver in RESOLVERS:
        interpreter = Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=resolver)
        assert_close(call_by_position(interpreter, inputs)[0], expected, **tolerance)


def assert_unsupported(rewrite, source, cause, tmp_path):
    with pytest.raises(RefusedError, match=r"source\.tflite.*not supported") as refusal:
        rewrite(source)
    assert cause in str(refusal.value)
    assert "corrupt" not in str(refusal.value)
    assert not (tmp_path / "result.tflite").exists()
    assert "fully_connected" in tensorkiln("inspect", tmp_path / "source.tflite")


# What is refused


def every_table():
    model = with_metadata(sparse_model(densifies=True), note=b"text")
    model.subgraphs[0].tensors[0].quantization = Quantization(min=[-1], max=[1])
    model.signatureDefs = [schema.SignatureDefT([schema.TensorMapT("x", 0)], [], "key")]
    return model


TABLES = "Model SubGraph Tensor QuantizationParameters Operator OperatorCode FullyConnectedOptions Buffer Metadata"
TABLES += " SignatureDef TensorMap SparsityParameters DimensionMetadata Uint16Vector"


@pytest.mark.parametrize("table", TABLES.split())
def test_a_newer_field_is_refused(table, rewrite, monkeypatch, tmp_path):
    def start_with_field(builder):
        builder.StartObject(21)
        builder.PrependInt32Slot(20, 7, 0)

    monkeypatch.setattr(schema, f"{table}Start", start_with_field)
    assert_unsupported(rewrite, every_table(), "field 20", tmp_path)


def test_fields_that_spell_out_their_defaults_are_taken(rewrite):
    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)
    builder.Finish(dense_model().Pack(builder), b"TFL3")
    assert_gives(rewrite(bytes(builder.Output())), X @ WEIGHTS.T)


def external_weights(model):
    model.externalBufferGroups = [schema.ExternalBufferGroupT("weights.bin")]
    model.externalBuffers = [schema.ExternalBufferT(1, 0, 0, WEIGHTS.nbytes)]
    vars(model.subgraphs[0].tensors[1]).update(buffer=0, externalBuffer=1)


def first_op(model):
    return model.subgraphs[0].operators[0]


def add_custom_op(model, name):
    model.operatorCodes.append(schema.OperatorCodeT(32, name, 1, 32))
    model.subgraphs[0].operators.append(schema.OperatorT(1, [0], [], customOptions=[1]))


def add_op(model, code, add_options=None):
    model.operatorCodes.append(code)
    kind = schema.BuiltinOptions.AddOptions if add_options else 0
    model.subgraphs[0].operators.append(schema.OperatorT(1, [0, 0], [], kind, add_options))


def quantize_weights(model, kind, details):
    number = getattr(schema.QuantizationDetails, f"{kind}Quantization")
    model.subgraphs[0].tensors[1].quantization = Quantization(detailsType=number, details=details)


LOSSES = {
    "external buffers": external_weights,
    "FULLY_CONNECTED": lambda model: setattr(first_op(model).builtinOptions, "quantSpec", [1, 2]),
    "custom options": lambda model: setattr(first_op(model), "customOptions", [1, 2]),
    "has no data": lambda model: setattr(model.subgraphs[0].tensors[1], "buffer", 0),
    "initial value": lambda model: setattr(model.subgraphs[0].tensors[1], "isVariable", True),
    "OfflineMemoryAllocation": lambda model: with_metadata(model, OfflineMemoryAllocation=bytes(12)),
    "Vela has compiled": lambda model: add_custom_op(model, "ethos-u"),
    "op code 999": lambda model: add_op(model, schema.OperatorCodeT(127, None, 1, 999)),
    "the value 9": lambda model: add_op(model, schema.OperatorCodeT(), schema.AddOptionsT(9)),
    "custom quantization": lambda model: quantize_weights(model, "Custom", schema.CustomQuantizationT([1])),
    "newer kind 3": lambda model: quantize_weights(model, "MultiAxis", schema.MultiAxisQuantizationT()),
    "scales of blocks": lambda model: quantize_weights(model, "Blockwise", schema.BlockwiseQuantizationT(0, -1, 2)),
    "DISPATCH_OP": lambda model: add_custom_op(model, "DISPATCH_OP"),
}


@pytest.mark.parametrize("cause", LOSSES)
def test_what_cannot_be_kept_is_refused(cause, rewrite, tmp_path):
    model = dense_model()
    LOSSES[cause](model)
    assert_unsupported(rewrite, model, cause, tmp_path)


def test_a_newer_activation_is_not_called_corrupt(rewrite):
    model = dense_model()
    first_op(model).builtinOptions.fusedActivationFunction = 9
    with pytest.raises(RefusedError, match=r"value 9 .* is not supported"):
        rewrite(model)


# What follows the flatbuffer


@pytest.mark.parametrize("trailer", [b"!", b"\0\0signed by us" * 9])
def test_trailing_bytes_survive(trailer, rewrite):
    once = rewrite(pack(dense_model()) + trailer).read_bytes()
    assert once.endswith(trailer)
    assert rewrite(once).read_bytes() == once
    assert_gives(rewrite(once), X @ WEIGHTS.T)


def test_trailing_bytes_survive_beside_associated_files(rewrite, tmp_path):
    (tmp_path / "both").write_bytes(pack(dense_model()) + b"between")
    with zipfile.ZipFile(tmp_path / "both", "a") as archive:
        archive.writestr("labels.txt", "cat")
    result = rewrite((tmp_path / "both").read_bytes())
    assert result.read_bytes().count(b"betweenPK") == 1
    assert zipfile.ZipFile(result).read("labels.txt") == b"cat"
    with zipfile.ZipFile(tmp_path / "both", "a") as archive:
        archive.comment = b"ours"
    assert_unsupported(rewrite, (tmp_path / "both").read_bytes(), "associated files", tmp_path)


def test_bytes_that_a_custom_op_may_refer_to_are_not_moved(rewrite, tmp_path):
    model = dense_model()
    add_custom_op(model, "Accelerate")
    rewrite(pack(model) + bytes(400))
    assert rewrite(pack(model) + b"leftover").read_bytes().endswith(b"leftover")
    assert_unsupported(rewrite, pack(model) + b"code" * 100, "Accelerate", tmp_path)
    model.subgraphs[0].operators[1].customOptions = [0] * 4
    model.subgraphs[0].operators[1].customOptions = list(len(pack(model)).to_bytes(4, "little"))
    assert_unsupported(rewrite, pack(model) + b"code", "Accelerate", tmp_path)


def test_weights_behind_the_flatbuffer_are_no_trailing_bytes(rewrite, tmp_path):
    model = dense_model()
    model.buffers[1] = schema.BufferT(offset=1024, size=WEIGHTS.nbytes)
    result = rewrite(pack(model).ljust(1024, b"\0") + WEIGHTS.tobytes())
    assert result.read_bytes().count(WEIGHTS.tobytes()) == 1
    assert result.read_bytes().endswith(WEIGHTS.tobytes() + bytes(16))
    assert_unsupported(rewrite, pack(model).ljust(1024, b"?") + WEIGHTS.tobytes(), "between", tmp_path)


# Fields that the IR has no place for


@pytest.mark.parametrize("through_text", [False, True])
def test_details_survive(through_text, rewrite, tmp_path):
    graph = Subgraph(empty_model())
    x = graph.input(X.shape, shapeSignature=[-1, 32], quantization=Quantization(min=[-3], max=[3]))
    y = graph.input(X.shape, shapeSignature=[-1, 32], quantization=Quantization(scale=[0.5], zeroPoint=[2]))
    negated = graph.op("NEG", [x], graph.tensor(X.shape, shapeSignature=[-1, 32]), debugMetadataIndex=1)
    first, second = (graph.tensor([4, 16], shapeSignature=[-1, 16], quantization=Quantization([0], [6])) for _ in "ab")
    graph.op("SPLIT", [graph.constant(np.array(1, np.int32)), y], first, schema.SplitOptionsT(2))
    vars(graph.table.operators[1]).update(outputs=[first, second], mutatingVariableInputs=[False, True])
    graph.table.tensors[x].name = "x,0"
    graph.table.debugMetadataIndex = 0
    edges = bytes([1, 1, 1, 0, 2])
    model = with_metadata(graph.returns(negated, first), debug_metadata=b"debug", model_control_dependencies=edges)
    model.metadataBuffer = [add_buffer(model, b"old")]
    inputs = [schema.TensorMapT("a", y), schema.TensorMapT("b", x)]
    outputs = [schema.TensorMapT("c", first), schema.TensorMapT("d", first)]
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "key")]

    result = rewrite(model)
    if through_text:
        tensorkiln("opt", result, "-o", tmp_path / "text.mlir", "--mlir-print-debuginfo")
        tensorkiln("convert", tmp_path / "text.mlir", "-o", result)
    found = unpack(result)
    assert metadata(found).items() >= metadata(unpack(tmp_path / "source.tflite")).items()
    assert [bytes(found.buffers[index].data) for index in found.metadataBuffer] == [b"old"]
    assert (list(named(found, "x,0").shape), list(named(found, "x,0").quantization.max)) == ([4, 32], [3])
    assert list(named(found, f"t{y}").quantization.scale) == [0.5]
    assert list(named(found, f"t{second}").quantization.max) == [6]
    (main,) = found.subgraphs
    assert [main.debugMetadataIndex, *(op.debugMetadataIndex for op in main.operators)] == [0, 1, -1]
    assert list(main.operators[1].mutatingVariableInputs) == [False, True]
    entries = found.signatureDefs[0].inputs + found.signatureDefs[0].outputs
    ports = [(entry.name.decode(), main.tensors[entry.tensorIndex].name.decode()) for entry in entries]
    assert ports == [("a", f"t{y}"), ("b", "x,0"), ("c", f"t{first}"), ("d", f"t{first}")]


def test_signatures_keep_their_order(rewrite):
    model = empty_model()
    for graph in Subgraph(model), Subgraph(model):
        graph.returns(graph.op("NEG", [graph.input([2])], [2]))
    ports = [schema.TensorMapT("x", 0)], [schema.TensorMapT("y", 1)]
    model.signatureDefs = [schema.SignatureDefT(*ports, "a", 1), schema.SignatureDefT(*ports, "b", 0)]
    found = unpack(rewrite(model)).signatureDefs
    assert [(signature.signatureKey, signature.subgraphIndex) for signature in found] == [(b"a", 1), (b"b", 0)]


def test_a_variant_keeps_the_type_of_its_contents(rewrite):
    graph = Subgraph(empty_model())
    held = [schema.VariantSubTypeT([2, -1], schema.TensorType.INT32, True)]
    result = graph.op("MakeList", [graph.input([2])], graph.tensor([], "variant", variantTensors=held))
    (found,) = named(unpack(rewrite(graph.returns(result))), f"t{result}").variantTensors
    assert (list(found.shape), found.type, found.hasRank) == ([2, -1], schema.TensorType.INT32, True)


# Sparse weights

SPARSE = np.where(values(32, 32, seed=2) > 1, WEIGHTS, 0)


def sparse_model(densifies=False):
    rows, columns = np.nonzero(SPARSE)
    segments = schema.Int32VectorT(np.searchsorted(rows, range(33)).tolist())
    kinds = schema.SparseIndexVector
    compressed = schema.DimensionMetadataT(
        1, 0, kinds.Int32Vector, segments, kinds.Int32Vector, schema.Int32VectorT(columns.tolist())
    )
    if densifies:
        compressed.arrayIndicesType = kinds.Uint16Vector
        compressed.arrayIndices = schema.Uint16VectorT(columns.tolist())
    sparsity = schema.SparsityParametersT([0, 1], None, [schema.DimensionMetadataT(0, 32), compressed])
    graph = Subgraph(empty_model())
    x = graph.input(X.shape)
    weights = graph.constant(SPARSE[rows, columns], SPARSE.shape, sparsity=sparsity)
    if densifies:
        return graph.returns(dense(graph, x, graph.op("DENSIFY", [weights], SPARSE.shape)))
    return graph.returns(dense(graph, x, weights, version=8))


def stored_sparsely(path):
    model = unpack(path)
    return [bytes(model.buffers[tensor.buffer].data) for tensor in model.subgraphs[0].tensors if tensor.sparsity]


@pytest.mark.parametrize("densifies", [False, True])
def test_sparse_weights_stay_sparse(densifies, rewrite):
    for flags in ["--verify"], ["--target", "litert@2.17"]:
        result = rewrite(sparse_model(densifies), *flags)
        assert stored_sparsely(result) == [SPARSE[SPARSE != 0].tobytes()]
        assert_gives(result, X @ SPARSE.T)


@pytest.mark.parametrize("densifies", [False, True])
@pytest.mark.parametrize("flags", ["--target micro", "--target gpu", "--quantize float16"])
def test_sparse_weights_become_dense_where_they_must(densifies, flags, rewrite):
    result = rewrite(sparse_model(densifies), *flags.split())
    assert stored_sparsely(result) == []
    assert "DENSIFY" not in versions(result)
    assert_gives(result, X @ SPARSE.T, atol=1e-3)


# Versions


def test_an_unchanged_op_keeps_its_version_and_runtime(rewrite):
    graph = Subgraph(empty_model())
    weights = graph.constant(np.int8(WEIGHTS * 100), quantization=Quantization(scale=[0.01], zeroPoint=[0]))
    y = dense(graph, graph.input(X.shape), weights, version=9, asymmetricQuantizeInputs=True)
    stated = b"2.3.0".ljust(16, b"\0")
    result = rewrite(with_metadata(graph.returns(y), min_runtime_version=stated))
    assert versions(result) == {"FULLY_CONNECTED": 9}
    assert metadata(unpack(result))["min_runtime_version"] == stated


def test_a_changed_op_gets_the_version_that_it_needs(rewrite):
    graph = Subgraph(empty_model())
    y = dense(graph, graph.input(X.shape), graph.constant(WEIGHTS), keepNumDims=True)
    model = with_metadata(graph.returns(y), min_runtime_version=b"1.5.0")
    assert versions(rewrite(model)) == {"FULLY_CONNECTED": 1}
    result = rewrite(model, "--quantize", "dynamic-int8")
    assert versions(result) == {"FULLY_CONNECTED": 12}
    assert metadata(unpack(result))["min_runtime_version"].startswith(b"2.17.0")


# Faults of the runtime


def test_a_maximum_of_deduced_zeros_is_mended_once(rewrite):
    graph = Subgraph(empty_model())
    x, y = graph.input(X.shape), graph.input([1, 32])
    zeros = graph.op("MUL", [x, graph.constant(np.zeros((), np.float32))], X.shape, schema.MulOptionsT())
    once = rewrite(graph.returns(graph.op("MAXIMUM", [zeros, y], X.shape)))
    assert "PAD" in versions(once)
    assert_gives(once, np.maximum(X * 0, X[:1]), [X, X[:1]])
    content = once.read_bytes()
    assert rewrite(content).read_bytes() == content


def test_a_branch_that_gives_a_shape_is_mended_once(rewrite):
    model = empty_model()
    main, *branches = (Subgraph(model) for _ in range(3))
    for branch in branches:
        options = schema.ShapeOptionsT(schema.TensorType.INT32)
        branch.returns(branch.op("SHAPE", [branch.input(X.shape)], branch.tensor([2], "int32"), options))
    inputs = [main.input([1], "bool"), main.input(X.shape)]
    main.returns(main.op("IF", inputs, main.tensor([2], "int32"), schema.IfOptionsT(1, 2)))
    for result in rewrite(model), rewrite(rewrite(model).read_bytes()):
        assert [len(graph.operators) for graph in unpack(result).subgraphs] == [1, 2, 2]
        assert_gives(result, np.int32(X.shape), [np.array([True]), X])


# Composites

ATTRIBUTES = flexbuffers.Dumps({"beta": 1.0})
SWISH = X @ WEIGHTS.T / (1 + np.exp(-X @ WEIGHTS.T))


def composite_model(passes_weights=False):
    """A dense layer and a swish, for any batch."""
    model = empty_model()
    main, inner = Subgraph(model), Subgraph(model)
    batch = {"shapeSignature": [-1, 32]}
    x = inner.input([1, 32], **batch)
    weights = inner.input(WEIGHTS.shape) if passes_weights else inner.constant(WEIGHTS)
    y = inner.op("FULLY_CONNECTED", [x, weights, -1], inner.tensor([1, 32], **batch), schema.FullyConnectedOptionsT())
    gate = inner.op("LOGISTIC", [y], inner.tensor([1, 32], **batch))
    inner.returns(inner.op("MUL", [y, gate], inner.tensor([1, 32], **batch), schema.MulOptionsT()))
    operands = [main.input([1, 32], **batch)] + ([main.constant(WEIGHTS)] if passes_weights else [])
    options = schema.StableHLOCompositeOptionsT("example.layer", inner.index, list(ATTRIBUTES), version=3)
    return main.returns(main.op("STABLEHLO_COMPOSITE", operands, main.tensor([1, 32], **batch), options))


def has_int8_weights(path):
    tensors = (tensor for graph in unpack(path).subgraphs for tensor in graph.tensors)
    return any(tensor.type == schema.TensorType.INT8 and list(tensor.shape) == [32, 32] for tensor in tensors)


@pytest.mark.parametrize("flags", ["--verify", "--target litert@2.17"])
def test_a_composite_stays_and_runs(flags, rewrite, tmp_path):
    result = rewrite(composite_model(), *flags.split())
    model = unpack(result)
    options = first_op(model).builtinOptions2
    assert (options.name, bytes(options.compositeAttributes), options.version) == (b"example.layer", ATTRIBUTES, 3)
    assert model.subgraphs[options.decompositionSubgraphIndex].name == b"graph1"
    assert_gives(result, SWISH)
    assert_close(*run(tmp_path, result, X).values(), SWISH)


@pytest.mark.parametrize("target", ["gpu", "micro", "litert@2.14"])
def test_a_composite_fits_a_target_through_its_decomposition(target, rewrite):
    result = rewrite(composite_model(), "--target", target, "--verify")
    assert versions(result).keys() == {"FULLY_CONNECTED", "LOGISTIC", "MUL"}
    assert_gives(result, SWISH[:1], [X[:1]])


def test_a_composite_becomes_stablehlo(rewrite, tmp_path):
    tensorkiln("convert", rewrite(composite_model()), "-o", tmp_path / "model.mlir", "--to", "stablehlo")
    assert_close(*run(tmp_path, tmp_path / "model.mlir", X).values(), SWISH)


@pytest.mark.parametrize("passes_weights", [False, True])
@pytest.mark.parametrize("mode", ["int8", "dynamic-int8"])
def test_a_composite_is_quantized(mode, passes_weights, rewrite, tmp_path):
    np.savez(tmp_path / "samples.npz", X)
    flags = ["--quantize", mode, "--calibration", tmp_path / "samples.npz", "--verify"]
    result = rewrite(composite_model(passes_weights), *flags)
    assert has_int8_weights(result)
    assert ("STABLEHLO_COMPOSITE" in versions(result)) == (mode == "dynamic-int8" and not passes_weights)
    assert_gives(result, SWISH, atol=0.03)
