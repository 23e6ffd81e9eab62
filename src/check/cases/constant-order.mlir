// constants compare in the total order when asked to
// Right: 1 1
func.func @main() -> (tensor<2xi1>) {
  %a = stablehlo.constant dense<[1.0, -0.0]> : tensor<2xf32>
  %b = stablehlo.constant dense<[0x7FC00000, 0.0]> : tensor<2xf32>
  %y = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
  return %y : tensor<2xi1>
}
