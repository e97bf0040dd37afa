// RUN: nn-raise

func.func @softmax(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %2 = stablehlo.reduce(%arg0 init: %1) applies stablehlo.maximum across dimensions = [0] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %3 = stablehlo.constant dense<0xFF800000> : tensor<3xf32>
  %4 = stablehlo.maximum %3, %2 : tensor<3xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0, 1] : (tensor<1x3xf32>) -> tensor<3x3xf32>
  %7 = stablehlo.subtract %arg0, %6 : tensor<3x3xf32>
  %8 = stablehlo.exponential %7 : tensor<3x3xf32>
  %9 = stablehlo.reduce(%8 init: %0) applies stablehlo.add across dimensions = [0] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
  %11 = stablehlo.broadcast_in_dim %10, dims = [0, 1] : (tensor<1x3xf32>) -> tensor<3x3xf32>
  %12 = stablehlo.divide %8, %11 : tensor<3x3xf32>
  return %12 : tensor<3x3xf32>
}

func.func @log_softmax(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %2 = stablehlo.reduce(%arg0 init: %1) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %3 = stablehlo.constant dense<0xFF800000> : tensor<3xf32>
  %4 = stablehlo.maximum %3, %2 : tensor<3xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %7 = stablehlo.subtract %arg0, %6 : tensor<3x3xf32>
  %8 = stablehlo.exponential %7 : tensor<3x3xf32>
  %9 = stablehlo.reduce(%8 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %11 = stablehlo.log %10 : tensor<3x1xf32>
  %12 = stablehlo.broadcast_in_dim %11, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %13 = stablehlo.subtract %7, %12 : tensor<3x3xf32>
  return %13 : tensor<3x3xf32>
}

func.func @guard_without_a_mask(%arg0: tensor<3x3xf32>, %arg1: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<true> : tensor<i1>
  %2 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %3 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  %4 = stablehlo.constant dense<0xFF800000> : tensor<3x3xf32>
  %5 = stablehlo.compare EQ, %3, %4, FLOAT : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xi1>
  %6 = stablehlo.reduce(%5 init: %1) applies stablehlo.and across dimensions = [1] : (tensor<3x3xi1>, tensor<i1>) -> tensor<3xi1>
  %7 = stablehlo.broadcast_in_dim %6, dims = [0] : (tensor<3xi1>) -> tensor<3x1xi1>
  %8 = stablehlo.reduce(%3 init: %2) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %11 = stablehlo.subtract %3, %10 : tensor<3x3xf32>
  %12 = stablehlo.exponential %11 : tensor<3x3xf32>
  %13 = stablehlo.reduce(%12 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %14 = stablehlo.broadcast_in_dim %13, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %15 = stablehlo.broadcast_in_dim %14, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %16 = stablehlo.divide %12, %15 : tensor<3x3xf32>
  %17 = stablehlo.broadcast_in_dim %7, dims = [0, 1] : (tensor<3x1xi1>) -> tensor<3x3xi1>
  %18 = stablehlo.constant dense<0.000000e+00> : tensor<3x3xf32>
  %19 = stablehlo.select %17, %18, %16 : tensor<3x3xi1>, tensor<3x3xf32>
  return %19 : tensor<3x3xf32>
}

// The second row is wholly masked.
func.func @guard_with_a_mask(%arg0: tensor<3x3xf32>, %arg1: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<true> : tensor<i1>
  %2 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %3 = stablehlo.constant dense<[[0.000000e+00, 0xFF800000, 0.000000e+00], [0xFF800000, 0xFF800000, 0xFF800000], [0.000000e+00, 0.000000e+00, 0.000000e+00]]> : tensor<3x3xf32>
  %4 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  %5 = stablehlo.add %4, %3 : tensor<3x3xf32>
  %6 = stablehlo.constant dense<0xFF800000> : tensor<3x3xf32>
  %7 = stablehlo.compare EQ, %5, %6, FLOAT : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xi1>
  %8 = stablehlo.reduce(%7 init: %1) applies stablehlo.and across dimensions = [1] : (tensor<3x3xi1>, tensor<i1>) -> tensor<3xi1>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0] : (tensor<3xi1>) -> tensor<3x1xi1>
  %10 = stablehlo.reduce(%5 init: %2) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %11 = stablehlo.broadcast_in_dim %10, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %12 = stablehlo.broadcast_in_dim %11, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %13 = stablehlo.subtract %5, %12 : tensor<3x3xf32>
  %14 = stablehlo.exponential %13 : tensor<3x3xf32>
  %15 = stablehlo.reduce(%14 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %16 = stablehlo.broadcast_in_dim %15, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %17 = stablehlo.broadcast_in_dim %16, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %18 = stablehlo.divide %14, %17 : tensor<3x3xf32>
  %19 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<3x1xi1>) -> tensor<3x3xi1>
  %20 = stablehlo.constant dense<0.000000e+00> : tensor<3x3xf32>
  %21 = stablehlo.select %19, %20, %18 : tensor<3x3xi1>, tensor<3x3xf32>
  return %21 : tensor<3x3xf32>
}

// An input may hold -inf, so the guard stays.
func.func @guard_of_any_input(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<true> : tensor<i1>
  %2 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %3 = stablehlo.constant dense<0xFF800000> : tensor<3x3xf32>
  %4 = stablehlo.compare EQ, %arg0, %3, FLOAT : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xi1>
  %5 = stablehlo.reduce(%4 init: %1) applies stablehlo.and across dimensions = [1] : (tensor<3x3xi1>, tensor<i1>) -> tensor<3xi1>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<3xi1>) -> tensor<3x1xi1>
  %7 = stablehlo.reduce(%arg0 init: %2) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %10 = stablehlo.subtract %arg0, %9 : tensor<3x3xf32>
  %11 = stablehlo.exponential %10 : tensor<3x3xf32>
  %12 = stablehlo.reduce(%11 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %13 = stablehlo.broadcast_in_dim %12, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %14 = stablehlo.broadcast_in_dim %13, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %15 = stablehlo.divide %11, %14 : tensor<3x3xf32>
  %16 = stablehlo.broadcast_in_dim %6, dims = [0, 1] : (tensor<3x1xi1>) -> tensor<3x3xi1>
  %17 = stablehlo.constant dense<0.000000e+00> : tensor<3x3xf32>
  %18 = stablehlo.select %16, %17, %15 : tensor<3x3xi1>, tensor<3x3xf32>
  return %18 : tensor<3x3xf32>
}

func.func @not_along_two_axes(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %2 = stablehlo.reduce(%arg0 init: %1) applies stablehlo.maximum across dimensions = [0] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
  %4 = stablehlo.broadcast_in_dim %3, dims = [0, 1] : (tensor<1x3xf32>) -> tensor<3x3xf32>
  %5 = stablehlo.subtract %arg0, %4 : tensor<3x3xf32>
  %6 = stablehlo.exponential %5 : tensor<3x3xf32>
  %7 = stablehlo.reduce(%6 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %10 = stablehlo.divide %6, %9 : tensor<3x3xf32>
  return %10 : tensor<3x3xf32>
}

func.func @not_with_transposed_sums(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %2 = stablehlo.reduce(%arg0 init: %1) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %4 = stablehlo.broadcast_in_dim %3, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %5 = stablehlo.subtract %arg0, %4 : tensor<3x3xf32>
  %6 = stablehlo.exponential %5 : tensor<3x3xf32>
  %7 = stablehlo.reduce(%6 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<1x3xf32>) -> tensor<3x3xf32>
  %10 = stablehlo.divide %6, %9 : tensor<3x3xf32>
  return %10 : tensor<3x3xf32>
}
