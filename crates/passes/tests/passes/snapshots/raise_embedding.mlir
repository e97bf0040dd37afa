// RUN: nn-raise

// Some of the indices count from the end, and some are out of range.
func.func @take(%arg0: tensor<3x2xf32>, %arg1: tensor<8xi32>) -> tensor<8x2xf32> {
  %0 = stablehlo.constant dense<true> : tensor<i1>
  %1 = stablehlo.constant dense<0> : tensor<8xi32>
  %2 = stablehlo.compare LT, %arg1, %1, SIGNED : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xi1>
  %3 = stablehlo.constant dense<3> : tensor<8xi32>
  %4 = stablehlo.add %arg1, %3 : tensor<8xi32>
  %5 = stablehlo.select %2, %4, %arg1 : tensor<8xi1>, tensor<8xi32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<8xi32>) -> tensor<8x1xi32>
  %7 = stablehlo.constant dense<0> : tensor<8x1xi32>
  %8 = stablehlo.compare GE, %6, %7, SIGNED : (tensor<8x1xi32>, tensor<8x1xi32>) -> tensor<8x1xi1>
  %9 = stablehlo.constant dense<2> : tensor<8x1xi32>
  %10 = stablehlo.compare LE, %6, %9, SIGNED : (tensor<8x1xi32>, tensor<8x1xi32>) -> tensor<8x1xi1>
  %11 = stablehlo.and %8, %10 : tensor<8x1xi1>
  %12 = stablehlo.reduce(%11 init: %0) applies stablehlo.and across dimensions = [1] : (tensor<8x1xi1>, tensor<i1>) -> tensor<8xi1>
  %13 = "stablehlo.gather"(%arg0, %6) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>}> : (tensor<3x2xf32>, tensor<8x1xi32>) -> tensor<8x2xf32>
  %14 = stablehlo.broadcast_in_dim %12, dims = [0] : (tensor<8xi1>) -> tensor<8x2xi1>
  %15 = stablehlo.constant dense<0x7FC00000> : tensor<8x2xf32>
  %16 = stablehlo.select %14, %13, %15 : tensor<8x2xi1>, tensor<8x2xf32>
  return %16 : tensor<8x2xf32>
}

func.func @not_filled_with_zeros(%arg0: tensor<3x2xf32>, %arg1: tensor<8xi32>) -> tensor<8x2xf32> {
  %0 = stablehlo.constant dense<true> : tensor<i1>
  %1 = stablehlo.constant dense<0> : tensor<8xi32>
  %2 = stablehlo.compare LT, %arg1, %1, SIGNED : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xi1>
  %3 = stablehlo.constant dense<3> : tensor<8xi32>
  %4 = stablehlo.add %arg1, %3 : tensor<8xi32>
  %5 = stablehlo.select %2, %4, %arg1 : tensor<8xi1>, tensor<8xi32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<8xi32>) -> tensor<8x1xi32>
  %7 = stablehlo.constant dense<0> : tensor<8x1xi32>
  %8 = stablehlo.compare GE, %6, %7, SIGNED : (tensor<8x1xi32>, tensor<8x1xi32>) -> tensor<8x1xi1>
  %9 = stablehlo.constant dense<2> : tensor<8x1xi32>
  %10 = stablehlo.compare LE, %6, %9, SIGNED : (tensor<8x1xi32>, tensor<8x1xi32>) -> tensor<8x1xi1>
  %11 = stablehlo.and %8, %10 : tensor<8x1xi1>
  %12 = stablehlo.reduce(%11 init: %0) applies stablehlo.and across dimensions = [1] : (tensor<8x1xi1>, tensor<i1>) -> tensor<8xi1>
  %13 = "stablehlo.gather"(%arg0, %6) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>}> : (tensor<3x2xf32>, tensor<8x1xi32>) -> tensor<8x2xf32>
  %14 = stablehlo.broadcast_in_dim %12, dims = [0] : (tensor<8xi1>) -> tensor<8x2xi1>
  %15 = stablehlo.constant dense<0.000000e+00> : tensor<8x2xf32>
  %16 = stablehlo.select %14, %13, %15 : tensor<8x2xi1>, tensor<8x2xf32>
  return %16 : tensor<8x2xf32>
}
