"""The elements of scans, scatters and sorts, each as a fold along a line or over the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eqsat.ir.attributes import omit, replaced
from eqsat.ir.elements import Read
from eqsat.ir.scalar import Body, Scalar, const, node
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sizes import Shape
from eqsat.ir.sorting import Argsort, Sort, SortOrder, TopK
from eqsat.ir.types import DType
from eqsat.proving import literals
from eqsat.proving.bodies import UNKNOWN
from eqsat.proving.integers import integer
from eqsat.proving.paths import now

Over = Callable[[Any], Any]
"""Starts a fold of this many steps. It gives the `Loops`, whose `at` ends with the step."""


def _line(loops: Any, x: Any, at: Shape, axis: int) -> Scalar:
    read = Read(replaced(at, axis, loops.at[-1]), (), True)
    return loops.operand(x, read)  # type: ignore[no-any-return]


def _scan(x: Scan, at: Shape, over: Over) -> Any:
    combiner = x.body.combiner
    may_reorder = combiner and not (x.dtype.is_float and now.path.is_exact)
    loops = over(x.shape[x.axis] if may_reorder else at[x.axis] + 1)
    terms = [_line(loops, y, at, x.axis) for y in x.xs]
    starts = [loops.operand(y, Read(omit(at, [x.axis]))) for y in x.inits]
    if not (combiner and may_reorder):
        return loops.fold_in_order(x.body, terms, starts, x.result)
    # As a masked sum of the whole line, it can be compared with other sums.
    nothing = const(neutral(combiner[0], x.dtype), x.dtype)
    [term] = loops.call(Body(x.body.inputs, combiner[1:]), *terms, nothing)
    counts = loops.holds([at[x.axis] - loops.at[-1]])
    return loops.fold(combiner[0], starts[0], node("select", (counts, term, nothing), x.dtype))


def _scatter(x: Scatter, at: Shape, over: Over) -> Scalar:
    loops = over(x.updates.shape[0])
    row, starts = loops.at[-1], [0] * x.rank
    for axis, column in zip(x.axes, x.indices):
        starts[axis] = integer(literals.as_integer(loops.operand(column, Read((row,), (), True))))
    offsets = [i - start for i, start in zip(at, starts)]
    margins = tuple(
        margin
        for start, offset, n, extent in zip(starts, offsets, x.window, x.shape)
        for margin in (start, extent - start - n, offset, n - 1 - offset)
    )
    update = loops.operand(x.updates, Read((row, *offsets), margins, True))
    is_hit = loops.holds(margins)

    def step(old: Scalar) -> list[Scalar]:
        return [node("select", (is_hit, *loops.call(x.body, update, old), old), x.dtype)]

    return loops.run(step, [loops.operand(x.dest, Read(at))])  # type: ignore[no-any-return]


def _ranked(
    x: Sort | Argsort | TopK, at: Shape, over: Over, orders: Sequence[SortOrder], first: Any = 0
) -> Scalar:
    """Some function of the place and of the whole lines, and the same for a sort and a top-k."""
    loops = over(x.operands[0].shape[x.axis])
    keys = [_line(loops, y, at, x.axis) for y in x.operands]
    gives_positions = isinstance(x, Argsort) or (isinstance(x, TopK) and x.positions)
    name = f"{UNKNOWN}{'positions' if gives_positions else 'values'} {list(orders)}"
    place = loops.index(first + at[x.axis])
    seen = loops.run(lambda held: [node(f"{name} step", (*keys, held), DType.index)], [place])
    return node(name, (seen,), x.dtype)


ACCOUNTS: dict[type, Callable[[Any, Shape, Over], Scalar]] = {
    Scan: _scan,
    Scatter: _scatter,
    Sort: lambda x, at, over: _ranked(x, at, over, [x.order]),
    Argsort: lambda x, at, over: _ranked(x, at, over, x.orders),
    TopK: lambda x, at, over: _ranked(x, at, over, [x.order], x.start),
}
