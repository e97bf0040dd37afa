"""The small TensorFlow models and the data that the manual's commands name, and faulty ones for its troubleshooting."""

import keras
import numpy as np
import tensorflow as tf
from harness import ROOT, tensorkiln, values
from keras import layers

IMAGES = np.random.default_rng(0).random((104, 32, 32, 3), np.float32)
MLIR = """
func.func @main(%x: tensor<4xf32>) -> tensor<*xf32> {
  %y = "tf.Relu"(%x) : (tensor<4xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
"""


def classifier(*first):
    x = image = keras.Input(IMAGES.shape[1:], name="image")
    for layer in (
        *first,
        layers.Conv2D(16, 3, 2, activation="relu", name="stem"),
        layers.Conv2D(32, 3, 2, activation="relu", name="body"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(10, activation="softmax", name="head"),
    ):
        x = layer(x)
    return keras.Model(image, {"scores": x})


def write_keras_models(folder):
    keras.utils.set_random_seed(0)
    model = classifier()
    model.export(folder / "my_model", verbose=False)
    model.save(folder / "model.keras")
    model.save(folder / "model.h5")
    augmented = classifier(layers.RandomFlip())
    augmented.export(folder / "augmented", verbose=False)
    augmented.save(folder / "augmented.keras")
    frames = keras.Input((10, 4), name="frames")
    keras.Model(frames, layers.LSTM(8)(frames)).export(folder / "lstm_model", verbose=False)


def write_functions(folder):
    def save(name, function, dtype="float32", **shapes):
        module = tf.Module()
        specs = [tf.TensorSpec(shape, dtype, key) for key, shape in shapes.items()]
        module.__call__ = tf.function(function, input_signature=specs, autograph=False)
        tf.saved_model.save(module, folder / name, signatures={} if name == "unsigned" else module.__call__)

    def colours(image):
        return tf.reduce_mean(image, [1, 2])

    def detect_speech(audio, state):
        state = tf.tanh(audio @ values(64, 8) / 8 + state / 2)
        return {"speech": tf.sigmoid(state @ values(8, 1)), "next_state": state}

    def unsupported(x):
        return tf.linalg.det(x), tf.tanh(tf.cast(x, tf.float64))

    image, square = [None, 32, 32, 3], values(96, 96)
    pruned = square * (values(96, 96, seed=1) > 1)
    save("vad", detect_speech, audio=[1, 64], state=[1, 8])
    save("encoder", colours, image=image)
    save("decoder", lambda tokens: tf.gather(values(40, 8), tokens), "int32", tokens=[1, None])
    save("pruned_model", lambda image: tf.reshape(image, [-1, 96]) @ pruned, image=image)
    save("unsupported", unsupported, x=[3, 3])

    save("unsigned", colours, image=image)
    save("unranked", tf.nn.relu, image=None)
    save("any_height", lambda image: tf.math.cumprod(image, 1), image=[1, None, 32, 3])
    save("any_size", colours, image=[1, None, None, 3])
    save("determinant", lambda x: {"scores": colours(x), "volume": tf.linalg.det(x[:, 0, :3])}, image=image)
    save("argmax", lambda x: {"scores": colours(x), "class": tf.argmax(colours(x), 1)}, image=image)
    save("in_f64", tf.tanh, "float64", x=[3])
    save("in_f32", tf.tanh, x=[3])
    save("cancelling", lambda image: tf.reshape(image, [-1, 96]) @ square @ np.linalg.inv(square), image=image)
    save("sine", lambda image: tf.sin(colours(image)), image=image)
    save("bitwise", lambda x: tf.bitwise.bitwise_xor(x, x + 1), "int32", x=[8])
    save("dense", lambda x: x @ square, x=[1, 96])
    save("two_inputs", lambda tokens, mask: tokens - mask, tokens=[8], mask=[8])


def write_graphs(folder):
    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.float32, [None, 32, 32, 3], "image")
        features = tf.reduce_mean(tf.nn.conv2d(image, values(3, 3, 3, 8), 2, "SAME"), [1, 2])
        tf.nn.softmax(tf.matmul(features, values(8, 10), name="logits"))
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (folder / "graph.mlir").write_text(MLIR)


def write(folder):
    write_keras_models(folder)
    write_functions(folder)
    write_graphs(folder)
    tensorkiln("convert", folder / "my_model", "-o", folder / "model.tflite")
    (folder / "examples").symlink_to(ROOT / "examples")

    np.save(folder / "images.npy", IMAGES[:100])
    np.savez(folder / "samples.npz", image=IMAGES[:100])
    np.savez(folder / "test.npz", image=IMAGES[100:101])
    np.savez(folder / "chunks.npz", audio=values(64, 64))
    np.savez(folder / "digits.npz", image=np.abs(values(32, 28, 28, 1)))
    (folder / "input.bin").write_bytes(bytes(range(196)) * 4 * 3)
    (folder / "labels.txt").write_text("".join(f"class {at}\n" for at in range(10)))
