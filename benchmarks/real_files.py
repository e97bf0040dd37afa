"""Published `.tflite` files through every command and target, as `tests/real_files.py` judges them."""

import multiprocessing
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import real_files

from . import data, page

REPOSITORIES = [
    "tensorflow/tflite-micro",
    "google-ai-edge/LiteRT",
    "google-coral/test_data",
    "google-ai-edge/mediapipe",
    "mlcommons/tiny",
    "esphome/micro-wake-word-models",
]
COMMANDS = {
    "inspect": "inspect",
    "convert": "convert",
    "run": "run",
    "int8": "--quantize int8",
    "dynamic_int8": "--quantize dynamic-int8",
    "litert": "--target litert@2.14",
    "micro": "--target micro",
    "ethos_u": "--target ethos-u",
    "gpu": "--target gpu",
}
VERDICTS = ["right", "not judged", "refused", "wrong"]
# Each starts six runtimes.
WORKERS = 2


def main() -> None:
    files = {file.read_bytes(): file for name in REPOSITORIES for file in data.fetch(name, "*.tflite")}
    # Some of the repositories hold pointers to files that are stored elsewhere.
    models = [file for content, file in files.items() if content[4:8] == b"TFL3"]
    sweep = partial(real_files.sweep, pictures=real_files.read_pictures(data.photographs()), steps=list(COMMANDS))
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        shares = pool.map(sweep, [models[first::WORKERS] for first in range(WORKERS)])
        outcomes = [outcome for share in shares for outcome in share]
    counts = Counter((step, verdict) for step, verdict, _ in outcomes)
    rows: list[page.Row] = [
        [f"`{command}`", *(counts[step, verdict] for verdict in VERDICTS)] for step, command in COMMANDS.items()
    ]
    verdicts = page.table(["Command", *map(str.capitalize, VERDICTS)], rows)

    remarks = "\n".join(remark for _, _, remark in outcomes)
    ratios = np.array(re.findall(r"over, (\S+), on the newest (\S+)", remarks), float).T
    runtimes = ["The larger need of TFLite Micro of May 2024 and October 2026", "The need of the newer one"]
    spreads = ([name, ratio.min(), np.median(ratio), ratio.max()] for name, ratio in zip(runtimes, ratios, strict=True))
    arenas = page.table(["The estimate of the arena, over", "Least", "Median", "Most"], spreads)
    page.publish("real_files", verdicts, arenas)


if __name__ == "__main__":
    main()
