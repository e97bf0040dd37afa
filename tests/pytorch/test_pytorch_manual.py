"""The manual's pages and troubleshooting entries for PyTorch."""

import importlib
import sys
from pathlib import Path

import manual
import pytest
import torch
import troubleshooting
from troubleshooting import Mistake

NETWORK = """
from torch import nn

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 10, 3), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def forward(self, image):
        return self.layers(image)
"""
CONVERT = "tensorkiln convert model.pt2 -o model.tflite"


def network():
    return importlib.import_module("my_network").Network()


def export(module, batch=1):
    torch.export.save(torch.export.export(module, (torch.rand(batch, 3, 16, 16),)), "model.pt2")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_network.py").write_text(NETWORK)
    importlib.invalidate_caches()
    export(network().eval())
    yield
    del sys.modules["my_network"]


@pytest.mark.parametrize("page", manual.PYTORCH_PAGES)
def test_page(page):
    assert "verified" in manual.follow(page)


def convert_a_state_dict():
    Path("model.pt2").unlink()
    torch.save(network().state_dict(), "weights.pt")
    return manual.shell("tensorkiln convert weights.pt -o model.tflite", status=1)


def convert_in_training_mode():
    export(network())
    return manual.shell(CONVERT, status=1)


def export_a_batch_of_4():
    export(network().eval(), batch=4)
    manual.shell(f"{CONVERT} --input-shape image=4,3,16,16")


MISTAKES = {
    "this is a state_dict": Mistake(convert_a_state_dict, then=CONVERT),
    "the module is in training mode": Mistake(convert_in_training_mode, then=export_a_batch_of_4),
    "so it cannot be given the shape": Mistake(f"{CONVERT} --input-shape image=4,3,16,16", then=export_a_batch_of_4),
    "its channels come first": Mistake(f"{CONVERT} --task image-classifier --mean 0 --std 255"),
}
TROUBLES = troubleshooting.under("PyTorch")


@pytest.mark.parametrize("words", TROUBLES | MISTAKES)
def test_trouble(words):
    troubleshooting.make_and_cure(TROUBLES[words], MISTAKES[words])
