"""Builds .tflite files table by table, for what no converter here would write."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes())


def empty_model():
    return schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])


def add_buffer(model, content):
    model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
    return len(model.buffers) - 1


class Subgraph:
    """A new subgraph of `model`. Tensors are their indices."""

    def __init__(self, model):
        self.model = model
        self.index = len(model.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name=f"graph{self.index}")
        model.subgraphs.append(self.table)

    def tensor(self, shape, dtype="float32", **fields):
        index = len(self.table.tensors)
        kind = getattr(schema.TensorType, str(dtype).upper())
        self.table.tensors.append(schema.TensorT(list(shape), kind, name=f"t{index}", hasRank=True, **fields))
        return index

    def input(self, shape, dtype="float32", **fields):
        self.table.inputs.append(self.tensor(shape, dtype, **fields))
        return self.table.inputs[-1]

    def constant(self, value, shape=None, **fields):
        buffer = add_buffer(self.model, value.tobytes())
        return self.tensor(shape or value.shape, value.dtype, buffer=buffer, **fields)

    def op(self, name, inputs, result, options=None, version=1, several=False, **fields):
        """`result` is a tensor, the shape of a new one, or a list of tensors if there are `several`.

        A name that is not built in makes a custom op.
        """
        result = result if isinstance(result, int) or several else self.tensor(result)
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        op = schema.OperatorT(len(self.model.operatorCodes), inputs, result if several else [result], **fields)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, version, code))
        kind = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, kind):
            op.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            op.builtinOptions = options
        elif options:
            op.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            op.builtinOptions2 = options
        self.table.operators.append(op)
        return result

    def returns(self, *outputs):
        self.table.outputs = list(outputs)
        return self.model
