"""Post-training quantization of pretrained classifiers beside ai-edge-quantizer, judged on labelled data."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from . import cost, data, litert, page, pytorch, pytorch_models

MODELS = [
    "timm/resnet18.a1_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
]
OUR_MODES = ["dynamic-int8", "int8", "int8 --integer-only"]
THEIR_RECIPES = ["dynamic_wi8_afp32", "static_wi8_ai8"]
# The samples to calibrate on, and then the others with their labels. Each sample is a batch of one.
Data = tuple[np.ndarray, np.ndarray, np.ndarray]


def images(name: str) -> Data:
    import timm
    from PIL import Image

    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(pytorch_models.load(name)))
    pixels = np.stack([prepare(Image.open(path).convert("RGB"))[None] for path in data.photographs()])
    labels = np.arange(len(pixels))
    held_out = labels % 10 != 0
    return pixels[~held_out], pixels[held_out], labels[held_out]


def texts(name: str) -> Data:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def tokens(labelled: list[tuple[str, int]]) -> np.ndarray:
        length = pytorch_models.TOKENS[1]
        encoded = tokenizer([text for text, _ in labelled], padding="max_length", truncation=True, max_length=length)
        return np.array(encoded.input_ids, np.int32)[:, None]

    held_out = data.sentences("dev")
    return tokens(data.sentences("train")[:100]), tokens(held_out), np.array([label for _, label in held_out])


def with_ai_edge_quantizer(folder: Path, recipe_name: str, output: Path) -> float:
    from ai_edge_quantizer import quantizer, recipe

    start = time.perf_counter()
    tool = quantizer.Quantizer(str(folder / "theirs.tflite"), getattr(recipe, recipe_name)())
    samples = {"serving_default": [{"args_0": sample} for sample in np.load(folder / "samples.npy")]}
    statistics = tool.calibrate(samples, num_threads=2) if tool.need_calibration else None
    output.write_bytes(tool.quantize(statistics).quantized_model)
    return time.perf_counter() - start


def files(name: str, folder: Path) -> Iterator[tuple[str, Path, cost.Cost | None]]:
    """Makes the float file and each quantized one."""
    source = folder / "model.pt2"
    yield "Floats", folder / "ours.tflite", cost.of_conversion(source, folder / "ours.tflite")
    for number, mode in enumerate(OUR_MODES):
        output = folder / f"ours-{number}.tflite"
        samples = ["--calibration", str(folder / "samples.npy")] if mode.startswith("int8") else []
        yield f"Tensorkiln `{mode}`", output, cost.of_conversion(source, output, "--quantize", *mode.split(), *samples)
    if not (folder / "theirs.tflite").exists():
        pytorch.peer(name)
    for recipe in THEIR_RECIPES:
        output = folder / f"{recipe}.tflite"
        spent = cost.of_peer(partial(with_ai_edge_quantizer, folder, recipe, output), output.with_suffix(".log"))
        yield f"ai-edge-quantizer `{recipe}`", output, spent


def rows(name: str) -> Iterator[page.Row]:
    folder = pytorch_models.exported(name)
    samples, held_out, labels = (images if name.startswith("timm/") else texts)(name)
    np.save(folder / "samples.npy", samples)
    for number, (mode, file, spent) in enumerate(files(name, folder)):
        model = "" if number else f"`{name}`"
        if not spent:
            yield [model, mode, "fails"]
            continue
        run = litert.Runner(file)
        accuracy = 100 * np.mean([run(sample).argmax() for sample in held_out] == labels)
        (latency,) = litert.latencies([partial(run, held_out[0])])
        yield [model, mode, f"{accuracy:.1f}", latency, file.stat().st_size / 1e6, spent.seconds]


if __name__ == "__main__":
    header = ["Model", "Quantized by", "Top-1, %", "Latency, ms", "File, MB", "Time, s"]
    page.publish("quantization", page.table(header, (row for name in MODELS for row in rows(name)), labels=2))
