"""Whole models in each mode, on LiteRT."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, run, tensorkiln, values
from networks import export_layers
from quantized import (
    INTEGER_MODES,
    TYPES,
    WEIGHT_MODES,
    decibels,
    least_decibels,
    operands,
    quantize,
    reference_kernels,
    results,
    tensors,
)

LEAST = {"float16": 55, "dynamic-int8": 30, "weight-int8": 33, "weight-int4": 10, "int8": 20, "int16x8": 33}


def convnet(layers, x):
    x = layers.Conv2D(48, 3, activation="relu6", bias_initializer="random_normal")(x)
    y = layers.DepthwiseConv2D(5, padding="same", activation="hard_swish")(x)
    x = x + y * layers.Conv2D(48, 1, activation="sigmoid")(layers.GlobalAvgPool2D(keepdims=True)(y))
    x = layers.Conv2DTranspose(8, 2, 2, activation="swish")(layers.MaxPooling2D()(x))
    x = layers.Concatenate()([layers.Conv2D(32, 3, groups=2)(x), layers.Conv2D(32, 3, activation="relu")(x)])
    return layers.Dense(10)(layers.Dense(64, activation="relu")(layers.Flatten()(x)))


def transformer(layers, x):
    y = layers.LayerNormalization(gamma_initializer="random_uniform", beta_initializer="random_normal")(x)
    x = x + layers.MultiHeadAttention(2, 16)(y, y, use_causal_mask=True)
    return layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, activation="gelu")(x)))


NETWORKS = {
    "convnet": (convnet, (8, 8, 3)),
    "transformer": (transformer, (6, 32)),
    "lstm": (lambda layers, x: layers.Dense(4)(layers.LSTM(24)(x)), (7, 12)),
    "gru": (lambda layers, x: layers.Bidirectional(layers.GRU(24, return_sequences=True))(x), (7, 16)),
}


def expected(path, key="serving_default", **samples):
    loaded = tf.saved_model.load(str(path))
    calls = (dict(zip(samples, map(tf.constant, it), strict=True)) for it in zip(*samples.values(), strict=True))
    return [it.numpy() for call in calls for _, it in sorted(loaded.signatures[key](**call).items())]


@pytest.fixture(scope="module", params=NETWORKS)
def model(request, tmp_path_factory):
    body, shape = NETWORKS[request.param]
    keras.utils.set_random_seed(0)
    path, unseen = export_layers(tmp_path_factory.mktemp("model"), keras, shape, body), values(8, 1, *shape, seed=1)
    return path, values(64, *shape), unseen, expected(path, x=unseen)


@pytest.mark.parametrize("mode", WEIGHT_MODES + INTEGER_MODES)
def test_each_mode_is_accurate_and_smaller(model, mode):
    path, samples, unseen, wanted = model
    floats, converted = Converted(path), quantize(path, mode, **({"x": samples} if mode in INTEGER_MODES else {}))
    assert least_decibels(converted, wanted, x=unseen) >= LEAST[mode]
    weights = [sum(len(it.data) for it in side.model.buffers if it.data is not None) for side in (converted, floats)]
    assert weights[0] < weights[1] * {"float16": 0.6, "weight-int4": 0.35}.get(mode, 0.45)
    if mode in INTEGER_MODES:
        assert len(tensors(converted, TYPES.FLOAT32)) == 2, converted.summary


@pytest.mark.parametrize("mode", ["int8", "dynamic-int8"])
def test_a_tflite_file_quantizes_as_its_source_does(model, mode, tmp_path):
    path, samples, unseen, wanted = model
    tensorkiln("convert", path, "-o", tmp_path / "float.in")
    converted = quantize(tmp_path / "float.in", mode, x=samples)
    assert least_decibels(converted, wanted, x=unseen) >= LEAST[mode]
    # Under a dynamic batch, only a file in floats has its transposed convolutions replaced.
    fixed = f"--input-shape=x=1,{','.join(map(str, samples.shape[1:]))}"
    tensorkiln("convert", path, "-o", tmp_path / "float.in", fixed)
    converted = quantize(tmp_path / "float.in", mode, x=samples)
    # A file in floats has the gains and offsets of its normalizations in its weights.
    direct = quantize(path, mode, fixed, x=samples).ops
    assert converted.ops <= direct
    assert (direct - converted.ops).keys() <= {"MUL", "ADD"}


@pytest.mark.parametrize("mode", WEIGHT_MODES + INTEGER_MODES)
def test_the_interpreter_follows_the_reference_kernels(model, mode, tmp_path):
    path, samples, unseen, wanted = model
    # The reference kernels take no blocks.
    converted = quantize(path, mode, *(["--block-size", 0] if mode == "weight-int4" else []), x=samples)
    theirs = results(reference_kernels(converted), x=unseen[:2])
    ours = [next(iter(run(tmp_path, converted.path, x=x).values())) for x in unseen[:2]]
    assert decibels(ours, theirs) > decibels(theirs, wanted[:2])


@pytest.mark.parametrize("io_type", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_inputs_and_outputs_in_integers(mode, io_type, tmp_path):
    weights, samples = values(6, 5), values(32, 6)
    path = save(tmp_path, lambda x: tf.nn.relu(x @ weights), [tf.TensorSpec([1, 6], name="x")])
    converted = quantize(path, mode, "--io-type", io_type, x=samples)
    assert not tensors(converted, TYPES.FLOAT32)
    for interpreter in converted.interpreters():
        (source,), (sink,) = interpreter.get_input_details(), interpreter.get_output_details()
        assert source["dtype"] == sink["dtype"] == np.dtype(io_type)
        (scale, zero), limits = source["quantization"], np.iinfo(io_type)
        stored = np.clip(np.round(samples[:, None] / scale) + zero, limits.min, limits.max).astype(io_type)
        found = (np.concatenate(results(interpreter, x=stored)).astype(float) - sink["quantization"][1]) * sink[
            "quantization"
        ][0]
        assert decibels([found], [np.maximum(samples @ weights, 0)]) > 33


def test_weights_and_biases_follow_the_rules_of_the_kernels(tmp_path):
    weights, bias = values(3, 3, 4, 6) * [1, 10, 0, 1e-9, 1, 1], np.float32([1, -2, 3, 4, 0, 1e-3])
    function = lambda x: tf.sigmoid(tf.nn.conv2d(x, weights.astype("f"), 1, "SAME") / 20 + bias)  # noqa: E731
    path, samples = save(tmp_path, function, [tf.TensorSpec([1, 5, 5, 4], name="x")]), values(16, 1, 5, 5, 4)
    converted = quantize(path, "int8", x=samples)
    source, filters, biases, _ = operands(converted, "CONV_2D")
    assert (filters.type, biases.type, len(filters.quantization.scale)) == (TYPES.INT8, TYPES.INT32, 6)
    assert not any(filters.quantization.zeroPoint)
    assert converted.model.buffers[filters.buffer].data.view(np.int8).min() >= -127
    np.testing.assert_allclose(biases.quantization.scale, source.quantization.scale * filters.quantization.scale, 1e-6)
    result = operands(converted, "LOGISTIC")[1].quantization
    assert (result.scale[0], result.zeroPoint[0]) == (1 / 256, -128)
    assert least_decibels(converted, expected(path, x=samples), x=samples) > 35


@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_constant_and_zero_tensors_get_valid_scales(mode, tmp_path):
    def function(x):
        dead = tf.nn.relu(x @ tf.zeros([4, 4]) - 1)
        return {"dead": dead @ values(4, 4) + x * 1e-20, "constant": dead + 7}

    path = save(tmp_path, function, [tf.TensorSpec([1, 4], name="x")])
    for samples in np.zeros((4, 1, 4), "f"), np.full((4, 1, 4), 3, "f"):
        # Signals as faint as 1e-20 round to nothing.
        converted = quantize(path, mode, "--min-snr", "off", x=samples)
        scales = [
            it.quantization.scale for graph in converted.model.subgraphs for it in graph.tensors if it.quantization
        ]
        assert all(np.all(np.isfinite(it) & (it > 0)) for it in scales)
        assert least_decibels(converted, expected(path, x=samples), x=samples) > 40


@pytest.mark.parametrize("size", [32, 64])
def test_blocks_beat_channels(size, tmp_path):
    spread = np.repeat([1, 1 / 30], 64).astype("f")
    table, weights = values(50, 128) * spread, values(128, 16, seed=1) / spread[:, None]
    path = save(
        tmp_path, lambda x: tf.nn.relu(tf.gather(table, x) @ weights), [tf.TensorSpec([None, None], tf.int32, "x")]
    )
    samples = np.arange(48, dtype=np.int32).reshape(4, 3, 4)
    wanted = expected(path, x=samples)
    by_channel = least_decibels(quantize(path, "weight-int4", "--block-size", 0), wanted, x=samples)
    converted = quantize(path, "weight-int4", "--block-size", size)
    assert least_decibels(converted, wanted, x=samples) > max(14, by_channel + 6)
    theirs = results(converted.interpreters()[1], x=samples[:1])
    assert decibels(run(tmp_path, converted.path, x=samples[0]).values(), theirs) > 45
    tensorkiln("opt", converted.path, "-o", tmp_path / "text.mlir")
    np.testing.assert_array_equal(results(Converted(tmp_path / "text.mlir").interpreters()[1], x=samples[:1]), theirs)


MASKS = {
    "factor": lambda scores, mask: scores + (1 - tf.cast(mask, tf.float32)) * -1e9,
    "least": lambda scores, mask: scores + (1 - tf.cast(mask, tf.float32)) * tf.float32.min,
    "subtracted": lambda scores, mask: scores - 1e4 * tf.cast(mask < 1, tf.float32),
    "selected": lambda scores, mask: tf.where(mask > 0, scores, -np.inf),
    "constant": lambda scores, mask: scores + np.float32([0, 0, 0, -np.inf, 0, -1e30]),
}


@pytest.mark.parametrize("mode", INTEGER_MODES)
@pytest.mark.parametrize("form", MASKS)
def test_attention_masks_leave_the_scores_their_range(form, mode, tmp_path):
    specs = [tf.TensorSpec([1, 6], tf.int32, "mask"), tf.TensorSpec([4, 6], name="x")]
    path = save(tmp_path, lambda mask, x: tf.nn.softmax(MASKS[form](x * x, mask)), specs)
    samples = {"mask": (np.arange(6) <= np.arange(16)[:, None, None] % 6).astype(np.int32), "x": values(16, 4, 6)}
    converted = quantize(path, mode, **samples)
    assert len(tensors(converted, TYPES.FLOAT32)) == 2, converted.summary
    assert least_decibels(converted, expected(path, **samples), **samples) > 30


def test_a_large_factor_that_is_no_mask_stays(tmp_path):
    path = save(tmp_path, lambda x: tf.nn.softmax(x * 2e4 + values(6)), [tf.TensorSpec([4, 6], name="x")])
    samples = values(16, 4, 6) / 1e4
    assert least_decibels(quantize(path, "int8", x=samples), expected(path, x=samples), x=samples) > 28


def test_joining_unlike_ranges_spares_the_finer(tmp_path):
    weights = values(8, 4)

    def function(x):
        scores = tf.sigmoid(x @ weights)
        joined = tf.concat([x @ values(8, 4, seed=1) * 300, scores], 1)
        return {"joined": joined, "scores": scores * 2}

    path, samples = save(tmp_path, function, [tf.TensorSpec([1, 8], name="x")]), values(32, 1, 8)
    wanted, found = expected(path, x=samples), results(quantize(path, "int8", x=samples).interpreters()[0], x=samples)
    assert (
        "too unlike for one scale; return them apart" in quantize(path, "int8", "--io-type", "int8", x=samples).summary
    )
    assert decibels(found[1::2], wanted[1::2]) > 35
    assert decibels([it[:, 4:] for it in found[::2]], [it[:, 4:] for it in wanted[::2]]) > 35


def test_equalizing_rescues_faint_channels_without_passing_a_clamp(tmp_path):
    spread = np.float32([1, 1 / 12] * 8)

    def function(x):
        hidden = tf.concat([tf.nn.relu6(x @ (values(8, 16) * spread)), x @ values(8, 4) * 2], 1)
        return hidden @ np.concatenate([values(16, 5) / spread[:, None], values(4, 5) / 9])

    path, samples = save(tmp_path, function, [tf.TensorSpec([1, 8], name="x")]), values(64, 1, 8)
    assert least_decibels(quantize(path, "int8", x=samples), expected(path, x=samples), x=samples) > 30


def test_an_op_that_stays_in_floats_is_named(tmp_path):
    path = save(tmp_path, lambda x: tf.sin(x + x, name="wave") * x, [tf.TensorSpec([4], name="x")])
    assert (
        'sin stays in floats (LiteRT has no such integer kernel): "wave"'
        in quantize(path, "int8", x=values(8, 4)).summary
    )


def test_sizes_that_pass_through_floats_stay_exact(tmp_path):
    def function(x):
        return tf.image.resize(x, tf.cast(tf.cast(tf.shape(x)[1:3], tf.float32) * 1.5, tf.int32))

    path = save(tmp_path, function, [tf.TensorSpec([1, None, None, 2], name="x")])
    converted, larger = quantize(path, "int8", x=values(8, 6, 6, 2)), values(1, 1, 10, 14, 2) / 2
    assert least_decibels(converted, expected(path, x=larger), x=larger) > 25


def test_the_fused_lstm(tmp_path):
    keras.utils.set_random_seed(0)
    path = export_layers(tmp_path, keras, (7, 24), lambda layers, x: layers.LSTM(48, return_sequences=True)(x))
    unseen = values(1, 1, 7, 24, seed=1)
    for mode in "int8", "dynamic-int8":
        converted = quantize(path, mode, "--rnn", "fused", "--input-shape", "x=1,7,24", x=values(64, 7, 24))
        assert operands(converted, "UNIDIRECTIONAL_SEQUENCE_LSTM")[1].type == TYPES.INT8
        assert len(tensors(converted, TYPES.FLOAT32)) == 6 or mode != "int8"
        assert least_decibels(converted, expected(path, x=unseen), x=unseen) > 30


@pytest.mark.parametrize("mode", ["int8", "dynamic-int8"])
def test_a_file_with_an_integer_lstm_is_quantized_again(mode, tmp_path):
    keras.utils.set_random_seed(0)
    path = export_layers(tmp_path, keras, (7, 24), lambda layers, x: layers.LSTM(48, return_sequences=True)(x))
    first = quantize(path, "int8", "--rnn", "fused", "--input-shape", "x=1,7,24", x=values(64, 7, 24))
    again = quantize(first.path.rename(tmp_path / "first.lite"), mode, x=values(64, 7, 24))
    unseen = values(1, 1, 7, 24, seed=1)
    assert least_decibels(again, expected(path, x=unseen), x=unseen) > 27


def test_signatures_share_weights_and_carry_state(tmp_path):
    module, weights = tf.Module(), tf.Variable(values(40, 40))
    module.weights, module.total = weights, tf.Variable(tf.zeros([1, 40]))
    add = tf.function(
        lambda x: module.total.assign_add(x @ weights) * 2, [tf.TensorSpec([1, 40], name="x")], autograph=False
    )
    project = tf.function(lambda y: y @ weights, [tf.TensorSpec([1, 40], name="y")], autograph=False)
    tf.saved_model.save(module, tmp_path / "model", signatures={"add": add, "project": project})
    x, y = np.abs(values(8, 1, 40)), values(5, 1, 40) * 50
    converted = quantize(tmp_path / "model", "int8", x=x, y=y)
    assert sum(it.data is not None and len(it.data) == 1600 for it in converted.model.buffers) == 1
    assert least_decibels(converted, expected(tmp_path / "model", "add", x=x), "add", x=x) > 28
    assert least_decibels(converted, expected(tmp_path / "model", "project", y=y), "project", y=y) > 33
    with pytest.raises(RefusedError, match='no samples for the signature "project"'):
        quantize(tmp_path / "model", "int8", x=x)


def test_a_branch_that_no_sample_takes_stays_in_floats(tmp_path):
    def function(x, flag):
        return tf.cond(flag, lambda: tf.tanh(x @ values(4, 4)), lambda: tf.tanh(x @ values(4, 4, seed=1) * 0.1))

    path = save(tmp_path, function, [tf.TensorSpec([1, 4], name="x"), tf.TensorSpec([], tf.bool, "flag")])
    x = values(16, 1, 4)
    converted = quantize(path, "int8", x=x, flag=np.ones(16, bool))
    assert "fully_connected stays in floats (no sample reaches it)" in converted.summary
    both = {"x": x, "flag": np.arange(16) % 2 == 0}
    assert least_decibels(converted, expected(path, **both), **both) > 28


@pytest.mark.parametrize("mode", ["weight-int4", "int16x8"])
def test_the_bias_makes_up_for_the_mean_error_of_the_weights(mode, tmp_path):
    path = save(tmp_path, lambda x: x @ values(300, 8) + values(8), [tf.TensorSpec([1, 300], name="x")])
    samples = 1 + values(32, 1, 300) / 50
    assert least_decibels(quantize(path, mode, x=samples), expected(path, x=samples), x=samples) > {"int16x8": 65}.get(
        mode, 45
    )


@pytest.mark.parametrize("mode", INTEGER_MODES)
def test_a_logarithm_of_loud_and_quiet_inputs(mode, tmp_path):
    def function(x):
        return tf.math.log(tf.square(tf.abs(tf.signal.rfft(x))) @ np.abs(values(9, 4)) + 1e-6) @ values(4, 4)

    path = save(tmp_path, function, [tf.TensorSpec([1, 16], name="x")])
    samples = values(16, 1, 16) * np.float32([1, 0.1] * 8)[:, None, None]
    converted = quantize(path, mode, x=samples)
    assert "log stays in floats (a logarithm needs" in converted.summary
    assert least_decibels(converted, expected(path, x=samples), x=samples) > {"int8": 22, "int16x8": 30}[mode]


def test_a_tensor_of_which_only_the_shape_is_read(tmp_path):
    path = save(tmp_path, lambda x: tf.fill(tf.shape(x * x), 3.0) + x, [tf.TensorSpec([None, None], name="x")])
    assert "stays in floats" not in quantize(path, "int8", x=values(4, 2, 3)).summary
