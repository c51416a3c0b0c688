"""Finds the formula behind a table of indices."""

import numpy as np

from eqsat.dsl import Array, IndexMap, Iota, Size, compute, sizes

_MOST_DIGITS = 3
"""Any short table has a formula with enough terms, but only a plain one beats the table."""


def formula_of(table: Array) -> IndexMap | None:
    """A map whose one result equals `table` everywhere: a sum of one term for each axis."""
    if table.size == 0 or not -(1 << 31) < table.min() <= table.max() < 1 << 31:
        return None
    corner = int(table.flat[0])
    index: Size = corner
    for axis, position in enumerate(sizes.positions(table.shape)):
        edge = np.moveaxis(table, axis, -1).reshape(-1, table.shape[axis])[0]
        index += _digits(edge - corner, position, _MOST_DIGITS)
    found = IndexMap(table.shape, (index,))
    return found if np.array_equal(compute([Iota(found)])[0], table) else None


def _digits(values: Array, position: Size, most: int) -> Size:
    """Guess `values`, which start at 0, as a weighted sum of the digits of `position`."""
    if len(values) == 1 or most == 0:
        return 0
    step = int(values[1])
    [breaks] = np.nonzero(values != step * np.arange(len(values)))
    if not len(breaks):
        return step * position
    radix = int(breaks[0])
    return step * (position % radix) + _digits(values[::radix], position // radix, most - 1)
