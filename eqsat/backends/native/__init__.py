"""Native code through LLVM: vectorized, register-tiled and threaded."""
