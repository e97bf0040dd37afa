"""Files of TensorFlow's own converter, read and written again."""

import io
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from harness import RefusedError, assert_all_close, run, tensorkiln, values
from networks import export_layers

X = values(1, 8, 8, 3)
OPS = tf.lite.OpsSet


def samples():
    return ([values(1, 8, 8, 3, seed=seed)] for seed in range(4))


SMALLER = {"optimizations": [tf.lite.Optimize.DEFAULT]}
INTEGERS = SMALLER | {"representative_dataset": samples}
MODES = {
    "float": {},
    "float16": SMALLER | {"target_spec": tf.lite.TargetSpec(supported_types=[tf.float16])},
    "dynamic": SMALLER,
    "int8": INTEGERS,
    "int16": INTEGERS
    | {"target_spec": tf.lite.TargetSpec([OPS.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8])},
}


def network(layers, x):
    x = layers.Conv2D(48, 3, activation="relu6")(x)
    x = layers.MaxPooling2D()(x + layers.DepthwiseConv2D(3, padding="same")(x))
    return layers.Dense(10, activation="softmax")(layers.Flatten()(x))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return export_layers(tmp_path_factory.mktemp("saved"), keras, X.shape[1:], network)


def reference(saved, folder, **options):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    vars(converter).update(options)
    (folder / "theirs.tflite").write_bytes(converter.convert())
    return folder / "theirs.tflite"


def rewritten(path):
    tensorkiln("convert", path, "-o", path.with_name("ours.tflite"))
    return path.with_name("ours.tflite")


def results(path):
    return list(Interpreter(model_content=path.read_bytes()).get_signature_runner()(x=X).values())


def metadata(path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    return {entry.name: bytes(model.buffers[entry.buffer].data) for entry in model.metadata}


@pytest.mark.parametrize("mode", MODES)
def test_the_results_stay_the_same_to_the_bit(mode, saved, tmp_path):
    theirs = reference(saved, tmp_path, **MODES[mode])
    np.testing.assert_array_equal(results(rewritten(theirs)), results(theirs))
    tensorkiln("opt", theirs, "-o", tmp_path / "text.mlir")
    np.testing.assert_array_equal(results(rewritten(tmp_path / "text.mlir")), results(theirs))


@pytest.mark.parametrize("mode", ["float", "float16"])
def test_the_interpreter_runs_them(mode, saved, tmp_path):
    theirs = reference(saved, tmp_path, **MODES[mode])
    assert_all_close(run(tmp_path, theirs, x=X).values(), results(theirs))


def test_metadata_and_its_files_survive(saved, tmp_path):
    theirs = reference(saved, tmp_path)
    with zipfile.ZipFile(theirs, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    ours = rewritten(theirs)
    assert metadata(ours)[b"CONVERSION_METADATA"] == metadata(theirs)[b"CONVERSION_METADATA"]
    assert zipfile.ZipFile(io.BytesIO(ours.read_bytes())).read("labels.txt") == b"cat\ndog\n"


def test_a_cut_file_is_refused(saved, tmp_path):
    theirs = reference(saved, tmp_path)
    theirs.write_bytes(theirs.read_bytes()[:5000])
    with pytest.raises(RefusedError, match=r"theirs\.tflite"):
        rewritten(theirs)
    assert not (tmp_path / "ours.tflite").exists()
