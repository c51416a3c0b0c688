"""Lists that a loop only appends to. It carries their items as the rows of tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any

from eqsat.arrays.attempts import attempt
from eqsat.arrays.memory import Lens, Memory
from eqsat.arrays.numbers import Real
from eqsat.arrays.rows import rejoined
from eqsat.arrays.traced import Traced
from eqsat.frontends.loops.carrying import Key
from eqsat.frontends.loops.leaves import kind_of, taken_apart, tensor_for, with_leaves
from eqsat.frontends.nesting import containers
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Span
from eqsat.ir.movement import Insert, Reshape, concatenated
from eqsat.ir.scans import part_at
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Empty
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import TensorType


class Appending:
    """One pass over a loop's ways. Each must append as many items as the others, all alike."""

    def __init__(self, count: int, trip: Size) -> None:
        self._count, self._trip = count, trip
        self._forms: dict[str, Hashable] = {}
        self._models: dict[str, Any] = {}
        self.held: set[Memory] = set()
        """The memory of the arrays among the items, which a later write would show in them."""

    def take(
        self, name: str, items: list[Any], parameter: Callable[[Key, Tensor], Tensor]
    ) -> dict[Key, Tensor] | None:
        """The next values that hold what one trip has appended, if any can."""
        parts = [taken_apart(item) for item in items]
        forms = {(outline, *map(kind_of, leaves)) for outline, leaves in parts}
        form = len(items), *forms
        is_mutable = any(True for _ in containers(tuple(items)))
        if is_mutable or len(forms) > 1 or self._forms.setdefault(name, form) != form:
            return None
        if any(not leaves for _, leaves in parts):
            return None
        nexts: dict[Key, Tensor] = {}
        for k, column in enumerate(zip(*(leaves for _, leaves in parts))):
            if not all(map(_is_row, column)):
                return None
            self._models[name] = items[0]
            self.held |= {x.memory for x in column if isinstance(x, Traced) and not x.is_scalar}
            pieces = [Reshape(x, (1, *x.shape)) for x in map(tensor_for, column)]
            rows = concatenated(list(rejoined(pieces, 0)), 0)
            kind = TensorType((self._count * len(items), *rows.shape[1:]), rows.dtype)
            box = Box.whole(rows.shape).replace(0, Span(self._trip * len(items), len(items)))
            nexts[name, k] = Insert(rows, parameter((name, k), Empty(kind)), box)
        return nexts

    def items(
        self, name: str, final: Callable[[Key], Tensor], site: Hashable, near: Collection[Memory]
    ) -> list[Any]:
        """All that the trips append. After a write to what is `near`, they cannot be read."""
        if name not in self._models:
            return []
        models = taken_apart(model := self._models[name])[1]
        columns = [_rows(final((name, k)), x, site, near) for k, x in enumerate(models)]
        return [with_leaves(model, leaves) for leaves in zip(*columns)]


def _is_row(x: Any) -> bool:
    if not isinstance(x, Traced):
        return kind_of(x) is float
    return all(s in attempt().examples for n in x.dims for s in sizes.symbols(n))


def _rows(whole: Tensor, model: Any, site: Hashable, near: Collection[Memory]) -> list[Any]:
    places = [(k,) for k in range(sizes.estimate(whole.shape[0]))]
    if not isinstance(model, Traced):
        return [Real(part_at(whole, at), [site]) for at in places]
    if model.is_scalar:
        return [Traced(part_at(whole, at), model.dtype) for at in places]
    stack = Traced(whole, model.dtype)
    for memory in near:
        stack.memory.may_alias(memory)
    # They cannot be written, since several may be one array.
    lenses = (Lens(partial(part_at, at=at)) for at in places)
    return [stack.view_through(lens, contiguous=model.contiguous) for lens in lenses]
