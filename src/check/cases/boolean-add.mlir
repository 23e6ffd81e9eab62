// the sum of two constant truths is true
// Right: 1
func.func @main() -> (tensor<i1>) {
  %a = stablehlo.constant dense<true> : tensor<i1>
  %b = stablehlo.constant dense<true> : tensor<i1>
  %y = stablehlo.add %a, %b : tensor<i1>
  return %y : tensor<i1>
}
