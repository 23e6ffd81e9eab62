module attributes {mhlo.num_partitions = 4 : i32} {
  func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[4]<=[4]}"}, %i: tensor<8x1xi32> {mhlo.sharding = "{devices=[4,1]<=[4]}"})
      -> (tensor<f32> {mhlo.sharding = "{replicated}"}, tensor<2xf32> {mhlo.sharding = "{replicated}"}) {
    %high = stablehlo.constant dense<100.0> : tensor<f32>
    %least = stablehlo.reduce(%x init: %high) applies stablehlo.minimum across dimensions = [0] : (tensor<8xf32>, tensor<f32>) -> tensor<f32>
    %zeros = stablehlo.constant dense<0.0> : tensor<2xf32>
    %most = "stablehlo.scatter"(%zeros, %i, %x) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.maximum %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) : (tensor<2xf32>, tensor<8x1xi32>, tensor<8xf32>) -> tensor<2xf32>
    return %least, %most : tensor<f32>, tensor<2xf32>
  }
}
