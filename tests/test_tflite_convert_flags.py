"""Command lines of TensorFlow's `tflite_convert`."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from graphs import freeze
from harness import ROOT, RefusedError, assert_close, call_by_position, tensorkiln, values

EXAMPLE = ROOT / "examples/tiny_convnet"


def converted(folder, *flags):
    tensorkiln("convert", f"--output_file={folder}/out.tflite", *flags)
    return (folder / "out.tflite").read_bytes()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--enable_v1_converter --experimental_new_converter=true --allow_custom_ops", ""),
        ("--saved_model_tag_set=serve --saved_model_signature_key=serving_default --output_format=TFLITE", ""),
        ("--input_arrays=serving_default_image --input_shapes=2,28,28,1", "--input-shape image=2,28,28,1"),
        ("--post_training_quantize", "--quantize dynamic-int8"),
        ("--post_training_quantize --quantize_to_float16", "--quantize float16"),
    ],
)
def test_a_saved_model(tmp_path, theirs, ours):
    expected = converted(tmp_path, EXAMPLE, *ours.split())
    assert converted(tmp_path, "--saved_model_dir", EXAMPLE, *theirs.split()) == expected


def test_a_graph_in_floats_and_in_integers(tmp_path):
    inputs = [np.tanh(values(2, 16)), np.abs(np.tanh(values(2, 8)))]
    path, _, [expected] = freeze(tmp_path, lambda x, y: tf.nn.relu6(x @ values(16, 8) + y), inputs)
    flags = [f"--graph_def_file={path}", "--output_arrays=Identity"]
    flags += ["--input_arrays=Placeholder,Placeholder_1", "--input_shapes=2,16:2,8"]
    assert_close(call_by_position(Interpreter(model_content=converted(tmp_path, *flags)), inputs)[0], expected)

    flags += ["--inference_type=QUANTIZED_UINT8", "--mean_values=128,0", "--std_dev_values=127,255"]
    with pytest.raises(RefusedError, match="range"):
        converted(tmp_path, *flags)
    content = converted(tmp_path, *flags, "--default_ranges_min=-12", "--default_ranges_max=12")
    interpreter = Interpreter(model_content=content)
    scales = [it["quantization"] for it in interpreter.get_input_details()]
    np.testing.assert_allclose(scales, [(1 / 127, 128), (1 / 255, 0)], rtol=1e-6)
    stored = [np.rint(x / scale + zero).astype(np.uint8) for x, (scale, zero) in zip(inputs, scales, strict=True)]
    scale, zero = interpreter.get_output_details()[0]["quantization"]
    assert_close((call_by_position(interpreter, stored)[0] - np.float32(zero)) * scale, expected, atol=0.04)


def test_a_keras_file_points_to_the_package(tmp_path):
    with pytest.raises(RefusedError, match=r"model\.h5: .*Python package"):
        converted(tmp_path, "--keras_model_file=model.h5")
