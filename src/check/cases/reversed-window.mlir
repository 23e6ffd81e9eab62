// a convolution may reverse its window
// Input: 1 10
// Input: 1 2
// Right: 12
func.func @main(%x: tensor<1x2x1xf32>, %k: tensor<2x1x1xf32>) -> (tensor<1x1x1xf32>) {
  %y = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x2x1xf32>, tensor<2x1x1xf32>) -> tensor<1x1x1xf32>
  return %y : tensor<1x1x1xf32>
}
