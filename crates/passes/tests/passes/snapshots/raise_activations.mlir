// RUN: nn-raise

func.func @gelu(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.constant dense<5.000000e-01> : tensor<8xf32>
  %1 = stablehlo.multiply %arg0, %0 : tensor<8xf32>
  %2 = stablehlo.constant dense<7.0710677e-01> : tensor<8xf32>
  %3 = stablehlo.multiply %arg0, %2 : tensor<8xf32>
  %4 = chlo.erf %3 : tensor<8xf32> -> tensor<8xf32>
  %5 = stablehlo.constant dense<1.000000e+00> : tensor<8xf32>
  %6 = stablehlo.add %5, %4 : tensor<8xf32>
  %7 = stablehlo.multiply %1, %6 : tensor<8xf32>
  return %7 : tensor<8xf32>
}

func.func @gelu_by_tanh(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.multiply %arg0, %arg0 : tensor<8xf32>
  %1 = stablehlo.multiply %0, %arg0 : tensor<8xf32>
  %2 = stablehlo.constant dense<4.471500e-02> : tensor<8xf32>
  %3 = stablehlo.multiply %2, %1 : tensor<8xf32>
  %4 = stablehlo.add %arg0, %3 : tensor<8xf32>
  %5 = stablehlo.constant dense<7.978846e-01> : tensor<8xf32>
  %6 = stablehlo.multiply %5, %4 : tensor<8xf32>
  %7 = stablehlo.tanh %6 : tensor<8xf32>
  %8 = stablehlo.constant dense<1.000000e+00> : tensor<8xf32>
  %9 = stablehlo.add %8, %7 : tensor<8xf32>
  %10 = stablehlo.constant dense<5.000000e-01> : tensor<8xf32>
  %11 = stablehlo.multiply %10, %9 : tensor<8xf32>
  %12 = stablehlo.multiply %arg0, %11 : tensor<8xf32>
  return %12 : tensor<8xf32>
}

func.func @hard_swish(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.constant dense<3.000000e+00> : tensor<8xf32>
  %1 = stablehlo.add %arg0, %0 : tensor<8xf32>
  %2 = stablehlo.constant dense<0.000000e+00> : tensor<8xf32>
  %3 = stablehlo.maximum %2, %1 : tensor<8xf32>
  %4 = stablehlo.constant dense<6.000000e+00> : tensor<8xf32>
  %5 = stablehlo.minimum %4, %3 : tensor<8xf32>
  %6 = stablehlo.multiply %arg0, %5 : tensor<8xf32>
  %7 = stablehlo.divide %6, %4 : tensor<8xf32>
  return %7 : tensor<8xf32>
}

func.func @sigmoid(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.negate %arg0 : tensor<8xf32>
  %1 = stablehlo.exponential %0 : tensor<8xf32>
  %2 = stablehlo.constant dense<1.000000e+00> : tensor<8xf32>
  %3 = stablehlo.add %2, %1 : tensor<8xf32>
  %4 = stablehlo.divide %2, %3 : tensor<8xf32>
  return %4 : tensor<8xf32>
}

func.func @leaky_relu(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<8xf32>
  %1 = stablehlo.compare GE, %arg0, %0, FLOAT : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
  %2 = stablehlo.constant dense<1.000000e-02> : tensor<8xf32>
  %3 = stablehlo.multiply %2, %arg0 : tensor<8xf32>
  %4 = stablehlo.select %1, %arg0, %3 : tensor<8xi1>, tensor<8xf32>
  return %4 : tensor<8xf32>
}

func.func @elu(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.constant dense<0.000000e+00> : tensor<8xf32>
  %1 = stablehlo.compare GT, %arg0, %0, FLOAT : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
  %2 = stablehlo.select %1, %0, %arg0 : tensor<8xi1>, tensor<8xf32>
  %3 = stablehlo.exponential_minus_one %2 : tensor<8xf32>
  %4 = stablehlo.constant dense<1.000000e+00> : tensor<8xf32>
  %5 = stablehlo.multiply %4, %3 : tensor<8xf32>
  %6 = stablehlo.select %1, %arg0, %5 : tensor<8xi1>, tensor<8xf32>
  return %6 : tensor<8xf32>
}

func.func @not_gelu_with_another_factor(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.constant dense<5.000000e-01> : tensor<8xf32>
  %1 = stablehlo.multiply %arg0, %0 : tensor<8xf32>
  %2 = stablehlo.constant dense<7.100000e-01> : tensor<8xf32>
  %3 = stablehlo.multiply %arg0, %2 : tensor<8xf32>
  %4 = chlo.erf %3 : tensor<8xf32> -> tensor<8xf32>
  %5 = stablehlo.constant dense<1.000000e+00> : tensor<8xf32>
  %6 = stablehlo.add %5, %4 : tensor<8xf32>
  %7 = stablehlo.multiply %1, %6 : tensor<8xf32>
  return %7 : tensor<8xf32>
}

func.func @not_hard_swish_of_two_values(%arg0: tensor<8xf32>, %arg1: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.constant dense<3.000000e+00> : tensor<8xf32>
  %1 = stablehlo.add %arg0, %0 : tensor<8xf32>
  %2 = stablehlo.constant dense<0.000000e+00> : tensor<8xf32>
  %3 = stablehlo.maximum %2, %1 : tensor<8xf32>
  %4 = stablehlo.constant dense<6.000000e+00> : tensor<8xf32>
  %5 = stablehlo.minimum %4, %3 : tensor<8xf32>
  %6 = stablehlo.multiply %arg1, %5 : tensor<8xf32>
  %7 = stablehlo.divide %6, %4 : tensor<8xf32>
  return %7 : tensor<8xf32>
}

func.func @not_sigmoid_with_another_offset(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.negate %arg0 : tensor<8xf32>
  %1 = stablehlo.exponential %0 : tensor<8xf32>
  %2 = stablehlo.constant dense<2.000000e+00> : tensor<8xf32>
  %3 = stablehlo.add %2, %1 : tensor<8xf32>
  %4 = stablehlo.constant dense<1.000000e+00> : tensor<8xf32>
  %5 = stablehlo.divide %4, %3 : tensor<8xf32>
  return %5 : tensor<8xf32>
}

func.func @not_rectifier_with_another_threshold(%arg0: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.constant dense<1.000000e+00> : tensor<8xf32>
  %1 = stablehlo.compare GT, %arg0, %0, FLOAT : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
  %2 = stablehlo.constant dense<1.000000e-01> : tensor<8xf32>
  %3 = stablehlo.multiply %2, %arg0 : tensor<8xf32>
  %4 = stablehlo.select %1, %arg0, %3 : tensor<8xi1>, tensor<8xf32>
  return %4 : tensor<8xf32>
}
