// constant booleans are clamped as unsigned
// Right: 0
func.func @main() -> (tensor<i1>) {
  %a = stablehlo.constant dense<false> : tensor<i1>
  %b = stablehlo.constant dense<true> : tensor<i1>
  %y = stablehlo.clamp %a, %a, %b : tensor<i1>
  return %y : tensor<i1>
}
