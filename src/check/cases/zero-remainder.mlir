// the remainder of a constant by zero compiles
func.func @main() -> tensor<i32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %y = stablehlo.remainder %one, %zero : tensor<i32>
  return %y : tensor<i32>
}
