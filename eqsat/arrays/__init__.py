"""Turns numpy code into IR, by running it on arrays that record what is done to them."""

# Each of these registers the numpy functions that it traces.
from eqsat.arrays import (
    complex_formulas,
    complex_functions,
    creation,
    indexing,
    joins,
    linalg,
    products,
    reductions,
    selections,
    sorts,
    statistics,
    ufuncs,
    views,
)

__all__ = [
    "complex_formulas",
    "complex_functions",
    "creation",
    "indexing",
    "joins",
    "linalg",
    "products",
    "reductions",
    "selections",
    "sorts",
    "statistics",
    "ufuncs",
    "views",
]
