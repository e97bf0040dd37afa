// RUN: onnx-declare-scales

func.func @weights() -> tensor<2x2xf32> {
  %integers = arith.constant dense<[[1, -7], [3, 7]]> : tensor<2x2xi8>
  %scales = arith.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %y = "onnx.DequantizeLinear"(%integers, %scales) {axis = 0} : (tensor<2x2xi8>, tensor<2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @not_weights_with_a_negative_scale() -> tensor<2x2xf32> {
  %integers = arith.constant dense<[[1, -7], [3, 7]]> : tensor<2x2xi8>
  %scales = arith.constant dense<[0.5, -0.25]> : tensor<2xf32>
  %y = "onnx.DequantizeLinear"(%integers, %scales) {axis = 0} : (tensor<2x2xi8>, tensor<2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @activation(%x: tensor<8xf32>) -> tensor<8xf32> {
  %scale = arith.constant dense<0.03125> : tensor<f32>
  %back = arith.constant dense<0.03125> : tensor<f32>
  %q = "onnx.QuantizeLinear"(%x, %scale) : (tensor<8xf32>, tensor<f32>) -> tensor<8xi8>
  %y = "onnx.DequantizeLinear"(%q, %back) : (tensor<8xi8>, tensor<f32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

func.func @activation_on_two_grids(%x: tensor<8xf32>) -> tensor<8xf32> {
  %scale = arith.constant dense<0.03125> : tensor<f32>
  %back = arith.constant dense<0.5> : tensor<f32>
  %q = "onnx.QuantizeLinear"(%x, %scale) : (tensor<8xf32>, tensor<f32>) -> tensor<8xi8>
  %y = "onnx.DequantizeLinear"(%q, %back) : (tensor<8xi8>, tensor<f32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

func.func @not_an_activation_of_4_bits(%x: tensor<8xf32>) -> tensor<8xf32> {
  %scale = arith.constant dense<0.03125> : tensor<f32>
  %back = arith.constant dense<0.03125> : tensor<f32>
  %q = "onnx.QuantizeLinear"(%x, %scale) : (tensor<8xf32>, tensor<f32>) -> tensor<8xi4>
  %y = "onnx.DequantizeLinear"(%q, %back) : (tensor<8xi4>, tensor<f32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

func.func @blocks_with_scales_of_any_sign(%x: tensor<3x64xf32>) -> tensor<3x2xf32> {
  %codes = arith.constant dense<[[0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11], [3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14]]> : tensor<2x64xui4>
  %scales = arith.constant dense<[[0.5, -0.25], [-1.0, 0.0]]> : tensor<2x2xf32>
  %rows = "onnx.DequantizeLinear"(%codes, %scales) {block_size = 32} : (tensor<2x64xui4>, tensor<2x2xf32>) -> tensor<2x64xf32>
  %w = "onnx.Transpose"(%rows) : (tensor<2x64xf32>) -> tensor<64x2xf32>
  %y = "onnx.MatMul"(%x, %w) : (tensor<3x64xf32>, tensor<64x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

func.func @not_blocks_that_no_kernel_takes(%x: tensor<3x64xf32>) -> tensor<3x2xf32> {
  %codes = arith.constant dense<[[0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11], [3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14, 3, 8, 13, 2, 7, 12, 1, 6, 11, 0, 5, 10, 15, 4, 9, 14]]> : tensor<2x64xui4>
  %scales = arith.constant dense<[[0.5, -0.25, 0.0, 1.0], [-1.0, 0.0, 2.0, 0.5]]> : tensor<2x4xf32>
  %rows = "onnx.DequantizeLinear"(%codes, %scales) {block_size = 16} : (tensor<2x64xui4>, tensor<2x4xf32>) -> tensor<2x64xf32>
  %w = "onnx.Transpose"(%rows) : (tensor<2x64xf32>) -> tensor<64x2xf32>
  %y = "onnx.MatMul"(%x, %w) : (tensor<3x64xf32>, tensor<64x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

func.func @integer_layer(%x: tensor<2x2xui8>, %code: tensor<i32>) -> tensor<2x2xf32> {
  %unit = arith.constant dense<0.125> : tensor<f32>
  %own = "onnx.DequantizeLinear"(%code, %unit) : (tensor<i32>, tensor<f32>) -> tensor<f32>
  %w = arith.constant dense<[[1, -7], [3, 7]]> : tensor<2x2xi8>
  %scales = arith.constant dense<[0.5, 0.25]> : tensor<2xf32>
  %sums = "onnx.MatMulInteger"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<2x2xui8>, tensor<2x2xi8>) -> tensor<2x2xi32>
  %floats = "onnx.Cast"(%sums) : (tensor<2x2xi32>) -> tensor<2x2xf32>
  %steps = "onnx.Mul"(%own, %scales) : (tensor<f32>, tensor<2xf32>) -> tensor<2xf32>
  %y = "onnx.Mul"(%floats, %steps) : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @not_an_integer_layer_with_scales_by_row(%x: tensor<2x2xui8>, %code: tensor<i32>) -> tensor<2x2xf32> {
  %unit = arith.constant dense<0.125> : tensor<f32>
  %own = "onnx.DequantizeLinear"(%code, %unit) : (tensor<i32>, tensor<f32>) -> tensor<f32>
  %w = arith.constant dense<[[1, -7], [3, 7]]> : tensor<2x2xi8>
  %scales = arith.constant dense<[[0.5], [0.25]]> : tensor<2x1xf32>
  %sums = "onnx.MatMulInteger"(%x, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<2x2xui8>, tensor<2x2xi8>) -> tensor<2x2xi32>
  %floats = "onnx.Cast"(%sums) : (tensor<2x2xi32>) -> tensor<2x2xf32>
  %steps = "onnx.Mul"(%own, %scales) : (tensor<f32>, tensor<2x1xf32>) -> tensor<2x1xf32>
  %y = "onnx.Mul"(%floats, %steps) : (tensor<2x2xf32>, tensor<2x1xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
