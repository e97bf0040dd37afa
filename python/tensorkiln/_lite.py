"""A drop-in replacement for `tf.lite.TFLiteConverter`."""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _sources
from ._convert import Export, run
from ._diagnostics import warn
from ._options import ConverterAttributes, Options, StrPath, type_name


class Optimize(enum.Enum):
    """The values of `TFLiteConverter.optimizations`. All but sparsity turn on post-training quantization."""

    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"
    EXPERIMENTAL_SPARSITY = "EXPERIMENTAL_SPARSITY"


class OpsSet(enum.Enum):
    """The values of `TargetSpec.supported_ops`. No Flex op is ever written, so `SELECT_TF_OPS` has no effect."""

    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    SELECT_TF_OPS = "SELECT_TF_OPS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = (
        "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
    )
    EXPERIMENTAL_STABLEHLO_OPS = "EXPERIMENTAL_STABLEHLO_OPS"


class RepresentativeDataset:
    """Wraps a function that yields calibration samples. The bare function is accepted too."""

    def __init__(self, input_gen: Callable[[], Iterable[Any]]) -> None:
        self.input_gen = input_gen


class TargetSpec:
    """The operator sets and the element types that the target device supports."""

    def __init__(
        self,
        supported_ops: Iterable[Any] | None = None,
        supported_types: Iterable[Any] | None = None,
        experimental_select_user_tf_ops: Iterable[str] | None = None,
        experimental_supported_backends: Iterable[str] | None = None,
    ) -> None:
        self.supported_ops: Any = {OpsSet.TFLITE_BUILTINS} if supported_ops is None else supported_ops
        self.supported_types: Any = set() if supported_types is None else supported_types
        self.experimental_select_user_tf_ops: Any = experimental_select_user_tf_ops or set()
        self.experimental_supported_backends: Any = experimental_supported_backends or set()


# These only select internals of TensorFlow's converter, or enable what Tensorkiln always does.
_IMMATERIAL = {
    "experimental_new_converter",
    "experimental_new_quantizer",
    "experimental_new_dynamic_range_quantizer",
    "experimental_lower_to_saved_model",
    "exclude_conversion_metadata",
    "drop_control_dependency",
    "_experimental_lower_tensor_list_ops",
    "_experimental_allow_all_select_tf_ops",
    "_experimental_use_buffer_offset",
    "_experimental_default_to_single_batch_in_tensor_list_ops",
    "experimental_select_user_tf_ops",
}
# These default to true in TensorFlow. All others default to false or empty.
_TRUE_BY_DEFAULT = {
    "experimental_enable_resource_variables",
    "canonicalizing_inf_as_min_max_float",
    "_experimental_enable_composite_direct_lowering",
}
_SPELLING = {keyword: f"{keyword} of tensorkiln.convert" for keyword in Options.__annotations__} | {
    "calibration": "a representative_dataset",
    "allow_custom_ops": "converter.allow_custom_ops",
    "min_snr": "converter.min_snr",
    "integer_only": "TFLITE_BUILTINS_INT8",
    "input_type": "inference_input_type",
    "output_type": "inference_output_type",
    "quantize": "optimizations",
    "sparse": "Optimize.EXPERIMENTAL_SPARSITY",
    "signatures": "signature_keys",
}


class TFLiteConverter:
    """A drop-in replacement for `tf.lite.TFLiteConverter` and its `compat.v1` form. Create one with a `from_` method.

    It takes TensorFlow's enums and types as well as ours. `convert` warns about each attribute that it ignores,
    unless that attribute cannot affect the result.
    """

    def __init__(self, export: Export, **options: Any) -> None:
        self._export = export
        self._options = options
        self.optimizations: Any = set()
        self.representative_dataset: Any = None
        self.target_spec: Any = TargetSpec()
        self.inference_input_type: Any = None
        self.inference_output_type: Any = None
        self.allow_custom_ops = False
        self.min_snr: float | Literal["off"] | None = None
        self._experimental_disable_per_channel = False
        self._experimental_disable_per_channel_quantization_for_dense_layers = False
        self.inference_type: Any = None
        self.post_training_quantize = False
        self.quantized_input_stats: Mapping[str, tuple[float, float]] = {}
        self.default_ranges_stats: tuple[float, float] | None = None
        self._honoured = {*vars(self), "_honoured"}
        self.experimental_new_converter = self.experimental_new_quantizer = True
        self.experimental_enable_resource_variables = True

    if TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None: ...

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: StrPath,
        signature_keys: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
        *,
        input_arrays: Sequence[str] | None = None,
        input_shapes: Mapping[str, Sequence[int | None]] | None = None,
        output_arrays: Sequence[str] | None = None,
        tag_set: Iterable[str] | None = None,
        signature_key: str | None = None,
    ) -> "TFLiteConverter":
        """Converts these signatures, or else all. It needs no TensorFlow. The keywords are those of `compat.v1`."""
        return cls(
            lambda _: _sources.Source(Path(saved_model_dir), lists_as_declared=True),
            signatures=signature_keys or signature_key,
            tags=tags or tag_set,
            inputs=input_arrays,
            outputs=output_arrays,
            input_shapes=input_shapes,
        )

    @classmethod
    def from_keras_model(cls, model: Any) -> "TFLiteConverter":
        """Converts a model of Keras 2 or 3, with the weights that it has when `convert` is called."""
        return cls(partial(_sources.keras_model, model))

    @classmethod
    def from_keras_model_file(cls, model_file: StrPath, *, custom_objects: Any = None) -> "TFLiteConverter":
        """Converts a `.keras` or `.h5` file, which Keras loads."""
        return cls(partial(_sources.keras_file, Path(model_file), custom_objects=custom_objects))

    @classmethod
    def from_concrete_functions(cls, funcs: Sequence[Any], trackable_obj: Any = None) -> "TFLiteConverter":
        """One function becomes `serving_default`, and each of several the signature of its name."""
        if not funcs or not all(hasattr(function, "structured_input_signature") for function in funcs):
            raise ValueError("give a list of concrete functions; get_concrete_function makes one of a tf.function")
        return cls(partial(_sources.concrete_functions, list(funcs), trackable_obj))

    @classmethod
    def from_frozen_graph(
        cls,
        graph_def_file: StrPath,
        input_arrays: Sequence[str],
        output_arrays: Sequence[str],
        input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    ) -> "TFLiteConverter":
        """Converts a GraphDef, binary or text. It needs no TensorFlow."""
        return cls(
            lambda _: _sources.Source(Path(graph_def_file)),
            inputs=input_arrays,
            outputs=output_arrays,
            input_shapes=input_shapes,
        )

    @classmethod
    def from_session(cls, sess: Any, input_tensors: Sequence[Any], output_tensors: Sequence[Any]) -> "TFLiteConverter":
        """Converts the graph of a session, with the values that its variables have now."""
        graph, inputs, outputs = _sources.frozen(sess, input_tensors, output_tensors)
        return cls(partial(_sources.of, graph), inputs=inputs, outputs=outputs)

    @property
    def target_ops(self) -> Any:
        """The `compat.v1` alias of `target_spec.supported_ops`."""
        return self.target_spec.supported_ops

    @target_ops.setter
    def target_ops(self, ops: Any) -> None:
        self.target_spec.supported_ops = ops

    def get_input_arrays(self) -> list[str]:
        """The names of the inputs, if they were given."""
        return list(self._options.get("inputs") or [])

    def convert(self) -> bytes:
        """Converts the model and returns the bytes of the `.tflite` file.

        Raises:
            ConverterError: The model cannot be read or converted.
            ValueError: The attributes contradict each other.
        """
        for name in self._ignored():
            warn(f"Tensorkiln ignores {name}")
        options: dict[str, Any] = (
            self._options | self._quantization() | {"allow_custom_ops": bool(self.allow_custom_ops)}
        )
        options["sparse"] = Optimize.EXPERIMENTAL_SPARSITY in _members(Optimize, self.optimizations)
        attributes = self._ranges()
        if self.quantized_input_stats and not options.get("inputs"):
            options["inputs"] = list(self.quantized_input_stats)
        # These modes give way to the model's own scales, as `Optimize.DEFAULT` does.
        if options["quantize"] in ("dynamic-int8", "float16"):
            attributes.post_training_quantize = True
            attributes.quantize_to_float16 = options.pop("quantize") == "float16"
        return run(self._export, None, options, attributes, _SPELLING)[0]

    def _ignored(self) -> Iterator[str]:
        own = {name: value for name, value in vars(self).items() if name not in self._honoured}
        of_target = {name: value for name, value in vars(self.target_spec).items() if not name.startswith("supported_")}
        for prefix, attributes in (("", own), ("target_spec.", of_target)):
            for name, value in attributes.items():
                if name not in _IMMATERIAL and _is_set(value) != (name in _TRUE_BY_DEFAULT):
                    yield f"{prefix}{name} = {value!r}"
        if OpsSet.EXPERIMENTAL_STABLEHLO_OPS in _members(OpsSet, self.target_spec.supported_ops):
            yield "OpsSet.EXPERIMENTAL_STABLEHLO_OPS, and writes LiteRT's classic ops"

    def _quantization(self) -> dict[str, Any]:
        mode = self._mode()
        dataset = getattr(self.representative_dataset, "input_gen", self.representative_dataset)
        if dataset is not None and mode not in ("int8", "int16x8"):
            warn(f"Tensorkiln ignores representative_dataset, since the model is to be in {mode or 'float32'}")
            dataset = None
        ops = _members(OpsSet, self.target_spec.supported_ops)
        only_dense = "dense" if self._experimental_disable_per_channel_quantization_for_dense_layers else None
        per_tensor = "all" if self._experimental_disable_per_channel else only_dense
        return {
            "quantize": mode,
            "calibration": dataset,
            "integer_only": mode == "int8" and dataset is not None and ops == {OpsSet.TFLITE_BUILTINS_INT8},
            "per_tensor": mode and per_tensor,
            # Without samples there is no check to turn off.
            "min_snr": None if dataset is None and self.min_snr == "off" else self.min_snr,
            "input_type": self.inference_input_type,
            "output_type": self.inference_output_type,
        }

    def _mode(self) -> str | None:
        """The mode that TensorFlow picks for these attributes."""
        types = {type_name(dtype) for dtype in _listed(self.target_spec.supported_types)}
        ops = _members(OpsSet, self.target_spec.supported_ops)
        if types == {"int8"}:
            ops = {OpsSet.TFLITE_BUILTINS_INT8}
        if ops == {OpsSet.TFLITE_BUILTINS_INT8} and types - {"int8"}:
            raise ValueError(f"target_spec asks for int8 in supported_ops, but for {sorted(types)} in supported_types")
        needs_8_bits = OpsSet.TFLITE_BUILTINS_INT8 in ops
        needs_16_bits = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 in ops
        allows_floats = bool(ops & {OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS})
        has_samples = self.representative_dataset is not None

        if (
            not _members(Optimize, self.optimizations) - {Optimize.EXPERIMENTAL_SPARSITY}
            and not self.post_training_quantize
        ):
            if needs_8_bits and not has_samples and self.inference_type is None:
                raise ValueError("target_spec asks for int8, which needs optimizations and a representative_dataset")
            if types - {"float32"} or needs_8_bits or needs_16_bits:
                warn("Tensorkiln ignores target_spec's quantized types, since converter.optimizations is empty")
            return None
        if needs_16_bits and has_samples:
            return "int16x8"
        # Without samples this mode takes the model's own scales, or fails.
        if needs_8_bits and not (allows_floats and has_samples):
            return "int8"
        # Otherwise the narrowest type decides.
        if not types or "int8" in types:
            return "int8" if has_samples else "dynamic-int8"
        if "float16" in types and "uint8" not in types:
            return "float16"
        if types != {"float32"}:
            warn(f"Tensorkiln does not quantize, since supported_types has neither int8 nor float16: {sorted(types)}")
        return None

    def _ranges(self) -> ConverterAttributes:
        """What the attributes of `compat.v1` ask for."""
        attributes = ConverterAttributes(default_range=self.default_ranges_stats)
        if self.inference_type is not None:
            attributes.inference_type = type_name(self.inference_type)
        if stats := self.quantized_input_stats:
            names = self.get_input_arrays() or list(stats)
            if set(names) != set(stats):
                raise ValueError(f"quantized_input_stats needs a mean and a deviation for each of {names}")
            attributes.mean_values = [stats[name][0] for name in names]
            attributes.std_dev_values = [stats[name][1] for name in names]
        return attributes


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return list(values) if isinstance(values, list | tuple | set | frozenset) else [values]


def _members(kind: type[enum.Enum], values: Any) -> set[enum.Enum]:
    """TensorFlow's enums have the same values as ours."""
    return {kind(getattr(value, "value", value)) for value in _listed(values)}


def _is_set(value: Any) -> bool:
    return bool(value) if isinstance(value, int | str | list | tuple | set | dict) else value is not None
