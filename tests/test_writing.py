"""What a .tflite file says about itself."""

import re

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_saved_model, save
from harness import OP_NAMES, ROOT, Converted, RefusedError, schema, values

IMAGE = tf.TensorSpec([None, 8, 8, 4], name="image")


def names_in_order(converted, side):
    by_index = {entry.tensorIndex: entry.name.decode() for entry in getattr(converted.model.signatureDefs[0], side)}
    return [by_index[index] for index in getattr(converted.model.subgraphs[0], side)]


def test_inputs_and_outputs_have_their_stated_order(tmp_path):
    specs = [tf.TensorSpec([2], name=name) for name in ("x10", "x9", "a")]
    path = save(tmp_path, lambda p, q, r: [p * (n + 2) + q - r for n in range(12)], specs)
    batch = {spec.name: values(2, seed=seed) for seed, spec in enumerate(specs)}
    converted = check_saved_model(path, [batch])
    assert names_in_order(converted, "inputs") == ["a", "x9", "x10"]
    assert names_in_order(converted, "outputs") == [f"output_{n}" for n in range(12)]
    converted = Converted(path, "--inputs", "x9,a,x10", "--outputs", "output_3,output_1")
    assert names_in_order(converted, "inputs") == ["x9", "a", "x10"]
    assert names_in_order(converted, "outputs") == ["output_3", "output_1"]


def test_outputs_that_are_inputs_constants_or_twins(tmp_path):
    path = save(tmp_path, lambda x: {"same": x, "fixed": tf.constant([1, 2]), "a": -x, "b": -x}, [IMAGE])
    check_saved_model(path, [{"image": values(batch, 8, 8, 4)} for batch in (2, 1)])


def test_shapes_and_tensor_names(tmp_path):
    path = save(tmp_path, lambda x: tf.reduce_sum(tf.tanh(x, name="squashed"), 1), [IMAGE])
    (interpreter, _) = Converted(path).interpreters()
    (detail,) = interpreter.get_input_details()
    assert (detail["name"], list(detail["shape_signature"])) == ("serving_default_image:0", [-1, 8, 8, 4])
    assert "squashed" in [tensor["name"] for tensor in interpreter.get_tensor_details()]
    fixed = check_saved_model(path, [{"image": values(5, 8, 8, 4)}], "--input-shape", "image=5,8,?,4")
    assert list(fixed.interpreters()[0].get_output_details()[0]["shape_signature"]) == [5, 8, 4]
    with pytest.raises(RefusedError, match=r"has the shape \[\?, 8, 8, 4\]"):
        Converted(path, "--input-shape", "image=1,9,8,4")


def test_buffers_are_aligned_and_bytes_repeat(tmp_path):
    path = save(tmp_path, lambda x: tf.nn.conv2d(x, values(3, 3, 4, 3), 1, "SAME")[..., :1] * values(8, 1), [IMAGE])
    content = Converted(path).content
    assert Converted(path).content == content
    whole, model = np.frombuffer(content, np.uint8), schema.Model.GetRootAs(content)
    weights = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength() - 1)]
    assert len(weights) > 2
    assert all((weight.ctypes.data - whole.ctypes.data) % 16 == 0 for weight in weights)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.nn.conv2d(x, values(3, 3, 4, 2), 1, "SAME"),
        lambda x: tf.nn.conv2d(x, values(3, 3, 2, 2), 1, "SAME"),
        lambda x: tf.nn.depthwise_conv2d(x, values(3, 3, 4, 1), [1] * 4, "SAME", dilations=[2, 2]),
        lambda x: tf.nn.relu(tf.nn.conv2d_transpose(x, values(3, 3, 2, 4), [1, 16, 16, 2], 2) + values(2)),
        lambda x: tf.image.resize(tf.nn.gelu(x), [5, 5]),
        lambda x: tf.transpose(tf.reshape(x, [4, 4, 4, 2, 2]), [4, 2, 0, 3, 1]),
        lambda x: tf.cast(x, tf.int64) * tf.cast(x > 0, tf.int64),
    ],
)
def test_versions_are_those_of_tensorflows_converter(function, tmp_path):
    def versions(model):
        (runtime,) = (entry for entry in model.metadata if entry.name == b"min_runtime_version")
        codes = {(OP_NAMES[code.builtinCode], code.version) for code in model.operatorCodes}
        return codes, bytes(model.buffers[runtime.buffer].data)

    path = save(tmp_path, function, [tf.TensorSpec([1, 8, 8, 4])])
    reference = tf.lite.TFLiteConverter.from_saved_model(str(path)).convert()
    assert versions(Converted(path).model) == versions(schema.ModelT.InitFromPackedBuf(reference))


@pytest.mark.parametrize(
    ("enum", "part", "in_schema", "first"),
    [
        ("Opcode", 0, schema.BuiltinOperator, 0),
        ("OptionsTable", 0, schema.BuiltinOptions, 1),
        ("OptionsTable", 1, schema.BuiltinOptions2, 1),
    ],
)
def test_codes_are_listed_in_the_schemas_order(enum, part, in_schema, first):
    source = (ROOT / "crates/tfl/src/builtin/codes.rs").read_text()
    variants = re.search(rf"pub enum {enum} {{(.*?)}}", source, re.DOTALL)[1].split("\n\n")[part]
    ours = [variant.split()[0].lower() for variant in variants.split(",")[:-1]]
    names = {number: name for name, number in vars(in_schema).items() if isinstance(number, int)}
    theirs = [names[first + at].removesuffix("Options").replace("_", "").lower() for at in range(len(ours))]
    assert ours and ours == theirs
