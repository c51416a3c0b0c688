"""Programs from numpy, JAX and PyTorch."""
