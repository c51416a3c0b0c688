// examples/slice_of_broadcast.mlir with its four tiles as a parallel loop. The broadcast would take 268 MB.
#all = affine_map<(d0, d1) -> (d0, d1)>
#row = affine_map<(d0, d1) -> (d0)>
func.func @main(%x: tensor<256x65000xf32>, %w: tensor<65536xf32>) -> tensor<256xf32> {
  %zero = arith.constant 0.0 : f32
  %edge = arith.constant 0.5 : f32
  %padded = tensor.pad %x low[0, 36] high[0, 500] {
  ^bb0(%i: index, %j: index):
    tensor.yield %edge : f32
  } : tensor<256x65000xf32> to tensor<256x65536xf32>
  %e0 = tensor.empty() : tensor<4x256x65536xf32>
  %weights = linalg.broadcast ins(%w : tensor<65536xf32>) outs(%e0 : tensor<4x256x65536xf32>) dimensions = [0, 1]
  %e1 = tensor.empty() : tensor<256x4xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%e1 : tensor<256x4xf32>) -> tensor<256x4xf32>
  %parts = scf.forall (%k) in (4) shared_outs(%out = %zeros) -> tensor<256x4xf32> {
    %at = affine.apply affine_map<(d0) -> (d0 * 16384)>(%k)
    %xk = tensor.extract_slice %padded[0, %at] [256, 16384] [1, 1] : tensor<256x65536xf32> to tensor<256x16384xf32>
    %wk = tensor.extract_slice %weights[%k, 0, %at] [1, 256, 16384] [1, 1, 1] : tensor<4x256x65536xf32> to tensor<256x16384xf32>
    %zk = tensor.extract_slice %out[0, %k] [256, 1] [1, 1] : tensor<256x4xf32> to tensor<256xf32>
    %part = linalg.generic {indexing_maps = [#all, #all, #row], iterator_types = ["parallel", "reduction"]}
        ins(%xk, %wk : tensor<256x16384xf32>, tensor<256x16384xf32>) outs(%zk : tensor<256xf32>) {
    ^bb0(%a: f32, %b: f32, %acc: f32):
      %0 = arith.mulf %a, %b : f32
      %1 = arith.addf %acc, %0 : f32
      linalg.yield %1 : f32
    } -> tensor<256xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %part into %out[0, %k] [256, 1] [1, 1] : tensor<256xf32> into tensor<256x4xf32>
    }
  }
  %e2 = tensor.empty() : tensor<256xf32>
  %init = linalg.fill ins(%zero : f32) outs(%e2 : tensor<256xf32>) -> tensor<256xf32>
  %sum = linalg.reduce { arith.addf } ins(%parts : tensor<256x4xf32>) outs(%init : tensor<256xf32>) dimensions = [1]
  return %sum : tensor<256xf32>
}
