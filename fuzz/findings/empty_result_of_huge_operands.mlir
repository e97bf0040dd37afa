func.func @main(%x: tensor<2x0x2147483648xi64>) -> tensor<2x0x2147483648xi64> {
  %k = arith.constant dense<-1> : tensor<i64>
  %y = "onnx.Trilu"(%x, %k) {upper = false} : (tensor<2x0x2147483648xi64>, tensor<i64>) -> tensor<2x0x2147483648xi64>
  return %y : tensor<2x0x2147483648xi64>
}
