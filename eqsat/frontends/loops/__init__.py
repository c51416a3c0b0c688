"""Makes loops of the IR from Python's, by tracing one trip that stands for all."""
