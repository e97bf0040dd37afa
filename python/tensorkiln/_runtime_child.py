"""Runs a model for `verify`.

    _runtime_child.py litert RESOLVER SEARCH_PATH...   the `.tflite` file that it is given
    _runtime_child.py onnx PATHS SEARCH_PATH...        the ONNX file that the JSON has for each signature

It is a script, and `ChildRuntime` in the crate `tensorkiln` states what it reads and writes.
"""

import functools
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

_FAILED = 1
_UNAVAILABLE = 69

Caller = Callable[[dict[str, Any], Sequence[Any]], list[Any]]


def _exit(status: int, why: object) -> NoReturn:
    """The last line of the standard error is the reason."""
    sys.stderr.flush()
    sys.stderr.buffer.write(("\n" + " ".join(str(why).split()) + "\n").encode(errors="backslashreplace"))
    sys.exit(status)


def _call(interpreter: Any, call: dict[str, Any], inputs: Sequence[Any]) -> list[Any]:
    if call["signature"]:
        outputs = interpreter.get_signature_runner(call["signature"])(**dict(zip(call["inputs"], inputs, strict=True)))
        return [outputs[name] for name in call["outputs"]]
    fed = [(port["index"], array) for port, array in zip(interpreter.get_input_details(), inputs, strict=True)]
    for index, array in fed:
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in fed:
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def _litert(resolver: str, model: bytes) -> Caller:
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except Exception as error:
        _exit(_UNAVAILABLE, f"it cannot be imported: {error}")
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType[resolver])
    return lambda call, inputs: _call(interpreter, call, inputs)


def onnx_session(path: str) -> Any:
    """A session of ONNX Runtime that computes what a quantized model says, on any processor."""
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    def start(level: Any) -> Any:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = level
        options.add_session_config_entry("session.x64quantprecision", "1")
        # Its rewrites of QDQ pairs round where the model does not.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    try:
        # Without VNNI, its products of uint8 and int8 saturate. At this level it makes such weights unsigned.
        return start(onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
    except errors.NotImplemented:
        # It does so for int8 activations too, which need no cure and then have no kernel.
        return start(onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)


def _onnx_runtime(paths: dict[str, str]) -> Caller:
    session = functools.cache(onnx_session)

    def run(call: dict[str, Any], inputs: Sequence[Any]) -> list[Any]:
        try:
            feeds = dict(zip(call["inputs"], inputs, strict=True))
            return list(session(paths[call["signature"]]).run(call["outputs"], feeds))
        except Exception as error:
            # That it lacks an op or cannot cut a graph says nothing about the conversion.
            _exit(_UNAVAILABLE, error)

    return run


def main() -> None:
    runtime, setting = sys.argv[1:3]
    sys.path[:] = sys.argv[3:]
    # What a library prints must not get into the results.
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        import numpy as np
    except Exception as error:
        _exit(_UNAVAILABLE, f"it cannot be imported: {error}")

    job = np.load(io.BytesIO(sys.stdin.buffer.read()))
    outputs = []
    try:
        run = _onnx_runtime(json.loads(setting)) if runtime == "onnx" else _litert(setting, job["model"].tobytes())
        for number, call in enumerate(json.loads(job["calls"].tobytes())):
            outputs += run(call, [job[f"{number}/{at}"] for at in range(len(call["inputs"]))])
    except (RuntimeError, ValueError) as error:
        # The application brings the kernel of a custom op.
        _exit(_UNAVAILABLE if "unresolved custom op" in str(error) else _FAILED, error)
    with answer:
        np.savez(answer, *(array.astype(np.bytes_) if array.dtype == object else array for array in outputs))


if __name__ == "__main__":
    main()
