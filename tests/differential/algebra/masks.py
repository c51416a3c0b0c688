"""Identity, diagonal, triangular, band and one-hot masks, in their many spellings."""

import numpy as np

from .formula import fit

COMPARISONS = ["==", "==", "<=", "<", ">=", ">=", ">", "!="]


def offset(f, rows, columns):
    return f.choice([0, 0, 0, 1, -1, f.between(-rows - 1, columns + 1)])


def like(f):
    """Without this, numpy makes the array and the trace sees a constant."""
    return f.choice(["", ", like={0}"])


def positions(f, n):
    return f.let(f"np.arange({n}{like(f)})", f.first)


def compared(f, rows, columns):
    i, j, k = positions(f, rows), positions(f, columns), offset(f, rows, columns)
    op, width = f.choice(COMPARISONS), f.between(0, columns // 2 + 1)
    spellings = [
        f"{{0}}[:, None] {op} {{1}}",
        f"{{0}}[:, None] + {k} {op} {{1}}[None, :]",
        f"{{1}} - {{0}}[:, None] {op} {k}",
        f"abs({{0}}[:, None] - {{1}}) <= {width}",
        f"({{1}} <= {{0}}[:, None] + {k}) & ({{1}} > {{0}}[:, None] - {width})",
        f"{{0}}[:, None] {f.choice(['+', '* 2 -', '// 2 -'])} {{1}} {op} {k + width}",
    ]
    return f.let(f.choice(spellings), i, j)


def from_numpy(f, rows, columns):
    k, ones = offset(f, rows, columns), f"np.ones(({rows}, {columns}), bool{like(f)})"
    spellings = [
        f"np.eye({rows}, {columns}, {k}, bool{like(f)})",
        f"np.tril({ones}, {k})",
        f"np.triu({ones}, {k})",
        f"np.triu(np.tril({ones}, {k}), {k - f.between(0, 3)})",
    ]
    return f.let(f.choice(spellings), f.first)


def one_hot(f, rows, columns):
    low, high = f.choice([(0, 0), (0, 0), (0, 1), (-1, 0), (-columns - 2, 3)])
    i = f.indices(f.data.integers(low, max(columns + high, 1), rows))
    wraps = f.choice(["", "", f" % {max(columns, 1)}", f" % {columns + 1}", " + 1"])
    spellings = [f"{{0}}[:, None]{wraps} == {{1}}", f"({{1}}[:, None] == {{0}}{wraps}).T"]
    return f.let(f.choice(spellings), i, positions(f, columns))


def nearly(f, rows, columns):
    """A constant with one element out of place, which must not pass for the real thing."""
    array = f.choice([np.tri, np.eye])(rows, columns, offset(f, rows, columns), bool)
    if array.size:
        array.flat[f.between(0, array.size - 1)] ^= True
    return f.constant(array)


def mask(f, rows, columns):
    fit(rows, columns)
    found = f.choice([compared] * 3 + [from_numpy] * 4 + [one_hot] * 2 + [nearly])(f, rows, columns)
    return f.let("~{}", found) if f.chance(0.08) else found


def structured(f, rows, columns):
    """A matrix of numbers, most of them zero."""
    k = f.choice([0, 0, 0, f.between(-rows, rows)])
    if rows == columns and f.chance(0.3):
        fit(rows, columns)
        return f.let(f"np.diag({{}}, {k})", f.argument((rows - abs(k),)))
    return f.let(f.choice(["{}.astype(T)", "np.where({}, T(1), T(0))"]), mask(f, rows, columns))
