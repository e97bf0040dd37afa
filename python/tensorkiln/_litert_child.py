"""Runs a `.tflite` file on LiteRT for `verify`: _litert_child.py RESOLVER SEARCH_PATH...

It is a script, and `ChildRuntime` in the crate `tensorkiln` states what it reads and writes.
"""

import io
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

_FAILED = 1
_UNAVAILABLE = 3


def _exit(status: int, why: object) -> NoReturn:
    """The last line of the standard error is the reason."""
    print("\n" + " ".join(str(why).split()), file=sys.stderr)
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


def main() -> None:
    resolver = sys.argv[1]
    sys.path[:] = sys.argv[2:]
    # What a library prints must not get into the results.
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        import numpy as np
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except Exception as error:
        _exit(_UNAVAILABLE, f"it cannot be imported: {error}")

    job = np.load(io.BytesIO(sys.stdin.buffer.read()))
    outputs = []
    try:
        model = job["model"].tobytes()
        interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType[resolver])
        for number, call in enumerate(json.loads(job["calls"].tobytes())):
            outputs += _call(interpreter, call, [job[f"{number}/{at}"] for at in range(len(call["inputs"]))])
    except (RuntimeError, ValueError) as error:
        # The application brings the kernel of a custom op.
        _exit(_UNAVAILABLE if "unresolved custom op" in str(error) else _FAILED, error)
    with answer:
        np.savez(answer, *(array.astype(np.bytes_) if array.dtype == object else array for array in outputs))


if __name__ == "__main__":
    main()
