// so does each of two updates
// Input: 1 2 3 4 5 6
// Input: 5
// Input: 0
// Right: 1 2 3 9 5 6
func.func @main(%x: tensor<6xf32>, %i: tensor<i32>, %j: tensor<i32>) -> (tensor<6xf32>) {
  %a = stablehlo.dynamic_slice %x, %i, sizes = [3] : (tensor<6xf32>, tensor<i32>) -> tensor<3xf32>
  %c = stablehlo.constant dense<9.0> : tensor<1xf32>
  %n = stablehlo.dynamic_update_slice %a, %c, %j : (tensor<3xf32>, tensor<1xf32>, tensor<i32>) -> tensor<3xf32>
  %y = stablehlo.dynamic_update_slice %x, %n, %i : (tensor<6xf32>, tensor<3xf32>, tensor<i32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}
