// a constant that counts up from a negative zero keeps that sign
// Input: 6 6 6 6
// Input: 6 6 6 6
// Right: -inf 6 3 2
// Right: -inf 6 3 2
func.func @main(%x: tensor<4xf32>, %short: tensor<4xbf16>) -> (tensor<4xf32>, tensor<4xbf16>) {
  %counts = stablehlo.constant dense<[-0.0, 1.0, 2.0, 3.0]> : tensor<4xf32>
  %bytes = stablehlo.constant dense<"0x0080803F00404040"> : tensor<4xbf16>
  %y = stablehlo.divide %x, %counts : tensor<4xf32>
  %z = stablehlo.divide %short, %bytes : tensor<4xbf16>
  return %y, %z : tensor<4xf32>, tensor<4xbf16>
}
