// RUN: tfl-outline-composites

func.func @rms_norm(%x: tensor<2x4xf32>, %gain: tensor<4xf32>) -> tensor<2x4xf32> {
  %y = "nn.norm"(%x, %gain) {axes = [-1], centered = false, epsilon = 1.0e-5 : f32, operandSegmentSizes = array<i32: 1, 1, 0>} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

func.func @attention(%q: tensor<1x2x4x3xf32>, %k: tensor<1x5x2x3xf32>, %v: tensor<1x5x2x3xf32>, %mask: tensor<1x1x2x5xf32>) -> tensor<1x2x4x3xf32> {
  %y = "nn.cache_attention"(%q, %k, %v, %mask) {by_position = true, scale = 0.25} : (tensor<1x2x4x3xf32>, tensor<1x5x2x3xf32>, tensor<1x5x2x3xf32>, tensor<1x1x2x5xf32>) -> tensor<1x2x4x3xf32>
  return %y : tensor<1x2x4x3xf32>
}

func.func @not_a_layer_norm(%x: tensor<2x4xf32>, %gain: tensor<4xf32>) -> tensor<2x4xf32> {
  %y = "nn.norm"(%x, %gain) {axes = [-1], centered = true, epsilon = 1.0e-5 : f32, operandSegmentSizes = array<i32: 1, 1, 0>} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

func.func @not_along_another_axis(%x: tensor<2x4xf32>, %gain: tensor<4xf32>) -> tensor<2x4xf32> {
  %y = "nn.norm"(%x, %gain) {axes = [0], centered = false, epsilon = 1.0e-5 : f32, operandSegmentSizes = array<i32: 1, 1, 0>} : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

func.func @not_with_a_gain_per_row(%x: tensor<2x4xf32>, %gain: tensor<2x1xf32>) -> tensor<2x4xf32> {
  %y = "nn.norm"(%x, %gain) {axes = [-1], centered = false, epsilon = 1.0e-5 : f32, operandSegmentSizes = array<i32: 1, 1, 0>} : (tensor<2x4xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

func.func @not_a_cache_by_head(%q: tensor<1x2x4x3xf32>, %k: tensor<1x2x5x3xf32>, %v: tensor<1x2x3x5xf32>, %mask: tensor<1x1x2x5xf32>) -> tensor<1x2x4x3xf32> {
  %y = "nn.cache_attention"(%q, %k, %v, %mask) {by_position = false, scale = 0.25} : (tensor<1x2x4x3xf32>, tensor<1x2x5x3xf32>, tensor<1x2x3x5xf32>, tensor<1x1x2x5xf32>) -> tensor<1x2x4x3xf32>
  return %y : tensor<1x2x4x3xf32>
}
