// each of two dynamic slices clamps its own index
// Input: 1 2 3 4 5 6
// Input: 5
// Input: 0
// Right: 4
func.func @main(%x: tensor<6xf32>, %i: tensor<i32>, %j: tensor<i32>) -> (tensor<1xf32>) {
  %a = stablehlo.dynamic_slice %x, %i, sizes = [3] : (tensor<6xf32>, tensor<i32>) -> tensor<3xf32>
  %y = stablehlo.dynamic_slice %a, %j, sizes = [1] : (tensor<3xf32>, tensor<i32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}
