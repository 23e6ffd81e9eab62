// a gather's constant unsigned index may have its top bit set
// Input: 1 2 3 4
// Right: 4
func.func @main(%x: tensor<4xf32>) -> (tensor<1xf32>) {
  %i = stablehlo.constant dense<4294967295> : tensor<1xui32>
  %y = "stablehlo.gather"(%x, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0], index_vector_dim = 0>, slice_sizes = array<i64: 1>}> : (tensor<4xf32>, tensor<1xui32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}
