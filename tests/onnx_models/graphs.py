"""Builds ONNX models, and compares what they convert to with ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from harness import RESOLVERS, Converted, assert_close, run
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import CalibrationDataReader
from tensorkiln._runtime_child import onnx_session

onnxruntime.set_default_logger_severity(4)


def i64(*numbers):
    return np.array(numbers, np.int64)


def f32(*numbers):
    return np.array(numbers, np.float32)


def parse(graph, opset=21, functions="", **weights):
    """A model from ONNX's text syntax, which starts with the inputs of its graph."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} main {graph} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items())
    return model


@dataclass
class Stored:
    """An operand that is an initializer."""

    value: np.ndarray


@dataclass
class Node:
    """A model of one node. Its operands are arrays for inputs, `Stored`, or `None` if they are left out."""

    op: str
    operands: tuple
    opset: int
    outputs: int
    attributes: dict

    @property
    def inputs(self):
        return [np.asarray(it) for it in self.operands if it is not None and not isinstance(it, Stored)]

    def model(self, open_axes=()):
        """The first input has no size along `open_axes`, and nor has any other that has its size there."""
        names = ["" if it is None else f"x{at}" for at, it in enumerate(self.operands)]
        given = {name: it for name, it in zip(names, self.operands, strict=True) if it is not None}
        sizes = dict(enumerate(self.inputs[0].shape))
        # A list of sizes keeps its length, since that is a rank.
        is_list = {
            name: at > 0 and np.ndim(it) == 1 and np.asarray(it).dtype == np.int64
            for at, (name, it) in enumerate(given.items())
        }
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(np.asarray(it).dtype),
                [
                    None if at in open_axes and not is_list[name] and sizes.get(at) == size else size
                    for at, size in enumerate(np.shape(it))
                ],
            )
            for name, it in given.items()
            if not isinstance(it, Stored)
        ]
        weights = [
            numpy_helper.from_array(np.asarray(it.value), name) for name, it in given.items() if isinstance(it, Stored)
        ]
        outputs = [f"y{at}" for at in range(self.outputs)]
        domain, _, op = self.op.rpartition(".")
        node = helper.make_node(op, names, outputs, domain=domain, **self.attributes)
        graph = helper.make_graph([node], "main", inputs, [onnx.ValueInfoProto(name=it) for it in outputs], weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def __str__(self):
        shapes = ("-" if it is None else "x".join(map(str, np.shape(getattr(it, "value", it)))) for it in self.operands)
        settings = (
            f"{name}={value}" for name, value in self.attributes.items() if not isinstance(value, onnx.TensorProto)
        )
        return f"{self.op}-{self.opset}({','.join([*shapes, *settings])})".replace(" ", "")


def node(op, *operands, opset=21, outputs=1, **attributes):
    return Node(op, operands, opset, outputs, attributes)


class Samples(CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def save(folder, model, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def on_onnx_runtime(path, *inputs):
    session = onnx_session(path)
    return session.run(None, {port.name: np.asarray(it) for port, it in zip(session.get_inputs(), inputs, strict=True)})


def on_reference(path, *inputs):
    """ONNX's own implementation, for what ONNX Runtime lacks."""
    evaluator = ReferenceEvaluator(str(path))
    return [np.asarray(it) for it in evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))]


def on_litert(interpreter, inputs):
    for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(port["index"], np.shape(value), strict=True)
    interpreter.allocate_tensors()
    for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
        if np.size(value):
            interpreter.set_tensor(port["index"], np.asarray(value))
    interpreter.invoke()
    ports = interpreter.get_output_details()
    return [
        np.empty(it["shape"], it["dtype"]) if 0 in it["shape"] else interpreter.get_tensor(it["index"]) for it in ports
    ]


def check_interpreted(folder, model, inputs, oracle=on_onnx_runtime, **tolerance):
    path = save(folder, model)
    for found, wanted in zip(run(folder, path, *inputs).values(), oracle(path, *inputs), strict=True):
        assert_close(found, wanted, **tolerance)
    return path


def check(folder, model, *calls, flags=(), oracle=on_onnx_runtime, **tolerance):
    """Makes the first call with `run`, and all in turn on LiteRT, with and without XNNPACK."""
    path = check_interpreted(folder, model, calls[0], oracle, **tolerance)
    return check_converted(path, *calls, flags=flags, oracle=oracle, **tolerance)


def check_converted(path, *calls, flags=(), oracle=on_onnx_runtime, **tolerance):
    converted = Converted(path, *flags)
    expected = [oracle(path, *inputs) for inputs in calls]
    for resolver in RESOLVERS:
        interpreter = Interpreter(model_content=converted.content, experimental_op_resolver_type=resolver)
        for inputs, outputs in zip(calls, expected, strict=True):
            for found, wanted in zip(on_litert(interpreter, inputs), outputs, strict=True):
                assert_close(found, wanted, **tolerance)
    return converted
