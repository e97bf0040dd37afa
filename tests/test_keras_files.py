"""Files of Keras 2, and models whose augmentation layers do nothing at inference."""

import importlib.util
import itertools
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorkiln
import tf_keras
from ai_edge_litert.interpreter import Interpreter
from harness import assert_all_close, assert_close, call_by_position, values
from tensorkiln import ConverterError, TFLiteConverter

X = values(2, 6, 6, 3)
old = tf_keras.layers
# Keras 3 refuses the first two, and loads the others as something else.
OLD_LAYERS = {
    "depthwise": (old.DepthwiseConv2D(3), "pip install tf_keras"),
    "operators": (lambda x: tf.nn.relu(x * 2) + x, "pip install tf_keras"),
    "hard_sigmoid": (old.Dense(4, "hard_sigmoid", name="gate"), "hard_sigmoid of the layer 'gate'.*install tf_keras"),
    "softmax": (old.Softmax([1, 2]), "several axes.*install tf_keras"),
}


def save_old(path, layer):
    image = tf_keras.Input(X.shape[1:], name="image")
    model = tf_keras.Model(image, layer(image))
    model.save(path)
    return model(X)


def predict(content):
    return Interpreter(model_content=content).get_signature_runner()(image=X)["output_0"]


@pytest.fixture
def without_tf_keras(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "tf_keras" else find(name, *rest)
    )


@pytest.mark.parametrize("suffix", ["h5", "keras"])
@pytest.mark.parametrize("name", OLD_LAYERS)
def test_old_file_computes_what_keras_2_does(name, suffix, tmp_path):
    expected = save_old(path := tmp_path / f"model.{suffix}", OLD_LAYERS[name][0])
    assert_close(predict(tensorkiln.convert(path)), expected)


@pytest.mark.parametrize("name", OLD_LAYERS)
def test_without_tf_keras_the_error_names_it(name, tmp_path, without_tf_keras):
    layer, message = OLD_LAYERS[name]
    save_old(tmp_path / "model.h5", layer)
    with pytest.raises(ConverterError, match=rf"model\.h5: .*{message}"):
        tensorkiln.convert(tmp_path / "model.h5")


def test_without_tf_keras_a_plain_old_file_converts(tmp_path, without_tf_keras):
    expected = save_old(tmp_path / "model.h5", old.Conv2D(2, 3, activation="relu"))
    assert_close(predict(tensorkiln.convert(tmp_path / "model.h5")), expected)


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_custom_layer_of_either_keras_in_an_old_file(package, tmp_path):
    def doubling(base):
        return type("Double", (base.layers.Layer,), {"call": lambda self, x: x * 2})

    expected = save_old(tmp_path / "model.h5", doubling(tf_keras)())
    converter = TFLiteConverter.from_keras_model_file(
        tmp_path / "model.h5", custom_objects={"Double": doubling(package)}
    )
    assert_close(predict(converter.convert()), expected)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_bytecode_in_an_old_file_is_not_run(suffix, tmp_path):
    save_old(path := tmp_path / f"model.{suffix}", old.Lambda(lambda x: x * 2, name="twice"))
    with pytest.raises(ConverterError, match="'twice' holds Python bytecode"):
        tensorkiln.convert(path)


def test_files_that_hold_no_model(tmp_path):
    tf_keras.Sequential([old.Dense(1, input_shape=(1,))]).save_weights(tmp_path / "weights.h5")
    (tmp_path / "empty.h5").touch()
    zipfile.ZipFile(tmp_path / "empty.keras", "w").close()
    for name in "weights.h5", "empty.h5", "empty.keras":
        with pytest.raises(ConverterError, match=f"{name}: Keras cannot load it"):
            tensorkiln.convert(tmp_path / name)


def augmenting(package):
    """A model with an output for each layer that is random in training."""
    arguments = {
        "RandomCrop": (4, 4),
        "RandomTranslation": (0.2, 0.2),
        "RandomPosterization": (4,),
        **dict.fromkeys(["RandomFlip", "RandomColorJitter", "MixUp", "CutMix"], ()),
    }
    # Keras takes minutes to trace RandAugment and AugMix.
    others = "MixUp", "CutMix", "Solarization", "GaussianNoise", "SpatialDropout2D", "Dropout"
    names = [name for name in dir(package.layers) if name.startswith("Random") or name in others]
    assert len(names) > 10
    image = package.Input(X.shape[1:], name="image")
    layers = [getattr(package.layers, name)(*arguments.get(name, (0.2,))) for name in names]
    return package.Model(image, [layer(image) for layer in layers])


# A file is loaded and then goes the way of a live model. Keras 3 cannot write these layers to an `.h5` file.
@pytest.mark.parametrize(
    ("package", "form"),
    [(tf_keras, "h5"), *itertools.product([keras, tf_keras], ["keras", "saved_model"])],
)
def test_augmentation_does_nothing(package, form, tmp_path):
    model = augmenting(package)
    image = np.abs(X) * 50
    expected = model(image, training=False)
    source = tmp_path / f"model.{form}"
    if form == "saved_model":
        names = [f"y{at:02}" for at in range(len(expected))]
        serve = tf.function(lambda x: dict(zip(names, model(x, training=False), strict=True)), autograph=False)
        signature = serve.get_concrete_function(tf.TensorSpec((None, *X.shape[1:])))
        module = tf.Module()
        module.held = list(signature.variables)
        tf.saved_model.save(module, source, signature)
    else:
        model.save(source)
    interpreter = Interpreter(model_content=tensorkiln.convert(source))
    assert_all_close(call_by_position(interpreter, [image]), expected)
    # No seed is left as a variable.
    assert interpreter.num_subgraphs() == 1


def test_scalar_samples(tmp_path):
    model = keras.Sequential([keras.Input((1,), name="x"), keras.layers.Dense(8, "tanh", kernel_initializer="ones")])
    model.export(tmp_path, verbose=False)
    numbers = np.linspace(0, 3, 20, dtype=np.float32)
    whole = tensorkiln.convert(tmp_path, quantize="int8", calibration=numbers[:, None])
    for wrap in lambda x: [x], lambda x: [float(x)], lambda x: [tf.constant(x)], lambda x: {"x": x}:
        assert tensorkiln.convert(tmp_path, quantize="int8", calibration=map(wrap, numbers)) == whole
