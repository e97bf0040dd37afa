"""Each command, the main flags and the Python package take an ONNX model."""

import numpy as np
import onnx
import pytest
import tensorkiln as package
from exported import Classifier, Encoder, Tagger, export
from graphs import check_converted, on_onnx_runtime, parse, save
from harness import Converted, RefusedError, assert_all_close, assert_close, run, tensorkiln
from harness import values as v

IMAGE = v(1, 3, 16, 16)
MODELS = {
    "convolutional": (Classifier, {"image": IMAGE}),
    "transformer": (Encoder, {"tokens": np.arange(6).reshape(1, 6), "keep": np.int64([[1, 1, 1, 1, 0, 0]])}),
    "recurrent": (Tagger, {"frames": v(1, 5, 32)}),
}


@pytest.fixture(params=MODELS)
def case(request, tmp_path):
    kind, inputs = MODELS[request.param]
    path = export(tmp_path, kind, inputs, open_axes=[0])
    shapes = [f"--input-shape={name}={','.join(map(str, x.shape))}" for name, x in inputs.items()]
    return path, shapes, list(inputs.values()), on_onnx_runtime(path, *inputs.values())


@pytest.fixture
def network(tmp_path):
    return export(tmp_path, Classifier, {"image": IMAGE}, dynamo=True, opset=20)


def test_run_natively(tmp_path, case):
    path, _, inputs, expected = case
    assert_all_close(run(tmp_path, path, *inputs, flags=["--engine", "native"]).values(), expected)


@pytest.mark.parametrize("engine", ["interpreter", "native"])
@pytest.mark.parametrize(
    "node", ["GatherND(x, at)", "GatherElements<axis = 1>(x, at)", "ScatterElements<axis = 1>(x, at, new)"]
)
def test_an_index_past_its_own_axis_is_an_error(tmp_path, node, engine):
    model = parse(f"(float[3, 4] x, int64[1, 2] at) => (y) {{ y = {node} }}", new=v(1, 2))
    path, flags = save(tmp_path, model), ["--engine", engine]
    inputs = [v(3, 4), np.int64([[1, -1]])]
    assert_all_close(run(tmp_path, path, *inputs, flags=flags).values(), on_onnx_runtime(path, *inputs))
    for at in 4, -5:
        with pytest.raises(RefusedError, match="out of range"):
            run(tmp_path, path, inputs[0], np.int64([[1, at]]), flags=flags)


def test_compile(tmp_path, case):
    tensorkiln("compile", case[0], *case[1], "-o", tmp_path / "net.o", "--name", "net")
    assert "net_run" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize("suffix", ["mlir", "mlirbc"])
def test_to_stablehlo(tmp_path, case, suffix):
    path, shapes, inputs, expected = case
    tensorkiln("convert", path, *shapes, "--to", "stablehlo", "-o", tmp_path / f"model.{suffix}", "--verify")
    assert_all_close(run(tmp_path, tmp_path / f"model.{suffix}", *inputs).values(), expected)


def test_the_printed_ir_converts_alike(tmp_path, case):
    tensorkiln("opt", case[0], "-o", tmp_path / "printed.mlir")
    assert Converted(tmp_path / "printed.mlir").ops == Converted(case[0], "--verify").ops


@pytest.mark.parametrize("target", ["gpu", "micro", "litert@2.14"])
def test_targets(network, target):
    check_converted(network, [IMAGE], flags=["--target", target, "--verify"])


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8", "weight-int8", "int8", "int16x8"])
def test_quantize(tmp_path, network, mode):
    np.savez(tmp_path / "samples.npz", image=v(20, 3, 16, 16))
    size = len(Converted(network).content)
    samples = ["--calibration", tmp_path / "samples.npz"] if mode.startswith("int") else []
    assert len(check_converted(network, [IMAGE], flags=["--quantize", mode, *samples], atol=0.05).content) < size


def test_inspect_names_the_node_and_its_line(network):
    assert any("node_" in line and "exported.py:" in line for line in tensorkiln("inspect", network).splitlines())


def test_two_files_are_two_signatures(tmp_path, network):
    other = save(tmp_path, parse("(float[N] x) => (y) { y = Neg(x) }"))
    converted = package.convert({"classify": network, "negate": onnx.load(other)}, verify=True)
    assert_close(converted(IMAGE, signature_name="classify")["y"], on_onnx_runtime(network, IMAGE)[0])
    assert_close(converted(v(3), signature_name="negate")["y"], -v(3))


def test_a_path_and_a_message_give_one_file(network):
    model = onnx.load(network)
    before = model.SerializeToString()
    assert package.convert(model, verify=True) == package.convert(network, verify=True) == Converted(network).content
    assert model.SerializeToString() == before


def test_a_message_without_its_data_is_refused(network):
    with pytest.raises(package.ConverterError, match="without its external data"):
        package.convert(onnx.load(network, load_external_data=False))


@pytest.mark.parametrize(
    "options",
    [
        {"input_shapes": {"image": [3, 3, 16, 16]}, "channels_last": "image"},
        {"outputs": ["/stem/stem.3/MaxPool_output_0"]},
        {"inputs": ["/stem/stem.3/MaxPool_output_0"]},
        {"quantize": "int8", "calibration": v(20, 3, 16, 16)},
    ],
    ids=["layout", "outputs", "inputs", "int8"],
)
def test_verify_with_other_options(tmp_path, options):
    assert package.convert(export(tmp_path, Classifier, {"image": IMAGE}, open_axes=[0]), verify=True, **options)


def test_verify_compares_with_onnx_runtime_itself():
    # It runs its own kernel, and not the model's function of that name.
    function = '<domain: "com.microsoft", opset_import: ["" : 21]> Gelu (x) => (y) { y = Neg(x) }'
    model = parse("(float[8] x) => (float[8] y) { y = com.microsoft.Gelu(x) }", functions=function)
    with pytest.raises(package.ConverterError, match="ONNX Runtime"):
        package.convert(model, verify=True)


@pytest.mark.parametrize(
    "graph",
    [
        "(float[B,N] x, float[3,B,1] state) => (y) { first = Squeeze(state, last) y = MatMul(first, x) }",
        "(float[B,1,N] x) => (y) { p = MaxPool<kernel_shape = [10], strides = [10]>(x) y = GlobalAveragePool(p) }",
        "(float[8] x) => (y) { low = Sub(x, far) y = Sigmoid(low) }",
    ],
    ids=["a batch that is not first", "an image that shrinks to nothing", "probabilities near zero"],
)
def test_verify_raises_no_false_alarm(graph):
    assert package.convert(parse(graph, last=np.int64([2]), far=np.float32(17)), verify=True)


def test_verify_allows_for_the_noise_of_dynamic_quantization():
    graph = """(float[4,64] x) => (y) {
        spiked = Mul(x, gains)
        y = com.microsoft.DynamicQuantizeMatMul(spiked, w, scale)
    }"""
    # One large feature, which the weights ignore, makes the steps coarse for all others.
    gains, w = np.float32([50] + [1] * 63), np.diag(np.int8([0] + [100] * 63))
    assert package.convert(parse(graph, gains=gains, w=w, scale=np.float32(0.01)), verify=True)
