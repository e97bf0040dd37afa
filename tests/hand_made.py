"""Writes .tflite files op by op, with types and scales that no converter would choose."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


@dataclass(eq=False)
class Tensor:
    """`array` has the elements of an input or a constant. A result has none."""

    dtype: str
    scale: float | np.ndarray | None = None
    zero: int | np.ndarray = 0
    array: np.ndarray | None = None
    is_constant: bool = False
    is_state: bool = False
    axis: int = 0


def integers(*numbers):
    return Tensor("int32", array=np.array(numbers, np.int32), is_constant=True)


class File:
    """Each op has inputs and outputs of its own. Ops may share a state."""

    def __init__(self):
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.inputs, self.ops = [], []
        self.states = {}

    def tensor(self, given, shape):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type, tensor.isVariable = getattr(schema.TensorType, given.dtype.upper()), given.is_state
        if given.scale is not None:
            scales = np.atleast_1d(given.scale).astype(np.float32)
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.quantizedDimension = scales, given.axis
            tensor.quantization.zeroPoint = np.broadcast_to(given.zero, scales.shape).astype(np.int64)
        if given.is_constant:
            stored = np.frombuffer(given.array.tobytes(), np.uint8)
            if given.dtype == "int4":
                pairs = np.append(stored, np.uint8([0] * (stored.size % 2))).reshape(-1, 2)
                stored = pairs[:, 0] & 15 | pairs[:, 1] << 4
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = stored
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def operand(self, given):
        if given is None:
            return -1
        if given.is_state:
            if given not in self.states:
                self.states[given] = self.tensor(given, given.array.shape)
            return self.states[given]
        index = self.tensor(given, given.array.shape)
        if not given.is_constant:
            self.graph.inputs.append(index)
            self.inputs.append(given.array)
        return index

    def op(self, name, operands, result, shape=None, table=None, intermediates=(), **options):
        """The result has the first operand's shape unless another is given. Several are lists."""
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), 1
        op.opcodeIndex, op.inputs = len(self.model.operatorCodes), [self.operand(given) for given in operands]
        results, shapes = (result, shape) if isinstance(result, list) else ([result], [shape])
        shapes = [operands[0].array.shape if shape is None else shape for shape in shapes]
        op.outputs = [self.tensor(*pair) for pair in zip(results, shapes, strict=True)]
        op.intermediates = [self.tensor(given, [0]) for given in intermediates]
        if table:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            op.builtinOptions = getattr(schema, f"{table}OptionsT")()
            assert options.keys() <= vars(op.builtinOptions).keys()
            vars(op.builtinOptions).update(options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(op)
        self.graph.outputs += op.outputs
        sides = [f"{given.dtype} {given.scale}:{given.zero}" for given in (*operands, *results) if given]
        self.ops += [f"{name} {options} {', '.join(sides)}"] * len(results)

    def write(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path
