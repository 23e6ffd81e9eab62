// an unstable sort by LE gives a permutation
// Input: 7
// Right: 328350
func.func @main(%keys: tensor<100xf32>) -> tensor<f32> {
  %places = stablehlo.iota dim = 0 : tensor<100xf32>
  %sorted, %moved = "stablehlo.sort"(%keys, %places) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
    %is_before = stablehlo.compare LE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %is_before : tensor<i1>
  }) {dimension = 0 : i64, is_stable = false} : (tensor<100xf32>, tensor<100xf32>) -> (tensor<100xf32>, tensor<100xf32>)
  %squares = stablehlo.dot_general %moved, %moved, contracting_dims = [0] x [0] : (tensor<100xf32>, tensor<100xf32>) -> tensor<f32>
  return %squares : tensor<f32>
}
