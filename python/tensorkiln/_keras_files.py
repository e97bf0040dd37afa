"""Loads a `.keras` or `.h5` file with the Keras that wrote it."""

import importlib
import importlib.util
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_GET_KERAS_2 = "pip install tf_keras, in the version of your TensorFlow"
_OWN_WAY = "load it in your own way and pass the model"


def load(keras: Any, path: Path, custom_objects: Any) -> Any:
    """The model in the file. A `ValueError` says why there is none, and what to do."""

    def load_with(package: Any, way_out: str) -> Any:
        try:
            return package.models.load_model(os.fspath(path), custom_objects=custom_objects, compile=False)
        except Exception as error:
            raise ValueError(f"Keras cannot load it, so {way_out}: {error}") from error

    version, objects = _description(path)
    if not version.startswith(("1.", "2.")) or keras.__version__.startswith("2."):
        return load_with(keras, _OWN_WAY)
    # Keras 3 refuses these too, whereas Keras 2 would run them.
    if code := next(filter(_holds_code, objects), None):
        raise ValueError(
            f"the layer {code.get('name')!r} holds Python bytecode, which loading would run; "
            "if you trust the file, load it with tf_keras and pass the model"
        )
    change = next(filter(None, map(_change_in_keras_3, objects)), None)
    if importlib.util.find_spec("tf_keras") is None:
        if change:
            raise ValueError(f"Keras {version} wrote it, and Keras 3 {change}; {_GET_KERAS_2}")
        return load_with(keras, f"get the Keras 2 that wrote it ({_GET_KERAS_2})")
    try:
        return load_with(importlib.import_module("tf_keras"), _OWN_WAY)
    except (ValueError, ImportError) as error:
        # The file's custom layers may have been ported to Keras 3.
        if not change:
            try:
                return load_with(keras, _OWN_WAY)
            except ValueError:
                pass
        raise ValueError(str(error)) from error


def _description(path: Path) -> tuple[str, list[dict[str, Any]]]:
    """The version of Keras that wrote the file, and each object in its config. A damaged file has neither."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                version = json.loads(archive.read("metadata.json"))["keras_version"]
                config = archive.read("config.json")
        else:
            with importlib.import_module("h5py").File(path, "r") as file:
                # Keras 1 did not always record its version.
                version = file.attrs.get("keras_version", "1.0")
                config = file.attrs["model_config"]
        return version.decode() if isinstance(version, bytes) else str(version), list(_objects(json.loads(config)))
    except (OSError, KeyError, ValueError, zipfile.BadZipFile):
        return "", []


def _objects(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _objects(branch)


def _holds_code(config: dict[str, Any]) -> bool:
    return "lambda" in (config.get(f"{part}_type") for part in ("function", "output_shape", "mask"))


def _change_in_keras_3(config: dict[str, Any]) -> str | None:
    """How Keras 3 would compute something else for the layer with this config, without a warning."""
    layer = f"the layer {config.get('name')!r}"
    if any(key.endswith("activation") and value == "hard_sigmoid" for key, value in config.items()):
        return f"gives the hard_sigmoid of {layer} another slope"
    if config.get("time_major"):
        return f"ignores that {layer} is time_major"
    if config.get("class_name") == "Softmax" and isinstance(config.get("config", {}).get("axis"), list):
        return "computes a Softmax over several axes in another way"
    return None
