// a window's padding does not uncover what a pad cut off
// Input: 1 10 100 1000 10000
// Right: 10 110 1100 11000
func.func @main(%x: tensor<1x5xf32>) -> tensor<1x4xf32> {
  %z = stablehlo.constant dense<0.0> : tensor<f32>
  %p = stablehlo.pad %x, %z, low = [0, -1], high = [0, 0], interior = [2, 0] : (tensor<1x5xf32>, tensor<f32>) -> tensor<1x4xf32>
  %y = "stablehlo.reduce_window"(%p, %z) <{padding = dense<[[0, 0], [1, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 1, 2>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) : (tensor<1x4xf32>, tensor<f32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}
