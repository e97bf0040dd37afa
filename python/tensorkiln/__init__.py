"""Converts TensorFlow, Keras, JAX, PyTorch and ONNX models to `.tflite`.

    model = tensorkiln.convert("my_model", quantize="int8", calibration=images)

A script that has `tf.lite.TFLiteConverter` can have `tensorkiln.TFLiteConverter` in its place. One that has
`import litert_torch` can have `from tensorkiln import litert_torch`.
"""

from ._convert import convert, convert_to_file
from ._diagnostics import ConverterError, ConverterWarning
from ._lite import OpsSet, Optimize, RepresentativeDataset, TargetSpec, TFLiteConverter
from ._model import Model
from ._native import VERSION as __version__
from ._options import Options
from .litert_torch import signature

__all__ = [
    "ConverterError",
    "ConverterWarning",
    "Model",
    "OpsSet",
    "Optimize",
    "Options",
    "RepresentativeDataset",
    "TFLiteConverter",
    "TargetSpec",
    "__version__",
    "convert",
    "convert_to_file",
    "signature",
]
