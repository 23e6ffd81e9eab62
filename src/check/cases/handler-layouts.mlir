// a handler's arrays are row-major
// Input: 0 1 2 3 4 5 10 11 12 13 14 15
// Right: 0 1 2 10 11 12 3 4 5 13 14 15 0 1 2 10 11 12 3 4 5 13 14 15
module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main(%x: tensor<2x3xf32>) -> tensor<2x6xf32> {
    %y = stablehlo.custom_call @pjrt_check_copy(%x) {api_version = 4 : i32} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %z = "stablehlo.all_gather"(%y) {all_gather_dim = 1 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}
      : (tensor<2x3xf32>) -> tensor<2x6xf32>
    return %z : tensor<2x6xf32>
  }
}
