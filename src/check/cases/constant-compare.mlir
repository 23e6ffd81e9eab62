// constants of a signless type compare as signed
// Right: 1 0
func.func @main() -> (tensor<2xi1>) {
  %a = stablehlo.constant dense<[-1, 1]> : tensor<2xi32>
  %b = stablehlo.constant dense<0> : tensor<2xi32>
  %y = stablehlo.compare LT, %a, %b : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi1>
  return %y : tensor<2xi1>
}
