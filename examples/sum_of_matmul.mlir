// The row sums of an integer matrix product, as a checksum needs.
func.func @main(%a: tensor<256x256xi32>, %b: tensor<256x256xi32>) -> tensor<256xi32> {
  %zero = arith.constant 0 : i32
  %matrix = tensor.empty() : tensor<256x256xi32>
  %zeros = linalg.fill ins(%zero : i32) outs(%matrix : tensor<256x256xi32>) -> tensor<256x256xi32>
  %product = linalg.matmul ins(%a, %b : tensor<256x256xi32>, tensor<256x256xi32>)
                           outs(%zeros : tensor<256x256xi32>) -> tensor<256x256xi32>
  %vector = tensor.empty() : tensor<256xi32>
  %start = linalg.fill ins(%zero : i32) outs(%vector : tensor<256xi32>) -> tensor<256xi32>
  %sums = linalg.reduce { arith.addi } ins(%product : tensor<256x256xi32>)
                                       outs(%start : tensor<256xi32>) dimensions = [1]
  return %sums : tensor<256xi32>
}
