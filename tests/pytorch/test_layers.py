"""The layers of `torch.nn`, and the few LiteRT ops that each should take."""

import pytest
import torch
import torch.nn.functional as F
from programs import Function, check, floats, newer_export, trained
from torch import nn

IMAGE, VOLUME, ROWS = (2, 4, 9, 10), (1, 4, 5, 6, 7), (2, 5, 8)
# A layer, the shape of its input, and the op that does its work.
LAYERS = {
    "conv and norm": (lambda: nn.Sequential(nn.Conv2d(4, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.ReLU6()), IMAGE, "CONV_2D"),
    "grouped conv": (lambda: nn.Conv2d(4, 6, (2, 3), padding="same", dilation=2, groups=2), IMAGE, "CONV_2D"),
    "depthwise conv": (lambda: nn.Conv2d(4, 8, 3, padding=1, groups=4), IMAGE, "DEPTHWISE_CONV_2D"),
    "reflected conv": (lambda: nn.Conv1d(5, 3, 3, padding=2, padding_mode="reflect"), ROWS, "CONV_2D"),
    "circular conv": (lambda: nn.Conv2d(4, 3, 3, padding=1, padding_mode="circular"), IMAGE, "CONV_2D"),
    "conv3d": (lambda: nn.Conv3d(4, 3, 2, padding=1), VOLUME, "CONV_3D"),
    "transposed conv": (lambda: nn.ConvTranspose2d(4, 3, 3, 2, 1, output_padding=1), IMAGE, "TRANSPOSE_CONV"),
    "linear": (lambda: nn.Linear(8, 3), ROWS, "FULLY_CONNECTED"),
    "max pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGE, "MAX_POOL_2D"),
    "average pool": (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGE, "AVERAGE_POOL_2D"),
    "padded average pool": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGE, "AVERAGE_POOL_2D"),
    "even adaptive pool": (lambda: nn.AdaptiveAvgPool2d((3, 5)), IMAGE, "AVERAGE_POOL_2D"),
    "uneven adaptive pool": (lambda: nn.AdaptiveAvgPool2d((4, 3)), IMAGE, None),
    "adaptive max pool": (lambda: nn.AdaptiveMaxPool2d((4, 3)), IMAGE, None),
    "nearest": (lambda: nn.Upsample(scale_factor=2), IMAGE, "RESIZE_NEAREST_NEIGHBOR"),
    "nearest by a fraction": (lambda: nn.Upsample(scale_factor=1.7), IMAGE, None),
    "bilinear": (lambda: nn.Upsample((13, 7), mode="bilinear"), IMAGE, "RESIZE_BILINEAR"),
    "aligned bilinear": (lambda: nn.UpsamplingBilinear2d(scale_factor=3), IMAGE, "RESIZE_BILINEAR"),
    "bicubic": (lambda: nn.Upsample((13, 7), mode="bicubic"), IMAGE, None),
    "trilinear": (lambda: nn.Upsample(scale_factor=2, mode="trilinear"), VOLUME, None),
    "pixel shuffle": (lambda: nn.PixelShuffle(2), IMAGE, None),
    "layer norm": (lambda: nn.LayerNorm(8), ROWS, None),
    "rms norm": (lambda: nn.RMSNorm(8), ROWS, None),
    "group norm": (lambda: nn.GroupNorm(2, 4), IMAGE, None),
    "instance norm": (lambda: nn.InstanceNorm2d(4, affine=True), IMAGE, None),
    "gelu": (lambda: nn.GELU(), ROWS, "GELU"),
    "hard swish": (lambda: nn.Hardswish(inplace=True), ROWS, "HARD_SWISH"),
    "prelu": (lambda: nn.PReLU(4), IMAGE, "PRELU"),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), ROWS, "SOFTMAX"),
}


@pytest.mark.parametrize("decomposed", [False, True], ids=["saved", "decomposed"])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(tmp_path, name, decomposed):
    layer, shape, op = LAYERS[name]
    converted = check(tmp_path, trained(layer()), [floats(*shape)], decomposed=decomposed)
    assert decomposed or op is None or converted.ops[op] == 1


def test_a_convolutional_network_transposes_only_its_input(tmp_path):
    block = lambda: [nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)]  # noqa: E731
    network = nn.Sequential(*block(), *block(), nn.Flatten(), nn.Linear(16, 3))
    converted = check(tmp_path, trained(network), [floats(*IMAGE)])
    assert converted.ops == {"TRANSPOSE": 1, "CONV_2D": 2, "MAX_POOL_2D": 2, "RESHAPE": 1, "FULLY_CONNECTED": 1}


SOME_ROWS_EMPTY = torch.arange(5)[:, None] > torch.arange(5)


@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True}, {"scale": 0.3}, {"attn_mask": SOME_ROWS_EMPTY}, {"attn_mask": floats(5, 5)}],
    ids=str,
)
@pytest.mark.parametrize("groups", [4, 2])
def test_attention(tmp_path, options, groups):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)

    converted = check(tmp_path, attend, [floats(2, 4, 5, 8), floats(2, groups, 5, 8, seed=1), floats(2, groups, 5, 6)])
    assert (converted.ops["BATCH_MATMUL"], converted.ops["SOFTMAX"]) == (2, 1)


@pytest.mark.parametrize("counts", [True, False])
def test_a_mask_is_dropped_only_if_all_positions_count(tmp_path, counts):
    def attend(x):
        mask = (torch.arange(300) >= (0 if counts else 7)).expand(1, 1, 300, 300)
        return F.scaled_dot_product_attention(x, x, x, mask)

    assert ("ADD" not in check(tmp_path, attend, [floats(1, 2, 300, 4)]).ops) == counts


RECURRENT = {
    "lstm": lambda: nn.LSTM(8, 6, batch_first=True),
    "deep lstm": lambda: nn.LSTM(8, 6, 2, bidirectional=True),
    "projected lstm": lambda: nn.LSTM(8, 6, proj_size=3, bias=False),
    "gru": lambda: nn.GRU(8, 6, 2, bidirectional=True, batch_first=True),
    "rnn": lambda: nn.RNN(8, 6, nonlinearity="relu"),
}


def with_states(layer, outputs, states):
    """torch 2.9 traces the last states of an LSTM with an axis too many."""
    return outputs if isinstance(layer, nn.LSTM) and torch.__version__ < "2.10" else (outputs, states)


@pytest.mark.parametrize("form", ["loop", "unrolled"])
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layer(tmp_path, name, form):
    layer = RECURRENT[name]().eval()
    module = Function(lambda layer, x: with_states(layer, *layer(x)), layer)
    converted = check(tmp_path, module, [floats(*ROWS)], [floats(*ROWS, seed=1)], flags=["--rnn", form])
    assert converted.ops["WHILE"] == (layer.num_layers * (1 + layer.bidirectional) if form == "loop" else 0)


def test_a_fused_lstm(tmp_path):
    module = Function(lambda lstm, x: lstm(x)[0], RECURRENT["lstm"]()).eval()
    converted = check(tmp_path, module, [floats(*ROWS)], flags=["--rnn", "fused"])
    assert converted.ops["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1


def test_an_lstm_with_a_given_state_is_not_fused(tmp_path):
    module = Function(lambda lstm, x, h, c: with_states(lstm, *lstm(x, (h, c))), RECURRENT["lstm"]()).eval()
    inputs = [floats(*ROWS), floats(1, 2, 6), floats(1, 2, 6, seed=1)]
    assert check(tmp_path, module, inputs, flags=["--rnn", "fused"]).ops["WHILE"] == 1


@pytest.mark.parametrize(
    ("n_fft", "hop", "options", "length"),
    [
        (64, 16, {}, None),
        (60, 25, {"normalized": True, "win_length": 50}, 390),
        (32, 32, {"center": False, "onesided": False}, None),
        pytest.param(64, 16, {}, 500, marks=newer_export),
    ],
)
def test_a_spectrogram_and_its_inverse(tmp_path, n_fft, hop, options, length):
    window = torch.hamming_window(options.get("win_length", n_fft))

    def filtered(x):
        spectra = torch.stft(x, n_fft, hop, window=window, return_complex=True, **options)
        return torch.istft(spectra * spectra.abs().sigmoid(), n_fft, hop, window=window, length=length, **options)

    check(tmp_path, filtered, [floats(2, 400)])
