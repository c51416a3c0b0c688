"""The back end of `torch.compile`. It reads ATen graphs into the IR through the array builder."""
