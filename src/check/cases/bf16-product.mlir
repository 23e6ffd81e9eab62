// a product of bf16 may be f32
// Input: 1
// Input: 1
// Right: 4
func.func @main(%a: tensor<4x3xbf16>, %b: tensor<4x4x4xbf16>) -> (tensor<3x4x4xf32>) {
  %y = stablehlo.dot_general %a, %b, contracting_dims = [0] x [0] : (tensor<4x3xbf16>, tensor<4x4x4xbf16>) -> tensor<3x4x4xf32>
  return %y : tensor<3x4x4xf32>
}
