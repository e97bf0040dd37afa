"""A language model as a `.litertlm` bundle beside litert-torch's, on LiteRT-LM with one thread."""

import math
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import litert_lm
from huggingface_hub import snapshot_download

from . import CACHE, cost, data, page

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = CACHE / "language"
CONTEXT = 1024
# Our decoding slows as the context fills, so it is timed early and late.
PROMPT_TOKENS = [128, 896]
PASSAGES = 20
PASSAGE_WORDS = 200
ONE_THREAD = {"backend": litert_lm.Backend.CPU(thread_count=1), "cache_dir": ":nocache"}


def with_litert_torch(source: Path, recipe: str) -> float:
    # With the package `kernels`, transformers fails to import a model that litert-torch patches.
    os.environ["USE_HUB_KERNELS"] = "NO"
    sys.modules["kernels"] = None  # type: ignore[assignment]
    from litert_torch.generative.export_hf import export

    start = time.perf_counter()
    export.export(str(source), str(FOLDER / recipe), cache_length=CONTEXT, quantization_recipe=recipe)
    return time.perf_counter() - start


def perplexity(bundle: Path) -> float:
    """Of the second half of each passage, given the first."""
    words = data.articles("test").split()
    scores = []
    with litert_lm.Engine(str(bundle), **ONE_THREAD) as engine:
        for start in range(0, len(words), math.ceil(len(words) / PASSAGES)):
            middle = start + PASSAGE_WORDS // 2
            with engine.create_session(apply_prompt_template=False) as session:
                session.run_prefill([" ".join(words[start:middle])])
                rest = "".join(f" {word}" for word in words[middle : start + PASSAGE_WORDS])
                scores.append(session.run_text_scoring([rest], store_token_lengths=True))
    return math.exp(sum(abs(score.scores[0]) for score in scores) / sum(score.token_lengths[0] for score in scores))


def row(converter: str, bundle: Path, spent: cost.Cost | None) -> page.Row:
    if not spent:
        return [converter, "fails"]
    early, late = (
        litert_lm.Benchmark(str(bundle), prefill_tokens=count, decode_tokens=64, **ONE_THREAD).run()
        for count in PROMPT_TOKENS
    )
    # The short prefill would mostly measure the runtime's first call.
    prefill = late.last_prefill_tokens_per_second
    decode = [early.last_decode_tokens_per_second, late.last_decode_tokens_per_second]
    return [converter, perplexity(bundle), prefill, *decode, bundle.stat().st_size / 1e6, *spent]


def rows() -> Iterator[page.Row]:
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.jinja", "model.safetensors"]))
    text = FOLDER / "calibration.txt"
    text.write_text(data.articles("valid")[:60_000], encoding="utf-8")
    modes = {
        "Tensorkiln, floats": [],
        "Tensorkiln `dynamic-int8`": ["--quantize", "dynamic-int8"],
        "Tensorkiln `weight-int4`": ["--quantize", "weight-int4"],
        "The same, with `--calibration`": ["--quantize", "weight-int4", "--calibration", str(text)],
    }
    for label, flags in modes.items():
        bundle = FOLDER / "ours.litertlm"
        yield row(label, bundle, cost.of_conversion(source, bundle, "--context-length", str(CONTEXT), *flags))
    for recipe in ["dynamic_wi8_afp32", "dynamic_wi4b32_afp32"]:
        spent = cost.of_peer(partial(with_litert_torch, source, recipe), FOLDER / f"{recipe}.log")
        yield row(f"litert-torch `{recipe}`", FOLDER / recipe / "model.litertlm", spent)


if __name__ == "__main__":
    litert_lm.set_min_log_severity(litert_lm.LogSeverity.ERROR)
    FOLDER.mkdir(parents=True, exist_ok=True)
    rates = [f"Prefill of {PROMPT_TOKENS[-1]}", *(f"Decode after {count}" for count in PROMPT_TOKENS)]
    header = ["Converter", "Perplexity", *rates, "File, MB", "Time, s", "Peak MB"]
    page.publish("language", page.table(header, rows()))
