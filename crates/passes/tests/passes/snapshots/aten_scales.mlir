// RUN: aten-declare-scales

func.func @weights() -> tensor<2x2xf32> {
  %integers = arith.constant dense<[[1, -7], [3, 7]]> : tensor<2x2xi8>
  %scales = arith.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %y = "aten.dequantize"(%integers, %scales) {axis = 0, quant_min = -7, quant_max = 7, operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<2x2xi8>, tensor<2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @not_weights_outside_their_range() -> tensor<2x2xf32> {
  %integers = arith.constant dense<[[1, -9], [3, 7]]> : tensor<2x2xi8>
  %scales = arith.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %y = "aten.dequantize"(%integers, %scales) {axis = 0, quant_min = -7, quant_max = 7, operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<2x2xi8>, tensor<2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @widened_weights(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %integers = arith.constant dense<[[1, -128], [3, 127]]> : tensor<2x2xi8>
  %w = "aten.to"(%integers) : (tensor<2x2xi8>) -> tensor<2x2xf32>
  %y = "aten.matmul"(%x, %w) : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

func.func @not_a_widened_input(%x: tensor<3x2xf32>, %integers: tensor<2x2xi8>) -> tensor<3x2xf32> {
  %w = "aten.to"(%integers) : (tensor<2x2xi8>) -> tensor<2x2xf32>
  %y = "aten.matmul"(%x, %w) : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

func.func @activation(%x: tensor<8xf32>) -> tensor<8xf32> {
  %scale = arith.constant dense<0.03125> : tensor<f32>
  %q = "aten.quantize"(%x, %scale) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<8xf32>, tensor<f32>) -> tensor<8xi8>
  %y = "aten.dequantize"(%q, %scale) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<8xi8>, tensor<f32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

func.func @not_an_activation_on_two_grids(%x: tensor<8xf32>) -> tensor<8xf32> {
  %scale = arith.constant dense<0.03125> : tensor<f32>
  %other = arith.constant dense<0.5> : tensor<f32>
  %q = "aten.quantize"(%x, %scale) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<8xf32>, tensor<f32>) -> tensor<8xi8>
  %y = "aten.dequantize"(%q, %other) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<8xi8>, tensor<f32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

func.func @not_an_activation_with_a_scale_per_channel(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %scales = arith.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %y = "aten.fake_quantize"(%x, %scales) {axis = 1, quant_min = -128, quant_max = 127} : (tensor<4x2xf32>, tensor<2xf32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}
