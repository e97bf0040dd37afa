"""Live functions and Keras models keep the order, the names and the shapes of their inputs and outputs."""

import collections
import random
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorkiln
import tf_keras
from ai_edge_litert.interpreter import Interpreter
from harness import assert_close, call_by_position, values
from tensorkiln import ConverterWarning, TFLiteConverter

KEYS = ["a", "A", "z", "y10", "y2", "User Age", "x,y", " x", "größe", "self", "0", "a:0", "input_1", "a-b", "a_b"]
Pair = collections.namedtuple("Pair", ["zeta", "alpha"])


def loaded(model, **options):
    return Interpreter(model_content=tensorkiln.convert(model, **options))


def check(interpreter, inputs, expected):
    found = call_by_position(interpreter, tf.nest.flatten(inputs))
    for output, wanted in zip(found, tf.nest.flatten(expected), strict=True):
        assert_close(output, wanted)


def batch_of(model):
    return loaded(model).get_input_details()[0]["shape_signature"][0]


def random_nest(rng, leaf, depth=2):
    kind = rng.choice([None, list, tuple, dict, collections.OrderedDict, Pair] if depth else [None])
    if kind is None:
        return leaf()
    parts = [random_nest(rng, leaf, depth - 1) for _ in range(2 if kind is Pair else rng.randint(1, 3))]
    if kind is Pair:
        return Pair(*parts)
    return kind(zip(rng.sample(KEYS, len(parts)), parts, strict=True) if issubclass(kind, dict) else parts)


@pytest.mark.parametrize("seed", range(25))
def test_random_nests(seed):
    """All tensors have one shape and each has a weight of its own, so only the values can tell a swap.

    Keyword-only arguments come in the order of their names, as in TensorFlow.
    """
    rng = random.Random(seed)
    scale = tf.Variable(2.0)

    def spec():
        return tf.TensorSpec([2], name=rng.choice([None, None, rng.choice(KEYS)]))

    def function(Z, second, constant, *, keyword, also):
        tensors = tf.nest.flatten([Z, second, keyword, also])
        total = sum(tensor * (at + 1) for at, tensor in enumerate(tensors)) * scale
        results = random.Random(seed)
        return random_nest(results, lambda: results.choice([total + results.random() * constant, *tensors[:1]]))

    specs = [random_nest(rng, spec) for _ in range(4)]
    traced = tf.function(function, autograph=False).get_concrete_function(
        specs[0], specs[1], 5.0, keyword=specs[3], also=specs[2]
    )
    inputs = tf.nest.pack_sequence_as(specs, list(values(len(tf.nest.flatten(specs)), 2)))
    expected = function(inputs[0], inputs[1], 5.0, keyword=inputs[3], also=inputs[2])
    interpreter = loaded(traced)
    check(interpreter, inputs, expected)
    assert len(interpreter.get_signature_list()["serving_default"]["inputs"]) == len(tf.nest.flatten(specs))


def test_a_function_keeps_its_names():
    spec = tf.TensorSpec([1])
    function = tf.function(lambda X, pair, age: Pair(X - pair[0], pair[1] - age), autograph=False)
    interpreter = loaded(function.get_concrete_function(spec, (spec, spec), tf.TensorSpec([1], name="Age, in years")))
    inputs = dict(zip(["X", "pair", "pair_1", "Age, in years"], np.float32([[1], [2], [4], [8]]), strict=True))
    assert interpreter.get_signature_runner()(**inputs) == {"zeta": [-1], "alpha": [-4]}
    assert interpreter.get_input_details()[0]["name"] == "serving_default_X:0"


def test_each_of_several_functions_keeps_its_order():
    def subtract(z, a):
        return z - a

    def divide(z, a):
        return z / a

    spec = tf.TensorSpec([2])
    functions = [tf.function(function).get_concrete_function(spec, spec) for function in (subtract, divide)]
    interpreter = Interpreter(model_content=TFLiteConverter.from_concrete_functions(functions).convert())
    z, a = values(2, 2)
    check(interpreter, [z, a], z - a)
    assert_close(interpreter.get_signature_runner("divide")(z=z, a=a)["output_0"], z / a)


def test_a_loaded_signature_and_a_chosen_order(tmp_path):
    spec = tf.TensorSpec([2])
    function = tf.function(lambda z, a: z - a).get_concrete_function(spec, spec)
    z, a = values(2, 2)
    check(loaded(function, inputs=["a", "z"]), [a, z], z - a)
    tf.saved_model.save(tf.Module(), tmp_path, signatures=function)
    restored = tf.saved_model.load(tmp_path)
    assert_close(loaded(restored.signatures["serving_default"]).get_signature_runner()(z=z, a=a)["output_0"], z - a)


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_keras_nests(package):
    z, a, m = (package.Input((3,), name=name) for name in ("Zeta", "alpha", "mid"))
    dense = package.layers.Dense(3)
    model = package.Model({"b": [z, a], "a": m}, {"y": [dense(z) - a, a * 2], "x": m + z})
    inputs = {"b": [values(2, 3), values(2, 3, seed=1)], "a": values(2, 3, seed=2)}
    interpreter = loaded(model)
    check(interpreter, inputs, model(inputs))
    assert interpreter.get_signature_list()["serving_default"]["inputs"] == ["Zeta", "alpha", "mid"]


def test_keras_names_may_be_odd():
    names = ["User Age", "user_age", "größe, cm"]
    inputs = [keras.Input((3,), name=name) for name in names]
    model = keras.Model(inputs, {"The score": inputs[0] + 2 * inputs[1] - inputs[2]})
    arrays = list(values(3, 2, 3))
    interpreter = loaded(model)
    check(interpreter, arrays, model(arrays))
    found = interpreter.get_signature_runner()(**dict(zip(names, arrays, strict=True)))
    assert_close(found["The score"], model(arrays)["The score"])


def test_only_a_declared_batch_is_fixed():
    declared = keras.Sequential([keras.Input((4,), batch_size=5), keras.layers.Dense(2)])
    incidental = keras.Sequential([keras.layers.Dense(2)])
    for model in declared, incidental:
        model(values(5, 4))
    assert (batch_of(declared), batch_of(incidental)) == (5, -1)
    assert batch_of(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])) == -1
    assert batch_of(tf_keras.Sequential([tf_keras.Input((4,), batch_size=5), tf_keras.layers.Dense(2)])) == 5


@pytest.mark.parametrize(
    ("package", "layer"), [(keras, "LSTM"), (keras, "GRU"), (keras, "SimpleRNN"), (tf_keras, "LSTM")]
)
def test_stateful_layers_keep_their_state(package, layer):
    model = package.Sequential([package.Input((3, 4), batch_size=2), getattr(package.layers, layer)(5, stateful=True)])
    interpreter = loaded(model, verify=True)
    for x in values(3, 2, 3, 4):
        check(interpreter, x, model(x))


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_an_uncalled_subclass_with_a_signature(package):
    class Scorer(package.Model):
        def __init__(self):
            super().__init__()
            self.table = package.layers.Embedding(6, 3)

        @tf.function(input_signature=[tf.TensorSpec([2], tf.int32), tf.TensorSpec([2, 3])])
        def call(self, ids, x):
            return self.table(ids) - x, {"x": -x}

    model, inputs = Scorer(), [np.int32([1, 5]), values(2, 3)]
    check(loaded(model), inputs, model(*inputs))


def test_layers_for_training_do_nothing():
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.RandomFlip(), keras.layers.Dropout(0.5)])
    check(loaded(model), values(8, 4, 4, 3), values(8, 4, 4, 3))


@pytest.mark.parametrize(("width", "order"), [(4, [0, 1]), (1, [0, 1]), (1, [1, 0])])
def test_listed_samples_follow_the_function_of_a_saved_model_or_their_shapes(tmp_path, width, order):
    zeta, alpha = keras.Input((4,), name="zeta"), keras.Input((width,), name="alpha")
    keras.Model([zeta, alpha], keras.layers.Dense(1)(zeta / 100 + alpha)).export(tmp_path, verbose=False)
    columns = [100 * values(20, 1, 4), values(20, 1, width)]
    converter = TFLiteConverter.from_saved_model(tmp_path)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = [{"zeta": z, "alpha": a} for z, a in zip(*columns, strict=True)]
    by_name = converter.convert()
    converter.representative_dataset = [[columns[at][row] for at in order] for row in range(20)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConverterWarning)
        assert converter.convert() == by_name
    assert any('taken as ["zeta", "alpha"]' in str(warning.message) for warning in caught) == (width == 4)


def test_a_scalar_is_a_sample_of_one_element():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(4)])
    numbers = np.linspace(-1, 1, 20, dtype=np.float32)
    forms = [numbers[:, None], numbers, [[number] for number in numbers]]
    assert len({tensorkiln.convert(model, quantize="int8", calibration=form) for form in forms}) == 1
