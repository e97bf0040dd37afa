"""Converts with the release binary, runs the result on LiteRT, and compares it with what the framework gives."""

import os
import subprocess
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ROOT = Path(__file__).parent.parent
BINARY = os.environ.get("TENSORKILN", ROOT / "target/release/tensorkiln")
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
RESOLVERS = [OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]


class RefusedError(Exception):
    """The command exited with status 1."""


def values(*shape, dtype=np.float32, seed=0):
    """Random values that depend only on the arguments."""
    generator = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    if np.issubdtype(dtype, np.floating):
        return np.asarray(generator.standard_normal(shape), dtype)
    if dtype == np.bool_:
        return np.asarray(generator.random(shape) > 0.5)
    signs = generator.choice([-1, 1] if np.issubdtype(dtype, np.signedinteger) else [1], shape)
    return np.asarray(generator.integers(1, 6, shape) * signs, dtype)


def tensorkiln(*arguments):
    done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True, timeout=120)
    if done.returncode == 1:
        raise RefusedError(done.stderr)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(folder, model, *numbered, write=np.savez, flags=(), **named):
    write(folder / "in.npz", *numbered, **named)
    tensorkiln("run", model, "--input", folder / "in.npz", "--output", folder / "out.npz", *flags)
    return dict(np.load(folder / "out.npz"))


def call_by_position(interpreter, inputs):
    indices = [detail["index"] for detail in interpreter.get_input_details()]
    for index, value in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, value.shape, strict=True)
    interpreter.allocate_tensors()
    for index, value in zip(indices, inputs, strict=True):
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


class Converted:
    def __init__(self, source, *flags):
        self.path = Path(source).with_suffix(".tflite")
        self.summary = tensorkiln("convert", source, "-o", self.path, *flags)
        self.content = self.path.read_bytes()
        self.model = schema.ModelT.InitFromPackedBuf(self.content)
        codes = [OP_NAMES[code.builtinCode] for code in self.model.operatorCodes]
        self.ops = Counter(codes[op.opcodeIndex] for graph in self.model.subgraphs for op in graph.operators)
        # The summary names ops as the dialect does, so this holds each op's code to the schema.
        for name, count in self.ops.items():
            assert f"{count} {name.lower()}" in self.summary

    def operands(self):
        """The name and the input tensors of each op."""
        for graph in self.model.subgraphs:
            for op in graph.operators:
                name = OP_NAMES[self.model.operatorCodes[op.opcodeIndex].builtinCode]
                yield name, [graph.tensors[at] for at in op.inputs if at >= 0]

    def interpreters(self):
        return [Interpreter(model_content=self.content, experimental_op_resolver_type=kind) for kind in RESOLVERS]

    def check_by_position(self, inputs, expected, **tolerance):
        for interpreter in self.interpreters():
            for found, wanted in zip(call_by_position(interpreter, inputs), expected, strict=True):
                assert_close(found, wanted, **tolerance)

    def check_signature(self, calls, key="serving_default", **tolerance):
        """`calls` are pairs of inputs and expected outputs, by name. They run on one interpreter."""
        for interpreter in self.interpreters():
            runner = interpreter.get_signature_runner(key)
            for inputs, expected in calls:
                outputs = runner(**inputs)
                assert outputs.keys() == expected.keys()
                for name, wanted in expected.items():
                    assert_close(outputs[name], wanted, **tolerance)


def assert_close(found, wanted, rtol=1e-4, atol=2e-5):
    """`atol` is relative to the largest finite magnitude."""
    wanted = np.asarray(wanted)
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if np.issubdtype(wanted.dtype, np.floating):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=rtol, atol=atol * scale)
    else:
        np.testing.assert_array_equal(found, wanted)


def assert_all_close(found, wanted):
    for value, expected in zip(found, wanted, strict=True):
        assert_close(np.asarray(value), expected)
