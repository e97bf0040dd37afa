"""Tails, infinities, NaNs, half precision, and integers at their limits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from graphs import check_graph, freeze
from harness import Converted, assert_all_close, call_by_position, run, values
from xla import check_on_xla

math, nn, raw = tf.math, tf.nn, tf.raw_ops
TINY = np.float32([1e-30, -1e-12, 1e-8, -1e-8, 1e-6, -1e-4, 0, 0.5])
LOGITS = np.concatenate([np.linspace(-20, 20, 801), [-80, -30, 30, 80]]).astype(np.float32)
PROBABILITIES = np.float32([1e-30, 1e-10, 1e-8, 1e-6, 0.01, 0.3, 0.5, 0.51, 0.9, 1 - 1e-6])
TAILS = {
    "log1p": (math.log1p, TINY, 1e-5),
    "softplus": (math.softplus, LOGITS, 7e-4),
    "log_sigmoid": (math.log_sigmoid, LOGITS, 7e-4),
    "inverse_of_softplus": (lambda x: 1 / (2 * math.softplus(x)), LOGITS, 2e-5),
    "ndtri": (math.ndtri, PROBABILITIES, 2e-5),
    "erfcinv": (math.erfcinv, PROBABILITIES, 2e-5),
}


@pytest.mark.parametrize("name", TAILS)
def test_tails_keep_their_digits(name, tmp_path):
    function, x, rtol = TAILS[name]
    check_graph(tmp_path, function, [x], rtol=rtol, atol=0)


def test_a_tail_that_a_layer_absorbs_costs_nothing(tmp_path):
    def ops(activation):
        return check_graph(tmp_path, lambda x: activation(x) @ values(4, 3), [5 * values(2, 4)]).ops.total() - 1

    assert ops(math.softplus) == 5
    assert ops(lambda x: x * tf.tanh(math.softplus(x))) == 7
    assert ops(lambda x: math.log1p(x * x)) == 3


EXTREMES = np.float32([[0, 4], [-1, 0], [np.inf, 1], [2, -np.inf], [np.nan, 3], [1, 2], [0, 0]])
SOURCES = {
    "quotient": lambda x: 1 / x,
    "scaled_quotient": lambda x: 1 / x * 1e-3 + 2,
    "shifted_input": lambda x: (x - 3) * 0.25,
    "difference_of_poles": lambda x: 1 / x[:, 0] - 2 / x[:, 1],
    "logarithm": lambda x: math.log(1 / x) * 0.5,
    "logarithm_of_an_input": math.log,
    "rsqrt": lambda x: math.rsqrt(abs(x)),
    "exp": lambda x: tf.exp(x * 100) * 0.5,
    "maximum": lambda x: tf.maximum(x, 0.5),
    "sum": lambda x: tf.reduce_sum(1 / x, 1),
    "greatest": lambda x: tf.reduce_max(-1 / x, 1),
    "branch": lambda x: tf.cond(x[0, 1] > 0, lambda: 1 / x * 0.5, lambda: x),
}


@pytest.mark.parametrize("name", SOURCES)
def test_infinities_and_nans_reach_a_test_for_them(name, tmp_path):
    for test in (math.is_finite, math.is_inf, math.is_nan):
        check_graph(tmp_path, lambda x, test=test: test(SOURCES[name](x)), [EXTREMES])


def test_a_returned_logarithm_keeps_infinities_and_nans(tmp_path):
    check_graph(tmp_path, math.log, [EXTREMES])


def test_a_returned_log1p_keeps_them_where_arithmetic_does_not_clamp(tmp_path):
    [with_xnnpack, _] = check_graph(tmp_path, math.log1p, [TINY]).interpreters()
    x = np.float32([np.inf, np.nan, -np.inf, -1, -2, 0, 1e-8, 3])
    [found] = call_by_position(with_xnnpack, [x])
    np.testing.assert_allclose(found, math.log1p(x), rtol=1e-5)


def test_a_logarithm_is_not_guarded_after_a_layer_or_for_integers(tmp_path):
    x = np.abs(values(8, 4)) + 1
    assert "SELECT_V2" not in check_graph(tmp_path, lambda x: math.log(x @ np.abs(values(4, 3))), [x]).ops
    path, flags, _ = freeze(tmp_path, math.log, [x], False)
    np.save(tmp_path / "samples.npy", x)
    assert "SELECT_V2" in Converted(path, *flags).ops
    quantized = Converted(path, *flags, "--quantize", "int8", "--calibration", tmp_path / "samples.npy")
    assert "SELECT_V2" not in quantized.ops


def test_the_greatest_float_of_a_mask_stays_finite(tmp_path):
    mask = np.float32([0, np.finfo(np.float32).min])
    check_graph(tmp_path, lambda x: math.is_finite(x + mask), [values(3, 2)])


@pytest.mark.parametrize("function", [lambda x: math.reduce_logsumexp(x * 2, 1), lambda x: math.is_nan(x / x[::-1])])
def test_a_test_that_clamping_does_not_fool_costs_nothing(function, tmp_path):
    assert "GREATER_EQUAL" not in check_graph(tmp_path, function, [values(3, 2)]).ops


HALVES = {
    "comparison": lambda h: [h == 0.1, h > 0.1],
    "arithmetic": lambda h: [h + 1 == h, tf.reshape(h * 3, [-1, 1]) <= 0.3],
    "overflow": lambda h: math.is_inf(h * h),
    "truncation": lambda h: tf.cast(h + 0.5, tf.int32),
    "widened": lambda h: tf.cast(h + 1, tf.float32),
    "argmax": lambda h: tf.argmax(h[:2]),
}


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
@pytest.mark.parametrize("name", HALVES)
def test_half_precision_rounds_where_that_decides(name, dtype, tmp_path):
    x = np.float32([0.1, 0.100001, 0.5, 0.4999, 300, 2048, 4097])
    check_graph(tmp_path, lambda x: HALVES[name](tf.cast(x, dtype)), [x], rtol=0, atol=0)


def test_a_network_in_half_precision_has_no_casts(tmp_path):
    def network(x):
        weights = values(4, 4).astype(np.float16)
        return tf.cast(nn.silu(tf.cast(x, tf.float16) * 0.5 @ weights) @ weights + 1, tf.float32)

    assert "CAST" not in check_graph(tmp_path, network, [values(2, 4)], atol=1e-2).ops


BOUNDED = {
    "end": lambda x, n: x[:n],
    "begin": lambda x, n: x[n:],
    "sum_of_32_bits": lambda x, n: x[: tf.cast(tf.cast(n, tf.int32), tf.int64) + (2**31 - 1)],
    "backwards": lambda x, n: raw.StridedSlice(input=x, begin=[n], end=[-n], strides=np.int64([-1])),
    "one_hot": lambda x, n: tf.one_hot(n, 5) * x,
    "in_top_k": lambda x, n: raw.InTopKV2(predictions=x[None], targets=[n], k=np.int64(5)),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_64_bit_bounds_do_not_wrap(name, tmp_path):
    x = values(5)
    bounds = np.int64([2, 2**32 + 1, -(2**32) + 1, 2**63 - 1])
    check_graph(tmp_path, lambda x, each: tf.concat([BOUNDED[name](x, n) for n in tf.unstack(each)], 0), [x, bounds])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_floor_division_at_the_limits(dtype, tmp_path):
    limits = np.iinfo(dtype)
    inputs = [dtype([limits.max, limits.min, 15, -15])]
    path, flags, expected = freeze(tmp_path, lambda x: [x // -7, x // 7, x % -7], inputs)
    check_on_xla(path, inputs, expected, *flags)


@pytest.mark.parametrize("low, high, bins", [(0, 1, 10), (-1, 2, 7), (-1, 1, 4), (0.1, 0.7, 60)])
@pytest.mark.parametrize("is_known", [True, False])
def test_values_beside_the_edges_of_bins(low, high, bins, is_known, tmp_path):
    edges = np.linspace(low, high, bins + 1).astype(np.float32)
    # The neighbours of 0 are subnormal, which kernels may flush.
    step = np.maximum(np.spacing(abs(edges)), np.float32(1e-9))
    x = np.concatenate([edges - step, edges, edges + step, np.float32([-np.inf, np.inf])])
    ends = np.float32([low, high])
    check_graph(tmp_path, lambda x, fed: tf.histogram_fixed_width(x, ends if is_known else fed, bins), [x, ends])


@pytest.mark.parametrize("depth", [64, 3000])
def test_a_product_of_bytes_is_exact_and_keeps_its_weights_small(depth, tmp_path):
    generator = np.random.default_rng(depth)
    x, weights = (generator.integers(-128, -100, shape, np.int8) for shape in [(2, 3, depth), (depth, 48)])
    converted = check_graph(tmp_path, lambda x: raw.BatchMatMulV3(x=x, y=weights, Tout=tf.int32), [x])
    assert converted.ops["FULLY_CONNECTED"] == -(-depth // 1024)
    assert len(converted.content) < weights.size + 6000


COMPLEX = {
    "squared_difference": lambda z: math.squared_difference(z, z[::-1] * 1j),
    "adjoint": lambda z: tf.matmul(z[None], z[None], adjoint_b=True),
    "computed_slice": lambda z: z[: tf.cast(math.real(z[0, 0]) > 0, tf.int32) + 1, ::2],
    "computed_padding": lambda z: tf.pad(z, [[tf.cast(math.real(z[0, 0]) > 0, tf.int32), 1], [0, 0]]),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_numbers(name, tmp_path):
    def function(x):
        z = COMPLEX[name](tf.complex(x, 2 * x[::-1]))
        return [math.real(z), math.imag(z)]

    path, flags, expected = freeze(tmp_path, function, [values(3, 4)])
    Converted(path, *flags).check_by_position([values(3, 4)], expected)
    assert_all_close(run(tmp_path, path, values(3, 4), flags=flags).values(), expected)


@pytest.mark.parametrize("overlap, sigma, shift", [(1.0, 0.5, 0), (1.0, 0.0, 0), (0.3, 0.2, -0.5)])
def test_suppression_of_equal_boxes(overlap, sigma, shift, tmp_path):
    def function(boxes, scores):
        return tf.image.non_max_suppression_with_scores(boxes, scores, 30, overlap, -0.3, sigma)

    boxes = np.tile(values(12, 4), (3, 1))
    check_graph(tmp_path, function, [boxes, abs(values(36)) + np.float32(shift)])


JAX_TESTS = {
    "is_finite": lambda x: jnp.isfinite(1 / x * 0.5),
    "is_inf": lambda x: jnp.isinf(jax.lax.rsqrt(abs(x))),
    "nan_to_num": lambda x: jnp.nan_to_num(1 / x, posinf=5.0, neginf=-5.0),
    "masked_softmax": lambda x: jnp.isnan(jax.nn.softmax(jnp.tanh(x[5:]) + np.float32([[0], [-np.inf]]))),
}


def exported(folder, function, x):
    path = folder / "model.mlirbc"
    path.write_bytes(jax.export.export(jax.jit(function))(x).mlir_module_serialized)
    converted = Converted(path)
    converted.check_by_position([x], [function(x)])
    return converted


@pytest.mark.parametrize("name", JAX_TESTS)
def test_they_reach_jaxs_tests_too(name, tmp_path):
    exported(tmp_path, JAX_TESTS[name], EXTREMES)


def test_jaxs_own_tests_correct_nothing(tmp_path):
    def network(x):
        return jax.nn.logsumexp(jax.nn.softplus(jax.nn.standardize(x / x[::-1] * 2)), 1)

    ops = exported(tmp_path, network, values(3, 4)).ops
    assert (ops["GREATER_EQUAL"], ops["NOT_EQUAL"]) == (0, 1)
