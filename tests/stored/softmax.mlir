func.func @main(%x: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %out = tensor.empty() : tensor<256x512xf32>
  %y = linalg.softmax dimension(1) ins(%x : tensor<256x512xf32>) outs(%out : tensor<256x512xf32>) -> tensor<256x512xf32>
  return %y : tensor<256x512xf32>
}
