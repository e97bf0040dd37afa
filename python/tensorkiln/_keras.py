"""Exports a model of Keras 2 or 3 for inference, with the inputs that it declares."""

import sys
from pathlib import Path
from typing import Any

from . import _signatures

_UNKNOWN_INPUTS = "its inputs are unknown; call it once, or give `call` a tf.function with an input_signature"


def package_of(model: Any) -> Any:
    """The Keras of which `model` is a model, if any. It is imported already, then."""
    packages = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return next((package for package in packages if package and isinstance(model, package.Model)), None)


def export(tf: Any, keras: Any, model: Any, path: Path, names_after_layers: bool) -> None:
    """Writes a SavedModel whose default signature calls `model`. Only Keras 2 names outputs after layers."""
    if keras.__name__ == "keras" and not keras.__version__.startswith("2."):
        _export_keras_3(tf, keras, model, path)
    else:
        _export_keras_2(tf, model, path, names_after_layers)


def _export_keras_3(tf: Any, keras: Any, model: Any, path: Path) -> None:
    arguments = _arguments(tf, keras, model)
    if keras.backend.backend() == "torch":
        # That backend exports nothing but a whole model.
        model.export(str(path), format="tf_saved_model", verbose=False, input_signature=arguments)
        return
    names = [spec.name or f"args_{at}" for at, nest in enumerate(arguments) for spec in keras.tree.flatten(nest)]
    ports = _signatures.Ports(_signatures.distinct(names))
    specs = _signatures.numbered_specs(tf, keras.tree.flatten(arguments))

    def serve(*tensors: Any) -> dict[str, Any]:
        return ports.named(tf, model(*keras.tree.pack_sequence_as(arguments, tensors), training=False))

    if not model.built:
        tf.function(serve, autograph=False).get_concrete_function(*specs)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve, specs)
    archive.write_out(str(path), verbose=False)
    _signatures.name_ports(path, {_signatures.DEFAULT: ports})


def _arguments(tf: Any, keras: Any, model: Any) -> list[Any]:
    """The positional arguments of a Keras 3 model, as nests of specs."""
    if (declared := getattr(model.call, "input_signature", None)) is not None:
        return list(declared)
    # The batch of a call that happened to come first is not binding, unless state was made for it.
    is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())

    def spec(shape: Any, dtype: Any, name: str | None = None, keeps_batch: bool = False) -> Any:
        return tf.TensorSpec(shape if keeps_batch or is_stateful or not shape else (None, *shape[1:]), dtype, name)

    if inputs := getattr(model, "inputs", None):
        is_declared = not _made_its_own_input(keras, model)
        nest = getattr(model, "_inputs_struct", inputs if len(inputs) > 1 else inputs[0])
        return [keras.tree.map_structure(lambda x: spec(x.shape, x.dtype, x.name, is_declared), nest)]
    if not (shapes := getattr(model, "_build_shapes_dict", None)):
        raise ValueError(_UNKNOWN_INPUTS)
    return [
        keras.tree.map_shape_structure(lambda shape: spec(shape, model.input_dtype), nest) for nest in shapes.values()
    ]


def _made_its_own_input(keras: Any, model: Any) -> bool:
    """A `Sequential` without an `Input` adds one when it is first called, after its other layers."""
    if not isinstance(model, keras.Sequential) or not model._called:
        return False
    _, in_order_of_adding = model._tracker.config["layers"]
    return not isinstance(in_order_of_adding[0], keras.layers.InputLayer)


def _export_keras_2(tf: Any, model: Any, path: Path, names_after_layers: bool) -> None:
    declared = getattr(model.call, "input_signature", None)
    arguments: Any = model.save_spec() if declared is None else (declared, {})
    if arguments is None:
        raise ValueError(_UNKNOWN_INPUTS)

    def serve(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs | {"training": False})

    function = tf.function(serve).get_concrete_function(*arguments[0], **arguments[1])
    names = (model.output_names or _path_names(tf, function.structured_outputs)) if names_after_layers else None
    _signatures.save(tf, {_signatures.DEFAULT: _signatures.flattened(tf, function, names)}, model, path)


def _path_names(tf: Any, results: Any) -> list[str]:
    """What Keras 2 calls the results of a subclass: the keys that lead to each, with positions counted from 1."""
    names = []
    for path, result in zip(tf.__internal__.nest.yield_flat_paths(results), tf.nest.flatten(results), strict=True):
        steps = [step + 1 if isinstance(step, int) else step for step in path or [0]]
        if result is not None:
            names.append("_".join(map(str, ["output", *steps] if isinstance(steps[0], int) else steps)))
    return names
