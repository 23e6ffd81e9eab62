// an array may be updated with a part of itself
// Input: 1 2 3 4 5
// Right: 2 2 4 6 8
func.func @main(%x: tensor<5x1xf32>) -> tensor<5xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %b = stablehlo.add %x, %x : tensor<5x1xf32>
  %top = stablehlo.slice %b [0:4, 0:1] : (tensor<5x1xf32>) -> tensor<4x1xf32>
  %moved = stablehlo.dynamic_update_slice %b, %top, %one, %zero : (tensor<5x1xf32>, tensor<4x1xf32>, tensor<i32>, tensor<i32>) -> tensor<5x1xf32>
  %y = stablehlo.reshape %moved : (tensor<5x1xf32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}
