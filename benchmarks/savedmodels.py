"""SavedModels beside `tf.lite.TFLiteConverter`."""

import time
from functools import partial
from pathlib import Path

from . import comparison, cost, page, tensorflow_models


def with_tensorflow(folder: Path) -> float:
    import tensorflow as tf

    start = time.perf_counter()
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "model"))
    (folder / "theirs.tflite").write_bytes(converter.convert())
    return time.perf_counter() - start


def measure(name: str) -> comparison.Result:
    folder = tensorflow_models.saved(name)
    ours = cost.of_conversion(folder / "model", folder / "ours.tflite", runs=3)
    theirs = cost.of_peer(partial(with_tensorflow, folder), folder / "theirs.log")
    return comparison.judge(f"`{name}`", folder, ours, theirs)


if __name__ == "__main__":
    page.publish("savedmodels", comparison.table(map(measure, tensorflow_models.MODELS)))
