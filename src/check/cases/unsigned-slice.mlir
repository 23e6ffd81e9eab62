// so may a dynamic slice's
// Input: 1 2 3 4
// Right: 4
func.func @main(%x: tensor<4xf32>) -> (tensor<1xf32>) {
  %i = stablehlo.constant dense<200> : tensor<ui8>
  %y = stablehlo.dynamic_slice %x, %i, sizes = [1] : (tensor<4xf32>, tensor<ui8>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}
