"""A drop-in replacement for `litert_torch`, which also names inputs as it does.

from tensorkiln import litert_torch

litert_torch.convert(model.eval(), sample_inputs).export("model.tflite")
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from . import _convert, _sources, _torch
from ._model import Model
from ._signatures import DEFAULT

__all__ = ["Converter", "Model", "convert", "load", "signature", "to_channel_last_io"]

# These tune litert-torch's lowering through JAX. The file keeps the types of the module whatever `enable_x64` says.
_IMMATERIAL = {"strict_export", "lightweight_conversion", "enable_x64", "runtime_constant_folding"}

load = Model.load


class Converter:
    """Collects the signatures of one file."""

    def __init__(self) -> None:
        self._programs: dict[str, _torch.Program] = {}

    def signature(
        self, name: str, module: Any, sample_args: Any = None, sample_kwargs: Any = None, dynamic_shapes: Any = None
    ) -> "Converter":
        """Exports `module` as the signature `name`, and returns this converter."""
        if name in self._programs:
            raise ValueError(f"there is a signature {name!r} already")
        program = _torch.Program.of(module, sample_args, sample_kwargs, dynamic_shapes)
        positional, keywords = program.exported.example_inputs
        program.input_names = [*_names("args", positional), *_names("", keywords)]
        self._programs[name] = program
        return self

    add_signature = signature

    def convert(
        self,
        module: Any = None,
        sample_args: Any = None,
        sample_kwargs: Any = None,
        *,
        dynamic_shapes: Any = None,
        quant_config: Any = None,
        **options: Any,
    ) -> Model:
        """Converts the signatures, and `module` as the default one. It also takes `tensorkiln.Options`."""
        if getattr(quant_config, "generative_recipe", None) is not None:
            raise ValueError("a generative recipe is not supported; pass quantize=... or recipe=... instead")
        if module is not None:
            self.signature(DEFAULT, module, sample_args, sample_kwargs, dynamic_shapes)
        own = {keyword: value for keyword, value in options.items() if keyword not in _IMMATERIAL}
        return Model(_convert.run(partial(_sources.signatures, self._programs), None, own)[0])


def _names(path: str, value: Any) -> Iterator[str]:
    """A name for each tensor in `value`: the keys and positions that lead to it."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _names(f"{path}_{key}" if path else str(key), item)
    elif hasattr(value, "shape"):
        yield path


def signature(
    name: str, module: Any, sample_args: Any = None, sample_kwargs: Any = None, dynamic_shapes: Any = None
) -> Converter:
    """Starts a file with several signatures: `signature("a", ...).signature("b", ...).convert()`."""
    return Converter().signature(name, module, sample_args, sample_kwargs, dynamic_shapes)


def convert(module: Any = None, sample_args: Any = None, sample_kwargs: Any = None, **options: Any) -> Model:
    """Converts one module, as `Converter.convert` does."""
    return Converter().convert(module, sample_args, sample_kwargs, **options)


def to_channel_last_io(module: Any, args: Iterable[int] | None = None, outputs: Iterable[int] | None = None) -> Any:
    """Wraps `module` so that its arguments and outputs at these positions are NHWC instead of NCHW."""
    import torch

    moved_args = set(args or ())
    moved_outputs = set(outputs or ())

    def forward(*inputs: Any, **keywords: Any) -> Any:
        results = module(*(x.movedim(-1, 1) if at in moved_args else x for at, x in enumerate(inputs)), **keywords)
        if not isinstance(results, list | tuple):
            return results.movedim(1, -1) if 0 in moved_outputs else results
        return tuple(y.movedim(1, -1) if at in moved_outputs else y for at, y in enumerate(results))

    wrapper = type("ChannelsLast", (torch.nn.Module,), {"forward": staticmethod(forward)})()
    wrapper.module = module
    wrapper.training = module.training
    return wrapper
