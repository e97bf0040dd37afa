"""Signatures that take a step of an optimizer: LiteRT must follow TensorFlow from step to step."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from graphs import save
from harness import Converted, RefusedError, assert_close, run, values

legacy = tf_keras.optimizers.legacy


def export(folder, network, optimizer, measure, inputs, labels):
    """Saves the signatures `train` and `infer`, and gives them as functions."""
    if hasattr(optimizer, "build"):
        optimizer.build(network.trainable_variables)

    @tf.function(input_signature=[inputs, labels], autograph=False)
    def train(x, y):
        with tf.GradientTape() as tape:
            loss = measure(y, network(x, training=True))
        variables = network.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return {"loss": loss}

    infer = tf.function(lambda x: {"y": network(x, training=False)}, input_signature=[inputs], autograph=False)
    module = tf.Module()
    module.held = list(train.get_concrete_function().variables)
    module.slots = optimizer.variables() if isinstance(optimizer, legacy.Optimizer) else []
    tf.saved_model.save(module, folder / "model", signatures={"train": train, "infer": infer})
    return train, infer


def follow(converted, train, infer, batches, rtol):
    """Trains on each of LiteRT's resolvers, and gives TensorFlow's losses."""
    x = batches[0][0]
    before = infer(x)["y"]
    losses = np.array([train(*batch)["loss"] for batch in batches])
    for interpreter in converted.interpreters():
        step, predict = map(interpreter.get_signature_runner, ["train", "infer"])
        assert_close(predict(x=x)["y"], before)
        found = np.array([step(x=inputs, y=labels)["loss"] for inputs, labels in batches])
        print(f"the greatest deviation of a loss is {np.abs(found / losses - 1).max():.1e}")
        np.testing.assert_allclose(found, losses, rtol=rtol)
        assert_close(predict(x=x)["y"], infer(x)["y"], atol=rtol)
    return losses


@pytest.mark.parametrize(("package", "batch"), [(keras, 16), (keras, None), (tf_keras, None)])
def test_convolutional_network_for_100_steps(package, batch, tmp_path):
    package.utils.set_random_seed(1)
    layers = package.layers
    # A bias before a batch norm has only rounding errors for a gradient, which Adam would follow.
    blocks = [
        [layers.Conv2D(channels, 3, padding="same", use_bias=False), layers.BatchNormalization(), layers.ReLU(), pool]
        for channels, pool in [(8, layers.MaxPooling2D()), (16, layers.AveragePooling2D(2))]
    ]
    network = package.Sequential(
        [package.Input((12, 12, 3)), *blocks[0], *blocks[1], layers.Flatten(), layers.Dense(4)]
    )
    measure = package.losses.SparseCategoricalCrossentropy(from_logits=True)
    specs = tf.TensorSpec((batch, 12, 12, 3)), tf.TensorSpec([batch], tf.int32)
    functions = export(tmp_path, network, package.optimizers.Adam(1e-3), measure, *specs)
    labels = np.random.default_rng(0).integers(0, 4, (100, 16), np.int32)
    images = values(100, 16, 12, 12, 3) + values(4, 12, 12, 3)[labels] / 2
    sizes = [batch or 16 - step % 3 for step in range(100)]
    batches = [(x[:size], y[:size]) for x, y, size in zip(images, labels, sizes, strict=True)]
    losses = follow(Converted(tmp_path / "model"), *functions, batches, rtol=0.01)
    assert losses[-10:].mean() < losses[:10].mean() * 0.6


OPTIMIZERS = {
    "sgd_nesterov": (keras, lambda: keras.optimizers.SGD(0.1, momentum=0.9, nesterov=True)),
    "adamw_clipped": (keras, lambda: keras.optimizers.AdamW(0.05, global_clipnorm=0.1)),
    "old_momentum": (tf_keras, lambda: tf_keras.optimizers.SGD(0.1, momentum=0.9)),
    "legacy_sgd": (tf_keras, lambda: legacy.SGD(0.1)),
    "legacy_momentum": (tf_keras, lambda: legacy.SGD(0.1, momentum=0.9)),
    "legacy_nesterov": (tf_keras, lambda: legacy.SGD(0.1, momentum=0.9, nesterov=True)),
    "legacy_adam": (tf_keras, lambda: legacy.Adam(0.05)),
    "legacy_amsgrad": (tf_keras, lambda: legacy.Adam(0.05, beta_2=0.5, amsgrad=True)),
    "legacy_adagrad": (tf_keras, lambda: legacy.Adagrad(0.1)),
    "legacy_rmsprop": (tf_keras, lambda: legacy.RMSprop(0.01, momentum=0.5)),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_on_dense_and_sparse_gradients(name, tmp_path):
    package, optimizer = OPTIMIZERS[name]
    package.utils.set_random_seed(1)
    layers = package.layers
    # The dropout of Keras 3 is seeded, so LiteRT drops the same elements.
    hidden = [layers.Embedding(30, 4), layers.Flatten(), layers.Dropout(0.3 if package is keras else 0.0)]
    network = package.Sequential([package.Input((5,), dtype="int32"), *hidden, layers.Dense(2)])
    specs = tf.TensorSpec((None, 5), tf.int32), tf.TensorSpec((None, 2))
    functions = export(tmp_path, network, optimizer(), package.losses.MeanSquaredError(), *specs)
    tokens = np.random.default_rng(0).integers(0, 30, (6, 4, 5), np.int32)
    batches = [(x[:size], y[:size]) for x, y, size in zip(tokens, values(6, 4, 2), [4, 1, 3] * 2, strict=True)]
    first = run(tmp_path, tmp_path / "model", x=batches[0][0], y=batches[0][1], flags=["--signature", "train"])
    losses = follow(Converted(tmp_path / "model", "--verify"), *functions, batches, rtol=1e-4)
    assert_close(first["loss"], losses[0])


def with_variables(folder, function, *shapes):
    """Saves `function` of an input and of variables that have these shapes."""
    module = tf.Module()
    module.held = [tf.Variable(np.abs(values(*shape, seed=at))) for at, shape in enumerate(shapes)]
    return save(folder, lambda x: {"y": function(x, *module.held)}, [tf.TensorSpec((4, 4))], module), module


@pytest.mark.parametrize("use_nesterov", [False, True])
def test_steps_that_keras_does_not_take(use_nesterov, tmp_path):
    def step(x, var, a, b):
        rows, _ = tf.unique(tf.argmax(x, 1))
        shared = {"var": var.handle, "lr": 0.1, "use_nesterov": use_nesterov}
        tf.raw_ops.ResourceApplyMomentum(accum=a.handle, grad=x, momentum=0.9, **shared)
        tf.raw_ops.ResourceSparseApplyMomentum(
            accum=a.handle, grad=tf.gather(x, rows), indices=rows, momentum=0.5, **shared
        )
        decays = {"beta1": 0.8, "beta2": 0.7, "beta1_power": 0.6, "beta2_power": 0.5}
        tf.raw_ops.ResourceApplyAdam(m=a.handle, v=b.handle, grad=x, epsilon=0.01, **decays, **shared)
        return tf.stack([var, a, b])

    path, module = with_variables(tmp_path, step, *[(4, 4)] * 3)
    Converted(path).check_signature([({"x": x}, module.serve(x)) for x in values(3, 4, 4)])


def test_sparse_step_with_rows_that_may_repeat_is_refused(tmp_path):
    def step(x, var, accum):
        handles = {"var": var.handle, "accum": accum.handle}
        tf.raw_ops.ResourceSparseApplyMomentum(lr=0.1, grad=x, indices=tf.argmax(x, 1), momentum=0.5, **handles)
        return var.read_value()

    with pytest.raises(RefusedError, match=r"may repeat.*tf\.unique"):
        Converted(with_variables(tmp_path, step, (4, 4), (4, 4))[0])


def use_after_write(x, var, other):
    old = var.read_value()
    var.assign(x * 2)
    return old * tf.tanh(x)


def swap(x, var, other):
    first, second = var.read_value(), other.read_value()
    var.assign(second)
    other.assign(first + x)
    return x + other


def use_across_partitions(x, var, other):
    old = var.read_value()
    var.assign_sub(x)
    other.assign(tf.cumsum(other, 1) / 4 + var)
    return tf.cumsum(x) @ old + other


@pytest.mark.parametrize("function", [use_after_write, swap, use_across_partitions])
def test_reads_and_writes_keep_their_order(function, tmp_path):
    path, module = with_variables(tmp_path, function, (4, 4), (4, 4))
    Converted(path).check_signature([({"x": x}, module.serve(x)) for x in values(3, 4, 4)])


def write_file(x, var):
    tf.raw_ops.Save(filename="weights", tensor_names=["w"], data=[var.read_value()])
    return x


def read_file(x, var):
    return x + var.assign(tf.raw_ops.Restore(file_pattern="weights", tensor_name="w", dt=tf.float32))


@pytest.mark.parametrize("function", [write_file, read_file])
def test_checkpoint_files_are_refused(function, tmp_path):
    with pytest.raises(RefusedError, match="have one signature return the variables"):
        Converted(with_variables(tmp_path, function, (4, 4))[0])


def train_bias(x, var):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.tanh(x + var))
    return var.assign_sub(0.1 * tape.gradient(loss, var))


def train_by_hand(x, var):
    return var.assign_sub(0.1 * tf.matmul(x, x @ var - 1, transpose_a=True))


@pytest.mark.parametrize("function", [train_bias, train_by_hand])
def test_training_is_not_quantized(function, tmp_path):
    path, _ = with_variables(tmp_path, function, (4, 4))
    np.savez(tmp_path / "samples.npz", x=values(8, 4, 4))
    for source in path, Converted(path).path.rename(tmp_path / "float.bin"):
        with pytest.raises(RefusedError, match=r"trains a variable.*leave out --quantize"):
            Converted(source, "--quantize", "int8", "--calibration", tmp_path / "samples.npz")


def keep_state(x, var):
    return var.assign_add(tf.tanh(x + var @ values(4, 4)))


def attend_linearly(x, var):
    y = x @ var
    var.assign_add(tf.matmul(x, x, transpose_a=True))
    return y


@pytest.mark.parametrize("function", [keep_state, attend_linearly])
def test_state_is_not_taken_for_training(function, tmp_path):
    path, module = with_variables(tmp_path, function, (4, 4))
    calls = [({"x": x}, module.serve(x)) for x in values(3, 4, 4)]
    Converted(path, "--quantize", "float16").check_signature(calls, atol=0.01)
