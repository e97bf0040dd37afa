"""Attention in each of its forms, and the other ops of ONNX Runtime's optimized transformers."""

from itertools import product

import numpy as np
import pytest
from graphs import Stored as S
from graphs import check, f32, i64, node, on_onnx_runtime, parse, save
from harness import values as v

X, SKIP, GAIN, SHIFT = v(2, 5, 12), v(2, 5, 12, seed=1), S(v(12)), S(v(12, seed=1))
KEEP = np.int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
COS, SIN = S(np.cos(v(16, 8))), S(np.sin(v(16, 8)))


def microsoft(op, *operands, **settings):
    return node(f"com.microsoft.{op}", *operands, **settings)


def attention():
    weights = (X, S(v(12, 36) / 3), S(v(36)))
    for mask in (None, np.int32([3, 5]), np.int32([4, 5, 1, 2]), KEEP, v(2, 5, 5, dtype=np.int32).clip(0, 1)):
        yield microsoft("Attention", *weights, mask, num_heads=3)
    yield microsoft("Attention", *weights, KEEP, None, v(1, 3, 5, 5), num_heads=3, scale=0.3, mask_filter_value=-2.0)
    yield microsoft("Attention", *weights, None, v(2, 2, 3, 4, 4), outputs=2, num_heads=3, unidirectional=1)
    yield microsoft("Attention", X, S(v(12, 24) / 3), S(v(24)), num_heads=2, qkv_hidden_sizes=[10, 10, 4])
    key, value = v(2, 7, 12), v(2, 7, 6)
    yield microsoft("MultiHeadAttention", X, key, value, S(v(30)), np.int32([7, 2]), num_heads=3)
    yield microsoft("MultiHeadAttention", X, v(2, 3, 7, 4), v(2, 3, 7, 4, seed=1), S(v(36)), num_heads=3)
    past = (v(2, 3, 4, 4), v(2, 3, 4, 4, seed=1))
    yield microsoft(
        "MultiHeadAttention", X, SKIP, X, None, None, v(2, 1, 5, 9), *past, outputs=3, num_heads=3, unidirectional=1
    )
    yield node("Attention", X, v(2, 7, 4), v(2, 7, 6), v(5, 7) > -1, opset=23, q_num_heads=6, kv_num_heads=2)
    yield node("Attention", X, SKIP, X, None, *past, opset=23, outputs=3, q_num_heads=3, kv_num_heads=3, is_causal=1)
    yield node("Attention", X, SKIP, X, opset=23, q_num_heads=3, kv_num_heads=3, is_causal=1, softcap=2.0)


def grouped_attention():
    for (added, held, lengths), settings in product(
        [(5, 0, [5, 5]), (1, 6, [7, 4]), (1, 9, [3, 6])],
        [{}, {"local_window_size": 3, "softcap": 1.5}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1}],
    ):
        new = (v(2, added, 64), v(2, added, 32), v(2, added, 32, seed=1))
        past = (v(2, 2, held, 16), v(2, 2, held, 16, seed=1)) if held else (None, None)
        places = (np.int32(lengths) - 1, np.int32(max(lengths)))
        caches = (COS, SIN) if "do_rotary" in settings else ()
        yield microsoft(
            "GroupQueryAttention", *new, *past, *places, *caches, outputs=3, num_heads=4, kv_num_heads=2, **settings
        )
    packed = (v(1, 3, 128), None, None, v(1, 2, 4, 16), v(1, 2, 4, 16, seed=1), np.int32([6]), np.int32(7), COS, SIN)
    yield microsoft("GroupQueryAttention", *packed, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1)


def layers():
    positions = np.arange(10).reshape(2, 5)
    yield microsoft("RotaryEmbedding", v(2, 5, 32), positions, COS, SIN)
    yield microsoft("RotaryEmbedding", v(2, 3, 5, 16), i64(4), COS, SIN, interleaved=1)
    yield microsoft("RotaryEmbedding", v(2, 5, 48), positions, COS, SIN, num_heads=2, rotary_embedding_dim=16)
    yield microsoft("SkipLayerNormalization", X, SKIP, GAIN, SHIFT, S(v(12, seed=2)))
    yield microsoft("SkipSimplifiedLayerNormalization", X, SKIP[:1], GAIN, SHIFT, epsilon=0.1)
    yield node("SimplifiedLayerNormalization", X, GAIN, opset=17, epsilon=0.1)
    ids, tables = np.int32(positions), (S(v(10, 12)), S(v(8, 12)))
    yield microsoft(
        "EmbedLayerNormalization",
        ids,
        KEEP,
        *tables,
        S(v(2, 12)),
        GAIN,
        SHIFT,
        np.sort(KEEP)[:, ::-1].copy(),
        outputs=3,
    )
    yield microsoft("EmbedLayerNormalization", ids, None, *tables, None, GAIN, SHIFT, None, ids % 7, outputs=2)
    yield microsoft("Gelu", X)
    yield microsoft("BiasGelu", X, SHIFT)
    yield microsoft("FastGelu", X, SHIFT)
    yield microsoft("QuickGelu", X)
    yield microsoft("FusedMatMul", X, v(2, 3, 12), transB=1, alpha=0.25)
    yield microsoft("FusedMatMul", X, v(5, 2, 3), transA=1, transBatchB=1)
    yield microsoft("FusedGemm", X[0], S(v(12, 3)), S(v(3)), activation="LeakyRelu", activation_alpha=0.3)
    yield microsoft(
        "FusedConv",
        v(2, 3, 5, 5),
        S(v(4, 3, 3, 3)),
        S(v(4)),
        v(2, 4, 3, 3),
        activation="Clip",
        activation_params=[0.0, 2.0],
    )


CASES = [*attention(), *grouped_attention(), *layers()]


@pytest.mark.parametrize("axes", [(), (0, 1)], ids=["fixed", "open"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_op(tmp_path, case, axes):
    is_token_wise = case.inputs[0].ndim < 4 and all(it.ndim < 4 or it.shape[1] != 1 for it in case.inputs)
    check(tmp_path, case.model(axes if is_token_wise else axes[:1]), case.inputs)


def test_the_ops_that_only_accelerators_run(tmp_path):
    fused = """(float[2,3,3,8] x, float[2,8] skip) => (y, sum, gated) {
        y, sum = com.microsoft.SkipGroupNorm<groups = 2, activation = 1>(x, gain, shift, skip, shift)
        gated = com.microsoft.BiasSplitGelu(x, shift)
    }"""
    spelled = """(float[2,3,3,8] x, float[2,8] skip) => (y, sum, gated) {
        axes = Constant<value_ints = [1, 2]>()
        spread = Unsqueeze(skip, axes)
        sum = Sum(x, spread, shift)
        first = Transpose<perm = [0, 3, 1, 2]>(sum)
        normalized = GroupNormalization<num_groups = 2>(first, gain, shift)
        last = Transpose<perm = [0, 2, 3, 1]>(normalized)
        y = com.microsoft.QuickGelu<alpha = 1.0>(last)
        shifted = Add(x, shift)
        value, gate = Split<axis = 3, num_outputs = 2>(shifted)
        activated = Gelu(gate)
        gated = Mul(value, activated)
    }"""
    weights = {"gain": v(8), "shift": v(8, seed=1)}
    twin = save(tmp_path, parse(spelled, **weights), "twin.onnx")
    check(tmp_path, parse(fused, **weights), [v(2, 3, 3, 8), v(2, 8)], oracle=lambda _, *xs: on_onnx_runtime(twin, *xs))


SPELLED_OUT = """(float[B,2,L,4] q, float[B,2,4,L] k, float[B,2,L,4] value, bool[B,1,L,L] keep) => (y) {
    mask = Where(keep, zero, hidden)
    scaled = Mul(q, root)
    turned = Mul(k, root)
    scores = MatMul(scaled, turned)
    logits = Add(scores, mask)
    weights = Softmax(logits)
    is_nan = IsNaN(weights)
    guarded = Where(is_nan, filler, weights)
    y = MatMul(guarded, value)
}"""


@pytest.mark.parametrize(("hidden", "filler", "stays"), [(-np.inf, 0, False), (-1e30, 0, False), (-np.inf, 1, True)])
def test_a_guard_against_hidden_rows_goes_only_if_it_gives_zeros(tmp_path, hidden, filler, stays):
    numbers = {"zero": 0, "hidden": hidden, "root": 0.7, "filler": filler}
    model = parse(SPELLED_OUT, **{name: f32(number)[0] for name, number in numbers.items()})
    keep = v(2, 1, 3, 3, dtype=np.bool_)
    keep[1, 0, 2] = False
    converted = check(tmp_path, model, [v(2, 2, 3, 4), v(2, 2, 4, 3), v(2, 2, 3, 4, seed=1), keep])
    # One makes the mask, and one may clear the rows of the result.
    assert (converted.ops["SELECT_V2"] > 2) == stays
