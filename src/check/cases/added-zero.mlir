// the sum of a negative zero and a positive one is positive
// Input: -0 -4
// Right: inf -0.25
// Right: inf -0.25
func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %one = stablehlo.constant dense<1.0> : tensor<2xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %zeros = stablehlo.broadcast_in_dim %zero, dims = [] : (tensor<f32>) -> tensor<2xf32>
  %negative = stablehlo.constant dense<-0.0> : tensor<2xf32>
  %sum = stablehlo.add %zeros, %x : tensor<2xf32>
  %difference = stablehlo.subtract %x, %negative : tensor<2xf32>
  %y = stablehlo.divide %one, %sum : tensor<2xf32>
  %z = stablehlo.divide %one, %difference : tensor<2xf32>
  return %y, %z : tensor<2xf32>, tensor<2xf32>
}
