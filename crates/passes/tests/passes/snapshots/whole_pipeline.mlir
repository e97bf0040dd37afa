// RUN: to-tfl-pipeline

// The transposes around the resize cancel.
func.func @channels_first(%arg0: tensor<1x2x3x3xf32>) -> tensor<1x2x6x6xf32> {
  %0 = stablehlo.constant dense<[[[[2.500000e-01]], [[5.000000e-01]]], [[[7.500000e-01]], [[1.000000e+00]]]]> : tensor<2x2x1x1xf32>
  %1 = stablehlo.convolution(%arg0, %0) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x3x3xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x3x3xf32>
  %2 = stablehlo.constant dense<[[[[1.000000e+00, 1.000000e+00, 1.000000e+00], [1.000000e+00, 1.000000e+00, 1.000000e+00], [1.000000e+00, 1.000000e+00, 1.000000e+00]], [[-1.000000e+00, -1.000000e+00, -1.000000e+00], [-1.000000e+00, -1.000000e+00, -1.000000e+00], [-1.000000e+00, -1.000000e+00, -1.000000e+00]]]]> : tensor<1x2x3x3xf32>
  %3 = stablehlo.add %1, %2 : tensor<1x2x3x3xf32>
  %4 = stablehlo.constant dense<0.000000e+00> : tensor<1x2x3x3xf32>
  %5 = stablehlo.maximum %3, %4 : tensor<1x2x3x3xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0, 1, 2, 4] : (tensor<1x2x3x3xf32>) -> tensor<1x2x3x2x3xf32>
  %7 = stablehlo.reshape %6 : (tensor<1x2x3x2x3xf32>) -> tensor<1x2x6x3xf32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [0, 1, 2, 3] : (tensor<1x2x6x3xf32>) -> tensor<1x2x6x3x2xf32>
  %9 = stablehlo.reshape %8 : (tensor<1x2x6x3x2xf32>) -> tensor<1x2x6x6xf32>
  %10 = stablehlo.convolution(%9, %0) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x6x6xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x6x6xf32>
  return %10 : tensor<1x2x6x6xf32>
}

func.func @cache_update(%arg0: tensor<2x6x2xf32>, %arg1: tensor<2x1x2xf32>, %arg2: tensor<1xi32>) -> tensor<2x6x2xf32> {
  %0 = stablehlo.constant dense<0> : tensor<1xi32>
  %1 = stablehlo.compare LT, %arg2, %0, SIGNED : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
  %2 = stablehlo.constant dense<6> : tensor<1xi32>
  %3 = stablehlo.add %arg2, %2 : tensor<1xi32>
  %4 = stablehlo.select %1, %3, %arg2 : tensor<1xi1>, tensor<1xi32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<1xi32>) -> tensor<1x1xi32>
  %6 = "stablehlo.scatter"(%arg0, %5, %arg1) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 2], inserted_window_dims = [1], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>}> ({
  ^bb0(%arg3: tensor<f32>, %arg4: tensor<f32>):
    stablehlo.return %arg4 : tensor<f32>
  }) : (tensor<2x6x2xf32>, tensor<1x1xi32>, tensor<2x1x2xf32>) -> tensor<2x6x2xf32>
  return %6 : tensor<2x6x2xf32>
}

func.func @pooling_by_a_sum(%arg0: tensor<1x2x4x6xf32>) -> tensor<1x2x2x2xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = "stablehlo.reduce_window"(%arg0, %0) <{window_dimensions = array<i64: 1, 1, 2, 3>, window_strides = array<i64: 1, 1, 2, 3>}> ({
  ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
    %4 = stablehlo.add %arg1, %arg2 : tensor<f32>
    stablehlo.return %4 : tensor<f32>
  }) : (tensor<1x2x4x6xf32>, tensor<f32>) -> tensor<1x2x2x2xf32>
  %2 = stablehlo.constant dense<6.000000e+00> : tensor<1x2x2x2xf32>
  %3 = stablehlo.divide %1, %2 : tensor<1x2x2x2xf32>
  return %3 : tensor<1x2x2x2xf32>
}

func.func @embedding(%arg0: tensor<3x2xf32>, %arg1: tensor<8xi32>) -> tensor<8x2xf32> {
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
