"""Split reductions."""
