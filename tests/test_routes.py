"""The same small network from each TensorFlow and JAX front end, through each command and output."""

import sys

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorkiln as package
from ai_edge_litert.interpreter import Interpreter
from graphs import save
from harness import RefusedError, assert_close, call_by_position, run, tensorkiln, values
from native.targets import Library
from tensorkiln.__main__ import main

FILTER = values(3, 3, 3, 32)
WEIGHTS = values(32, 64)
IMAGE = values(1, 8, 8, 3)
ANY_BATCH = (None, 8, 8, 3)
SOURCES = ["saved_model", "graph.pb", "jax.mlirbc", "lite.tflite"]
SHAPE = "--input-shape image=1,8,8,3"
INT8 = "--quantize int8 --calibration samples.npz"

# Each command, and the error that its result may have, as a share of the largest output.
ROUTES = {
    "convert -o out.tflite --verify": 1e-5,
    "convert -o out.tflite --quantize dynamic-int8": 0.05,
    f"convert -o out.tflite {INT8} --verify": 0.05,
    "convert -o out.tflite --target gpu": 1e-5,
    "convert -o out.tflite --target micro": 1e-5,
    "convert -o out.tflite --target litert@2.14": 1e-5,
    f"convert -o out.tflite --target ethos-u {INT8}": 0.05,
    "convert -o out.mlir --to stablehlo": 1e-5,
    f"convert -o out.mlirbc --to stablehlo {SHAPE} --verify": 1e-5,
    f"convert -o out.mlir --to stablehlo {SHAPE} {INT8}": 0.05,
    f"compile -o model.so {SHAPE}": 1e-5,
    f"compile -o model.so {SHAPE} {INT8}": 0.05,
    "opt -o out.mlir": 1e-5,
}
REFUSALS = {
    "convert -o out.litertlm": "end the output in .tflite",
    "convert -o out.tflite --context-length 64": "only to a Hugging Face folder",
    "convert -o out.tflite --calibration samples.npz": "pass --quantize",
    "convert -o out.tflite --target ethos-u": "use --quantize int8",
    "convert -o out.mlir --to stablehlo --channels-last image": "only when a .tflite file is written",
    "compile -o out.o": f"pass {SHAPE}",
}


def in_tensorflow(image):
    features = tf.nn.relu(tf.nn.conv2d(image, FILTER, 1, "VALID"))
    return tf.reduce_mean(features, (1, 2)) @ WEIGHTS


def in_jax(image):
    layouts = ("NHWC", "HWIO", "NHWC")
    features = jax.nn.relu(jax.lax.conv_general_dilated(image, FILTER, (1, 1), "VALID", dimension_numbers=layouts))
    return features.mean((1, 2)) @ WEIGHTS


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A folder with each of `SOURCES`. All have a dynamic batch size."""
    folder = tmp_path_factory.mktemp("sources")
    save(folder, in_tensorflow, [tf.TensorSpec(ANY_BATCH, name="image")]).rename(folder / "saved_model")
    with tf.Graph().as_default() as graph:
        in_tensorflow(tf.compat.v1.placeholder(tf.float32, ANY_BATCH, "image"))
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 8, 8, 3"), np.float32)
    (folder / "jax.mlirbc").write_bytes(jax.export.export(jax.jit(in_jax))(spec).mlir_module_serialized)
    tensorkiln("convert", folder / "saved_model", "-o", folder / "lite.tflite")
    return folder


@pytest.fixture(autouse=True)
def in_a_folder_with_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("samples.npz", image=np.concatenate([IMAGE, values(19, 8, 8, 3)]))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("route", ROUTES)
def test_a_route_gives_the_results_of_tensorflow(sources, tmp_path, source, route):
    command, _, output, *flags = route.split()
    if command == "compile":
        [found] = Library(tmp_path, sources / source, *flags).run([IMAGE])
    else:
        tensorkiln(command, sources / source, "-o", output, *flags)
        is_lite = output.endswith(".tflite")
        [found] = call_by_position(Interpreter(output), [IMAGE]) if is_lite else run(tmp_path, output, IMAGE).values()
    assert_close(found, in_tensorflow(IMAGE), atol=ROUTES[route])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("route", REFUSALS)
def test_a_refusal_names_the_way_out(sources, tmp_path, source, route):
    with pytest.raises(RefusedError, match=REFUSALS[route]):
        tensorkiln(*route.split(), sources / source)
    assert [path.name for path in tmp_path.iterdir()] == ["samples.npz"]


def test_a_quantized_file_is_refused_as_stablehlo(sources):
    tensorkiln("convert", sources / "saved_model", "-o", "int8.tflite", *INT8.split())
    with pytest.raises(RefusedError, match="start from the model in floats"):
        tensorkiln("convert", "int8.tflite", "-o", "out.mlir", "--to", "stablehlo")


def test_only_tensorflow_models_become_a_graph_def(sources):
    with pytest.raises(RefusedError, match="start from a TensorFlow model"):
        tensorkiln("opt", sources / "lite.tflite", "--emit-graphdef", "-o", "out.pb")


def test_files_of_weights_alone_are_named_as_such():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model.save_weights("model.weights.h5")
    tf.train.Checkpoint(weights=tf.Variable(1.0)).write("written/weights")
    for path in "model.weights.h5", "written":
        with pytest.raises(RefusedError, match="holds weights but no graph"):
            tensorkiln("convert", path, "-o", "out.tflite")
        with pytest.raises(package.ConverterError, match="holds weights but no graph"):
            package.convert(path)


def test_a_model_whose_outputs_do_not_start_at_0_can_be_called(tmp_path):
    path = save(tmp_path, lambda x: (x + 1, x * 2), [tf.TensorSpec([3], name="x")])
    assert_close(package.convert(path, outputs="output_1")(values(3)), values(3) * 2)


def test_each_command_of_the_package_takes_a_keras_file(monkeypatch):
    def command(line):
        monkeypatch.setattr(sys, "argv", ["tensorkiln", *line.split()])
        return main()

    monkeypatch.setattr("signal.signal", lambda *_: None)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model.save("model.keras")
    np.savez("in.npz", values(2, 4))
    assert command("convert -o model.tflite model.keras") == 0
    assert_close(package.Model.load("model.tflite")(values(2, 4)), model(values(2, 4)))
    assert command("run model.keras --input in.npz -o out.npz") == 0
    assert_close(np.load("out.npz")["output_0"], model(values(2, 4)))
    assert command("inspect model.keras") == 0
    assert command("opt -o ./model.keras model.keras") == 1
    assert keras.models.load_model("model.keras").count_params() == model.count_params()
