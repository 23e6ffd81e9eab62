// each of two gathers at one place clamps its own index
// Input: 1 2 3 4 5 6
// Input: 5
// Input: 0
// Right: 4
func.func @main(%x: tensor<6xf32>, %i: tensor<1xi32>, %j: tensor<1xi32>) -> (tensor<1xf32>) {
  %a = "stablehlo.gather"(%x, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0]>, slice_sizes = array<i64: 3>}> : (tensor<6xf32>, tensor<1xi32>) -> tensor<3xf32>
  %y = "stablehlo.gather"(%a, %j) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0]>, slice_sizes = array<i64: 1>}> : (tensor<3xf32>, tensor<1xi32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}
