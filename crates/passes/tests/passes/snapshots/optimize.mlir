// RUN: tfl-optimize

func.func @gather_of_everything(%x: tensor<2x3xf32>) -> tensor<2x1x3xf32> {
  %all = arith.constant dense<[[0, 1, 2]]> : tensor<1x3xi32>
  %y = "tfl.gather"(%x, %all) {axis = 1 : i32} : (tensor<2x3xf32>, tensor<1x3xi32>) -> tensor<2x1x3xf32>
  return %y : tensor<2x1x3xf32>
}

func.func @not_a_gather_in_another_order(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %all = arith.constant dense<[0, 2, 1]> : tensor<3xi32>
  %y = "tfl.gather"(%x, %all) {axis = 1 : i32} : (tensor<2x3xf32>, tensor<3xi32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

func.func @not_a_gather_of_everything_twice(%x: tensor<2xf32>) -> tensor<2x2xf32> {
  %all = arith.constant dense<[[0, 1], [0, 1]]> : tensor<2x2xi32>
  %y = "tfl.gather"(%x, %all) {axis = 0 : i32} : (tensor<2xf32>, tensor<2x2xi32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = arith.constant dense<2.0> : tensor<4xf32>
  %y = tfl.pow %x, %two : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @not_a_power_that_broadcasts(%x: tensor<1xf32>, %other: tensor<4xf32>) -> tensor<4xf32> {
  %exponents = arith.constant dense<[2.0, 2.0, 2.0, 3.0]> : tensor<4xf32>
  %y = "tfl.pow"(%x, %exponents) : (tensor<1xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @dense_layer(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %none = "tfl.no_value"() {value} : () -> none
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %c = arith.constant dense<[0.5, -2.0]> : tensor<2xf32>
  %0 = "tfl.fully_connected"(%x, %w, %none) {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (tensor<1x2xf32>, tensor<2x2xf32>, none) -> tensor<1x2xf32>
  %1 = "tfl.mul"(%0, %c) {fused_activation_function = "NONE"} : (tensor<1x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  %2 = "tfl.add"(%1, %c) {fused_activation_function = "NONE"} : (tensor<1x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  %3 = "tfl.relu"(%2) : (tensor<1x2xf32>) -> tensor<1x2xf32>
  return %3 : tensor<1x2xf32>
}

func.func @row_of_a_reversal(%x: tensor<4x2xf32>) -> tensor<1x2xf32> {
  %axis = arith.constant dense<0> : tensor<1xi32>
  %reversed = "tfl.reverse_v2"(%x, %axis) : (tensor<4x2xf32>, tensor<1xi32>) -> tensor<4x2xf32>
  %begin = arith.constant dense<[1, 0]> : tensor<2xi32>
  %size = arith.constant dense<[1, 2]> : tensor<2xi32>
  %y = "tfl.slice"(%reversed, %begin, %size) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}

func.func @not_two_rows_of_a_reversal(%x: tensor<4x2xf32>) -> tensor<2x2xf32> {
  %axis = arith.constant dense<0> : tensor<1xi32>
  %reversed = "tfl.reverse_v2"(%x, %axis) : (tensor<4x2xf32>, tensor<1xi32>) -> tensor<4x2xf32>
  %begin = arith.constant dense<[1, 0]> : tensor<2xi32>
  %size = arith.constant dense<[2, 2]> : tensor<2xi32>
  %y = "tfl.slice"(%reversed, %begin, %size) : (tensor<4x2xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @square_of_a_difference(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %difference = "tfl.sub"(%x, %y) {fused_activation_function = "NONE"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %square = "tfl.square"(%difference) : (tensor<4xf32>) -> tensor<4xf32>
  return %square : tensor<4xf32>
}

func.func @not_a_square_of_a_clamped_difference(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %difference = "tfl.sub"(%x, %y) {fused_activation_function = "RELU"} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %square = "tfl.square"(%difference) : (tensor<4xf32>) -> tensor<4xf32>
  return %square : tensor<4xf32>
}

func.func @not_a_square_of_a_difference_with_five_axes(%x: tensor<2x2x2x2x2xf32>, %y: tensor<2xf32>) -> tensor<2x2x2x2x2xf32> {
  %difference = "tfl.sub"(%x, %y) {fused_activation_function = "NONE"} : (tensor<2x2x2x2x2xf32>, tensor<2xf32>) -> tensor<2x2x2x2x2xf32>
  %square = "tfl.square"(%difference) : (tensor<2x2x2x2x2xf32>) -> tensor<2x2x2x2x2xf32>
  return %square : tensor<2x2x2x2x2xf32>
}
