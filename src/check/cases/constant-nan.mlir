// the maximum of a constant NaN is NaN
// Right: NaN NaN
func.func @main() -> (tensor<2xf32>) {
  %a = stablehlo.constant dense<[0x7FC00000, 1.0]> : tensor<2xf32>
  %b = stablehlo.constant dense<[1.0, 0x7FC00000]> : tensor<2xf32>
  %y = stablehlo.maximum %a, %b : tensor<2xf32>
  return %y : tensor<2xf32>
}
