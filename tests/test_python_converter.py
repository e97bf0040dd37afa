"""Scripts as TensorFlow's users write them, in which only the converter is ours."""

import itertools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert.interpreter import Interpreter
from graphs import freeze, save
from harness import assert_close, call_by_position, values
from tensorflow.lite.python.lite import QuantizationMode
from tensorkiln import ConverterError, ConverterWarning, OpsSet, Optimize, TFLiteConverter

IMAGES = np.random.default_rng(0).random((120, 12, 12, 3), dtype=np.float32)
INT16X8 = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


def classifier():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((12, 12, 3), name="image"),
            layers.Conv2D(48, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(10),
        ]
    )


@pytest.fixture(scope="module")
def model():
    return classifier()


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    model.export(folder, verbose=False)
    return str(folder)


def representative_data_gen():
    for image in tf.data.Dataset.from_tensor_slices(IMAGES).batch(1).take(100):
        yield [image]


def optimizing(saved, dataset=None):
    converter = TFLiteConverter.from_saved_model(saved)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = dataset
    return converter


def predict(content, *inputs):
    """Calls the model with floats, whatever types it takes and gives."""
    interpreter = Interpreter(model_content=content)
    stored = []
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        scale, zero = detail["quantization"]
        if scale:
            limits = np.iinfo(detail["dtype"])
            value = np.clip(np.rint(value / scale + zero), limits.min, limits.max).astype(detail["dtype"])
        stored.append(value)
    outputs = call_by_position(interpreter, stored)
    scales = [detail["quantization"] for detail in interpreter.get_output_details()]
    return [(it - np.float32(zero)) * scale if scale else it for it, (scale, zero) in zip(outputs, scales, strict=True)]


def decibels(content, model):
    expected = np.asarray(model(IMAGES[100:]))
    return 10 * np.log10(np.sum(expected**2) / np.sum((predict(content, IMAGES[100:])[0] - expected) ** 2))


def tensors(content):
    return Interpreter(model_content=content).get_tensor_details()


def types(content):
    return {detail["dtype"].__name__ for detail in tensors(content)} - {"int32", "int64"}


def ends(content):
    interpreter = Interpreter(model_content=content)
    return interpreter.get_input_details()[0], interpreter.get_output_details()[0]


def warnings_of(converter):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        converter.convert()
    return [it for it in caught if it.category is ConverterWarning]


def test_float(model, saved):
    content = TFLiteConverter.from_saved_model(saved).convert()
    assert types(content) == {"float32"}
    assert_close(predict(content, IMAGES)[0], model(IMAGES))


def test_dynamic_range(model, saved):
    content = optimizing(saved).convert()
    assert types(content) == {"float32", "int8"}
    assert len(content) < len(TFLiteConverter.from_saved_model(saved).convert()) / 3
    assert decibels(content, model) > 35


def test_float16(model, saved):
    converter = optimizing(saved)
    converter.target_spec.supported_types = [tf.float16]
    content = converter.convert()
    assert types(content) == {"float32", "float16"}
    assert decibels(content, model) > 60


@pytest.mark.parametrize("io_types", [(tf.uint8, tf.uint8), (tf.int8, tf.int8), (tf.uint8, tf.float32)])
def test_full_integer(model, saved, io_types):
    converter = optimizing(saved, representative_data_gen)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type, converter.inference_output_type = io_types
    content = converter.convert()
    assert tuple(detail["dtype"] for detail in ends(content)) == tuple(it.as_numpy_dtype for it in io_types)
    assert types(content) == {"int8", *(it.name for it in io_types)}
    assert decibels(content, model) > 30


@pytest.mark.parametrize("io_type", [tf.float32, tf.int16])
def test_16x8(model, saved, io_type):
    converter = optimizing(saved, tf.lite.RepresentativeDataset(representative_data_gen))
    converter.target_spec.supported_ops = [INT16X8]
    converter.inference_input_type = converter.inference_output_type = io_type
    content = converter.convert()
    assert types(content) == {"int8", "int16", io_type.name}
    assert decibels(content, model) > 40


def tensorflows_types(optimizations, ops, supported_types, dataset):
    """The element types of the file that TensorFlow's own table of modes asks for."""
    mode = QuantizationMode(optimizations, tf.lite.TargetSpec(ops, supported_types), dataset, None)
    if mode.is_integer_quantization():
        return {"float32", "int8", mode.activations_type().name}, True
    if mode.is_post_training_dynamic_range_quantization():
        return {"float32", "int8"}, False
    return {"float32", "float16"} if mode.is_post_training_float16_quantization() else {"float32"}, False


def test_each_combination_of_options_gives_tensorflows_mode(tmp_path):
    path = save(tmp_path, lambda x: x @ values(64, 32), [tf.TensorSpec([1, 64], name="x")])
    sets = tf.lite.OpsSet
    op_sets = [[sets.TFLITE_BUILTINS], [sets.TFLITE_BUILTINS_INT8], [INT16X8], [sets.TFLITE_BUILTINS_INT8, INT16X8]]
    op_sets += [[*ops, more] for ops in op_sets[1:3] for more in (sets.TFLITE_BUILTINS, sets.SELECT_TF_OPS)]
    type_sets = [[], *([dtype] for dtype in (tf.float32, tf.float16, tf.bfloat16, tf.int8, tf.uint8, tf.int16))]
    type_sets += [[tf.float32, tf.float16], [tf.float32, tf.int8], [tf.float16, tf.int8]]
    datasets = [None, lambda: ([x] for x in values(4, 1, 64))]
    for options in itertools.product([[], [tf.lite.Optimize.DEFAULT]], op_sets, type_sets, datasets):
        converter = TFLiteConverter.from_saved_model(path)
        converter.optimizations, ops, supported_types, converter.representative_dataset = options
        converter.target_spec = tf.lite.TargetSpec(ops, supported_types)
        try:
            expected = tensorflows_types(*options)
        except ValueError:
            with pytest.raises((ValueError, ConverterError), match=r"representative_dataset|supported_types"):
                converter.convert()
            continue
        content = converter.convert()
        has_integer_activations = any(
            it["quantization"][0] and it["shape"].tolist() == [1, 32] for it in tensors(content)
        )
        assert (types(content), has_integer_activations) == expected, options


@pytest.mark.parametrize("supported_types", [[], [tf.float32], [tf.float16]])
def test_ports_of_integers_need_activations_of_integers(saved, supported_types):
    converter = optimizing(saved)
    converter.target_spec.supported_types = supported_types
    converter.inference_input_type = tf.int8
    with pytest.raises((ValueError, ConverterError)):
        converter.convert()


def test_min_snr_is_an_attribute(saved):
    converter = optimizing(saved, representative_data_gen)
    converter.min_snr = 70
    assert types(converter.convert()) != {"float32", "int8"}


def test_our_enums_and_numpys_types_do_as_well(saved):
    theirs, ours = optimizing(saved, representative_data_gen), optimizing(saved, representative_data_gen)
    theirs.target_spec = tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS_INT8])
    theirs.inference_input_type = tf.int8
    ours.optimizations, ours.target_spec.supported_ops = {Optimize.DEFAULT}, {OpsSet.TFLITE_BUILTINS_INT8}
    ours.inference_input_type = np.int8
    assert ours.convert() == theirs.convert()


@pytest.mark.parametrize("dataset", [None, representative_data_gen])
@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("experimental_new_quantizer", {4: 48, 2: 10}),
        ("_experimental_disable_per_channel", {4: 1, 2: 1}),
        ("_experimental_disable_per_channel_quantization_for_dense_layers", {4: 48, 2: 1}),
    ],
)
def test_scales_per_tensor(model, saved, dataset, attribute, expected):
    converter = optimizing(saved, dataset)
    setattr(converter, attribute, True)
    content = converter.convert()
    weights = [it for it in tensors(content) if it["dtype"] == np.int8 and it["shape"][0] > 1]
    assert {len(it["shape"]): len(it["quantization_parameters"]["scales"]) for it in weights} == expected
    assert decibels(content, model) > 30


class Codec(tf.Module):
    def __init__(self):
        self.basis = tf.Variable(values(16, 8))

    @tf.function(input_signature=[tf.TensorSpec([None, 16])])
    def encode(self, signal):
        return {"code": signal @ self.basis}

    @tf.function(input_signature=[tf.TensorSpec([None, 8])])
    def decode(self, code):
        return {"signal": tf.matmul(code, self.basis, transpose_b=True)}


def check_codec(content, codec, **tolerance):
    interpreter = Interpreter(model_content=content)
    assert interpreter.get_signature_list().keys() == {"encode", "decode"}
    signal, code = values(50, 16)[:3], values(50, 8)[:3]
    found = interpreter.get_signature_runner("encode")(signal=signal)
    assert_close(found["code"], codec.encode(signal)["code"], **tolerance)
    found = interpreter.get_signature_runner("decode")(code=code)
    assert_close(found["signal"], codec.decode(code)["signal"], **tolerance)


def test_several_signatures(tmp_path):
    codec = Codec()
    functions = {"encode": codec.encode.get_concrete_function(), "decode": codec.decode.get_concrete_function()}
    tf.saved_model.save(codec, tmp_path, signatures=functions)
    converter = TFLiteConverter.from_saved_model(tmp_path)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    check_codec(converter.convert(), codec)
    check_codec(TFLiteConverter.from_concrete_functions(list(functions.values()), codec).convert(), codec)

    one = TFLiteConverter.from_saved_model(tmp_path, signature_keys=["decode"], tags={"serve"}).convert()
    assert Interpreter(model_content=one).get_signature_list().keys() == {"decode"}

    def samples():
        yield from (("encode", {"signal": it[None]}) for it in values(50, 16))
        yield from (("decode", {"code": it[None]}) for it in values(50, 8))

    content = optimizing(tmp_path, samples).convert()
    assert "int8" in types(content)
    check_codec(content, codec, atol=0.03)


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_a_live_keras_model_keeps_the_order_of_its_inputs(package):
    late, early = package.Input((4,), name="z"), package.Input((4,), name="a")
    outputs = [package.layers.Dense(3, name="y")(late - early), package.layers.Dense(2, name="b")(late)]
    model = package.Model([late, early], outputs)
    inputs = [values(40, 4), 10 * values(40, 4, seed=1)]
    converter = TFLiteConverter.from_keras_model(model)
    for found, expected in zip(predict(converter.convert(), *inputs), model(inputs), strict=True):
        assert_close(found, expected)

    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([z[None], a[None]] for z, a in zip(*inputs, strict=True))
    for found, expected in zip(predict(converter.convert(), *inputs), model(inputs), strict=True):
        assert_close(found, expected, atol=0.03)


def test_a_keras_subclass():
    class Doubler(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.dropout = keras.layers.Dense(3), keras.layers.Dropout(0.5)

        def call(self, x, training=False):
            return 2 * self.dropout(self.dense(x), training=training)

    model, x = Doubler(), values(2, 5)
    with pytest.raises(ConverterError, match="Keras cannot export it"):
        TFLiteConverter.from_keras_model(model).convert()
    expected = model(x)
    assert_close(predict(TFLiteConverter.from_keras_model(model).convert(), x)[0], expected)


def test_a_concrete_function_keeps_its_order_and_its_table():
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(tf.constant(["a", "b"]), tf.constant([5, 7], tf.int64)), -1
    )
    module.call = tf.function(lambda words, counts: module.table.lookup(words) * counts)
    function = module.call.get_concrete_function(tf.TensorSpec([2], tf.string), tf.TensorSpec([2], tf.int64))
    content = TFLiteConverter.from_concrete_functions([function], module).convert()
    assert predict(content, np.array([b"b", b"c"]), np.array([2, 3]))[0].tolist() == [14, -3]
    with pytest.raises(ValueError, match="get_concrete_function"):
        TFLiteConverter.from_concrete_functions([module.call])


def test_a_concrete_function_with_nested_arguments_and_results():
    scale = tf.Variable(3.0)
    nested = tf.function(lambda z, pair, shift: (z * scale, {"b": [pair["b"] + shift], "a": -pair["a"]}, None))
    spec = tf.TensorSpec([2])
    function = nested.get_concrete_function(spec, {"a": spec, "b": spec}, 5.0)
    z, a, b = values(3, 2)
    found = predict(TFLiteConverter.from_concrete_functions([function]).convert(), z, a, b)
    assert_close(np.stack(found), np.stack([3 * z, -a, b + 5]))


def test_a_model_with_its_own_scales_keeps_them(tmp_path):
    def fake(x, bound):
        return tf.quantization.fake_quant_with_min_max_args(x, -bound, bound, narrow_range=x.shape[0] == 16)

    def function(x):
        return fake(fake(x, 4.0) @ fake(tf.constant(values(16, 8)), 4.0), 16.0)

    converter = optimizing(save(tmp_path, function, [tf.TensorSpec([3, 16], name="x")]))
    converter.inference_input_type = converter.inference_output_type = tf.int8
    content = converter.convert()
    assert types(content) == {"int8"}
    assert ends(content)[0]["quantization"][0] == pytest.approx(8 / 255)
    assert_close(predict(content, values(3, 16))[0], function(tf.constant(values(3, 16))), atol=0.02)
    converter.target_spec.supported_types = [tf.float16]
    assert converter.convert() == content


def test_a_frozen_graph_with_the_statistics_of_its_input(tmp_path):
    x = np.tanh(values(2, 16))
    path, flags, [expected] = freeze(tmp_path, lambda x: tf.nn.relu6(x @ values(16, 8)), [x])
    converter = TFLiteConverter.from_frozen_graph(path, ["Placeholder"], [flags[1]], {"Placeholder": [2, 16]})
    assert_close(predict(converter.convert(), x)[0], expected)

    converter.inference_type = tf.uint8
    converter.quantized_input_stats = {converter.get_input_arrays()[0]: (128.0, 127.0)}
    converter.default_ranges_stats = (0, 6)
    content = converter.convert()
    assert ends(content)[0]["quantization"] == pytest.approx((1 / 127, 128))
    assert_close(predict(content, x)[0], expected, atol=0.03)


def test_a_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [2, 4])
        y = x * tf.compat.v1.get_variable("scale", [4])
        session.run(tf.compat.v1.global_variables_initializer())
        converter, expected = TFLiteConverter.from_session(session, [x], [y]), session.run(y, {x: values(2, 4)})
    assert_close(predict(converter.convert(), values(2, 4))[0], expected)


def test_what_is_ignored_warns_unless_it_cannot_matter(saved):
    converter = TFLiteConverter.from_saved_model(saved)
    converter.experimental_new_converter = converter._experimental_lower_tensor_list_ops = False
    converter.unfold_batchmatmul = False
    assert warnings_of(converter) == []

    converter.unfold_batchmatmul, converter.experimental_enable_resource_variables = True, False
    converter.representative_dataset = representative_data_gen
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    caught = warnings_of(converter)
    assert {it.filename for it in caught} == {__file__}
    assert len(caught) == 4
    for name in "unfold_batchmatmul", "resource_variables", "representative_dataset", "SPARSITY changes nothing":
        assert any(name in str(it.message) for it in caught)


def test_errors_speak_of_attributes(saved, tmp_path):
    converter = optimizing(saved)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    with pytest.raises(ConverterError, match="representative_dataset"):
        converter.convert()
    converter.target_spec.supported_types = [tf.float16]
    with pytest.raises(ValueError, match="float16"):
        converter.convert()

    converter = TFLiteConverter.from_saved_model(save(tmp_path, tf.linalg.det, [tf.TensorSpec([3, 3])]))
    with pytest.raises(ConverterError, match=r"MatrixDeterminant.*converter\.allow_custom_ops"):
        converter.convert()
    converter.allow_custom_ops = True
    assert b"MatrixDeterminant" in converter.convert()
