// RUN: nn-raise

func.func @layer_norm(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.reduce(%arg0 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %3 = stablehlo.constant dense<3.000000e+00> : tensor<3x1xf32>
  %4 = stablehlo.divide %2, %3 : tensor<3x1xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %6 = stablehlo.subtract %arg0, %5 : tensor<3x3xf32>
  %7 = stablehlo.multiply %6, %6 : tensor<3x3xf32>
  %8 = stablehlo.reduce(%7 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %10 = stablehlo.divide %9, %3 : tensor<3x1xf32>
  %11 = stablehlo.constant dense<1.000000e-05> : tensor<3x1xf32>
  %12 = stablehlo.add %10, %11 : tensor<3x1xf32>
  %13 = stablehlo.rsqrt %12 : tensor<3x1xf32>
  %14 = stablehlo.broadcast_in_dim %13, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %15 = stablehlo.multiply %6, %14 : tensor<3x3xf32>
  return %15 : tensor<3x3xf32>
}

func.func @layer_norm_of_flax(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.reduce(%arg0 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %3 = stablehlo.constant dense<3.000000e+00> : tensor<3x1xf32>
  %4 = stablehlo.divide %2, %3 : tensor<3x1xf32>
  %5 = stablehlo.multiply %arg0, %arg0 : tensor<3x3xf32>
  %6 = stablehlo.reduce(%5 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %7 = stablehlo.broadcast_in_dim %6, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %8 = stablehlo.divide %7, %3 : tensor<3x1xf32>
  %9 = stablehlo.multiply %4, %4 : tensor<3x1xf32>
  %10 = stablehlo.subtract %8, %9 : tensor<3x1xf32>
  %11 = stablehlo.constant dense<0.000000e+00> : tensor<3x1xf32>
  %12 = stablehlo.maximum %11, %10 : tensor<3x1xf32>
  %13 = stablehlo.broadcast_in_dim %4, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %14 = stablehlo.subtract %arg0, %13 : tensor<3x3xf32>
  %15 = stablehlo.constant dense<1.000000e-06> : tensor<3x1xf32>
  %16 = stablehlo.add %12, %15 : tensor<3x1xf32>
  %17 = stablehlo.rsqrt %16 : tensor<3x1xf32>
  %18 = stablehlo.broadcast_in_dim %17, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %19 = stablehlo.constant dense<[[1.000000e+00, 2.000000e+00, 3.000000e+00], [1.000000e+00, 2.000000e+00, 3.000000e+00], [1.000000e+00, 2.000000e+00, 3.000000e+00]]> : tensor<3x3xf32>
  %20 = stablehlo.multiply %18, %19 : tensor<3x3xf32>
  %21 = stablehlo.multiply %14, %20 : tensor<3x3xf32>
  return %21 : tensor<3x3xf32>
}

func.func @rms_norm(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<2.000000e+00> : tensor<3x3xf32>
  %2 = stablehlo.power %arg0, %1 : tensor<3x3xf32>
  %3 = stablehlo.reduce(%2 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %4 = stablehlo.broadcast_in_dim %3, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %5 = stablehlo.constant dense<3.000000e+00> : tensor<3x1xf32>
  %6 = stablehlo.divide %4, %5 : tensor<3x1xf32>
  %7 = stablehlo.constant dense<1.000000e-06> : tensor<3x1xf32>
  %8 = stablehlo.add %6, %7 : tensor<3x1xf32>
  %9 = stablehlo.sqrt %8 : tensor<3x1xf32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %11 = stablehlo.divide %arg0, %10 : tensor<3x3xf32>
  return %11 : tensor<3x3xf32>
}

func.func @not_with_another_count(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.multiply %arg0, %arg0 : tensor<3x3xf32>
  %2 = stablehlo.reduce(%1 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %4 = stablehlo.constant dense<2.000000e+00> : tensor<3x1xf32>
  %5 = stablehlo.divide %3, %4 : tensor<3x1xf32>
  %6 = stablehlo.constant dense<1.000000e-06> : tensor<3x1xf32>
  %7 = stablehlo.add %5, %6 : tensor<3x1xf32>
  %8 = stablehlo.rsqrt %7 : tensor<3x1xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %10 = stablehlo.multiply %arg0, %9 : tensor<3x3xf32>
  return %10 : tensor<3x3xf32>
}

func.func @not_with_the_squares_of_another_value(%arg0: tensor<3x3xf32>, %arg1: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.multiply %arg1, %arg1 : tensor<3x3xf32>
  %2 = stablehlo.reduce(%1 init: %0) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %4 = stablehlo.constant dense<3.000000e+00> : tensor<3x1xf32>
  %5 = stablehlo.divide %3, %4 : tensor<3x1xf32>
  %6 = stablehlo.constant dense<1.000000e-06> : tensor<3x1xf32>
  %7 = stablehlo.add %5, %6 : tensor<3x1xf32>
  %8 = stablehlo.rsqrt %7 : tensor<3x1xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %10 = stablehlo.multiply %arg0, %9 : tensor<3x3xf32>
  return %10 : tensor<3x3xf32>
}
