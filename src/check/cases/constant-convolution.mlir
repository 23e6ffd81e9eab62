// a convolution of constants keeps its order
// Right: 3 6 9 2 3 4
func.func @main() -> tensor<1x2x3xf32> {
  %x = stablehlo.constant dense<[[[1.0, 2.0, 3.0]]]> : tensor<1x1x3xf32>
  %k = stablehlo.constant dense<[[[2.0]], [[1.0]]]> : tensor<2x1x1xf32>
  %b = stablehlo.constant dense<[[[1.0, 2.0, 3.0], [1.0, 1.0, 1.0]]]> : tensor<1x2x3xf32>
  %y = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x1x3xf32>, tensor<2x1x1xf32>) -> tensor<1x2x3xf32>
  %z = stablehlo.add %y, %b : tensor<1x2x3xf32>
  return %z : tensor<1x2x3xf32>
}
