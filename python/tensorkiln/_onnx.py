"""ONNX models in memory, through the user's own onnx."""

import copy
import sys
from pathlib import Path
from typing import Any

from ._diagnostics import ConverterError

_PROTOBUF_LIMIT = 2**31 - 1


def is_model(model: Any) -> bool:
    onnx = sys.modules.get("onnx")
    return onnx is not None and isinstance(model, onnx.ModelProto)


def save(model: Any, path: Path) -> None:
    """Leaves `model` as it is."""
    import onnx

    if any(onnx.external_data_helper.uses_external_data(weight) for weight in model.graph.initializer):
        raise ConverterError("the ONNX model was loaded without its external data; pass its path instead")
    if sum(weight.ByteSize() for weight in model.graph.initializer) < _PROTOBUF_LIMIT // 2:
        path.write_bytes(model.SerializeToString())
    else:
        # This moves the weights out of the message.
        onnx.save(copy.deepcopy(model), path, save_as_external_data=True, location="weights")
