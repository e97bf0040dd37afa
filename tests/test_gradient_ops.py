"""The ops of gradients and of XLA that have a definition: converted and interpreted."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_graph, freeze
from harness import assert_all_close, run, values
from op_cases import IMAGE, raw
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2


def activations(x):
    gradient, y = tf.sin(x), tf.abs(x) + 0.5
    of_features = raw.ReluGrad, raw.Relu6Grad, raw.LeakyReluGrad, raw.SoftplusGrad, raw.SoftsignGrad
    of_results = raw.SigmoidGrad, raw.TanhGrad, raw.SqrtGrad, raw.RsqrtGrad, raw.ReciprocalGrad
    return [
        *(op(gradients=gradient, features=x * 5) for op in of_features),
        *(op(gradients=gradient, outputs=x) for op in (raw.EluGrad, raw.SeluGrad)),
        *(op(y=y, dy=gradient) for op in of_results),
    ]


def filter_gradient(strides, padding):
    def function(x):
        y = tf.nn.conv2d(x, values(3, 2, 4, 5), strides, padding)
        return tf.compat.v1.nn.conv2d_backprop_filter(x, [3, 2, 4, 5], y, [1, *strides, 1], padding)

    return function


def permuted_sizes(x):
    lists = tf.cast(x[0, 0, 0] * 9, tf.int32), tf.cast(x[0, 0, :4, :2] * 9, tf.int32)
    return [
        *(raw.DataFormatVecPermute(x=sizes) for sizes in lists),
        raw.DataFormatVecPermute(x=lists[0][:2], src_format="NHWC", dst_format="NCWH"),
    ]


CASES = {
    "activations": activations,
    "filter_same": filter_gradient([2, 3], "SAME"),
    "filter_valid": filter_gradient([4, 1], "VALID"),
    "filter_explicit": filter_gradient([1, 2], [[0, 0], [2, 0], [1, 3], [0, 0]]),
    "permuted_sizes": permuted_sizes,
}


@pytest.mark.parametrize("name", CASES)
def test_converted_and_interpreted(name, tmp_path):
    inputs = [values(*IMAGE)]
    check_graph(tmp_path, CASES[name], inputs)
    path, flags, expected = freeze(tmp_path, CASES[name], inputs)
    assert_all_close(run(tmp_path, path, *inputs, flags=flags).values(), expected)


def test_convolution_of_xla(tmp_path):
    axes = xla_data_pb2.ConvolutionDimensionNumbers(
        input_batch_dimension=0,
        input_feature_dimension=3,
        input_spatial_dimensions=[2, 1],
        kernel_input_feature_dimension=1,
        kernel_output_feature_dimension=0,
        kernel_spatial_dimensions=[2, 3],
        output_batch_dimension=1,
        output_feature_dimension=0,
        output_spatial_dimensions=[2, 3],
    )

    def function(x):
        return xla.conv(x, values(6, 2, 3, 2), [2, 1], [[1, 0], [0, 2]], [1, 2], [2, 1], axes, 2, use_v2=True)

    x = values(*IMAGE)
    expected = np.asarray(tf.function(function, jit_compile=True)(x))
    graph = tf.function(function).get_concrete_function(tf.TensorSpec(IMAGE, name="x")).graph
    (path := tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert_all_close(run(tmp_path, path, x, flags=["--inputs", "x", "--outputs", "Identity"]).values(), [expected])
