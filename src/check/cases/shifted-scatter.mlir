// a part of an array may be scattered into it
// Input: 1 2 3 4 5
// Right: 2 2 4 6 8
func.func @main(%x: tensor<5x1xf32>) -> (tensor<5xf32>) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %b = stablehlo.add %x, %x : tensor<5x1xf32>
  %t = stablehlo.slice %b [0:4, 0:1] : (tensor<5x1xf32>) -> tensor<4x1xf32>
  %u = stablehlo.reshape %t : (tensor<4x1xf32>) -> tensor<4xf32>
  %f = stablehlo.reshape %b : (tensor<5x1xf32>) -> tensor<5xf32>
  %i = stablehlo.constant dense<1> : tensor<1xi32>
  %y = "stablehlo.scatter"(%f, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 0>}> ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    stablehlo.return %q : tensor<f32>
  }) : (tensor<5xf32>, tensor<1xi32>, tensor<4xf32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}
