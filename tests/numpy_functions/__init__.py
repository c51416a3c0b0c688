"""Seeded numpy functions with views, writes, `out=` and scalars, to compare `jit` with numpy."""
