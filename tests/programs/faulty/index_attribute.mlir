// With a handler named scale, XLA crashes as it converts the index. Right: refused.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.custom_call @scale(%x) {api_version = 4 : i32, backend_config = {by = {a = 3 : index}}} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
