"""Finds the tensors that are successive versions of one piece of memory.

A plan owns the memory of a carried value, of a donated argument, and of a body's result. An insert
into such a version, or a loop that starts from it, takes its memory over. `sequence.py` then keeps
the readers of an old version safe.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from eqsat.ir.attributes import Box
from eqsat.ir.closed import Closed
from eqsat.ir.control import Yielded
from eqsat.ir.elements import Loops
from eqsat.ir.movement import Insert
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import TensorType


class Fresh(Tensor, core=True):
    """`x` in row-major memory of its own, which `number` tells apart from other copies."""

    x: Tensor
    number: int

    computes = False
    is_fixed = False

    def infer(self) -> TensorType:
        return self.x.type

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return operands[0]


class Update(Tensor, core=True):
    """The memory of `old`, seen with the shape `dims`, once `x` is written at `box`."""

    x: Tensor
    old: Tensor
    box: Box
    dims: Shape

    computes = False
    is_fixed = False

    def infer(self) -> TensorType:
        return TensorType(self.dims, self.x.dtype)

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return operands[0]


class Versioned(NamedTuple):
    roots: list[Tensor]
    memories: dict[Tensor, Tensor]
    """For each version, the first of its memory."""


def unshaped(x: Tensor) -> Tensor:
    while x.keeps_order:
        [x] = x.operands
    return x


@lru_cache(256)
def taken_operands(x: Closed) -> tuple[int | None, ...]:
    """For each result, the operand in whose memory it is made, if any."""
    form = x.form
    if form.carried or not form.bodies[0]:
        return tuple(range(len(form.carried)))
    taken: list[int | None] = []
    for given in zip(*form.bodies):
        firsts = (lineage(y)[-1] for y in given)
        alike = (y for y in firsts if y in form.captured and y.type == given[0].type)
        places = (len(x.heads) + form.captured.index(y) for y in alike)
        taken.append(next((k for k in places if k not in taken), None))
    return tuple(taken)


def lineage(x: Tensor) -> list[Tensor]:
    """`x`, what it is an update of, and so on."""
    line = [unshaped(x)]
    while (before := _before(line[-1])) is not None:
        line.append(unshaped(before))
    return line


def _before(x: Tensor) -> Tensor | None:
    if isinstance(x, Yielded) and isinstance(x.x, Closed):
        taken = taken_operands(x.x)[x.position]
        return None if taken is None else x.x.operands[taken]
    return x.dest if isinstance(x, Insert) else None


def versioned(
    roots: Sequence[Tensor], owned: Collection[Tensor], homes: Mapping[int, Tensor]
) -> Versioned:
    """`homes` has, by the position of a root, the `owned` input in whose memory it must end up."""
    finder = _Finder(roots, owned, homes)
    results = [finder.placed(root, homes.get(k)) for k, root in enumerate(roots)]
    return Versioned(results, finder.memories)


class _Finder:
    def __init__(
        self, roots: Sequence[Tensor], owned: Collection[Tensor], homes: Mapping[int, Tensor]
    ) -> None:
        self.memories = {x: x for x in owned}
        self.latest = dict(self.memories)
        self.heirs: dict[Tensor, Tensor | None] = {}
        """The one tensor that may take each memory over. That of a root stays as it is."""
        lines = [lineage(root) for root in roots]
        for k in sorted(range(len(roots)), key=lambda k: lines[k][-1] is not homes.get(k)):
            for heir, x in zip([None, *lines[k]], lines[k]):
                self.heirs.setdefault(x, heir)
        self.new: dict[Tensor, Tensor] = {}
        for x in walk(roots):
            self.new[x] = self._converted(x)

    def placed(self, root: Tensor, home: Tensor | None) -> Tensor:
        value = self.new[root]
        version = unshaped(value)
        memory = self.memories.get(version)
        if home is None:
            is_lost = memory is not None and (
                not memory.operands or self.latest[memory] is not version
            )
            return self._fresh(value) if is_lost else value
        if self.latest[home] is version or home.type.size == 0:
            return value
        return self._next(Update(value, self.latest[home], Box.whole(root.shape), root.shape), home)

    def _converted(self, x: Tensor) -> Tensor:
        operands = [self.new[y] for y in x.operands]
        if isinstance(x, Insert) and 0 in x.box.shape:
            return operands[1]
        if isinstance(x, Insert) and (old := self._inherited(x.dest, x)):
            return self._next(Update(operands[0], old, x.box, x.shape), self.memories[old])
        if isinstance(x, Closed):
            return self._taking_over(x, operands)
        if isinstance(x, Yielded):
            return Yielded(operands[0], x.position, x.of)
        return x if tuple(operands) == x.operands else x.with_operands(operands)

    def _taking_over(self, x: Closed, operands: list[Tensor]) -> Tensor:
        results = [Yielded(x, k, y.type) for k, y in enumerate(x.form.bodies[0])]
        for result, k in zip(results, taken_operands(x)):
            if k is not None:
                old = self._inherited(x.operands[k], result)
                operands[k] = old or self._fresh(operands[k])
        new = x.with_operands(operands)
        for result, k in zip(results, taken_operands(x)):
            made = Yielded(new, result.position, result.type)
            self._next(made, made if k is None else self.memories[operands[k]])
        return new

    def _inherited(self, source: Tensor, heir: Tensor) -> Tensor | None:
        version = unshaped(self.new[source])
        is_latest = version in self.memories and self.latest[self.memories[version]] is version
        is_heir = is_latest and self.heirs.setdefault(unshaped(source), heir) is heir
        return version if is_heir else None

    def _fresh(self, x: Tensor) -> Tensor:
        copy = Fresh(x, len(self.memories))
        return self._next(copy, copy)

    def _next(self, version: Tensor, memory: Tensor) -> Tensor:
        self.memories[version], self.latest[memory] = memory, version
        return version
