// a convolution's output may have another order than its input
// Input: 1
// Input: 1 0 2 0 3 0 4 0
// Input: 1
// Right: 1 3 2 4
func.func @main(%p: tensor<i1>, %x: tensor<2x2x2xf32>, %k: tensor<1x2x1xf32>) -> (tensor<2x2x1xf32>) {
  %y = "stablehlo.if"(%p) ({
  %c = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[0, b, f], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x2x2xf32>, tensor<1x2x1xf32>) -> tensor<2x2x1xf32>
  stablehlo.return %c : tensor<2x2x1xf32>
  }, {
  %z = stablehlo.constant dense<0.0> : tensor<2x2x1xf32>
  stablehlo.return %z : tensor<2x2x1xf32>
  }) : (tensor<i1>) -> tensor<2x2x1xf32>
  return %y : tensor<2x2x1xf32>
}
