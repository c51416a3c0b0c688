"""The loop IR: values, nests, kernels and plans, free of any back end."""
