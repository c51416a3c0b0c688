"""Turns tensors into kernels over buffers: fusion, layout, tiling and memory."""
