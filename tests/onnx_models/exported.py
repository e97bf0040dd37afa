"""Small networks, as PyTorch's two exporters write them."""

import warnings

import torch
from torch import nn


class Classifier(nn.Module):
    """It has what ONNX Runtime's quantizer has operators for."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.tail = nn.Sequential(nn.Conv2d(32, 8, 1), nn.LeakyReLU(0.1), nn.AvgPool2d(2), nn.Flatten())
        self.head = nn.Linear(128, 40)

    def forward(self, image):
        x = self.stem(image)
        y = self.block(x) + x
        return self.head(self.tail(torch.cat([y * self.gate(y), x], 1)))


class Encoder(nn.Module):
    """A transformer whose attention is spelled out."""

    def __init__(self):
        super().__init__()
        self.table, self.norms = nn.Embedding(50, 64), nn.ModuleList([nn.LayerNorm(64), nn.LayerNorm(64)])
        self.query, self.key, self.value, self.out = (nn.Linear(64, 64) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))

    def forward(self, tokens, keep):
        x = self.table(tokens)
        layers = (self.query, self.key, self.value)
        q, k, v = (layer(x).view(*x.shape[:2], 4, 16).transpose(1, 2) for layer in layers)
        scores = q @ k.transpose(-1, -2) / 4 + (1 - keep[:, None, None].float()) * -10000
        x = self.norms[0](x + self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape)))
        return self.norms[1](x + self.mlp(x))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(32, 32, bidirectional=True, batch_first=True), nn.Linear(64, 20)

    def forward(self, frames):
        return self.head(self.lstm(frames)[0])


def export(folder, kind, inputs, *, open_axes=(), dynamo=False, opset=17, **options):
    """`inputs` are arrays by name. Each has no size along `open_axes`."""
    torch.manual_seed(0)
    path, axes = folder / "exported.onnx", {axis: f"size{axis}" for axis in open_axes}
    if axes:
        options |= {"dynamic_shapes": [axes] * len(inputs)} if dynamo else {"dynamic_axes": dict.fromkeys(inputs, axes)}
    example = tuple(map(torch.from_numpy, inputs.values()))
    names = {"input_names": list(inputs), "output_names": ["y"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            kind().eval(), example, path, dynamo=dynamo, opset_version=opset, verbose=False, **names, **options
        )
    return path
