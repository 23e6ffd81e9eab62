// their product may be wider
// Input: 1
// Input: 1
// Right: 3
func.func @main(%a: tensor<3xi4>, %b: tensor<3x2xi4>) -> (tensor<2xi32>) {
  %y = stablehlo.dot_general %a, %b, contracting_dims = [0] x [0] : (tensor<3xi4>, tensor<3x2xi4>) -> tensor<2xi32>
  return %y : tensor<2xi32>
}
