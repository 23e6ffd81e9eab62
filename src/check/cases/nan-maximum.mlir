// the maximum of NaN and a number is NaN
// Input: 1 NaN -1 0.5 0
// Right: NaN
func.func @main(%x: tensor<5xf32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [0] : (tensor<5xf32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
