"""Open and long axes: arithmetic on sizes for which 32 bits are too few, batches that broadcast, and resizes."""

import numpy as np
import pytest
from graphs import check, i64, parse
from harness import values as v

# Ten seconds of sound.
LONG = 441_000
NUMBERS = {"zero": i64(0), "one": i64(1), "two": i64(2), "new": i64(16_000), "old": i64(44_100)}

ARITHMETIC = {
    "resampled": "p = Mul(n, new) q = Div(p, old) y = Slice(x, zero, q)",
    "product as a bound": "p = Mul(n, new) y = Slice(x, one, p)",
    "square": "p = Mul(n, n) f = Cast<to = 1>(p) y = Mul(x, f)",
    "product of a list": "l = Concat<axis = 0>(n, n) p = ReduceProd(l) q = Mod(p, old) y = Slice(x, zero, q)",
    "greatest": "p = Mul(n, new) q = Min(p, n) y = Slice(x, one, q)",
    "doubled": "a0 = Mul(n, two) "
    + " ".join(f"a{at + 1} = Add(a{at}, a{at})" for at in range(13))
    + " f = Cast<to = 1>(a13) y = Mul(x, f)",
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_does_not_wrap(tmp_path, name):
    model = parse(f"(float[N] x) => (float[M] y) {{ n = Shape(x) {ARITHMETIC[name]} }}", **NUMBERS)
    check(tmp_path, model, [v(LONG)], [v(1000)])


@pytest.mark.parametrize(
    "nodes",
    [
        "q = Div(h, two) p = Mul(q, two) y = Slice(x, zero, p)",
        "p = Mul(h, w) s = Concat<axis = 0>(one, p) y = Reshape(x, s)",
    ],
)
def test_what_fits_is_computed_in_32_bits(tmp_path, nodes):
    sizes = "h = Shape<end = 1>(x) w = Shape<start = 1>(x)"
    model = parse(f"(float[H, W] x) => (float[A, B] y) {{ {sizes} {nodes} }}", **NUMBERS)
    assert "CAST" not in check(tmp_path, model, [v(5, 3)], [v(8, 7)]).ops


@pytest.mark.parametrize(
    ("start", "limits", "delta"), [(0, [5, -3, 0], 1), (2, [-3, 7], -1), (0, [5 * 10**9, -1, 2**32 + 1], 10**9)]
)
def test_a_range_with_a_computed_limit(tmp_path, start, limits, delta):
    graph = "(int64 limit) => (int64[N] y) { y = Range(start, limit, delta) }"
    model = parse(graph, start=np.int64(start), delta=np.int64(delta))
    check(tmp_path, model, *([np.int64(limit)] for limit in limits))


def test_a_range_up_to_a_size_is_not_clamped(tmp_path):
    graph = "(float[N] x) => (int64[N] y) { n = Size(x) y = Range(start, n, delta) }"
    assert "MAXIMUM" not in check(tmp_path, parse(graph, start=np.int64(0), delta=np.int64(1)), [v(5)]).ops


@pytest.mark.parametrize(
    ("node", "left", "right"),
    [
        ('Einsum<equation = "abi,abi->ab">', (4,), (4,)),
        ('Einsum<equation = "...i,...j->...ij">', (2, 4), (2, 5)),
        ('Einsum<equation = "abij,bajk->iabk">', (2, 4), (4, 2)),
        ("MatMul", (2, 4), (4, 2)),
        ("MatMul", (2, 2, 2, 4), (2, 2, 4, 2)),
    ],
)
def test_the_open_batches_of_a_product_broadcast(tmp_path, node, left, right):
    ours, theirs = (",".join(map(str, sizes)) for sizes in (left, right))
    model = parse(f"(float[A, B, {ours}] a, float[C, D, {theirs}] b) => (float[] y) {{ y = {node}(a, b) }}")
    batches = [((3, 1), (1, 3)), ((2, 2), (2, 2)), ((1, 1), (2, 3))]
    check(tmp_path, model, *([v(*first, *left), v(*second, *right, seed=1)] for first, second in batches))


def test_batches_that_are_equal_are_not_broadcast(tmp_path):
    model = parse('(float[B, T, 8] x) => (float[] y) { q = Relu(x) y = Einsum<equation = "bqd,bkd->bqk">(q, x) }')
    assert set(check(tmp_path, model, [v(2, 3, 8)]).ops) == {"RELU", "BATCH_MATMUL"}


@pytest.mark.parametrize(("length", "kernels"), [(2**19, 1), (2**19 + 1, 0)])
def test_a_resize_too_long_to_recognize_stays_a_gather(tmp_path, length, kernels):
    model = parse(f'(float[1,1,{length}] x) => (y) {{ y = Resize(x, "", "", sizes) }}', sizes=i64(1, 1, 2 * length))
    assert check(tmp_path, model, [v(1, 1, length)]).ops["RESIZE_NEAREST_NEIGHBOR"] == kernels
