"""Saves functions as signatures, whatever their nesting and their names.

A SavedModel wants flat arguments with unique names that suit a graph, and it forgets their order. So a function is
saved with numbered inputs. The names are put in afterwards, and the order is recorded for the native module.
"""

import importlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEFAULT = "serving_default"


@dataclass
class Ports:
    """The names of a signature's inputs and outputs, in order. The outputs are known once it is traced."""

    inputs: list[str]
    outputs: list[str] = field(default_factory=list)

    def named(self, tf: Any, results: Any, names: Sequence[str] | None = None) -> dict[str, Any]:
        """The tensors in `results`, by these `names` or else by their own."""
        tensors = [tensor for tensor in tf.nest.flatten(results, expand_composites=True) if tensor is not None]
        self.outputs = distinct(names or _own_names(tf, results) or (f"output_{at}" for at in range(len(tensors))))
        return dict(zip(self.outputs, tensors, strict=True))


def _own_names(tf: Any, results: Any) -> list[str]:
    """The keys of a dict or the fields of a namedtuple, if each holds one tensor."""
    if isinstance(results, Mapping) and all(isinstance(key, str) for key in results):
        parts = {key: results[key] for key in sorted(results)}
    else:
        parts = results._asdict() if hasattr(results, "_asdict") else {}
    return list(parts) if all(isinstance(part, tf.Tensor) for part in parts.values()) else []


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """`names`, with a number after each that repeats. One that is given once keeps its spelling."""
    wanted = list(names)
    seen = set(taken)
    reserved = seen | set(wanted)
    given = []
    for name in wanted:
        fresh = name
        number = 0
        while fresh in (reserved if number else seen):
            number += 1
            fresh = f"{name}_{number}"
        seen.add(fresh)
        reserved.add(fresh)
        given.append(fresh)
    return given


def numbered_specs(tf: Any, inputs: Iterable[Any]) -> list[Any]:
    """A spec for each of `inputs`, which have a shape and a type."""
    return [tf.TensorSpec(like.shape, like.dtype, f"input_{at}") for at, like in enumerate(inputs)]


def flattened(tf: Any, function: Any, output_names: Sequence[str] | None = None) -> tuple[Any, Ports]:
    """A concrete function from numbered inputs to a flat dict, and the names that `function` has for them."""
    inputs = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    if any(tensor.dtype == tf.resource for tensor in inputs):
        raise ValueError("an argument is a variable; pass a tensor, or let the function capture the variable")
    ports = Ports(distinct(map(_argument_name, inputs)))

    def signature(*tensors: Any) -> dict[str, Any]:
        # No public call takes the inputs of every kind of concrete function in the order of its graph.
        return ports.named(tf, function._call_flat(list(tensors), function.captured_inputs), output_names)

    return tf.function(signature, autograph=False).get_concrete_function(*numbered_specs(tf, inputs)), ports


def _argument_name(placeholder: Any) -> str:
    attributes = placeholder.op.node_def.attr
    given = attributes["_user_specified_name"].s.decode() if "_user_specified_name" in attributes else None
    return str(given or placeholder.op.name)


def save(tf: Any, functions: Mapping[str, tuple[Any, Ports]], owner: Any, path: Path) -> None:
    """Saves what `flattened` gives, by the key of each signature."""
    signatures = {key: function for key, (function, _) in functions.items()}
    variables = {variable.ref(): variable for function in signatures.values() for variable in function.variables}
    captured = [tensor for function in signatures.values() for tensor in function.captured_inputs]
    resources = {id(tensor) for tensor in captured if tensor.dtype == tf.resource}
    root = tf.Module()
    root.held = list(variables.values())
    # Saving the owner traces all that it has, so it is left out unless it holds more than variables, such as tables.
    if resources - {id(variable.handle) for variable in root.held}:
        root.owner = owner
    tf.saved_model.save(root, str(path), signatures=signatures)
    name_ports(path, {key: ports for key, (_, ports) in functions.items()})


def name_ports(path: Path, signatures: Mapping[str, Ports]) -> None:
    """Names the numbered inputs of the SavedModel at `path`, and records the order of its ports."""
    file = path / "saved_model.pb"
    saved = importlib.import_module("tensorflow.core.protobuf.saved_model_pb2").SavedModel()
    saved.ParseFromString(file.read_bytes())
    [graph] = saved.meta_graphs
    for key, ports in signatures.items():
        _name_inputs(graph, key, ports.inputs)
    file.write_bytes(saved.SerializeToString())
    (path / "assets.extra").mkdir(exist_ok=True)
    orders = {key: [ports.inputs, ports.outputs] for key, ports in signatures.items()}
    (path / "assets.extra/tensorkiln_ports.json").write_text(json.dumps(orders))


def _name_inputs(graph: Any, key: str, names: Sequence[str]) -> None:
    inputs = graph.signature_def[key].inputs
    infos = [inputs[f"input_{at}"].SerializeToString() for at in range(len(names))]
    placeholders = [inputs[f"input_{at}"].name.removesuffix(":0") for at in range(len(names))]
    # These characters separate the names of tensors.
    wanted = (f"{key}_{name}".replace(",", "_").replace(":", "_") for name in names)
    others = {node.name for node in graph.graph_def.node} - set(placeholders)
    renamed = dict(zip(placeholders, distinct(wanted, others), strict=True))
    for node in graph.graph_def.node:
        node.name = renamed.get(node.name, node.name)
        node.input[:] = [renamed.get(source, source) for source in node.input]
    inputs.clear()
    for name, info, node_name in zip(names, infos, renamed.values(), strict=True):
        inputs[name].ParseFromString(info)
        inputs[name].name = f"{node_name}:0"
