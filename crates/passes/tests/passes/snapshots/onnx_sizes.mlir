// RUN: onnx-fold-sizes

func.func @reshape_to_its_own_shape(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %shape = "onnx.Shape"(%x) : (tensor<?x3xf32>) -> tensor<2xi64>
  %y = "onnx.Reshape"(%x, %shape) : (tensor<?x3xf32>, tensor<2xi64>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

func.func @not_a_reshape_to_another_open_size(%x: tensor<?x?xf32>) -> tensor<?x1xf32> {
  %shape = arith.constant dense<[-1, 1]> : tensor<2xi64>
  %y = "onnx.Reshape"(%x, %shape) : (tensor<?x?xf32>, tensor<2xi64>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}

func.func @sizes_that_cancel(%x: tensor<?x6xf32>) -> tensor<1xi64> {
  %all = "onnx.Size"(%x) : (tensor<?x6xf32>) -> tensor<i64>
  %rows = "onnx.Shape"(%x) {end = 1} : (tensor<?x6xf32>) -> tensor<1xi64>
  %y = "onnx.Div"(%all, %rows) : (tensor<i64>, tensor<1xi64>) -> tensor<1xi64>
  return %y : tensor<1xi64>
}

func.func @size_that_is_never_negative(%x: tensor<?xf32>) -> tensor<1xi1> {
  %size = "onnx.Shape"(%x) : (tensor<?xf32>) -> tensor<1xi64>
  %open = arith.constant dense<-1> : tensor<1xi64>
  %y = "onnx.Equal"(%size, %open) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi1>
  return %y : tensor<1xi1>
}

func.func @size_that_may_be_two(%x: tensor<?xf32>) -> tensor<1xi1> {
  %size = "onnx.Shape"(%x) : (tensor<?xf32>) -> tensor<1xi64>
  %two = arith.constant dense<2> : tensor<1xi64>
  %y = "onnx.Equal"(%size, %two) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi1>
  return %y : tensor<1xi1>
}

func.func @product_that_needs_64_bits(%x: tensor<?xf32>) -> tensor<1xi64> {
  %size = "onnx.Shape"(%x) : (tensor<?xf32>) -> tensor<1xi64>
  %large = arith.constant dense<2000000000> : tensor<1xi64>
  %y = "onnx.Mul"(%size, %large) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi64>
  return %y : tensor<1xi64>
}

func.func @quotient_of_a_product_that_may_need_64_bits(%x: tensor<?xf32>) -> tensor<1xi64> {
  %size = "onnx.Shape"(%x) : (tensor<?xf32>) -> tensor<1xi64>
  %new = arith.constant dense<160> : tensor<1xi64>
  %old = arith.constant dense<441> : tensor<1xi64>
  %product = "onnx.Mul"(%size, %new) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi64>
  %y = "onnx.Div"(%product, %old) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi64>
  return %y : tensor<1xi64>
}

func.func @product_of_a_quotient_that_fits(%x: tensor<?xf32>) -> tensor<1xi64> {
  %size = "onnx.Shape"(%x) : (tensor<?xf32>) -> tensor<1xi64>
  %window = arith.constant dense<32> : tensor<1xi64>
  %count = "onnx.Div"(%size, %window) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi64>
  %y = "onnx.Mul"(%count, %window) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi64>
  return %y : tensor<1xi64>
}

func.func @product_that_is_a_size(%x: tensor<?x?xf32>) -> tensor<?xf32> {
  %rows = "onnx.Shape"(%x) {end = 1} : (tensor<?x?xf32>) -> tensor<1xi64>
  %columns = "onnx.Shape"(%x) {start = 1} : (tensor<?x?xf32>) -> tensor<1xi64>
  %area = "onnx.Mul"(%rows, %columns) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi64>
  %y = "onnx.Reshape"(%x, %area) : (tensor<?x?xf32>, tensor<1xi64>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @not_arithmetic_on_an_input(%x: tensor<2xi64>) -> tensor<2xi64> {
  %two = arith.constant dense<2> : tensor<1xi64>
  %y = "onnx.Mul"(%x, %two) : (tensor<2xi64>, tensor<1xi64>) -> tensor<2xi64>
  return %y : tensor<2xi64>
}

func.func @matrices_turned_as_a_stack(%x: tensor<?x2x3x4xf32>) -> tensor<?x2x4x3xf32> {
  %stacked = arith.constant dense<[-1, 3, 4]> : tensor<3xi64>
  %apart = arith.constant dense<[-1, 2, 4, 3]> : tensor<4xi64>
  %stack = "onnx.Reshape"(%x, %stacked) : (tensor<?x2x3x4xf32>, tensor<3xi64>) -> tensor<?x3x4xf32>
  %turned = "onnx.Transpose"(%stack) {perm = [0, 2, 1]} : (tensor<?x3x4xf32>) -> tensor<?x4x3xf32>
  %y = "onnx.Reshape"(%turned, %apart) : (tensor<?x4x3xf32>, tensor<4xi64>) -> tensor<?x2x4x3xf32>
  return %y : tensor<?x2x4x3xf32>
}

func.func @not_other_matrices_turned(%x: tensor<?x2x3x4xf32>) -> tensor<?x2x4x3xf32> {
  %stacked = arith.constant dense<[-1, 6, 4]> : tensor<3xi64>
  %apart = arith.constant dense<[-1, 2, 4, 3]> : tensor<4xi64>
  %stack = "onnx.Reshape"(%x, %stacked) : (tensor<?x2x3x4xf32>, tensor<3xi64>) -> tensor<?x6x4xf32>
  %turned = "onnx.Transpose"(%stack) {perm = [0, 2, 1]} : (tensor<?x6x4xf32>) -> tensor<?x4x6xf32>
  %y = "onnx.Reshape"(%turned, %apart) : (tensor<?x4x6xf32>, tensor<4xi64>) -> tensor<?x2x4x3xf32>
  return %y : tensor<?x2x4x3xf32>
}

func.func @resize_that_keeps_the_batch(%x: tensor<?x3xf32>) -> tensor<?x5xf32> {
  %batch = "onnx.Shape"(%x) {end = 1} : (tensor<?x3xf32>) -> tensor<1xi64>
  %five = arith.constant dense<5> : tensor<1xi64>
  %sizes = "onnx.Concat"(%batch, %five) {axis = 0} : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
  %y = "onnx.Resize"(%x, %sizes) {operandSegmentSizes = array<i32: 1, 0, 0, 1>} : (tensor<?x3xf32>, tensor<2xi64>) -> tensor<?x5xf32>
  return %y : tensor<?x5xf32>
}
