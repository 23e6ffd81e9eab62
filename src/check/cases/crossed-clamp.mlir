// a clamp gives its upper bound if that is below its lower one
// Input: 3 -5
// Input: 0 0
// Input: -2 -2
// Right: 3 -2
func.func @main(%low: tensor<2xf32>, %x: tensor<2xf32>, %high: tensor<2xf32>) -> (tensor<2xf32>) {
  %c = stablehlo.clamp %low, %x, %high : tensor<2xf32>
  %y = stablehlo.maximum %c, %low : tensor<2xf32>
  return %y : tensor<2xf32>
}
