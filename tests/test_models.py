"""Whole networks from Keras 2 and 3, and what is fused in them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import check_graph, check_saved_model, save
from harness import ROOT, Converted, RefusedError, values
from networks import BOTH, check_layers, export_layers


@BOTH
def test_batch_norm_bias_padding_and_activation_are_fused(k, tmp_path):
    def build(layers, x):
        x = layers.Conv2D(8, 3, strides=2)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
        x = layers.ReLU(6)(layers.BatchNormalization()(x))
        x = layers.DepthwiseConv2D(3, depth_multiplier=2, use_bias=False)(layers.ZeroPadding2D(1)(x))
        x = layers.ReLU()(layers.BatchNormalization()(layers.Dropout(0.5)(x)))
        x = layers.Conv2DTranspose(4, 3, strides=2, padding="same")(x)
        x = layers.Dense(5)(layers.GlobalAveragePooling2D()(layers.BatchNormalization()(x)))
        return layers.BatchNormalization()(x)

    ops = check_layers(tmp_path, k, (12, 12, 3), build).ops
    assert not {"ADD", "SUB", "MUL", "RELU", "RELU6"} & set(ops)
    # Under a dynamic batch the transposed convolution becomes a plain one, which needs padding of its own.
    assert ops["PAD"] == ops["DEPTH_TO_SPACE"] == 1


@BOTH
def test_transformer_block(k, tmp_path):
    def build(layers, x):
        normal = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(2, 4)(normal, normal)
        return x + layers.Dense(8)(layers.Dense(16, activation="gelu")(layers.LayerNormalization(epsilon=1e-6)(x)))

    ops = check_layers(tmp_path, k, (5, 8), build).ops
    assert (ops["GELU"], ops["FULLY_CONNECTED"], ops["BATCH_MATMUL"]) == (1, 6, 2)


@BOTH
def test_attention_of_any_length(k, tmp_path):
    def build(layers, x):
        return layers.LayerNormalization()(layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))

    check_layers(tmp_path, k, (None, 8), build, [(1, 3, 8), (2, 7, 8)])


@BOTH
def test_images_of_any_size(k, tmp_path):
    def build(layers, x):
        skip = layers.SeparableConv2D(4, 3, padding="same", activation="swish")(x)
        x = layers.Conv2D(4, 3, padding="same", dilation_rate=2)(layers.MaxPooling2D()(skip))
        x = layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(x), layers.UpSampling2D()(x), skip])
        return layers.Conv2D(2, 1, activation="softmax")(x)

    check_layers(tmp_path, k, (None, None, 3), build, [(1, 8, 8, 3), (2, 12, 6, 3)])


@BOTH
def test_other_layers(k, tmp_path):
    def build(layers, x):
        x = layers.PReLU(shared_axes=[1, 2])(layers.Conv2D(8, 3, groups=2)(layers.Rescaling(0.5, -1)(x)))
        x = layers.GroupNormalization(2)(layers.Cropping2D(1)(layers.LeakyReLU()(x)))
        x = layers.Reshape((-1, 8))(layers.AveragePooling2D(2, 1)(x))
        x = layers.MaxPooling1D()(layers.Conv1D(6, 3, padding="causal", activation="hard_sigmoid")(x))
        return layers.Dense(3, activation="tanh")(layers.Flatten()(layers.Permute((2, 1))(x)))

    check_layers(tmp_path, k, (9, 9, 4), build)


def test_embedding_reads_rows_of_a_variable(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(values(10, 4))
    spec = tf.TensorSpec([None, 3], tf.int32, "ids")
    path = save(tmp_path, lambda ids: tf.nn.embedding_lookup(module.table, ids), [spec], module)
    assert check_saved_model(path, [{"ids": np.int32([[9, 0, 3], [1, 1, 2]])}]).ops == {"GATHER": 1}


@pytest.mark.parametrize(
    "op, function",
    [
        ("GELU", lambda x: x * 0.5 * (1 + tf.math.erf(x / np.sqrt(2)))),
        ("GELU", lambda x: 0.5 * x * tf.math.erfc(-x * 0.70710678)),
        ("GELU", lambda x: x * (0.5 + 0.5 * tf.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))),
        ("HARD_SWISH", lambda x: x * tf.nn.relu6(x + 3) * 0.16667),
        ("HARD_SWISH", lambda x: tf.clip_by_value(x / 6 + 0.5, 0, 1) * x),
        ("RELU6", lambda x: tf.minimum(tf.maximum(0.0, x), 6)),
        ("RELU_N1_TO_1", lambda x: tf.clip_by_value(x, -1, 1)),
    ],
)
def test_activations_are_recovered(op, function, tmp_path):
    assert check_graph(tmp_path, function, [values(4, 16) * 3]).ops == {op: 1}


def test_repeated_values_are_not_stored(tmp_path):
    def function(x):
        return [tf.tile(values(1, 256), [512, 1]) * x, tf.concat([tf.ones([512, 255]), x], 1)]

    assert len(check_graph(tmp_path, function, [values(512, 1)]).content) < 4000


def test_the_example_in_the_repository(tmp_path):
    (tmp_path / "model").symlink_to(ROOT / "examples/tiny_convnet")
    check_saved_model(tmp_path / "model", [{"image": values(2, 28, 28, 1)}])
    assert sum(Converted(tmp_path / "model").ops.values()) == 6


@BOTH
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_is_computed_in_full(k, policy, tmp_path):
    def build(layers, x):
        x = layers.BatchNormalization(dtype=policy)(layers.Conv2D(4, 3, activation="relu", dtype=policy)(x))
        return layers.Softmax(dtype="float32")(layers.Dense(3, dtype=policy)(x))

    path, x = export_layers(tmp_path, k, (6, 6, 3), build), values(2, 6, 6, 3)
    loaded = tf.saved_model.load(str(path))
    converted = Converted(path)
    converted.check_by_position([x], loaded.signatures["serving_default"](x=tf.constant(x)).values(), atol=1e-2)
    assert "CAST" not in converted.ops


def test_augmentation_left_in_training_mode_is_named(tmp_path):
    path = export_layers(tmp_path, keras, (4, 4, 3), lambda layers, x: layers.RandomFlip()(x, training=True))
    with pytest.raises(RefusedError, match="training=False"):
        Converted(path)
