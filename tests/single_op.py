"""Files of one op, and their results on the interpreter and on LiteRT."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from crafted import Subgraph, empty_model, pack
from harness import assert_close, call_by_position, run


class Constant:
    def __init__(self, *array):
        self.array = np.array(*array)


def type_name(dtype):
    return "string" if np.dtype(dtype).kind == "S" else np.dtype(dtype).name


class SingleOp:
    """`results` are pairs of a shape, or None if the file has none, and a type. Options in bytes are a custom op's."""

    def __init__(self, name, operands, results, options=None):
        self.model = empty_model()
        self.graph = main = Subgraph(self.model)
        self.inputs = [x for x in operands if not isinstance(x, Constant)]
        inputs = [
            main.constant(x.array) if isinstance(x, Constant) else main.input(x.shape, type_name(x.dtype))
            for x in operands
        ]
        outputs = [main.tensor(shape or [], dtype) for shape, dtype in results]
        for index, (shape, _) in zip(outputs, results, strict=True):
            main.table.tensors[index].hasRank = shape is not None
        is_custom = isinstance(options, bytes | bytearray)
        fields = {"customOptions": list(options)} if is_custom else {"options": options}
        main.op(name, inputs, outputs, several=True, **fields)
        main.returns(*outputs)

    def write(self, folder):
        (folder / "model.tflite").write_bytes(pack(self.model))
        return folder / "model.tflite"

    def ours(self, folder):
        return list(run(folder, self.write(folder), *self.inputs).values())

    def litert(self, content=None):
        return call_by_position(Interpreter(model_content=content or pack(self.model)), self.inputs)

    def check(self, folder, expected=None, **tolerance):
        """Holds the interpreter to `expected`, or else to LiteRT."""
        for found, wanted in zip(self.ours(folder), self.litert() if expected is None else expected, strict=True):
            if found.dtype.kind in "SUO":
                assert list(found.astype("S")) == list(wanted)
            else:
                assert_close(found, wanted, **tolerance)
