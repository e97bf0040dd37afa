"""Sizes that the export leaves open: one file is called with several."""

import pytest
import torch
import torch.nn.functional as F
from harness import Converted, RefusedError
from programs import Function, arrays, check, export, floats, newer_export, trained
from torch import nn
from torch.export import Dim

AUTO = Dim.AUTO


def causal(x):
    length = x.shape[1]
    mask = torch.ones(length, length, dtype=torch.bool).tril()
    return (x @ x.mT / x.shape[-1] ** 0.5).masked_fill(~mask, -torch.inf).softmax(-1) @ x


def rotary(x):
    angles = torch.arange(x.shape[1])[:, None] * 0.1 ** torch.arange(4)
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * angles.cos(), odd * angles.sin()], -1).flatten(2)


SEQUENCES = {
    "causal": lambda: causal,
    "rotary": lambda: rotary,
    "arithmetic": lambda: lambda x: (x.reshape(x.shape[0] * x.shape[1] * 2, -1) / x.shape[1], x[:, x.shape[1] // 2 :]),
    "ends": lambda: lambda x: (x[:, -1], x[:, 1:-1], torch.cat([x, x[:, :1]], 1), x.flip(1), x.roll(1, 1)),
    "statistics": lambda: lambda x: (x.mean((0, 1)), x.var(1), x.cumsum(1), x.argmax(1), *x.topk(2, 1)),
    "running": lambda: lambda x: ((x > 0).cumsum(1), x.flatten().cumsum(0), x.diff(dim=1)),
    "losses": lambda: lambda x: (x.mean(), F.mse_loss(x, x * 2), F.kl_div(x, x.softmax(-1), reduction="batchmean")),
    "writes": lambda: lambda x: x.new_zeros(x.shape[0], x.shape[1] + 2, 8).index_add_(1, torch.arange(x.shape[1]), x),
    "repeats": lambda: lambda x: (x.repeat(1, 2, 1), x.repeat_interleave(2, 1), x[:, :1].expand(-1, x.shape[1], -1)),
    "selected": lambda: lambda x: (x[x > 0], (x[..., 0] > 0).nonzero()),
    "gate": lambda: nn.GLU(),
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    "conv1d": lambda: Function(lambda conv, x: F.max_pool1d(conv(x.mT), 2), nn.Conv1d(8, 4, 3, 2, 1)),
    "transposed conv1d": lambda: Function(lambda conv, x: conv(x.mT), nn.ConvTranspose1d(8, 4, 4, 2, 1)),
    "linear resize": lambda: lambda x: F.interpolate(x.mT, scale_factor=2, mode="linear"),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_batch_and_length(tmp_path, name):
    module = SEQUENCES[name]()
    module = trained(module) if isinstance(module, nn.Module) else module
    calls = ([floats(*sizes, 8)] for sizes in [(3, 9), (2, 12), (4, 7)])
    check(tmp_path, module, *calls, dynamic_shapes=[{0: AUTO, 1: AUTO}])


LONG_PRODUCTS = {
    "resampled": lambda x: x[: x.shape[0] * 16_000 // 44_101],
    "as a size": lambda x: x.new_ones(x.shape[0] * 16_000 // 44_101),
    "of a range": lambda x: torch.arange(0, x.shape[0] * 16_000, 1_000_000),
}


@pytest.mark.parametrize("name", LONG_PRODUCTS)
def test_arithmetic_on_sizes_does_not_wrap(tmp_path, name):
    check(tmp_path, LONG_PRODUCTS[name], [floats(5000)], [floats(441_000)], dynamic_shapes=[{0: AUTO}])


def test_a_quotient_that_fits_is_one_kernel(tmp_path):
    def even(x):
        return x[: (x.shape[0] - 1) // 2 * 2 // 3]

    assert "FLOOR_MOD" not in check(tmp_path, even, [floats(50)], [floats(31)], dynamic_shapes=[{0: AUTO}]).ops


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_takes_any_batch(tmp_path, layer):
    module = Function(lambda rnn, x: rnn(x)[0], layer(8, 4, batch_first=True, bidirectional=True)).eval()
    check(tmp_path, module, [floats(3, 5, 8)], [floats(1, 5, 8)], dynamic_shapes=[{0: AUTO}])


@pytest.mark.parametrize("length", [None, pytest.param(500, marks=newer_export)])
def test_a_spectrogram_of_any_length(tmp_path, length):
    window = torch.hamming_window(64)

    def restored(x):
        spectra = torch.stft(x, 64, 16, window=window, return_complex=True)
        return torch.istft(spectra, 64, 16, window=window, length=length)

    check(tmp_path, restored, [floats(1, 400)], [floats(1, 555)], dynamic_shapes=[{1: AUTO}])


def skip_connection(down, up, x):
    return torch.cat([x, F.interpolate(up(down(x)), x.shape[2:], mode="bilinear")], 1)


IMAGES = {
    "strided": lambda: nn.Sequential(nn.Conv2d(4, 4, 3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1)),
    "rounded up": lambda: nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True)),
    "average": lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "adaptive": lambda: nn.AdaptiveAvgPool2d((3, 2)),
    "skip connection": lambda: Function(skip_connection, nn.Conv2d(4, 4, 3, 2), nn.ConvTranspose2d(4, 2, 2, 2)),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "halved": lambda: nn.Upsample(scale_factor=0.5, mode="bilinear"),
    "to a size": lambda: nn.Upsample((5, 6), mode="bicubic"),
    "norms": lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.BatchNorm2d(4)),
    "shuffle": lambda: nn.Sequential(nn.ReflectionPad2d(2), nn.ReplicationPad2d(1), nn.PixelShuffle(2)),
    "padded to a multiple": lambda: Function(lambda x: F.pad(x, (0, -x.shape[3] % 8, 0, -x.shape[2] % 8))),
    "patches": lambda: Function(lambda conv, x: conv(x).flatten(2).transpose(1, 2), nn.Conv2d(4, 8, 4, 4)),
}


@pytest.mark.parametrize("name", IMAGES)
def test_batch_height_and_width(tmp_path, name):
    calls = ([floats(batch, 4, height, width)] for batch, height, width in [(2, 18, 21), (3, 23, 20), (2, 17, 28)])
    check(tmp_path, trained(IMAGES[name]()), *calls, dynamic_shapes=[{0: AUTO, 2: AUTO, 3: AUTO}])


def test_input_shape_fixes_a_size_wherever_it_occurs(tmp_path):
    length = Dim("length")
    inputs = [floats(2, 5, 8), floats(5)]
    path = export(tmp_path, lambda x, y: causal(x) * y[:, None], inputs, [{1: length}, {0: length}])
    converted = Converted(path, "--input-shape", "xs_0=2,7,8")
    assert "SHAPE" not in converted.ops
    x, y = floats(2, 7, 8), floats(7)
    converted.check_by_position(arrays([x, y]), arrays(causal(x) * y[:, None]))


@pytest.mark.parametrize(("shape", "cause"), [("9,3", "at most 8"), ("4,5", "3")])
def test_input_shape_must_fit_the_export(tmp_path, shape, cause):
    path = export(tmp_path, torch.relu, [floats(4, 3)], [{0: Dim("rows", max=8)}])
    with pytest.raises(RefusedError, match=f"xs_0.*{cause}"):
        Converted(path, "--input-shape", f"xs_0={shape}")


def test_an_op_that_needs_a_size_says_how_to_fix_it(tmp_path):
    path = export(tmp_path, lambda x: x.cumprod(0), [floats(4)], [{0: AUTO}])
    with pytest.raises(RefusedError, match=r"(?s)cumprod.*--input-shape"):
        Converted(path)
    Converted(path, "--input-shape", "xs_0=6").check_by_position(arrays(floats(6)), arrays(floats(6).cumprod(0)))
