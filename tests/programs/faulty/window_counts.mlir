func.func @main(%x: tensor<f32>) -> tensor<2x3x2x2xf32> {
  %all = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<2x3x3x2xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = "stablehlo.reduce_window"(%all, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {padding = dense<[[0, 0], [1, 1], [0, 1], [0, 0]]> : tensor<4x2xi64>, window_dimensions = array<i64: 1, 3, 2, 1>,
      window_strides = array<i64: 1, 1, 2, 1>} : (tensor<2x3x3x2xf32>, tensor<f32>) -> tensor<2x3x2x2xf32>
  return %sums : tensor<2x3x2x2xf32>
}
