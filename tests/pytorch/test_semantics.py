"""What PyTorch means by a program: writes through views, type promotion, control flow and state."""

import pytest
import torch
from programs import Function, check, floats
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch._higher_order_ops.map import map as map_rows

both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["saved", "decomposed"])


def through_a_slice(x):
    y = x.clone()
    y[1:3, ::2] += 1
    y[0] = y[-1] * 2
    return y


def through_a_chain_of_views(x):
    y = x + 1
    row = y.t().unsqueeze(0)[0, 2]
    before = row * 1
    y.view(-1)[::5].mul_(3)
    row.sub_(1)
    return y, row, before


def through_pieces(x):
    y = x * 2
    left, right = y.chunk(2, dim=1)
    left.copy_(right.flip(0))
    y.unbind(0)[1].zero_()
    y.diagonal().fill_(7)
    return y, right


def not_through_a_copy(x):
    y = x * 2
    y.t().reshape(-1).add_(1)
    y.t().contiguous().add_(2)
    y[[0, 2]].add_(4)
    y.reshape(-1).add_(8)
    y.contiguous().add_(16)
    y.to(torch.float32).add_(32)
    return y


def by_masks_and_indices(x):
    y = x.clone()
    y[y > 0.5] = -1
    y[torch.tensor([0, 2]), torch.tensor([1, -1])] += 5
    y.masked_fill_(x < -1, 9).clamp_(max=8)
    return y.index_add_(0, torch.tensor([1, 1]), x[:2])


def into_out(x):
    y = torch.zeros(4, 6)
    torch.add(x[0], x[1], out=y[2])
    return y.transpose_(0, 1).unsqueeze_(0)


@both_forms
@pytest.mark.parametrize(
    "function",
    [through_a_slice, through_a_chain_of_views, through_pieces, not_through_a_copy, by_masks_and_indices, into_out],
)
def test_writes(tmp_path, function, decomposed):
    check(tmp_path, function, [floats(4, 6)], decomposed=decomposed)


def test_a_write_to_an_input_is_noted(tmp_path):
    converted = check(tmp_path, lambda x: x.add_(1) * 2, [floats(3)])
    assert "changes its input 'xs_0' in place" in converted.summary


@both_forms
def test_type_promotion(tmp_path, decomposed):
    def mixed(x, long, short, flag):
        of_floats = long / 2, long * 0.5, x + long, short.sqrt(), flag * 1.5, torch.where(flag, long, x)
        of_integers = short + long, short + long[0], short * 3, flag + 1, flag.sum(), long // -2, long % -3
        return of_floats, of_integers, flag + flag, long > 0.5, torch.cat([short, long]), short.cumsum(0)

    inputs = [floats(3), torch.tensor([7, -9, 2**40]), torch.tensor([1, 4, 9], dtype=torch.int32), floats(3) > 0]
    check(tmp_path, mixed, inputs, decomposed=decomposed)


def test_cond(tmp_path):
    def branches(layer, x):
        return torch.cond(x.sum() > 0, lambda x: (layer(x), x.sin()), lambda x: (x * 2, x.cos()), (x,))

    converted = check(tmp_path, Function(branches, nn.Linear(4, 4)), [floats(2, 4).abs()], [-floats(2, 4).abs()])
    assert converted.ops["IF"] == 1


def test_while_loop(tmp_path):
    def doubled(x, limit):
        return while_loop(lambda n, x: x.abs().sum() < limit, lambda n, x: (n + 1, x * 2), (torch.tensor(0), x))

    check(tmp_path, doubled, *([floats(3), torch.tensor(limit)] for limit in (50.0, 0.0, 1000.0)))


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(tmp_path, reverse):
    def decayed(x, start):
        return scan(lambda sum, row: (sum * 0.5 + row, sum * row), start, x, reverse=reverse)

    check(tmp_path, decayed, [floats(5, 3), floats(3)])


def test_map(tmp_path):
    check(tmp_path, lambda x, y: map_rows(lambda row, y: row.softmax(0) + y, x, y), [floats(5, 3), floats(3)])


def test_the_wrappers_for_gradients_and_autocast(tmp_path):
    def wrapped(layer, x):
        with torch.no_grad():
            y = layer(x).relu_()
        with torch.autocast("cpu", enabled=False):
            y = layer(y)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            z = layer(y)
        return y, z.float()

    check(tmp_path, Function(wrapped, nn.Linear(4, 4)), [floats(2, 4)], atol=1e-2)


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("history", floats(4, 3))
        self.register_buffer("calls", torch.tensor(0), persistent=False)
        self.register_buffer("cache", torch.zeros(5, 3))
        self.register_buffer("gain", floats(3))

    def forward(self, x):
        before = self.history.sum(0)
        self.history.copy_(torch.cat([self.history[1:], x[None]]))
        self.cache.index_copy_(0, self.calls[None] % 5, x[None] * self.gain)
        self.calls += 1
        return before, self.history.mean(0), self.cache.sum(0), self.calls * 1


@both_forms
def test_updated_buffers_become_variables(tmp_path, decomposed):
    converted = check(tmp_path, Stream(), *([floats(3, seed=seed)] for seed in range(7)), decomposed=decomposed)
    assert converted.ops["ASSIGN_VARIABLE"] == 2 * 3


def test_an_assigned_buffer_becomes_a_variable(tmp_path):
    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(3))

        def forward(self, x):
            self.mean = self.mean * 0.9 + x * 0.1
            return x - self.mean

    check(tmp_path, Average(), *([floats(3, seed=seed)] for seed in range(3)))


@both_forms
def test_a_batch_norm_in_training_mode_updates_its_statistics(tmp_path, decomposed):
    module = Function(lambda norm, x: (norm(x), norm.running_var * 1), nn.BatchNorm1d(3))
    converted = check(tmp_path, module, [floats(5, 3)], [floats(5, 3, seed=1)], decomposed=decomposed)
    assert "eval()" in converted.summary
