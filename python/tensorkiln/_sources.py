"""Turns live models into files, through the user's own framework."""

import importlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._diagnostics import ConverterError, warn

DEFAULT_SIGNATURE = "serving_default"
_KERAS_SUFFIXES = {".keras", ".h5", ".hdf5"}


@dataclass
class Source:
    """A model that the native module reads."""

    path: Path
    label: str | None = None
    """What messages say in place of a temporary path."""
    options: dict[str, Any] = field(default_factory=dict)
    """The defaults that go with it."""


def of(model: Any, folder: Path) -> Source:
    """Any model that `convert` takes. What has to be written goes into `folder`."""
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        return keras_file(path, folder) if is_keras_file(path) else Source(path)
    if isinstance(model, bytes | bytearray | memoryview):
        (folder / "model").write_bytes(model)
        return Source(folder / "model", "the model")
    if hasattr(model, "mlir_module_serialized"):
        return jax_export(model, folder)
    if hasattr(model, "structured_input_signature"):
        return concrete_functions([model], None, folder)
    if _keras_package(model):
        return keras_model(model, folder)
    raise TypeError(
        f"cannot convert a {type(model).__name__}; give a path, the bytes of a model, a Keras model, "
        "a concrete function, or what jax.export.export gives"
    )


def jax_export(exported: Any, folder: Path) -> Source:
    # Each of these would become an input that the function does not have.
    if len(exported.platforms) > 1:
        raise ConverterError("the function is exported for several platforms; export it with platforms=['cpu']")
    if exported.ordered_effects:
        raise ConverterError("the function has side effects, such as jax.debug.print; export it without them")
    if dropped := sorted(set(range(len(exported.in_avals))) - set(exported.module_kept_var_idx)):
        warn(f"the arguments at {dropped} are unused, so JAX left them out; jax.jit(keep_unused=True) keeps them")
    (folder / "model.mlirbc").write_bytes(exported.mlir_module_serialized)
    return Source(folder / "model.mlirbc", f"the function {exported.fun_name!r}")


def is_keras_file(path: Path) -> bool:
    return path.suffix.lower() in _KERAS_SUFFIXES and path.is_file()


def keras_file(path: Path, folder: Path, custom_objects: Any = None) -> Source:
    keras = _imported("keras", f"{path}: loading this file")
    try:
        model = keras.models.load_model(os.fspath(path), custom_objects=custom_objects, compile=False)
    except Exception as error:
        raise ConverterError(
            f"{path}: Keras cannot load it, so load it in your own way and pass the model: {error}"
        ) from error
    source = keras_model(model, folder)
    source.label = os.fspath(path)
    return source


def keras_model(model: Any, folder: Path) -> Source:
    package = _keras_package(model)
    if package is None:
        raise TypeError(f"a {type(model).__name__} is no Keras model")
    tf, label, path = _imported("tensorflow", "exporting a Keras model"), f"the model {model.name!r}", folder / "model"
    try:
        if package.__name__ == "keras" and not package.__version__.startswith("2."):
            model.export(os.fspath(path), format="tf_saved_model", verbose=False)
        else:
            model.save(os.fspath(path), save_format="tf", include_optimizer=False)
    except Exception as error:
        raise ConverterError(f"{label}: Keras cannot export it: {error}") from error
    inputs = [tensor.name for tensor in tf.nest.flatten(getattr(model, "inputs", None) or [])]
    return Source(path, label, _in_order(path, inputs, getattr(model, "output_names", None) or []))


def concrete_functions(functions: Sequence[Any], owner: Any, folder: Path) -> Source:
    tf, path = _imported("tensorflow", "exporting a function"), folder / "model"
    keys = [DEFAULT_SIGNATURE] if len(functions) == 1 else [function.graph.name for function in functions]
    if len(set(keys)) < len(keys):
        raise ValueError(f"each function's name is its signature, so these must differ: {keys}")
    # Saving the owner traces all that it has, so it is left out unless it holds more than variables, such as tables.
    root = tf.Module()
    root.held = list({variable.ref(): variable for it in functions for variable in it.variables}.values())
    captured = {id(tensor) for it in functions for tensor in it.captured_inputs if tensor.dtype == tf.resource}
    if captured - {id(variable.handle) for variable in root.held}:
        root.owner = owner
    label = f"the function {functions[0].graph.name!r}" if len(functions) == 1 else "the functions"
    try:
        signatures = {key: _with_flat_results(tf, it) for key, it in zip(keys, functions, strict=True)}
        tf.saved_model.save(root, os.fspath(path), signatures=signatures)
    except Exception as error:
        raise ConverterError(f"{label}: TensorFlow cannot save it: {error}") from error
    if len(functions) > 1:
        return Source(path, label, {"signatures": keys})
    specs = (it for it in tf.nest.flatten(functions[0].structured_input_signature) if isinstance(it, tf.TensorSpec))
    return Source(path, label, _in_order(path, [spec.name for spec in specs], []))


def _with_flat_results(tf: Any, function: Any) -> Any:
    """`function`, with its results in one list if they are nested more deeply than a signature allows."""
    results, arguments = function.structured_outputs, function.structured_input_signature
    parts = results.values() if isinstance(results, Mapping) else results if tf.nest.is_nested(results) else []
    if not any(part is None or tf.nest.is_nested(part) for part in parts):
        return function

    def flattened(*positional: Any, **named: Any) -> list[Any]:
        return [it for it in tf.nest.flatten(function(*positional, **named)) if it is not None]

    return tf.function(flattened, autograph=False).get_concrete_function(*arguments[0], **arguments[1])


def frozen(session: Any, inputs: Iterable[Any], outputs: Iterable[Any]) -> tuple[bytes, list[str], list[str]]:
    """The session's graph with constants for its variables, and the names of the tensors."""
    tf = _imported("tensorflow", "freezing a session")
    fed, fetched = ([tensor.name.removesuffix(":0") for tensor in tensors] for tensors in (inputs, outputs))
    nodes = [name.partition(":")[0] for name in fetched]
    graph = tf.compat.v1.graph_util.convert_variables_to_constants(session, session.graph_def, nodes)
    return graph.SerializeToString(), fed, fetched


def _in_order(path: Path, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, Any]:
    """The options that keep the model's own order, which its SavedModel at `path` has lost."""
    saved = importlib.import_module("tensorflow.core.protobuf.saved_model_pb2").SavedModel()
    saved.ParseFromString((path / "saved_model.pb").read_bytes())
    signature = saved.meta_graphs[0].signature_def[DEFAULT_SIGNATURE]
    ports = {"inputs": (inputs, signature.inputs), "outputs": (outputs, signature.outputs)}
    orders = {role: own for role, (own, stored) in ports.items() if len(own) == len(stored) and set(own) == set(stored)}
    return {"signatures": [DEFAULT_SIGNATURE], **orders}


def _keras_package(model: Any) -> Any:
    """The Keras of which `model` is a model, if any. It is imported already, then."""
    packages = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return next((package for package in packages if package and isinstance(model, package.Model)), None)


def _imported(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ConverterError(f"{purpose} needs TensorFlow; pip install tensorflow") from error
