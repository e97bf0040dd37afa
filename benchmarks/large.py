"""Models of several gigabytes with random weights, beside a plain copy of those weights."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from . import CACHE, cost, page
from .language import MODEL


def dense_layers(folder: Path) -> tuple[Path, Path]:
    """Gives the model and the file with its weights."""
    width = 8192
    layers = torch.nn.Sequential(
        *(torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.ReLU()) for _ in range(12))
    )
    torch.export.save(torch.export.export(layers, (torch.zeros(1, width),)), folder / "model.pt2")
    return folder / "model.pt2", folder / "model.pt2"


def llama(folder: Path) -> tuple[Path, Path]:
    """SmolLM2's architecture and tokenizer, with the sizes of its largest model."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 32}
    config = transformers.AutoConfig.from_pretrained(MODEL, **sizes, **heads)
    transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(folder / "model")
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder / "model")
    return folder / "model", folder / "model/model.safetensors"


def rows() -> Iterator[page.Row]:
    cases = [
        ("12 dense layers in a `.pt2` file", dense_layers, ["", "weight-int4"]),
        ("A Llama of 1.7 billion parameters", llama, ["dynamic-int8", "weight-int4"]),
    ]
    for name, build, modes in cases:
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            model, weights = build(Path(folder))
            output = Path(folder, "output.tflite")
            copying = cost.of_command("cp", "--reflink=never", "--remove-destination", weights, output, runs=3)
            for mode in modes:
                output.unlink()
                spent = cost.of_conversion(model, output, *(["--quantize", mode] if mode else []), runs=3)
                yield [name, f"`{mode}`" if mode else "", weights.stat().st_size / 1e6, copying.seconds, *spent]


if __name__ == "__main__":
    header = ["Model", "`--quantize`", "Weights, MB", "`cp`, s", "Time, s", "Peak MB"]
    page.publish("large", page.table(header, rows(), labels=2))
