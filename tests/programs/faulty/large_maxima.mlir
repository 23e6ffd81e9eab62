// The maximum of each row, and of small and large windows. With NaN kept, XLA is slow at each.
func.func @main(%x: tensor<64x64xf32>) -> (tensor<64xf32>, tensor<32x32xf32>, tensor<8x8xf32>) {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %rows = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<64x64xf32>, tensor<f32>) -> tensor<64xf32>
  %small = "stablehlo.reduce_window"(%x, %low) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {window_dimensions = array<i64: 2, 2>, window_strides = array<i64: 2, 2>} : (tensor<64x64xf32>, tensor<f32>) -> tensor<32x32xf32>
  %large = "stablehlo.reduce_window"(%x, %low) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {window_dimensions = array<i64: 8, 8>, window_strides = array<i64: 8, 8>} : (tensor<64x64xf32>, tensor<f32>) -> tensor<8x8xf32>
  return %rows, %small, %large : tensor<64xf32>, tensor<32x32xf32>, tensor<8x8xf32>
}
