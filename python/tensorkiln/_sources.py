"""Turns live models into files, through the user's own framework."""

import importlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import _keras, _keras_files, _native, _onnx, _signatures, _torch
from ._diagnostics import ConverterError, warn
from ._options import StrPath

_KERAS_SUFFIXES = {".keras", ".h5", ".hdf5"}


@dataclass
class Source:
    """A model that the native module reads."""

    path: Path
    label: str | None = None
    """What messages say in place of a temporary path."""
    options: dict[str, Any] = field(default_factory=dict)
    """The defaults that go with it."""
    lists_as_declared: bool = False
    """Whether a sample that is a list follows the arguments of a SavedModel's function, not the inputs of the file."""
    parts: dict[str, "Source"] = field(default_factory=dict)
    """If there are any, these are read in place of `path`, each as the signature of its key."""
    programs: dict[str, _torch.Program] = field(default_factory=dict)
    """The signatures that PyTorch can run."""

    def onnx_files(self) -> dict[str, Path]:
        """The file of each signature, if all are ONNX models."""
        files = {key: part.path for key, part in (self.parts or {_signatures.DEFAULT: self}).items()}
        return files if all(map(_native.is_onnx, files.values())) else {}


def of(model: Any, folder: Path) -> Source:
    """Any model that `convert` takes. What has to be written goes into `folder`."""
    if isinstance(model, Mapping):
        return signatures(model, folder)
    if isinstance(model, _torch.Program):
        model.save(folder / "model.pt2")
        return Source(folder / "model.pt2", model.label, programs={_signatures.DEFAULT: model})
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        return keras_file(path, folder) if is_keras_file(path) else Source(path)
    if isinstance(model, bytes | bytearray | memoryview):
        (folder / "model").write_bytes(model)
        return Source(folder / "model", "the model")
    if _onnx.is_model(model):
        _onnx.save(model, folder / "model.onnx")
        return Source(folder / "model.onnx", "the ONNX model")
    if hasattr(model, "mlir_module_serialized"):
        return jax_export(model, folder)
    if hasattr(model, "structured_input_signature"):
        return concrete_functions([model], None, folder)
    if _keras.package_of(model):
        return keras_model(model, folder)
    raise TypeError(
        f"cannot convert a {type(model).__name__}; give a path, the bytes of a model, a Keras model, "
        "a concrete function, what jax.export.export gives, a PyTorch module or exported program, or a ModelProto"
    )


def signatures(models: Mapping[str, Any], folder: Path) -> Source:
    """Several models as one."""
    if not models or not all(isinstance(key, str) for key in models):
        raise ValueError("a dict of models needs the name of a signature for each")
    if any(hasattr(model, "detach") for model in models.values()):
        raise ConverterError("this is a state_dict, which holds no graph; load it into its module, and pass that")
    programs = {key: model for key, model in models.items() if isinstance(model, _torch.Program)}
    if list(programs) == list(models) == [_signatures.DEFAULT]:
        return of(programs[_signatures.DEFAULT], folder)
    _torch.share_state(programs)
    parts = {}
    for number, (key, model) in enumerate(models.items()):
        if isinstance(model, Mapping):
            raise TypeError(f"the signature {key!r} must be one model, not a dict")
        (folder / str(number)).mkdir()
        parts[key] = of(model, folder / str(number))
    return Source(folder, parts=parts, programs=programs)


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


def check_is_not_overwritten(model: StrPath, output: StrPath) -> None:
    """The native module checks this only for the files that it reads itself."""
    if os.path.exists(model) and os.path.exists(output) and os.path.samefile(model, output):
        raise ConverterError(f"{os.fspath(output)}: this is the input; choose another output")


def is_keras_file(path: Path) -> bool:
    """A file of weights alone is left to the native module, which explains it."""
    has_layers = not path.name.lower().endswith(".weights.h5")
    return path.suffix.lower() in _KERAS_SUFFIXES and has_layers and path.is_file()


def keras_file(path: Path, folder: Path, custom_objects: Any = None) -> Source:
    keras = _imported("keras", f"{path}: loading this file")
    try:
        model = _keras_files.load(keras, path, custom_objects)
    except ValueError as error:
        raise ConverterError(f"{path}: {error}") from error
    # A file's outputs have the same names whichever Keras loads it.
    source = keras_model(model, folder, names_after_layers=False)
    source.label = os.fspath(path)
    return source


def keras_model(model: Any, folder: Path, names_after_layers: bool = True) -> Source:
    package = _keras.package_of(model)
    if package is None:
        raise TypeError(f"a {type(model).__name__} is no Keras model")
    tf = _imported("tensorflow", "exporting a Keras model")
    source = Source(folder / "model", f"the model {model.name!r}", {"signatures": [_signatures.DEFAULT]})
    try:
        _keras.export(tf, package, model, source.path, names_after_layers)
    except Exception as error:
        raise ConverterError(f"{source.label}: Keras cannot export it: {error}") from error
    return source


def concrete_functions(functions: Sequence[Any], owner: Any, folder: Path) -> Source:
    tf = _imported("tensorflow", "exporting a function")
    keys = [_signatures.DEFAULT] if len(functions) == 1 else [function.graph.name for function in functions]
    if len(set(keys)) < len(keys):
        raise ValueError(f"each function's name is its signature, so these must differ: {keys}")
    label = f"the function {functions[0].graph.name!r}" if len(functions) == 1 else "the functions"
    source = Source(folder / "model", label, {"signatures": keys})
    try:
        flat = {key: _signatures.flattened(tf, function) for key, function in zip(keys, functions, strict=True)}
        _signatures.save(tf, flat, owner, source.path)
    except Exception as error:
        raise ConverterError(f"{label}: TensorFlow cannot save it: {error}") from error
    return source


def frozen(session: Any, inputs: Iterable[Any], outputs: Iterable[Any]) -> tuple[bytes, list[str], list[str]]:
    """The session's graph with constants for its variables, and the names of the tensors."""
    tf = _imported("tensorflow", "freezing a session")
    fed, fetched = ([tensor.name.removesuffix(":0") for tensor in tensors] for tensors in (inputs, outputs))
    nodes = [name.partition(":")[0] for name in fetched]
    graph = tf.compat.v1.graph_util.convert_variables_to_constants(session, session.graph_def, nodes)
    return graph.SerializeToString(), fed, fetched


def _imported(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ConverterError(f"{purpose} needs TensorFlow; pip install tensorflow") from error
