"""Turns numpy code into IR, by running it on arrays that record what is done to them."""

# Each of these registers the numpy functions that it traces.
from eqsat.arrays import creation, indexing, joins, products, reductions, ufuncs, views

__all__ = ["creation", "indexing", "joins", "products", "reductions", "ufuncs", "views"]
