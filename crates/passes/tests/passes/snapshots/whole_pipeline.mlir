// RUN: to-tfl-pipeline

// The transposes around the resize cancel.
func.func @channels_first(%arg0: tensor<1x2x3x3xf32>) -> tensor<1x2x6x6xf32> {
  %0 = stablehlo.constant dense<[[[[2.500000e-01]], [[5.000000e-01]]], [[[7.500000e-01]], [[1.000000e+00]]]]> : tensor<2x2x1x1xf32>
  %1 = stablehlo.constant dense<[1.000000e+00, -1.000000e+00]> : tensor<2xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<2xf32>) -> tensor<2x1x1xf32>
  %3 = stablehlo.convolution(%arg0, %0) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x3x3xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x3x3xf32>
  %4 = stablehlo.broadcast_in_dim %2, dims = [1, 2, 3] : (tensor<2x1x1xf32>) -> tensor<1x2x1x1xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0, 1, 2, 3] : (tensor<1x2x1x1xf32>) -> tensor<1x2x3x3xf32>
  %6 = stablehlo.add %3, %5 : tensor<1x2x3x3xf32>
  %7 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [] : (tensor<f32>) -> tensor<1x2x3x3xf32>
  %9 = stablehlo.maximum %6, %8 : tensor<1x2x3x3xf32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1, 2, 4] : (tensor<1x2x3x3xf32>) -> tensor<1x2x3x2x3xf32>
  %11 = stablehlo.reshape %10 : (tensor<1x2x3x2x3xf32>) -> tensor<1x2x6x3xf32>
  %12 = stablehlo.broadcast_in_dim %11, dims = [0, 1, 2, 3] : (tensor<1x2x6x3xf32>) -> tensor<1x2x6x3x2xf32>
  %13 = stablehlo.reshape %12 : (tensor<1x2x6x3x2xf32>) -> tensor<1x2x6x6xf32>
  %14 = stablehlo.convolution(%13, %0) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x6x6xf32>, tensor<2x2x1x1xf32>) -> tensor<1x2x6x6xf32>
  return %14 : tensor<1x2x6x6xf32>
}

func.func @cache_update(%arg0: tensor<2x6x2xf32>, %arg1: tensor<2x1x2xf32>, %arg2: tensor<1xi32>) -> tensor<2x6x2xf32> {
  %0 = stablehlo.constant dense<6> : tensor<i32>
  %1 = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [] : (tensor<i32>) -> tensor<1xi32>
  %3 = stablehlo.compare LT, %arg2, %2, SIGNED : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
  %4 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<i32>) -> tensor<1xi32>
  %5 = stablehlo.add %arg2, %4 : tensor<1xi32>
  %6 = stablehlo.select %3, %5, %arg2 : tensor<1xi1>, tensor<1xi32>
  %7 = stablehlo.broadcast_in_dim %6, dims = [0] : (tensor<1xi32>) -> tensor<1x1xi32>
  %8 = "stablehlo.scatter"(%arg0, %7, %arg1) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 2], inserted_window_dims = [1], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>}> ({
  ^bb0(%arg3: tensor<f32>, %arg4: tensor<f32>):
    stablehlo.return %arg4 : tensor<f32>
  }) : (tensor<2x6x2xf32>, tensor<1x1xi32>, tensor<2x1x2xf32>) -> tensor<2x6x2xf32>
  return %8 : tensor<2x6x2xf32>
}

func.func @pooling_by_a_sum(%arg0: tensor<1x2x4x6xf32>) -> tensor<1x2x2x2xf32> {
  %0 = stablehlo.constant dense<6.000000e+00> : tensor<f32>
  %1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [] : (tensor<f32>) -> tensor<f32>
  %3 = "stablehlo.reduce_window"(%arg0, %2) <{window_dimensions = array<i64: 1, 1, 2, 3>, window_strides = array<i64: 1, 1, 2, 3>}> ({
  ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
    %6 = stablehlo.add %arg1, %arg2 : tensor<f32>
    stablehlo.return %6 : tensor<f32>
  }) : (tensor<1x2x4x6xf32>, tensor<f32>) -> tensor<1x2x2x2xf32>
  %4 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<f32>) -> tensor<1x2x2x2xf32>
  %5 = stablehlo.divide %3, %4 : tensor<1x2x2x2xf32>
  return %5 : tensor<1x2x2x2xf32>
}

func.func @embedding(%arg0: tensor<3x2xf32>, %arg1: tensor<8xi32>) -> tensor<8x2xf32> {
  %0 = stablehlo.constant dense<0x7FC00000> : tensor<f32>
  %1 = stablehlo.constant dense<true> : tensor<i1>
  %2 = stablehlo.constant dense<2> : tensor<1xi32>
  %3 = stablehlo.constant dense<3> : tensor<i32>
  %4 = stablehlo.constant dense<0> : tensor<i32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [] : (tensor<i32>) -> tensor<8xi32>
  %6 = stablehlo.compare LT, %arg1, %5, SIGNED : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xi1>
  %7 = stablehlo.broadcast_in_dim %3, dims = [] : (tensor<i32>) -> tensor<8xi32>
  %8 = stablehlo.add %arg1, %7 : tensor<8xi32>
  %9 = stablehlo.select %6, %8, %arg1 : tensor<8xi1>, tensor<8xi32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0] : (tensor<8xi32>) -> tensor<8x1xi32>
  %11 = stablehlo.broadcast_in_dim %4, dims = [] : (tensor<i32>) -> tensor<8x1xi32>
  %12 = stablehlo.compare GE, %10, %11, SIGNED : (tensor<8x1xi32>, tensor<8x1xi32>) -> tensor<8x1xi1>
  %13 = stablehlo.broadcast_in_dim %2, dims = [1] : (tensor<1xi32>) -> tensor<1x1xi32>
  %14 = stablehlo.broadcast_in_dim %13, dims = [0, 1] : (tensor<1x1xi32>) -> tensor<8x1xi32>
  %15 = stablehlo.compare LE, %10, %14, SIGNED : (tensor<8x1xi32>, tensor<8x1xi32>) -> tensor<8x1xi1>
  %16 = stablehlo.and %12, %15 : tensor<8x1xi1>
  %17 = stablehlo.reduce(%16 init: %1) applies stablehlo.and across dimensions = [1] : (tensor<8x1xi1>, tensor<i1>) -> tensor<8xi1>
  %18 = "stablehlo.gather"(%arg0, %10) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>}> : (tensor<3x2xf32>, tensor<8x1xi32>) -> tensor<8x2xf32>
  %19 = stablehlo.broadcast_in_dim %17, dims = [0] : (tensor<8xi1>) -> tensor<8x2xi1>
  %20 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<f32>) -> tensor<8x2xf32>
  %21 = stablehlo.select %19, %18, %20 : tensor<8x2xi1>, tensor<8x2xf32>
  return %21 : tensor<8x2xf32>
}
