"""Arguments and values for which PyTorch departs from the plain formula."""

import pytest
import torch
import torch.nn.functional as F
from programs import check, floats, newer_export

AUTO, NAN = torch.export.Dim.AUTO, torch.nan
FILTERS = {
    "nearest": {"mode": "nearest"},
    "nearest-exact": {"mode": "nearest-exact"},
    "linear": {"mode": "bilinear"},
    "cubic": {"mode": "bicubic"},
    "antialiased linear": {"mode": "bilinear", "antialias": True},
    "antialiased cubic": {"mode": "bicubic", "antialias": True},
}
# These round down to the same size or to twice the size, until an axis has 128 elements.
NEAR_WHOLE = (1 + 1 / 128, 2 + 1 / 128)


@pytest.mark.parametrize("size", [(7, 9), (64, 32), (65, 32), (130, 140)], ids=str)
@pytest.mark.parametrize("name", FILTERS)
def test_a_factor_that_rounds_to_a_whole_one(tmp_path, name, size):
    check(tmp_path, lambda x: F.interpolate(x, scale_factor=NEAR_WHOLE, **FILTERS[name]), [floats(1, 2, *size)])


@pytest.mark.parametrize("factors", [NEAR_WHOLE, (0.75, 1.5)], ids=str)
@pytest.mark.parametrize("name", FILTERS)
def test_a_factor_on_any_size(tmp_path, name, factors):
    calls = ([floats(1, 2, *size)] for size in [(130, 141), (7, 9), (64, 32), (65, 32)])
    shapes = [{2: AUTO, 3: AUTO}]
    check(tmp_path, lambda x: F.interpolate(x, scale_factor=factors, **FILTERS[name]), *calls, dynamic_shapes=shapes)


@pytest.mark.parametrize("factor", NEAR_WHOLE)
@pytest.mark.parametrize(
    ("mode", "size"), [("nearest", (9,)), ("nearest", (3, 4, 5)), ("linear", (9,)), ("trilinear", (3, 4, 5))], ids=str
)
def test_a_factor_on_signals_and_volumes(tmp_path, mode, size, factor):
    check(tmp_path, lambda x: F.interpolate(x, scale_factor=factor, mode=mode), [floats(1, 2, *size)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.median(),
        lambda x: tuple(x.median(1)),
        lambda x: tuple(x.median(0, keepdim=True)),
        pytest.param(lambda x: x.quantile(torch.tensor([0.25, 0.5]), 1), marks=newer_export),
        pytest.param(lambda x: x.quantile(0.1, interpolation="lower"), marks=newer_export),
        lambda x: tuple(x.kthvalue(2, 1)),
        lambda x: tuple(x.sort(dim=1, stable=True)),
        lambda x: tuple(x.sort(dim=1, descending=True, stable=True)),
    ],
)
def test_order_statistics_with_a_nan(tmp_path, function):
    x = torch.tensor([[1, NAN, 3, NAN, 0], [5, 2, 9, 4, 6], [NAN, 8, 7, -1, -2]])
    check(tmp_path, function, [x], [floats(3, 5)])


@pytest.mark.parametrize("bounds", [(0, 10**10, 10**9), (0, 3 << 32, 1 << 32), (5 * 10**9, 0, -(10**9))], ids=str)
def test_a_range_past_32_bits(tmp_path, bounds):
    check(tmp_path, lambda x: x + torch.arange(*bounds), [torch.tensor([1])])


def test_closeness_without_a_tolerance_is_equality(tmp_path):
    inputs = [torch.tensor([2**30, 5]), torch.tensor([2**30 + 1, 5])]
    check(tmp_path, lambda x, y: torch.isclose(x, y, rtol=0, atol=0), inputs)


@pytest.mark.parametrize("dim", [-3, -2, -1, 0, 2])
def test_the_axis_of_a_weight_norm(tmp_path, dim):
    v = floats(3, 4, 5)
    check(tmp_path, lambda v, g: torch._weight_norm(v, g, dim), [v, torch.norm_except_dim(v, 2, dim) + 1])


def test_distances_without_a_matrix_product(tmp_path):
    far_from_zero = floats(30, 4) + 1000
    check(tmp_path, lambda x: torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist"), [far_from_zero])


def test_a_scatter_of_nothing_lists_no_positions(tmp_path):
    check(tmp_path, lambda x: x.scatter(1, torch.zeros(2**31 - 1, 0, dtype=torch.int64), 1.0) * 2, [floats(2, 4)])
