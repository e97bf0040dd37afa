"""`tensorkiln.convert`, and the package's command."""

import os
import subprocess
import sys
import tempfile
import threading

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorkiln
from ai_edge_litert.interpreter import Interpreter
from graphs import save
from harness import ROOT, assert_close, call_by_position, run, values
from harness import tensorkiln as binary

EXAMPLE = ROOT / "examples/tiny_convnet"
IMAGES = values(8, 28, 28, 1)
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "python")}


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], env=ENVIRONMENT, capture_output=True, text=True)


def test_a_ruined_model_is_written_only_on_request(tmp_path):
    path = save(tmp_path, lambda x: x @ values(8, 4), [tf.TensorSpec([1, 8], name="x")])
    (tmp_path / "ranges.json").write_text('{"format": 1, "tensors": [{"pattern": "x:0", "min": 0, "max": 0.001}]}')
    options = {"quantize": "int8", "calibration": values(9, 8), "statistics": tmp_path / "ranges.json"}
    with pytest.raises(tensorkiln.ConverterError, match='min_snr="off" writes the model anyway'):
        tensorkiln.convert(path, **options)
    assert tensorkiln.convert(path, min_snr="off", **options)


def test_the_bytes_are_those_of_the_command(tmp_path):
    binary("convert", EXAMPLE, "-o", tmp_path / "a.tflite", "--input-shape=image=2,?,?,1", "--target=gpu", "--verify")
    options = {"input_shapes": {"image": [2, None, None, 1]}, "target": ["gpu"], "verify": True, "quantize": None}
    assert tensorkiln.convert(EXAMPLE, **options) == (tmp_path / "a.tflite").read_bytes()
    assert "f32[2, 28, 28, 1]" in tensorkiln.convert_to_file(str(EXAMPLE), tmp_path / "b.tflite", **options)
    assert (tmp_path / "b.tflite").read_bytes() == (tmp_path / "a.tflite").read_bytes()


def test_each_flag_is_a_keyword():
    ours = binary("convert", "--help").partition("As in tflite_convert")[0]
    flags = {line.split()[0].partition("[")[0] for line in ours.splitlines() if line.startswith("      --")}
    singular = {"signatures": "signature", "input_shapes": "input_shape"}
    keywords = {"--" + singular.get(name, name).replace("_", "-") for name in tensorkiln.Options.__annotations__}
    assert flags - {"--print-pipeline", "--print-ir-after", "--timing"} == keywords


def test_bytes_convert_again():
    artifact = tensorkiln.convert(EXAMPLE, to="stablehlo")
    [found], [expected] = (
        call_by_position(Interpreter(model_content=tensorkiln.convert(it)), [IMAGES]) for it in (artifact, EXAMPLE)
    )
    assert_close(found, expected)


def test_samples_of_any_form_give_one_file(tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    forms = [
        tmp_path / "images.npy",
        IMAGES,
        np.asfortranarray(IMAGES).astype(np.float64),
        {"image": jax.numpy.asarray(IMAGES)},
        list(IMAGES),
        ([image[None]] for image in IMAGES),
        lambda: ({"image": image[None]} for image in IMAGES),
    ]
    assert len({tensorkiln.convert(EXAMPLE, quantize="int8", calibration=form) for form in forms}) == 1


def failing_samples():
    yield IMAGES[:1]
    raise KeyError("the user's own")


@pytest.mark.parametrize(
    ("model", "options", "kind", "message"),
    [
        ("nowhere", {}, tensorkiln.ConverterError, "nowhere"),
        (b"\0\1\2", {}, tensorkiln.ConverterError, "^the model"),
        (3, {}, TypeError, "cannot convert a int"),
        (EXAMPLE, {"quantise": "int8"}, TypeError, "no option 'quantise'"),
        (EXAMPLE, {"quantize": "int7"}, ValueError, "int7"),
        (EXAMPLE, {"block_size": 32}, ValueError, "block_size needs quantize"),
        (EXAMPLE, {"quantize": "int8"}, tensorkiln.ConverterError, " calibration"),
        (EXAMPLE, {"quantize": "int8", "calibration": []}, tensorkiln.ConverterError, "no samples"),
        (EXAMPLE, {"quantize": "int8", "calibration": IMAGES[:, 1:]}, tensorkiln.ConverterError, "27"),
        (EXAMPLE, {"quantize": "int8", "calibration": IMAGES * np.nan}, tensorkiln.ConverterError, "NaN"),
        (EXAMPLE, {"quantize": "int8", "calibration": failing_samples}, KeyError, "the user's own"),
    ],
)
def test_errors_are_exceptions(tmp_path, model, options, kind, message):
    with pytest.raises(kind, match=message):
        tensorkiln.convert_to_file(model, tmp_path / "model.tflite", **options)
    assert list(tmp_path.iterdir()) == []


def test_no_output_holds_a_folder_of_this_machine(tmp_path):
    function = jax.export.export(jax.jit(lambda x: jax.numpy.tanh(x @ values(1, 4))))(IMAGES[:1])
    files = {"report": "a.html", "save_recipe": "b.json", "save_statistics": "c.json", "c_array": "d.c"}
    paths = {keyword: tmp_path / name for keyword, name in files.items()}
    outputs = [tensorkiln.convert(function, quantize="int8", calibration=IMAGES, **paths)]
    outputs += [tensorkiln.convert(function, to="stablehlo"), *(path.read_bytes() for path in paths.values())]
    assert str(ROOT).encode() in function.mlir_module_serialized
    for folder in ROOT, tempfile.gettempdir(), sys.prefix:
        assert not any(f"{folder}/".encode() in output for output in outputs)


def test_public_functions_are_signatures():
    body = "(%x: tensor<2xf32>) -> tensor<2xf32> {{ %y = stablehlo.{} %x : tensor<2xf32> return %y : tensor<2xf32> }}"
    names = {"public @decode": "abs", "@main": "negate", "private @helper": "sine"}
    text = "\n".join(f"func.func {name}{body.format(op)}" for name, op in names.items())
    interpreter = Interpreter(model_content=tensorkiln.convert(text.encode()))
    x = np.float32([1, -2])
    found = {key: interpreter.get_signature_runner(key)(input_0=x) for key in interpreter.get_signature_list()}
    np.testing.assert_equal(found, {"decode": {"output_0": abs(x)}, "serving_default": {"output_0": -x}})


@pytest.mark.parametrize("dtype", ["<U5", ">U5"])
def test_text_in_an_npz_file_is_utf_8_to_the_model(tmp_path, dtype):
    source = "func.func @main(%x: tensor<2x2x!tf_type.string>) -> tensor<2x2x!tf_type.string> {"
    (tmp_path / "model.mlir").write_text(source + " return %x : tensor<2x2x!tf_type.string> }")
    words = np.array([["café", ""], ["茶", "🍵 tea"]], dtype, order="F")
    [found] = run(tmp_path, tmp_path / "model.mlir", words).values()
    assert found.tolist() == [[word.encode() for word in row] for row in words.tolist()]


def test_notes_are_warnings():
    exported = jax.export.export(jax.jit(jax.numpy.sin))(IMAGES[:1])
    with pytest.warns(tensorkiln.ConverterWarning, match="sin"):
        tensorkiln.convert(exported, quantize="int8", calibration=IMAGES)


def test_an_export_whose_inputs_would_surprise():
    with pytest.warns(tensorkiln.ConverterWarning, match=r"arguments at \[0\] are unused"):
        tensorkiln.convert(jax.export.export(jax.jit(lambda x, y: -y))(IMAGES, IMAGES))
    with pytest.raises(tensorkiln.ConverterError, match="several platforms"):
        tensorkiln.convert(jax.export.export(jax.jit(lambda x: -x), platforms=["cpu", "tpu"])(IMAGES))


def test_neither_tensorflow_nor_numpy_is_imported_for_a_path():
    script = f"""import sys, tensorkiln
content = tensorkiln.TFLiteConverter.from_saved_model({str(EXAMPLE)!r}).convert()
print(content[4:8], sys.modules.keys() & {{"tensorflow", "keras", "numpy"}})"""
    assert python("-c", script).stdout == "b'TFL3' set()\n"


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_other_threads_run_and_ctrl_c_stops_it(tmp_path, is_interrupted):
    """The conversion waits for its recipe, which another thread holds back in a pipe."""
    os.mkfifo(tmp_path / "recipe")
    script = f"""import os, signal, threading, tensorkiln
os.chdir({str(tmp_path)!r})
signal.alarm(60)
# A background job inherits that the signal is ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
ended = threading.Event()
def give_recipe():
    with open("recipe", "w") as pipe:
        if {is_interrupted}:
            signal.raise_signal(signal.SIGINT)
            ended.wait()
        pipe.write("[]")
threading.Thread(target=give_recipe).start()
try:
    tensorkiln.convert_to_file({str(EXAMPLE)!r}, "model.tflite", quantize="float16", recipe="recipe")
except KeyboardInterrupt:
    print("interrupted")
ended.set()"""
    done = python("-c", script)
    assert (done.returncode, done.stdout) == (0, "interrupted\n" * is_interrupted), done.stderr
    assert (tmp_path / "model.tflite").exists() != is_interrupted


def test_threads_convert_at_once():
    contents = []
    threads = [threading.Thread(target=lambda: contents.append(tensorkiln.convert(EXAMPLE))) for _ in range(4)]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert contents == [tensorkiln.convert(EXAMPLE)] * 4


def test_a_forked_process_converts_too():
    script = f"""import os, signal, numpy, tensorkiln
def convert():
    return tensorkiln.convert({str(EXAMPLE)!r}, quantize="int8", calibration=numpy.ones((8, 28, 28, 1)))
expected = convert()
if os.fork() == 0:
    signal.alarm(60)
    print(convert() == expected)
else:
    os.wait()"""
    assert python("-c", script).stdout == "True\n"


def test_the_command_is_the_binarys():
    assert python("-m", "tensorkiln", "inspect", EXAMPLE).stdout == binary("inspect", EXAMPLE)
    assert python("-m", "tensorkiln", "convert").returncode == 2


def test_keras_files(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    keras_file, h5_file, output = (tmp_path / f"model.{suffix}" for suffix in ("keras", "h5", "tflite"))
    model.save(keras_file)
    model.save(h5_file)
    done = python("-m", "tensorkiln", "convert", f"--keras_model_file={h5_file}", f"--output_file={output}")
    assert done.returncode == 0, done.stderr
    for content in output.read_bytes(), tensorkiln.convert(keras_file):
        assert_close(call_by_position(Interpreter(model_content=content), [values(2, 4)])[0], model(values(2, 4)))

    assert "this is the input" in python("-m", "tensorkiln", "convert", h5_file, "-o", h5_file).stderr
    with pytest.raises(tensorkiln.ConverterError, match="this is the input"):
        tensorkiln.convert_to_file(keras_file, keras_file)
    keras_file.write_bytes(b"damaged")
    with pytest.raises(tensorkiln.ConverterError, match="Keras cannot load it"):
        tensorkiln.convert(keras_file)
