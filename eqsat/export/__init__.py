"""Writes programs for other compilers: as ONNX and as StableHLO."""
