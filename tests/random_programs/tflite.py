"""`tfl` ops, some with fused activations."""

import numpy as np

from .broadcasting import Broadcasting
from .writer import Value

NAMES = """abs neg tanh logistic sin exp floor sqrt rsqrt log relu relu6 square add sub mul div max:maximum min:minimum
    less greater_equal equal select:select_v2 cast softmax shape reshape broadcast:broadcast_to transpose
    reverse:reverse_v2 pad pad_with:padv2 reduce_sum:sum reduce_max reduce_min reduce_mean:mean argmax:arg_max cumsum
    slice strided_slice gather average_pool:average_pool_2d max_pool:max_pool_2d"""
PLAIN = 'fused_activation_function = "NONE"'


class Tflite(Broadcasting):
    prefix, names, mask = "tfl.", {it.split(":")[0]: it.split(":")[-1] for it in NAMES.split()}, "i32"
    constant_op, if_op, while_op, yield_op = "tfl.pseudo_const", "tfl.if", "tfl.while", "tfl.yield"
    control_attributes = ""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.fusable = {}

    def op(self, name, operands, y, attributes="", regions=(), ty=None):
        result = super().op(name, operands, y, attributes, regions, ty)
        if PLAIN in attributes and name not in ("tfl.concatenation", "tfl.l2_normalization"):
            self.fusable[result] = name, operands, attributes
        return result

    def elementwise(self, y, kind, *operands):
        if kind in ("relu", "relu6") and operands[0] in self.fusable and self.random.random() < 0.7:
            name, operands, attributes = self.fusable[operands[0]]
            return self.op(name, operands, y, attributes.replace("NONE", kind.upper()))
        attributes = {"softmax": "beta = 1.0 : f32", **dict.fromkeys(["add", "sub", "mul", "div"], PLAIN)}
        return self.named(kind, operands, y, attributes.get(kind, ""))

    def concat(self, y, parts, axis):
        return self.op("tfl.concatenation", parts, y, f"axis = {self.either_way(axis, parts[0])} : i32, {PLAIN}")

    def gather(self, y, x, indices, axis):
        return self.named("gather", [x, indices], y, f"axis = {axis} : i32")

    def matmul(self, y, a, b, is_transposed):
        if not is_transposed or b.array.ndim > 2:
            return self.op("tfl.batch_matmul", [a, b], y, f"adj_x = false, adj_y = {str(is_transposed).lower()}")
        no_bias = Value(self.fresh(y).name, "none", None)
        self.emit("tfl.no_value", [], [no_bias], "value")
        attributes = f'{PLAIN}, keep_num_dims = true, weights_format = "DEFAULT"'
        return self.op("tfl.fully_connected", [a, b, no_bias], y, attributes)

    def convolve(self, y, x, weights, window, is_depthwise):
        dilations = "dilation_h_factor = {} : i32, dilation_w_factor = {} : i32".format(*window.dilations)
        name, stored, attributes = "tfl.conv_2d", weights.transpose(3, 0, 1, 2), f"{steps(window)}, {dilations}"
        if is_depthwise:
            name, stored = "tfl.depthwise_conv_2d", weights.reshape(1, *window.taps, -1)
            attributes += f", depth_multiplier = {weights.shape[3]} : i32"
        return self.op(name, [x, self.constant(stored), self.constant(np.zeros(y.shape[3]))], y, attributes)

    def pool(self, y, kind, x, window):
        taps = "filter_height = {} : i32, filter_width = {} : i32".format(*window.taps)
        return self.named(kind, [x], y, f"{steps(window)}, {taps}")


def steps(window):
    strides = "stride_h = {} : i32, stride_w = {} : i32".format(*window.strides)
    return f'{strides}, padding = "{window.padding}", {PLAIN}'
