"""Proves that the trips of a loop touch parts of its carried values that do not meet."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Span
from eqsat.ir.closed import Closed, Form
from eqsat.ir.control import Yielded
from eqsat.ir.movement import Insert, Slice
from eqsat.ir.tensor import Tensor, walk
from eqsat.schedule.versions import lineage, taken_operands


def are_independent(form: Form) -> bool:
    """Whether each trip keeps to a band of its own, along some axis of each carried value."""
    if form.kind != "Loop" or form.has_test:
        return False
    for position, parameter in enumerate(form.carried):
        boxes = _touched(form.bodies[0], parameter, position)
        if not boxes or not any(_are_banded(spans, form.counter) for spans in zip(*boxes)):
            return False
    return True


def _touched(body: Sequence[Tensor], parameter: Tensor, position: int | None) -> list[Box] | None:
    """The boxes of `parameter` that a body reads, or writes on the way to one of its results."""
    versions = [parameter] if position is None else lineage(body[position])
    others = (x for k, x in enumerate(body) if k != position)
    if versions[-1] is not parameter or any(x in versions for x in others):
        return None
    boxes: list[Box] = []
    for x in walk(body):
        for k in (k for k, y in enumerate(x.operands) if y in versions):
            if isinstance(x, Slice) or (isinstance(x, Insert) and k == 1 and x in versions):
                boxes.append(x.box)
            elif isinstance(x, Closed) and (inner := _touched_within(x, k, versions)) is not None:
                boxes += inner
            else:
                return None
    return boxes


def _touched_within(x: Closed, operand: int, versions: Sequence[Tensor]) -> list[Box] | None:
    form, taken = x.form, taken_operands(x)
    position = taken.index(operand) if operand in taken else None
    if position is not None and Yielded(x, position, x.operands[operand].type) not in versions:
        return None
    if operand < len(x.heads) and not form.carried:
        return None
    parameter = [*(form.carried or x.heads), *form.captured][operand]
    gives = [position, None if form.has_test else position]
    found = [_touched(body, parameter, k) for body, k in zip(form.bodies, gives)]
    return None if None in found else [box for boxes in found for box in boxes or ()]


def _are_banded(spans: Sequence[Span], counter: str) -> bool:
    symbol = next((s for s in sizes.symbols(spans[0].start) if s.name == counter), None)
    if not symbol or not isinstance(step := sizes.stride(spans[0].start, symbol), int):
        return False
    first = spans[0].start
    low = min(sizes.interval(span.start - first)[0] for span in spans)
    high = max(sizes.interval(span.at(span.size - 1) - first)[1] for span in spans)
    # What else moves the first span must stay within the band too, as an inner counter does.
    least, most = sizes.interval(first - step * symbol.expr)
    return high - low + most - least < abs(step)
