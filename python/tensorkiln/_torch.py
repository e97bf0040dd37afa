"""Live PyTorch modules and exported programs, through the user's own torch."""

import copy
import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._diagnostics import ConverterError, warn
from ._samples import Encoded, encoded

Recording = tuple[str, list[tuple[str, Encoded, Encoded]]]
"""The name of a framework, and for each of its calls the signature, the inputs and the outputs."""


def is_model(model: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


@dataclass
class Program:
    """An exported program, with what it was made from."""

    exported: Any
    module: Any
    """`None` if the user has exported it."""
    input_names: Sequence[str] = ()
    """Other names than those of the arguments."""
    shared: dict[str, str] = field(default_factory=dict)
    """For each buffer that other programs have too, the name of their common variable."""

    @staticmethod
    def of(model: Any, inputs: Any = None, keywords: Any = None, dynamic_shapes: Any = None) -> "Program":
        import torch

        if isinstance(model, torch.export.ExportedProgram):
            if any(given is not None for given in (inputs, keywords, dynamic_shapes)):
                raise ValueError("an exported program has its example inputs and dynamic shapes already")
            return Program(model, None)
        if isinstance(model, torch.jit.ScriptModule):
            raise ConverterError("a TorchScript module cannot be exported; pass the module that it was made from")
        if inputs is None and keywords is None:
            raise ValueError("a module needs example inputs, as in convert(model, (torch.rand(1, 3, 224, 224),))")
        if isinstance(inputs, Mapping) and keywords is None:
            keywords = inputs
            inputs = ()
        inputs = tuple(inputs) if isinstance(inputs, list | tuple) else () if inputs is None else (inputs,)
        try:
            exported = torch.export.export(model, inputs, dict(keywords or {}), dynamic_shapes=dynamic_shapes)
        except Exception as error:
            raise ConverterError(f"the module {type(model).__name__}: PyTorch cannot export it: {error}") from error
        return Program(exported, model)

    @property
    def label(self) -> str:
        return "the exported program" if self.module is None else f"the module {type(self.module).__name__}"

    def save(self, path: Path) -> None:
        import torch

        exported = self.exported
        extra = json.dumps({"inputs": list(self.input_names), "shared": self.shared})
        try:
            # A tensor subclass, as torchao has, would be pickled.
            if any(hasattr(weight, "__tensor_flatten__") for weight in exported.state_dict.values()):
                exported = exported.run_decompositions({})
            torch.export.save(exported, path, extra_files={"tensorkiln.json": extra})
        except Exception as error:
            raise ConverterError(f"{self.label}: PyTorch cannot save it: {error}") from error


def share_state(programs: Mapping[str, Program]) -> None:
    """Where one program updates a buffer that another has too, both get one variable, as they do in PyTorch."""

    def storages(exported: Any) -> dict[str, tuple[int, tuple[int, ...]]]:
        tensors = {**exported.constants, **exported.state_dict}
        buffers = {name: tensors[name] for name in exported.graph_signature.buffers}
        return {name: (tensor.data_ptr(), tuple(tensor.shape)) for name, tensor in buffers.items() if tensor.numel()}

    own = {key: storages(program.exported) for key, program in programs.items()}
    holders = Counter(storage for buffers in own.values() for storage in set(buffers.values()))
    variables: dict[tuple[int, tuple[int, ...]], str] = {}
    for key, buffers in own.items():
        if any(holders[storage] > 1 for storage in buffers.values()):
            functional = programs[key].exported.run_decompositions({})
            for name in functional.graph_signature.buffers_to_mutate.values():
                if holders[buffers.get(name, (0, ()))] > 1:
                    variables.setdefault(buffers[name], f"{key}/{name}")
    for key, buffers in own.items():
        programs[key].shared = {name: variables[storage] for name, storage in buffers.items() if storage in variables}


def record(programs: Mapping[str, Program], input_shapes: Mapping[str, Sequence[int | None]]) -> Recording | None:
    """Calls each program on its examples, and then on other floats. That changes only a copy of its state."""
    import torch

    runnable = {key: program for key, program in programs.items() if program.exported.example_inputs is not None}
    try:
        modules = copy.deepcopy(
            {
                key: program.exported.module() if program.module is None else program.module
                for key, program in runnable.items()
            }
        )
    except Exception as error:
        warn(f"the model is not compared with PyTorch, since it cannot be copied: {error}")
        return None
    generator = torch.Generator().manual_seed(0)
    calls: list[tuple[str, Encoded, Encoded]] = []
    for is_random in (False, True):
        for key, program in runnable.items():
            leaves, tree = torch.utils._pytree.tree_flatten(program.exported.example_inputs)
            specs = program.exported.graph_signature.input_specs
            arguments = [spec.arg for spec in specs if spec.kind.name == "USER_INPUT"]
            places = [at for at, argument in enumerate(arguments) if type(argument).__name__ != "ConstantArgument"]
            for position, at in enumerate(places):
                names = (arguments[at].name, *program.input_names[position : position + 1], str(position))
                shapes = (input_shapes.get(prefix + name) for prefix in ("", f"{key}/") for name in names)
                leaves[at] = _varied(leaves[at], next(filter(None, shapes), None), generator if is_random else None)
            inputs = _as_arrays([leaves[at] for at in places])
            positional, keywords = torch.utils._pytree.tree_unflatten(leaves, tree)
            try:
                with torch.no_grad():
                    outputs = torch.utils._pytree.tree_leaves(modules[key](*positional, **keywords))
            except Exception:
                # It may have changed its state halfway, so no later call would be comparable.
                return "PyTorch", calls
            calls.append((key, inputs, _as_arrays([output for output in outputs if output is not None])))
    return "PyTorch", calls


def _varied(example: Any, shape: Sequence[int | None] | None, generator: Any) -> Any:
    """A copy of `example` in `shape`. With a generator, its floats are drawn anew."""
    import torch

    if not isinstance(example, torch.Tensor):
        return example
    tensor = example.detach().clone()
    if shape and len(shape) == tensor.ndim and tensor.numel():
        for axis, size in enumerate(shape):
            if size is not None and size >= 0:
                tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.shape[axis])
    if generator is not None and tensor.is_floating_point():
        return torch.rand(tensor.shape, generator=generator).to(tensor)
    return tensor


def _as_arrays(leaves: Sequence[Any]) -> Encoded:
    import torch

    return encoded([torch.as_tensor(leaf) for leaf in leaves])
