// 4-bit integers can be transposed
// Input: -3 -2 -1 0 1 2
// Right: -3 0 -2 1 -1 2
// Right: -3 -2 -1 0 1 2
func.func @main(%w: tensor<2x3xi4>) -> (tensor<3x2xi4>, tensor<2x3xi4>) {
  %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<2x3xi4>) -> tensor<3x2xi4>
  return %t, %w : tensor<3x2xi4>, tensor<2x3xi4>
}
