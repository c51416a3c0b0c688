// Each integer to the fifth power. See custom_op.py.
func.func @main(%x: tensor<?x256xi32>) -> tensor<?x256xi32> {
  %five = arith.constant 5 : i32
  %powers = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<?x256xi32>) outs(%x : tensor<?x256xi32>) {
  ^bb0(%base: i32, %out: i32):
    %power = math.ipowi %base, %five : i32
    linalg.yield %power : i32
  } -> tensor<?x256xi32>
  return %powers : tensor<?x256xi32>
}
