"""Pretrained PyTorch models, each as a module of one tensor with a batch size of 1."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from . import CACHE

IMAGE = (1, 3, 224, 224)
TOKENS = (1, 64)
MODELS: dict[str, tuple[int, ...]] = {
    "timm/mobilenetv3_small_100.lamb_in1k": IMAGE,
    "timm/efficientnet_b0.ra_in1k": IMAGE,
    "timm/resnet18.a1_in1k": IMAGE,
    "timm/resnet50.a1_in1k": IMAGE,
    "facebook/dinov2-small": IMAGE,
    "sentence-transformers/all-MiniLM-L6-v2": TOKENS,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": TOKENS,
    "openai/whisper-tiny": (1, 80, 3000),
}


def load(name: str) -> Any:
    import timm
    import torch
    import transformers

    if name.startswith("timm/"):
        return timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    is_classifier = name.endswith("sst-2-english")
    loader = transformers.AutoModelForSequenceClassification if is_classifier else transformers.AutoModel
    model = loader.from_pretrained(name)

    class Encoder(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model.get_encoder() if model.config.is_encoder_decoder else model

        def forward(self, input: Any) -> Any:
            if input.is_floating_point():
                return self.model(input)[0]
            # Both vocabularies pad with 0.
            return self.model(input, attention_mask=input != 0)[0]

    return Encoder().eval()


def exported(name: str) -> Path:
    """A folder with `model.pt2`, `model.onnx`, and `call.npz` with an input and PyTorch's output for it."""
    folder = CACHE / "modules" / name
    if not (folder / "call.npz").exists():
        import torch

        torch.manual_seed(0)
        shape = MODELS[name]
        example = torch.randint(1000, 2000, shape, dtype=torch.int32) if shape == TOKENS else torch.randn(shape)
        module = load(name)
        folder.mkdir(parents=True, exist_ok=True)
        torch.export.save(torch.export.export(module, (example,)), folder / "model.pt2")
        torch.onnx.export(module, (example,), folder / "model.onnx", verbose=False)
        np.savez(folder / "call.npz", input=example, output=module(example).detach())
    return folder


def with_litert_torch(name: str) -> float:
    """Writes `theirs.tflite`. The seconds leave out `torch.export`, which our `.pt2` file has behind it."""
    import litert_torch
    import torch

    folder = exported(name)
    module = load(name)
    examples = (torch.from_numpy(np.load(folder / "call.npz")["input"]),)
    # The first export also pays for imports.
    torch.export.export(module, examples)
    start = time.perf_counter()
    torch.export.export(module, examples)
    exporting = time.perf_counter() - start
    start = time.perf_counter()
    litert_torch.convert(module, examples).export(str(folder / "theirs.tflite"))
    return time.perf_counter() - start - exporting
