"""What `int8` does about the layers that 8 bits would ruin: equalizing, raising, and saying so."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, call_by_position, tensorkiln, values
from networks import export_layers
from quantized import TYPES, calibration, decibels, least_decibels, quantize, samples_of, tensors

X = tf.TensorSpec([1, 48], name="x")
SAMPLES, UNSEEN = samples_of(1, 48, count=128), samples_of(1, 48, count=32, seed=1)
ACTIVATIONS = {"relu": tf.nn.relu, "swish": tf.nn.silu, "hard_swish": lambda x: x * tf.nn.relu6(x + 3) / 6}


def dense(x, seed):
    return x @ (values(48, 48, seed=seed) / 7)


def fragile(x):
    """The layer `offset` gives small differences of large numbers, which no factor on its channels helps."""
    hidden = tf.nn.relu(dense(tf.nn.relu(dense(x, 0), name="first"), 1) + np.full(48, 150, "f"), name="offset")
    return dense(tf.nn.relu(dense(hidden - 150, 2)), 3)


def decibels_on_unseen(converted, function):
    return least_decibels(converted, [function(it).numpy() for it in UNSEEN], x=UNSEEN)


def input_types(converted):
    return [operands[0].type for name, operands in converted.operands() if name == "FULLY_CONNECTED"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("fragile"), fragile, [X])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_faint_channels_are_stretched_through_activations(activation, tmp_path):
    spread = np.float32([3, 0.03] * 24)

    def function(x):
        return ACTIVATIONS[activation](x @ (values(48, 48) / 7 * spread)) @ (values(48, 48, seed=1) / spread[:, None])

    converted = quantize(save(tmp_path, function, [X]), "int8", "--min-snr", "off", x=SAMPLES)
    assert decibels_on_unseen(converted, function) > 25
    assert len(tensors(converted, TYPES.FLOAT32)) == 2


def test_a_gate_does_not_share_its_short_range_with_another_reader(tmp_path):
    spread = np.float32([9, 0.1] * 24)

    def function(x):
        hidden = x @ (values(48, 48) / 7 * spread)
        faint = tf.nn.silu(hidden) @ (values(48, 48, seed=1) / spread[:, None])
        return faint + ACTIVATIONS["hard_swish"](hidden) @ (values(48, 48, seed=2) / 9)

    converted = quantize(save(tmp_path, function, [X]), "int8", "--min-snr", "off", x=SAMPLES)
    assert converted.ops["MUL"] == 3 and decibels_on_unseen(converted, function) > 30


@pytest.mark.parametrize("activation", ["swish", "hard_swish"])
def test_even_channels_get_no_multiplication(activation, tmp_path):
    path = save(tmp_path, lambda x: dense(ACTIVATIONS[activation](dense(x, 0)), 1), [X])
    assert quantize(path, "int8", x=SAMPLES).ops["MUL"] == (activation == "swish")


def test_a_rare_value_that_the_outputs_need_is_not_clipped(tmp_path):
    def function(x):
        return tf.reduce_max(x @ values(16, 16), [1, 2])

    samples = values(32, 1, 4096, 16)
    samples[:, 0, 0] *= 4 + np.arange(32)[:, None] / 8
    path = save(tmp_path, function, [tf.TensorSpec([1, 4096, 16], name="x")])
    converted = quantize(path, "int8", "--min-snr", "off", x=samples)
    assert least_decibels(converted, [function(it).numpy() for it in samples], x=samples) > 33


def test_in_16_bits_a_divisor_may_be_smaller_than_any_sample_had(tmp_path):
    def masked_mean(mask, x):
        return tf.reduce_sum(x * mask, 1) / tf.reduce_sum(mask, 1)

    def masks(lengths):
        return np.float32(np.arange(48) < lengths[:, None, None])

    path = save(tmp_path, masked_mean, [tf.TensorSpec([1, 48], name="mask"), X])
    converted = quantize(path, "int16x8", mask=masks(np.arange(128) % 32 + 16), x=SAMPLES + 3)
    short = masks(np.arange(32) % 4 + 6)
    wanted = [masked_mean(*it).numpy() for it in zip(short, UNSEEN + 3, strict=True)]
    assert least_decibels(converted, wanted, mask=short, x=UNSEEN + 3) > 35


def test_a_bias_cancels_the_drift_of_values_under_half_a_step(tmp_path):
    weights = np.abs(values(1, 1, 8, 8))

    def function(x):
        return tf.reduce_mean(tf.nn.conv2d(x, weights, 2, "SAME") - 1, [1, 2])[:, 0]

    samples = np.abs(values(32, 1, 16, 16, 8)) / 20
    samples[..., 0] = np.linspace(0, 3, 32)[np.arange(32) * 11 % 32, None, None, None]
    # The stride skips this pixel, so it widens only the range of the input.
    samples[:, 0, 1, 1] = 40
    path = save(tmp_path, function, [tf.TensorSpec([1, 16, 16, 8], name="x")])
    wanted = [function(it).numpy() for it in samples]
    many, few = (quantize(path, "int8", "--min-snr", "off", x=samples[:count]) for count in (32, 4))
    assert least_decibels(many, wanted, x=samples) > least_decibels(few, wanted, x=samples) + 3
    assert "with only 4 samples, these are off" in few.summary and "bias correction" in few.summary
    assert "these are off" not in many.summary


def test_int8_raises_what_it_must_and_keeps_weights_small(model):
    assert decibels_on_unseen(quantize(model, "int8", "--min-snr", "off", x=SAMPLES), fragile) < 15
    converted = quantize(model, "int8", x=SAMPLES)
    assert decibels_on_unseen(converted, fragile) > 20
    assert re.search(r"raised to dynamic-int8: .*offset", converted.summary)
    assert all(operands[1].type == TYPES.INT8 for name, operands in converted.operands() if name == "FULLY_CONNECTED")
    assert not tensors(converted, TYPES.INT16)
    assert re.search(r"quality +top-1 agreement \d+\.\d% and cosine 0\.99", converted.summary)


@pytest.mark.parametrize("flags", [["--integer-only"], ["--target", "micro"]])
def test_without_fast_floats_layers_get_16_bits(model, flags):
    converted = quantize(model, "int8", *flags, x=SAMPLES)
    assert decibels_on_unseen(converted, fragile) > 20
    assert input_types(converted)[1] == TYPES.INT16 and TYPES.INT8 in input_types(converted)
    assert len(tensors(converted, TYPES.FLOAT32)) == 2


def test_a_layer_that_a_recipe_names_is_not_raised(model):
    integers = {"num_bits": 8, "granularity": "CHANNELWISE"}
    config = {"weight_tensor_config": integers, "activation_tensor_config": integers | {"symmetric": False}}
    rule = {"regex": "first", "operation": "*", "algorithm_key": "MSE", "op_config": config}
    (model.parent / "rule.json").write_text(json.dumps([rule]))
    converted = quantize(model, "int8", "--recipe", model.parent / "rule.json", x=SAMPLES)
    assert input_types(converted)[:2] == [TYPES.INT8, TYPES.FLOAT32]


@pytest.mark.parametrize("flags", [[], ["--integer-only"]])
def test_saved_statistics_hold_the_raised_layers(model, flags, tmp_path):
    first = quantize(model, "int8", *flags, "--save-statistics", tmp_path / "saved.json", x=SAMPLES)
    assert quantize(model, "int8", *flags, "--statistics", tmp_path / "saved.json").content == first.content
    other = [] if flags else ["--integer-only"]
    assert "does not apply here" in quantize(model, "int8", *other, "--statistics", tmp_path / "saved.json").summary


def test_integer_only_evens_out_unlike_features_in_16_bits(tmp_path):
    sizes = np.float32([300, 1] * 24)
    path = save(tmp_path, lambda x: dense(tf.tanh(x / sizes), 0), [X])
    assert "stays in floats" in quantize(path, "int8", x=SAMPLES * sizes).summary
    converted = quantize(path, "int8", "--integer-only", x=SAMPLES * sizes)
    assert len(tensors(converted, TYPES.FLOAT32)) == 2
    assert least_decibels(converted, [dense(np.tanh(it), 0) for it in UNSEEN], x=UNSEEN * sizes) > 25


@pytest.mark.parametrize("keys", [577, 1500, 4096])
@pytest.mark.parametrize("masked", [False, True])
def test_integer_only_takes_attention_over_many_keys(keys, masked, tmp_path):
    mask = np.float32(np.arange(keys) >= 40) * -1e9

    def function(x):
        return tf.nn.softmax(x + mask if masked else x) * tf.constant(values(keys))

    # From rows that are nearly even to ones with a single peak.
    samples = samples_of(1, 4, keys) * np.float32([0.1, 1, 3, 8])[:, None]
    path = save(tmp_path, function, [tf.TensorSpec([1, 4, keys], name="x")])
    converted = quantize(path, "int8", "--integer-only", x=samples)
    assert len(tensors(converted, TYPES.FLOAT32)) == 2
    assert least_decibels(converted, [function(it).numpy() for it in samples], x=samples) > 20
    wide = quantize(path, "int16x8", x=samples)
    assert "SOFTMAX" not in wide.ops and len(tensors(wide, TYPES.FLOAT32)) == 2
    assert least_decibels(wide, [function(it).numpy() for it in samples], x=samples) > 45


@pytest.mark.parametrize("shape", [[1, 4, 512], [1, 4, 5000], [4, 1000]])
def test_other_softmaxes_are_not_spelled_out(shape, tmp_path):
    path = save(tmp_path, lambda x: tf.nn.softmax(x) * tf.constant(values(shape[-1])), [tf.TensorSpec(shape, name="x")])
    assert quantize(path, "int16x8", x=samples_of(*shape) * 3).ops["SOFTMAX"] == 1


@pytest.mark.parametrize("span", [800, 1500, 2500])
def test_integer_only_deepens_a_mask_for_great_scores(span, tmp_path):
    keep = samples_of(1, 8, seed=1) > -0.5
    keep[..., 0] = True
    # A mask of 1,024 would leave the hidden scores on top.
    scores = np.float32(np.where(keep, samples_of(1, 8), span))

    def function(x, keep):
        return tf.nn.softmax(x + tf.where(keep, 0.0, -np.inf))

    path = save(tmp_path, function, [tf.TensorSpec([1, 8], name="x"), tf.TensorSpec([1, 8], tf.bool, "keep")])
    if span > 2048:
        with pytest.raises(RefusedError, match="softmax stays in floats"):
            quantize(path, "int8", "--integer-only", x=scores, keep=keep)
        return
    converted = quantize(path, "int8", "--integer-only", x=scores, keep=keep)
    assert len(tensors(converted, TYPES.FLOAT32)) == 2
    assert least_decibels(converted, [function(scores, keep)], x=scores, keep=keep) > 25


def test_a_goal_out_of_reach_names_the_layers_in_the_way(model, tmp_path):
    copy = save(tmp_path, fragile, [X])
    with pytest.raises(RefusedError, match=r"(?s)90 dB is out of reach.*has [34]\d\.\d dB.*in the way: .*int16x8"):
        quantize(copy, "int8", "--integer-only", "--min-snr", "90", x=SAMPLES)
    assert not copy.with_suffix(".tflite").exists()


def test_faint_samples_at_the_start_do_not_mislead_the_search(tmp_path):
    path = save(tmp_path, lambda x: dense(tf.nn.relu(dense(x, 0)), 1), [X])
    samples = SAMPLES * np.float32([1e-6] * 8 + [1] * 120)[:, None, None]
    assert input_types(quantize(path, "int8", x=samples)) == [TYPES.INT8] * 2
    with pytest.raises(RefusedError, match=r"(?s)90 dB is out of reach.*has 4\d\.\d dB.*in the way: .*int16x8"):
        quantize(path, "int8", "--integer-only", "--min-snr", "90", x=samples)


def test_integer_only_refuses_an_op_without_an_integer_kernel(tmp_path):
    path = save(tmp_path, lambda x: tf.sin(dense(x, 0), name="wave") * x, [X])
    with pytest.raises(RefusedError, match=r'sin stays in floats \(.*\): "wave"'):
        quantize(path, "int8", "--integer-only", x=SAMPLES)
    with pytest.raises(AssertionError, match="--integer-only needs --quantize int8 or int16x8"):
        quantize(path, "dynamic-int8", "--integer-only")


def test_the_report_ranks_layers_by_their_harm(model):
    summary = quantize(model, "int8", "--min-snr", "off", "--report", x=SAMPLES).summary
    rows = re.findall(r"^\w+ +int8 +([\d.]+)% .* (\S+)$", summary, re.MULTILINE)
    shares = [float(share) for share, _ in rows]
    assert "offset" in rows[0][1] and shares[0] > 50
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(100, abs=1)


def test_a_mode_that_is_slow_on_a_cpu_says_so(tmp_path):
    weights = values(3, 3, 32, 32)
    path = save(tmp_path, lambda x: tf.nn.conv2d(x, weights, 1, "SAME"), [tf.TensorSpec([1, 16, 16, 32], name="x")])
    samples, remark = samples_of(1, 16, 16, 32), "slower than floats"
    assert remark in quantize(path, "int16x8", x=samples).summary
    assert remark not in quantize(path, "int8", x=samples).summary
    assert remark not in quantize(path, "int16x8", "--target", "micro", x=samples).summary


def test_only_a_recurrent_loop_gets_16_bits(tmp_path):
    keras.utils.set_random_seed(0)
    path = export_layers(tmp_path, keras, (7, 12), lambda layers, x: layers.Dense(4)(layers.LSTM(24)(x)))
    types = input_types(quantize(path, "int8", x=values(64, 7, 12)))
    assert types[0] == TYPES.INT8 and TYPES.INT16 in types

    def mapped(x):
        return tf.map_fn(lambda row: dense(row[None], 0)[0], x)

    (tmp_path / "map").mkdir()
    path = save(tmp_path / "map", mapped, [tf.TensorSpec([5, 48], name="x")])
    assert input_types(quantize(path, "int8", x=samples_of(5, 48))) == [TYPES.INT8]


def step(state, x):
    after = 0.9 * state + tf.tanh(dense(x, 0))
    return {"next": after, "y": dense(after, 1)}


@pytest.fixture(scope="module")
def streaming(tmp_path_factory):
    return save(tmp_path_factory.mktemp("stream"), step, [tf.TensorSpec([1, 48], name="state"), X])


def test_state_is_fed_back_during_calibration(streaming):
    converted = quantize(streaming, "int8", "--feedback", "next=state", x=SAMPLES)
    runner, exact, own = (
        converted.interpreters()[0].get_signature_runner(),
        np.zeros((1, 48), "f"),
        np.zeros((1, 48), "f"),
    )
    pairs = []
    for x in SAMPLES:
        wanted, found = step(exact, x), runner(state=own, x=x)
        exact, own = wanted["next"], found["next"]
        pairs.append((found["y"], wanted["y"].numpy()))
    found, wanted = np.array(pairs).swapaxes(0, 1)
    true = 10 * np.log10(np.square(wanted).sum() / np.square(found - wanted).sum())
    assert true > 25
    assert float(re.search(r"noise +([\d.]+)", converted.summary)[1]) == pytest.approx(true, abs=2)


def test_integer_state_comes_out_as_it_goes_in(streaming):
    converted = quantize(streaming, "int8", "--feedback", "next=state", "--io-type", "int8", x=SAMPLES)
    runner = converted.interpreters()[0].get_signature_runner()
    assert runner.get_output_details()["next"]["quantization"] == runner.get_input_details()["state"]["quantization"]


def test_state_that_is_always_zero_is_an_error(streaming):
    with pytest.raises(RefusedError, match=r'(?s)"state" is zero in every sample.*--feedback'):
        quantize(streaming, "int8", x=SAMPLES, state=0 * SAMPLES)
    with pytest.raises(RefusedError, match=r'(?s)no signature with an output "nxt".*"next"'):
        quantize(streaming, "int8", "--feedback", "nxt=state", x=SAMPLES)
    with pytest.raises(RefusedError, match="no samples"):
        quantize(streaming, "int8", "--feedback", "next=state", x=SAMPLES, state=SAMPLES[:0])
    with pytest.raises(RefusedError, match='names the input "state" twice'):
        quantize(streaming, "int8", "--feedback", "next=state", "--feedback", "y=state", x=SAMPLES)


def test_an_activation_of_a_file_is_fused_unless_others_read_its_operand(tmp_path):
    text = """func.func @main(%x: tensor<1x48xf32>) -> tensor<1x48xf32> {
      %six = arith.constant dense<6.0> : tensor<f32>
      %two = arith.constant dense<2.0> : tensor<f32>
      %sum = tfl.add %x, %x {fused_activation_function = "NONE"} : tensor<1x48xf32>
      %positive = "tfl.relu"(%sum) : (tensor<1x48xf32>) -> tensor<1x48xf32>
      %clamped = "tfl.minimum"(%positive, %six) : (tensor<1x48xf32>, tensor<f32>) -> tensor<1x48xf32>
      %y = "tfl.minimum"(%clamped, %two) : (tensor<1x48xf32>, tensor<f32>) -> tensor<1x48xf32>
      %product = tfl.mul %x, %x {fused_activation_function = "NONE"} : tensor<1x48xf32>
      %z = "tfl.relu6"(%product) : (tensor<1x48xf32>) -> tensor<1x48xf32>
      %both = tfl.add %z, %product {fused_activation_function = "NONE"} : tensor<1x48xf32>
      %all = tfl.add %y, %both {fused_activation_function = "NONE"} : tensor<1x48xf32>
      return %all : tensor<1x48xf32>
    }"""
    (tmp_path / "apart.mlir").write_text(text)
    tensorkiln("opt", tmp_path / "apart.mlir", "-o", tmp_path / "apart.tflite")
    (tmp_path / "apart.tflite").rename(tmp_path / "apart.in")
    converted = Converted(
        tmp_path / "apart.in", "--quantize", "int8", "--calibration", calibration(tmp_path, arr_0=SAMPLES)
    )
    # No activation stops at 2.
    assert [converted.ops[name] for name in ["RELU", "RELU6", "MINIMUM"]] == [0, 1, 1]
    wanted = np.clip(2 * SAMPLES, 0, 2) + np.minimum(SAMPLES**2, 6) + SAMPLES**2
    for interpreter in converted.interpreters():
        assert decibels([call_by_position(interpreter, [x]) for x in SAMPLES], wanted) > 25


@pytest.mark.parametrize("pooled", [True, False])
def test_padding_with_minus_infinity_takes_integers_only_before_a_max_pool(pooled, tmp_path):
    def function(x):
        padded = tf.pad(x - 3, [[0, 0], [1, 0], [1, 0], [0, 0]], constant_values=-np.inf)
        return tf.nn.max_pool2d(padded, 3, 2, "VALID") if pooled else tf.exp(padded)

    path, samples = save(tmp_path, function, [tf.TensorSpec([1, 8, 8, 4], name="x")]), samples_of(1, 8, 8, 4)
    converted = quantize(path, "int8", x=samples)
    assert ("stays in floats" not in converted.summary) == pooled
    assert least_decibels(converted, [function(it).numpy() for it in samples], x=samples) > 25
