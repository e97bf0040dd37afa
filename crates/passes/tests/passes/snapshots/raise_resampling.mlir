// RUN: nn-raise

func.func @bilinear(%arg0: tensor<1x2x2x1xf32>) -> tensor<1x4x4x1xf32> {
  %0 = stablehlo.constant dense<[[0], [0], [0], [1]]> : tensor<4x1xi32>
  %1 = "stablehlo.gather"(%arg0, %0) <{dimension_numbers = #stablehlo.gather<offset_dims = [0, 2, 3], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 1, 2, 1>}> : (tensor<1x2x2x1xf32>, tensor<4x1xi32>) -> tensor<1x4x2x1xf32>
  %2 = stablehlo.constant dense<[[[[1.000000e+00], [1.000000e+00]], [[7.500000e-01], [7.500000e-01]], [[2.500000e-01], [2.500000e-01]], [[1.000000e+00], [1.000000e+00]]]]> : tensor<1x4x2x1xf32>
  %3 = stablehlo.multiply %1, %2 : tensor<1x4x2x1xf32>
  %4 = stablehlo.constant dense<1> : tensor<4x1xi32>
  %5 = "stablehlo.gather"(%arg0, %4) <{dimension_numbers = #stablehlo.gather<offset_dims = [0, 2, 3], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 1, 2, 1>}> : (tensor<1x2x2x1xf32>, tensor<4x1xi32>) -> tensor<1x4x2x1xf32>
  %6 = stablehlo.constant dense<[[[[0.000000e+00], [0.000000e+00]], [[2.500000e-01], [2.500000e-01]], [[7.500000e-01], [7.500000e-01]], [[0.000000e+00], [0.000000e+00]]]]> : tensor<1x4x2x1xf32>
  %7 = stablehlo.multiply %5, %6 : tensor<1x4x2x1xf32>
  %8 = stablehlo.add %3, %7 : tensor<1x4x2x1xf32>
  %9 = "stablehlo.gather"(%8, %0) <{dimension_numbers = #stablehlo.gather<offset_dims = [0, 1, 3], collapsed_slice_dims = [2], start_index_map = [2], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4, 1, 1>}> : (tensor<1x4x2x1xf32>, tensor<4x1xi32>) -> tensor<1x4x4x1xf32>
  %10 = stablehlo.constant dense<[[[[1.000000e+00], [7.500000e-01], [2.500000e-01], [1.000000e+00]], [[1.000000e+00], [7.500000e-01], [2.500000e-01], [1.000000e+00]], [[1.000000e+00], [7.500000e-01], [2.500000e-01], [1.000000e+00]], [[1.000000e+00], [7.500000e-01], [2.500000e-01], [1.000000e+00]]]]> : tensor<1x4x4x1xf32>
  %11 = stablehlo.multiply %9, %10 : tensor<1x4x4x1xf32>
  %12 = "stablehlo.gather"(%8, %4) <{dimension_numbers = #stablehlo.gather<offset_dims = [0, 1, 3], collapsed_slice_dims = [2], start_index_map = [2], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4, 1, 1>}> : (tensor<1x4x2x1xf32>, tensor<4x1xi32>) -> tensor<1x4x4x1xf32>
  %13 = stablehlo.constant dense<[[[[0.000000e+00], [2.500000e-01], [7.500000e-01], [0.000000e+00]], [[0.000000e+00], [2.500000e-01], [7.500000e-01], [0.000000e+00]], [[0.000000e+00], [2.500000e-01], [7.500000e-01], [0.000000e+00]], [[0.000000e+00], [2.500000e-01], [7.500000e-01], [0.000000e+00]]]]> : tensor<1x4x4x1xf32>
  %14 = stablehlo.multiply %12, %13 : tensor<1x4x4x1xf32>
  %15 = stablehlo.add %11, %14 : tensor<1x4x4x1xf32>
  return %15 : tensor<1x4x4x1xf32>
}

func.func @nearest(%arg0: tensor<1x2x2x3xf32>) -> tensor<1x4x6x3xf32> {
  %0 = stablehlo.broadcast_in_dim %arg0, dims = [0, 1, 3, 4] : (tensor<1x2x2x3xf32>) -> tensor<1x2x2x2x3xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x2x2x2x3xf32>) -> tensor<1x4x2x3xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1, 2, 4] : (tensor<1x4x2x3xf32>) -> tensor<1x4x2x3x3xf32>
  %3 = stablehlo.reshape %2 : (tensor<1x4x2x3x3xf32>) -> tensor<1x4x6x3xf32>
  return %3 : tensor<1x4x6x3xf32>
}

func.func @reflection(%arg0: tensor<2x4xf32>) -> tensor<2x7xf32> {
  %0 = stablehlo.slice %arg0 [0:2, 1:3] : (tensor<2x4xf32>) -> tensor<2x2xf32>
  %1 = stablehlo.reverse %0, dims = [1] : tensor<2x2xf32>
  %2 = stablehlo.concatenate %1, %arg0, dim = 1 : (tensor<2x2xf32>, tensor<2x4xf32>) -> tensor<2x6xf32>
  %3 = stablehlo.slice %2 [0:2, 4:5] : (tensor<2x6xf32>) -> tensor<2x1xf32>
  %4 = stablehlo.reverse %3, dims = [1] : tensor<2x1xf32>
  %5 = stablehlo.concatenate %2, %4, dim = 1 : (tensor<2x6xf32>, tensor<2x1xf32>) -> tensor<2x7xf32>
  return %5 : tensor<2x7xf32>
}

func.func @adaptive_pooling(%arg0: tensor<2x5xf32>) -> tensor<2x2xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<[[[0], [1], [2]], [[2], [3], [4]]]> : tensor<2x3x1xi32>
  %2 = "stablehlo.gather"(%arg0, %1) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 2, 1>}> : (tensor<2x5xf32>, tensor<2x3x1xi32>) -> tensor<2x2x3xf32>
  %3 = stablehlo.reduce(%2 init: %0) applies stablehlo.add across dimensions = [2] : (tensor<2x2x3xf32>, tensor<f32>) -> tensor<2x2xf32>
  %4 = stablehlo.constant dense<3.000000e+00> : tensor<2x2xf32>
  %5 = stablehlo.divide %3, %4 : tensor<2x2xf32>
  return %5 : tensor<2x2xf32>
}

func.func @not_a_selection(%arg0: tensor<2x3xf32>) -> tensor<2x4xf32> {
  %0 = stablehlo.constant dense<[[2], [0], [0], [1]]> : tensor<4x1xi32>
  %1 = "stablehlo.gather"(%arg0, %0) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 2, 1>}> : (tensor<2x3xf32>, tensor<4x1xi32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}
