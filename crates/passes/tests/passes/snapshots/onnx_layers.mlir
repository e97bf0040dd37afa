// RUN: onnx-to-nn

func.func @guard_without_a_mask(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %scores = "onnx.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %weights = "onnx.Softmax"(%scores) {axis = 1} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %is_nan = "onnx.IsNaN"(%weights) : (tensor<2x2xf32>) -> tensor<2x2xi1>
  %filler = arith.constant dense<0.0> : tensor<f32>
  %y = "onnx.Where"(%is_nan, %filler, %weights) : (tensor<2x2xi1>, tensor<f32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @guard_against_a_hidden_row(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %scores = "onnx.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %mask = arith.constant dense<[[0xFF800000], [0.0]]> : tensor<2x1xf32>
  %logits = "onnx.Add"(%scores, %mask) : (tensor<2x2xf32>, tensor<2x1xf32>) -> tensor<2x2xf32>
  %weights = "onnx.Softmax"(%logits) {axis = 1} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %is_nan = "onnx.IsNaN"(%weights) : (tensor<2x2xf32>) -> tensor<2x2xi1>
  %filler = arith.constant dense<0.0> : tensor<f32>
  %y = "onnx.Where"(%is_nan, %filler, %weights) : (tensor<2x2xi1>, tensor<f32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @guard_that_gives_ones(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %scores = "onnx.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %mask = arith.constant dense<[[0xFF800000], [0.0]]> : tensor<2x1xf32>
  %logits = "onnx.Add"(%scores, %mask) : (tensor<2x2xf32>, tensor<2x1xf32>) -> tensor<2x2xf32>
  %weights = "onnx.Softmax"(%logits) {axis = 1} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %is_nan = "onnx.IsNaN"(%weights) : (tensor<2x2xf32>) -> tensor<2x2xi1>
  %filler = arith.constant dense<1.0> : tensor<f32>
  %y = "onnx.Where"(%is_nan, %filler, %weights) : (tensor<2x2xi1>, tensor<f32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @guard_along_another_axis(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %scores = "onnx.MatMul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %mask = arith.constant dense<[[0xFF800000], [0.0]]> : tensor<2x1xf32>
  %logits = "onnx.Add"(%scores, %mask) : (tensor<2x2xf32>, tensor<2x1xf32>) -> tensor<2x2xf32>
  %weights = "onnx.Softmax"(%logits) {axis = 0} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %is_nan = "onnx.IsNaN"(%weights) : (tensor<2x2xf32>) -> tensor<2x2xi1>
  %filler = arith.constant dense<0.0> : tensor<f32>
  %y = "onnx.Where"(%is_nan, %filler, %weights) : (tensor<2x2xi1>, tensor<f32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @elu(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = "onnx.Elu"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

func.func @not_an_elu_of_another_depth(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = "onnx.Elu"(%x) {alpha = 2.0} : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

func.func @not_a_softmax_of_doubles(%x: tensor<8xf64>) -> tensor<8xf64> {
  %y = "onnx.Softmax"(%x) : (tensor<8xf64>) -> tensor<8xf64>
  return %y : tensor<8xf64>
}

func.func @reflection(%x: tensor<3xf32>) -> tensor<6xf32> {
  %pads = arith.constant dense<[2, 1]> : tensor<2xi64>
  %y = "onnx.Pad"(%x, %pads) {mode = "reflect", operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<3xf32>, tensor<2xi64>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

func.func @not_a_reflection_that_crops(%x: tensor<3xf32>) -> tensor<4xf32> {
  %pads = arith.constant dense<[2, -1]> : tensor<2xi64>
  %y = "onnx.Pad"(%x, %pads) {mode = "reflect", operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (tensor<3xf32>, tensor<2xi64>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
