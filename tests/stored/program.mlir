func.func @main(%x: tensor<64xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<64xf32>
  %z = tensor.extract_slice %y[2] [4] [1] : tensor<64xf32> to tensor<4xf32>
  return %z : tensor<4xf32>
}
