// RUN: canonicalize

func.func @top_k_of_torchax(%arg0: tensor<6xf32>) -> (tensor<3xf32>, tensor<3xi32>) {
  %0:2 = chlo.top_k(%arg0, k = 3) : tensor<6xf32> -> (tensor<3xf32>, tensor<3xi32>)
  %1 = stablehlo.constant dense<0x7FC00000> : tensor<f32>
  %2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %3 = "stablehlo.sort"(%0#0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
    %21 = stablehlo.compare EQ, %arg1, %2, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %22 = stablehlo.select %21, %2, %arg1 : tensor<i1>, tensor<f32>
    %23 = stablehlo.compare NE, %arg1, %arg1, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %24 = stablehlo.select %23, %1, %22 : tensor<i1>, tensor<f32>
    %25 = stablehlo.compare EQ, %arg2, %2, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %26 = stablehlo.select %25, %2, %arg2 : tensor<i1>, tensor<f32>
    %27 = stablehlo.compare NE, %arg2, %arg2, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %28 = stablehlo.select %27, %1, %26 : tensor<i1>, tensor<f32>
    %29 = stablehlo.compare LT, %24, %28, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %29 : tensor<i1>
  }) : (tensor<3xf32>) -> tensor<3xf32>
  %4 = stablehlo.reverse %3, dims = [0] : tensor<3xf32>
  %5 = stablehlo.constant dense<0x7FC00000> : tensor<f32>
  %6 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %7 = stablehlo.iota dim = 0 : tensor<3xi32>
  %8 = stablehlo.reverse %0#0, dims = [0] : tensor<3xf32>
  %9 = stablehlo.reverse %7, dims = [0] : tensor<3xi32>
  %10:2 = "stablehlo.sort"(%8, %9) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>, %arg3: tensor<i32>, %arg4: tensor<i32>):
    %21 = stablehlo.compare EQ, %arg1, %6, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %22 = stablehlo.select %21, %6, %arg1 : tensor<i1>, tensor<f32>
    %23 = stablehlo.compare NE, %arg1, %arg1, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %24 = stablehlo.select %23, %5, %22 : tensor<i1>, tensor<f32>
    %25 = stablehlo.compare EQ, %arg2, %6, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %26 = stablehlo.select %25, %6, %arg2 : tensor<i1>, tensor<f32>
    %27 = stablehlo.compare NE, %arg2, %arg2, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %28 = stablehlo.select %27, %5, %26 : tensor<i1>, tensor<f32>
    %29 = stablehlo.compare LT, %24, %28, TOTALORDER : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %29 : tensor<i1>
  }) : (tensor<3xf32>, tensor<3xi32>) -> (tensor<3xf32>, tensor<3xi32>)
  %11 = stablehlo.reverse %10#1, dims = [0] : tensor<3xi32>
  %12 = stablehlo.constant dense<3> : tensor<i32>
  %13 = stablehlo.constant dense<0> : tensor<i32>
  %14 = stablehlo.broadcast_in_dim %13, dims = [] : (tensor<i32>) -> tensor<3xi32>
  %15 = stablehlo.compare LT, %11, %14, SIGNED : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi1>
  %16 = stablehlo.broadcast_in_dim %12, dims = [] : (tensor<i32>) -> tensor<3xi32>
  %17 = stablehlo.add %11, %16 : tensor<3xi32>
  %18 = stablehlo.select %15, %17, %11 : tensor<3xi1>, tensor<3xi32>
  %19 = stablehlo.reshape %18 : (tensor<3xi32>) -> tensor<3x1xi32>
  %20 = "stablehlo.gather"(%0#1, %19) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}> : (tensor<3xi32>, tensor<3x1xi32>) -> tensor<3xi32>
  return %4, %20 : tensor<3xf32>, tensor<3xi32>
}

func.func @ascending(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0:2 = chlo.top_k(%arg0, k = 2) : tensor<3x4xf32> -> (tensor<3x2xf32>, tensor<3x2xi32>)
  %1 = "stablehlo.sort"(%0#0) <{dimension = 1 : i64}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

func.func @not_along_another_axis(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0:2 = chlo.top_k(%arg0, k = 2) : tensor<3x4xf32> -> (tensor<3x2xf32>, tensor<3x2xi32>)
  %1 = "stablehlo.sort"(%0#0) <{dimension = 0 : i64}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

func.func @not_by_magnitude(%arg0: tensor<3x4xf32>) -> tensor<3x2xf32> {
  %0:2 = chlo.top_k(%arg0, k = 2) : tensor<3x4xf32> -> (tensor<3x2xf32>, tensor<3x2xi32>)
  %1 = "stablehlo.sort"(%0#0) <{dimension = 1 : i64}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.abs %a : tensor<f32>
    %d = stablehlo.abs %b : tensor<f32>
    %less = stablehlo.compare LT, %c, %d : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}
