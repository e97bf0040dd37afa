"""Prints crates/tf-import/src/signatures.txt from the installed TensorFlow's registry of ops."""

import re

import tensorflow as tf
from tensorflow.core.framework import op_def_pb2, types_pb2
from tensorflow.python.client import pywrap_tf_session as session

# Besides the public ops, graphs hold these. The rest of the registry serves TensorFlow's own tests.
INTERNAL = re.compile("_(?!Mkl|.*Quantized)|Xla|.*TPU|HostConst|CustomAggregator|CalibrationStatisticsSaver|DumpTensor")


def type_name(code):
    return "#" + types_pb2.DataType.Name(code).removeprefix("DT_")


def argument(op, arg, is_output):
    text = arg.type_attr or (arg.type_list_attr + "..." if arg.type_list_attr else type_name(arg.type))
    defaults = {attr.name: attr.default_value.type for attr in op.attr}
    if is_output and defaults.get(arg.type_attr):
        text += "=" + type_name(defaults[arg.type_attr])
    name = f"{arg.name}:" if is_output and arg.name != "output" else ""
    return name + "&" * arg.is_ref + (f"{arg.number_attr}*" if arg.number_attr else "") + text


def signature(op):
    derived = {
        name for it in [*op.input_arg, *op.output_arg] for name in (it.type_attr, it.type_list_attr, it.number_attr)
    }
    columns = [
        [argument(op, arg, is_output=False) for arg in op.input_arg],
        [argument(op, arg, is_output=True) for arg in op.output_arg],
        sorted(attr.name for attr in op.attr if attr.name not in derived and not attr.HasField("default_value")),
    ]
    return "|".join(map(" ".join, columns))


def table():
    registry = op_def_pb2.OpList.FromString(session.TF_GetBuffer(session.TF_GetAllOpList()))
    ops = sorted(registry.op, key=lambda op: op.name)
    wanted = (op for op in ops if hasattr(tf.raw_ops, op.name) or INTERNAL.match(op.name))
    return "".join(f"{op.name}{'!' * op.is_stateful}|{signature(op)}\n" for op in wanted)


if __name__ == "__main__":
    print(table(), end="")
