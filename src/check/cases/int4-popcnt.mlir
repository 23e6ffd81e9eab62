// their bits are counted without extending the sign
// Input: 1 -4
// Right: 1 2
func.func @main(%x: tensor<2xi4>) -> (tensor<2xi4>) {
  %y = stablehlo.popcnt %x : tensor<2xi4>
  return %y : tensor<2xi4>
}
