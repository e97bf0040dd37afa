"""Files for an older runtime and for TFLite Micro, run on those."""

import contextlib
import re
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from crafted import Subgraph, empty_model, pack
from graphs import freeze, save
from harness import BINARY, Converted, RefusedError, assert_all_close, values
from op_cases import CASES, inputs_of
from quantized import decibels, quantize, samples_of
from runtimes import FailedError, Runtime, estimated_arena

nn = tf.nn


@pytest.fixture(scope="module")
def old():
    with Runtime("litert@2.14") as runtime:
        yield runtime


@pytest.fixture(scope="module")
def micro():
    with Runtime("micro@2026-10") as runtime:
        yield runtime


@pytest.fixture(scope="module")
def old_micro():
    with Runtime("micro") as runtime:
        yield runtime


def arena(converted):
    return estimated_arena(converted.summary)


def edges():
    special = np.float32([0, -0.0, 1, -1, 1e-20, -3e5, np.inf, -np.inf, np.nan])
    return [it.ravel() for it in np.meshgrid(special, special)]


WIDE = np.int32([[2**31 - 1, -(2**31), 16_777_217], [-16_777_217, 7, -7]])
SPECIAL = {
    "sign": (lambda x: tf.sign(x), [np.float32([-2, 0, 3, np.inf])]),
    "angles": (tf.atan2, edges()),
    "powers": (lambda x: [x**5, x**-3.0, tf.abs(x) ** 1.7, 3.0**x], [values(2, 5)]),
    "grouped": (lambda x: nn.conv2d(x, values(3, 3, 2, 6), 1, "SAME"), [values(1, 5, 5, 4)]),
    "transposed": (
        lambda x: nn.relu6(nn.conv2d_transpose(x, values(3, 3, 2, 4), [1, 10, 10, 2], 2) + values(2)),
        [values(1, 5, 5, 4)],
    ),
    "rows": (lambda x: nn.gelu(tf.einsum("abc,cd->abd", x, values(4, 3))), [values(2, 3, 4)]),
    "products": (lambda x, y: nn.softmax(x @ y), [values(2, 3, 4), values(2, 4, 5)]),
    "six_axes": (
        lambda x, y: [tf.transpose(x * y, [5, 3, 1, 4, 2, 0])[::-1], tf.maximum(x, tf.sin(x))],
        [values(2, 2, 3, 1, 2, 1), values(1, 1, 3, 3, 2, 2)],
    ),
    "sparse_windows": (lambda x: nn.conv2d(x, values(3, 3, 2, 4), 4, "SAME"), [values(1, 16, 8, 2)]),
    "nearest": (lambda x: [tf.image.resize(x, size, "nearest") for size in ([4, 3], [14, 5])], [values(1, 7, 5, 2)]),
    "many_axes": (lambda x: [tf.reduce_mean(x, [0, 2, 4]), tf.reduce_sum(x)], [values(2, 3, 2, 3, 4)]),
    "six_axes_summed": (lambda x: tf.reduce_sum(x, [1, 4]), [values(2, 3, 2, 2, 3, 2)]),
    "many_parts": (lambda x: tf.concat([x * float(at) for at in range(2, 25)], 1), [values(2, 2)]),
    "wide_integers": (lambda x, at: [tf.transpose(x), tf.gather(x, at, axis=1)], [WIDE, np.int32([2, 0, 1, 1])]),
    "quotients": (lambda x, y: [x // y, x % y, tf.where(x > y, x, y)], [WIDE, np.int32([[3], [-2]])]),
    "positions": (lambda x: tf.gather(x, tf.argmax(x, 1), axis=1), [values(2, 5)]),
    "loop": (lambda x: tf.while_loop(lambda y: tf.reduce_max(y) < 9, lambda y: [y + nn.gelu(x)], [x]), [values(2, 5)]),
}
SAMPLE = [*list(CASES)[::12], "any_and_all", "segment_max", "top_k"]
PROGRAMS = SPECIAL | {name: (CASES[name][0], inputs_of(CASES[name][1])) for name in SAMPLE}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_keep_their_results(name, tmp_path, old, micro, old_micro):
    function, inputs = PROGRAMS[name]
    path, flags, expected = freeze(tmp_path, function, inputs)
    for target, runtime in [("litert@1.15", old), ("litert@2.14", old), ("micro", old_micro), ("micro@2026-10", micro)]:
        try:
            converted = Converted(path, *flags, "--target", target)
        except RefusedError as refusal:
            assert name not in SPECIAL and target != "litert@2.14", refusal
            assert f"does not fit the target {target}" in str(refusal)
            continue
        size = arena(converted) if "micro" in target else 0
        assert_all_close(runtime.run(converted.path, inputs, size), expected)
        assert target != "litert@1.15" or re.search(r"for runtime 1\.(\d|1[0-5])\.", converted.summary)


def network(folder):
    first, depthwise, dense = values(3, 3, 3, 16) / 5, values(3, 3, 16, 1) / 3, values(16, 80) / 4

    def function(x):
        x = nn.relu(nn.conv2d(x, first, 1, "SAME"))
        x = nn.relu6(
            4 * nn.max_pool2d(x + nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME"), 2, 2, "VALID") - x[:, ::2, ::2]
        )
        x = nn.relu6(tf.concat([x[..., 8:], -x[..., :8]], -1))
        return tf.exp(tf.reduce_sum(x, [1, 2]) / 500) @ (dense * np.linspace(0.2, 2, 80, dtype=np.float32))

    samples = samples_of(1, 24, 24, 3, count=8)
    return save(folder, function, [tf.TensorSpec([None, 24, 24, 3], name="x")]), samples, function(samples[0])


@pytest.mark.parametrize(("mode", "least"), [("dynamic-int8", 30), ("int16x8", 35)])
def test_a_quantized_model_runs_on_an_older_runtime_only_if_it_is_the_target(mode, least, tmp_path, old):
    path, samples, wanted = network(tmp_path)
    calibration = {} if "dynamic" in mode else {"x": samples}
    # Without a target, the runtime refuses the file, or else misreads it.
    with contextlib.suppress(FailedError):
        assert decibels(old.run(quantize(path, mode, **calibration).path, [samples[0]]), [wanted]) < 10
    converted = quantize(path, mode, "--target", "litert@2.14", **calibration)
    assert decibels(old.run(converted.path, [samples[0]]), [wanted]) > least


@pytest.mark.parametrize(("mode", "least"), [(None, 100), ("int8", 25), ("int16x8", 35)])
def test_the_arena_suffices_and_is_not_much_too_large(mode, least, tmp_path, micro):
    path, samples, wanted = network(tmp_path)
    converted = quantize(path, mode, "--target", "micro", x=samples) if mode else Converted(path, "--target", "micro")
    assert "'x' has a batch of 1" in converted.summary
    assert decibels(micro.run(converted.path, [samples[0]], arena(converted)), [wanted]) > least
    with pytest.raises(FailedError):
        micro.run(converted.path, [samples[0]], arena(converted) * 97 // 100)


@pytest.mark.parametrize("depth", [1, 12])
def test_the_arena_is_close_where_records_outweigh_tensors(depth, tmp_path, micro, old_micro):
    def function(x):
        for layer in range(depth):
            x = nn.relu(x @ values(24, 24, seed=layer) / 4 + 1)
        return x

    path = save(tmp_path, function, [tf.TensorSpec([1, 24], name="x")])
    converted = quantize(path, "int8", "--target", "micro", "--io-type", "int8", x=samples_of(1, 24))
    # The target stands for both, and their records differ in size.
    least = max(runtime.least_arena(converted.path) for runtime in (micro, old_micro))
    assert 1 <= arena(converted) / least <= 1.1


def test_variables_without_a_rank_fit_micro(tmp_path, micro):
    module = tf.Module()
    module.total = tf.Variable(values(3, 4))
    path = save(tmp_path, lambda x: module.total.assign_add(x) * 2, [tf.TensorSpec([3, 4], name="x")], module)
    model = Converted(path).model
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        tensor.hasRank = False
    (tmp_path / "old.lite").write_bytes(pack(model))
    converted = Converted(tmp_path / "old.lite", "--target", "micro")
    x = values(3, 4, seed=1)
    assert_all_close(micro.run(converted.path, [x], arena(converted)), [(values(3, 4) + x) * 2])


@pytest.mark.parametrize("reach", [127, 200])
def test_a_uint8_model_moves_to_int8(reach, tmp_path, micro, old):
    def scaled(scale, zero_point):
        return {"quantization": schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])}

    random = np.random.default_rng(0)
    x, weights = random.integers(0, 256, (1, 6, 6, 8), np.uint8), random.integers(0, 100, (4, 3, 3, 8), np.uint8)
    weights[0, 0, 0, 0] = 50 + reach
    graph = Subgraph(empty_model())
    operands = [
        graph.input(x.shape, "uint8", **scaled(0.5, 120)),
        graph.constant(weights, **scaled(0.25, 50)),
        graph.constant(np.int32([-900, 0, 77, 5000]), **scaled(0.125, 0)),
    ]
    result = graph.tensor([1, 4, 4, 4], "uint8", **scaled(64, 131))
    graph.op("CONV_2D", operands, result, schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1))
    (tmp_path / "source.lite").write_bytes(pack(graph.returns(result)))
    converted = Converted(tmp_path / "source.lite", "--target", "micro")
    (found,), (wanted,) = micro.run(converted.path, [x]), old.run(tmp_path / "source.lite", [x])
    assert ("were rounded" in converted.summary) == (reach > 127) and found.dtype == np.uint8
    np.testing.assert_array_equal(found[..., 1:], wanted[..., 1:])
    np.testing.assert_allclose(found[..., 0].astype(int), wanted[..., 0], atol=2 * (reach > 127))


@pytest.mark.parametrize("mode", ["dynamic-int8", "weight-int8", "float16"])
def test_micro_refuses_small_weights_beside_floats(mode, tmp_path):
    with pytest.raises(RefusedError, match="use --quantize int8"):
        quantize(network(tmp_path)[0], mode, "--target", "micro")


def test_a_quantized_file_is_fitted(tmp_path, micro):
    def function(x):
        return nn.gelu(x @ values(6, 4))

    path, samples = save(tmp_path, function, [tf.TensorSpec([None, 6], name="x")]), samples_of(1, 6)
    source = quantize(path, "int8", x=samples).path.rename(tmp_path / "source.lite")
    with pytest.raises(FailedError):
        micro.run(source, [samples[0]], 1 << 16)
    converted = Converted(source, "--target", "micro")
    assert decibels(micro.run(converted.path, [samples[0]], arena(converted)), [function(samples[0])]) > 25


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("spread", [2, 300])
def test_a_dense_layer_keeps_each_channel_on_an_old_micro(mode, has_bias, spread, tmp_path, old_micro, micro):
    gains = np.geomspace(1, spread, 24, dtype=np.float32)

    def function(x):
        y = x @ (values(32, 24) * gains)
        return nn.relu(y + values(24) * gains if has_bias else y)

    path, samples = save(tmp_path, function, [tf.TensorSpec([1, 3, 32], name="x")]), samples_of(1, 3, 32)
    wanted = [function(samples[0])]
    newest = quantize(path, mode, "--target", "micro@2026-10", x=samples)
    assert "CONV_2D" not in newest.ops and decibels(micro.run(newest.path, [samples[0]]), wanted) > 28
    with contextlib.suppress(FailedError):
        assert decibels(old_micro.run(newest.path, [samples[0]]), wanted) < 20

    fitted_file = Converted(newest.path.rename(tmp_path / "quantized.lite"), "--target", "micro")
    assert decibels(old_micro.run(fitted_file.path, [samples[0]]), wanted) > 28
    converted = quantize(path, mode, "--target", "micro", x=samples)
    assert decibels(old_micro.run(converted.path, [samples[0]], arena(converted)), wanted) > 28
    assert ("CONV_2D" in converted.ops) == (spread > 8)


def test_an_input_of_bytes_reaches_micro(tmp_path, old_micro):
    def function(x):
        return [tf.cast(x, tf.float32) / 255, tf.cast(x, tf.int32) + 1]

    inputs = [np.uint8([0, 1, 128, 255])]
    path, flags, expected = freeze(tmp_path, function, inputs)
    assert_all_close(old_micro.run(Converted(path, *flags, "--target", "micro", "--verify").path, inputs), expected)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_of_16_by_8_bits_is_fitted(is_transposed, tmp_path, old, old_micro):
    def scaled(scales, axis=0):
        return {"quantization": schema.QuantizationParametersT(None, None, scales, [0] * len(scales), 0, None, axis)}

    x, weights, scales = values(2, 3, 5, dtype=np.int16), values(5, 4, dtype=np.int8), [0.5, 1, 2, 4]
    graph = Subgraph(empty_model())
    operands = [
        graph.input(x.shape, "int16", **scaled([1])),
        graph.constant(weights.T if is_transposed else weights, **scaled(scales, 1 - is_transposed)),
    ]
    result = graph.tensor([2, 3, 4], "int16", **scaled([0.5]))
    graph.op("BATCH_MATMUL", operands, result, schema.BatchMatMulOptionsT(adjY=is_transposed), 3)
    (tmp_path / "source.lite").write_bytes(pack(graph.returns(result)))
    for target, runtime in [("litert@2.14", old), ("micro", old_micro)]:
        with pytest.raises(FailedError):
            runtime.run(tmp_path / "source.lite", [x])
        (found,) = runtime.run(Converted(tmp_path / "source.lite", "--target", target).path, [x])
        np.testing.assert_array_equal(found, 2 * (x @ weights) * scales)


@pytest.mark.parametrize(("mode", "least"), [("int8", 30), ("int16x8", 55)])
@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_is_precise_on_targets_that_lack_it(mode, least, approximate, tmp_path, old, old_micro):
    path = save(tmp_path, lambda x: nn.gelu(x, approximate), [tf.TensorSpec([1, 256], name="x")])
    samples = 1.5 * samples_of(1, 256)
    for target, runtime in [("litert@2.8", old), ("micro", old_micro)]:
        converted = quantize(path, mode, "--target", target, x=samples)
        assert "GELU" not in converted.ops and "stays in floats" not in converted.summary
        assert decibels(runtime.run(converted.path, [samples[0]]), [nn.gelu(samples[0], approximate)]) > least


@pytest.mark.parametrize("target", ["micro@2025", "micro@25-04", "micro@2025-13", "micro@2019-01"])
def test_a_date_that_means_nothing_is_refused(target):
    done = subprocess.run([BINARY, "convert", "x", "-o", "y", "--target", target], capture_output=True, text=True)
    assert done.returncode == 2 and re.search(r"micro@2025-04|from 2024-05 on", done.stderr)


def test_branches_run_one_after_another(tmp_path, micro):
    def function(x):
        wide = [x @ values(8, 4096, seed=seed) for seed in range(4)]
        return [tf.reduce_max(it, 1) for it in wide]

    path, flags, expected = freeze(tmp_path, function, [values(1, 8)])
    converted = Converted(path, *flags, "--target", "micro", "--max-ram", "20k")
    assert_all_close(micro.run(converted.path, [values(1, 8)], 20 << 10), expected)


@pytest.mark.parametrize("compiler", [["cc", "-std=c11"], ["c++", "-x", "c++", "-std=c++11"]])
def test_the_array_compiles_to_the_file(compiler, tmp_path):
    path, flags, _ = freeze(tmp_path, tf.tanh, [values(3)])
    array = tmp_path / '3 "d" é-model.c'
    converted = Converted(path, *flags, "--c-array", array)
    (tmp_path / "main.c").write_text("""
        #include <stdint.h>
        #include <stdio.h>
        extern const unsigned char model_3_d_model_tflite[];
        extern const size_t model_3_d_model_tflite_len;
        int main(void) {
            fwrite(model_3_d_model_tflite, 1, model_3_d_model_tflite_len, stdout);
            return (uintptr_t)model_3_d_model_tflite % 16;
        }""")
    subprocess.run([*compiler, "-Wall", "-Werror", "-pedantic", "-c", array, "-o", tmp_path / "array.o"], check=True)
    subprocess.run(["cc", tmp_path / "main.c", tmp_path / "array.o", "-o", tmp_path / "main"], check=True)
    assert subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout == converted.content
