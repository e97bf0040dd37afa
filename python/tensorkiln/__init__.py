"""Converts TensorFlow, Keras, JAX, PyTorch and ONNX models to `.tflite`.

    model = tensorkiln.convert("my_model", quantize="int8", calibration=images)

`tensorkiln.TFLiteConverter` is a drop-in replacement for `tf.lite.TFLiteConverter`, and `tensorkiln.litert_torch`
for `litert_torch`.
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
