"""Programs as readable Python source, which the numpy and JAX back ends run and print."""
