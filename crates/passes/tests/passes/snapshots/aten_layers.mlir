// RUN: aten-to-nn

func.func @softmax(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = "aten.softmax"(%x) {dim = 0} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

func.func @not_a_softmax_of_doubles(%x: tensor<2x3xf64>) -> tensor<2x3xf64> {
  %y = "aten.softmax"(%x) {dim = 0} : (tensor<2x3xf64>) -> tensor<2x3xf64>
  return %y : tensor<2x3xf64>
}

func.func @group_norm(%x: tensor<1x4x3xf32>, %gain: tensor<4xf32>, %offset: tensor<4xf32>) -> tensor<1x4x3xf32> {
  %y = "aten.group_norm"(%x, %gain, %offset) {num_groups = 2, operandSegmentSizes = array<i32: 1, 1, 1>} : (tensor<1x4x3xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<1x4x3xf32>
  return %y : tensor<1x4x3xf32>
}

func.func @not_a_norm_whose_mean_is_used(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x1xf32>) {
  %shape = arith.constant dense<3> : tensor<1xi64>
  %y, %mean = "aten.layer_norm"(%x, %shape) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<2x3xf32>, tensor<1xi64>) -> (tensor<2x3xf32>, tensor<2x1xf32>)
  return %y, %mean : tensor<2x3xf32>, tensor<2x1xf32>
}

func.func @resize(%x: tensor<1x2x4x4xf32>) -> tensor<1x2x6x6xf32> {
  %y = "aten.upsample"(%x) {mode = "linear", scale_factors = [1.5, 1.5]} : (tensor<1x2x4x4xf32>) -> tensor<1x2x6x6xf32>
  return %y : tensor<1x2x6x6xf32>
}

func.func @not_a_resize_that_leaves_part_of_a_pixel(%x: tensor<1x2x5x5xf32>) -> tensor<1x2x7x7xf32> {
  %y = "aten.upsample"(%x) {mode = "linear", scale_factors = [1.5, 1.5]} : (tensor<1x2x5x5xf32>) -> tensor<1x2x7x7xf32>
  return %y : tensor<1x2x7x7xf32>
}

func.func @attention_to_all(%x: tensor<1x3x4xf32>) -> tensor<1x3x4xf32> {
  %mask = arith.constant dense<true> : tensor<3x3xi1>
  %y = "aten.scaled_dot_product_attention"(%x, %x, %x, %mask) : (tensor<1x3x4xf32>, tensor<1x3x4xf32>, tensor<1x3x4xf32>, tensor<3x3xi1>) -> tensor<1x3x4xf32>
  return %y : tensor<1x3x4xf32>
}

func.func @attention_to_none(%x: tensor<1x3x4xf32>) -> tensor<1x3x4xf32> {
  %mask = arith.constant dense<false> : tensor<3x3xi1>
  %y = "aten.scaled_dot_product_attention"(%x, %x, %x, %mask) : (tensor<1x3x4xf32>, tensor<1x3x4xf32>, tensor<1x3x4xf32>, tensor<3x3xi1>) -> tensor<1x3x4xf32>
  return %y : tensor<1x3x4xf32>
}
