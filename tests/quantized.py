"""Quantizes with the release binary, and measures the result on LiteRT."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from harness import OP_NAMES, Converted, values

WEIGHT_MODES = ["float16", "dynamic-int8", "weight-int8", "weight-int4"]
INTEGER_MODES = ["int8", "int16x8"]
TYPES = schema.TensorType
# In floats, these depend on the order of a sum or on the C library. IEEE 754 fixes the bits of the others.
INEXACT = """ATAN2 AVERAGE_POOL_2D BATCH_MATMUL COMPLEX_ABS CONV_2D CONV_3D CONV_3D_TRANSPOSE COS CUMSUM
    DEPTHWISE_CONV_2D ELU EXP FULLY_CONNECTED GELU HARD_SWISH L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION
    LOG LOG_SOFTMAX LOGISTIC MEAN POW REDUCE_PROD RESIZE_BILINEAR RFFT2D RSQRT SEGMENT_SUM SIN SOFTMAX SUM TANH
    TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM"""


def decibels(found, wanted):
    found, wanted = (np.concatenate([np.ravel(it) for it in side]).astype(np.float64) for side in (found, wanted))
    noise = np.square(found - wanted).sum()
    return 10 * np.log10(np.square(wanted).sum() / noise) if noise else np.inf


def calibration(folder, **arrays):
    np.savez(folder / "samples.npz", **arrays)
    return folder / "samples.npz"


def quantize(model, mode, *flags, **samples):
    calibrating = ["--calibration", calibration(model.parent, **samples)] if samples else []
    return Converted(model, "--quantize", mode, *calibrating, *flags)


def reference_kernels(converted):
    return Interpreter(model_content=converted.content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def is_exact(converted):
    """Whether every op in the file has one right result, to the last bit."""
    codes = [OP_NAMES[code.builtinCode] for code in converted.model.operatorCodes]
    return not any(
        codes[op.opcodeIndex] in INEXACT.split()
        and graph.tensors[op.outputs[0]].type in (TYPES.FLOAT32, TYPES.COMPLEX64)
        for graph in converted.model.subgraphs
        for op in graph.operators
    )


def results(interpreter, key=None, **samples):
    """The outputs for each sample, in the order of their names."""
    runner = interpreter.get_signature_runner(key)
    calls = (runner(**dict(zip(samples, it, strict=True))) for it in zip(*samples.values(), strict=True))
    return [output for call in calls for _, output in sorted(call.items())]


def least_decibels(converted, wanted, key=None, **samples):
    """With XNNPACK and without."""
    return min(decibels(results(it, key, **samples), wanted) for it in converted.interpreters())


def tensors(converted, kind):
    return [tensor for graph in converted.model.subgraphs for tensor in graph.tensors if tensor.type == kind]


def operands(converted, code):
    """The tensors that the first op of a kind takes and gives."""
    graph, codes = converted.model.subgraphs[0], converted.model.operatorCodes
    op = next(op for op in graph.operators if codes[op.opcodeIndex].builtinCode == vars(schema.BuiltinOperator)[code])
    return [graph.tensors[at] for at in (*op.inputs, *op.outputs)]


def samples_of(*shape, count=32, seed=0):
    return values(count, *shape, seed=seed)
