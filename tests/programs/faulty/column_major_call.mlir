// The handler gets its operand by columns, which XLA does not tell it.
func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<4xf32>) {
  %y:2 = stablehlo.custom_call @report_layouts(%x) {api_version = 4 : i32, backend_config = {own = 1 : i32},
    operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[1, 0]> : tensor<2xindex>, dense<0> : tensor<1xindex>]}
    : (tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<4xf32>)
  return %y#0, %y#1 : tensor<2x3xf32>, tensor<4xf32>
}
