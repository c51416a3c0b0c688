"""numpy's mutable arrays and their views, in terms of immutable tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from eqsat.arrays.refusals import Refused
from eqsat.ir.attributes import Box
from eqsat.ir.movement import Insert, Slice
from eqsat.ir.tensor import Tensor

active_trace: ContextVar[object | None] = ContextVar("active_trace", default=None)
is_tracing_rule = ContextVar("is_tracing_rule", default=False)
"""A rule is traced at many sizes and types, so neither may choose its ops or widen its sums."""


class Lens(NamedTuple):
    """How a view is read from its base, and how a new value for the view changes the base."""

    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor] | None = None
    """From the new value and the old base to the new base. A read-only view has none."""


class Patches(NamedTuple):
    """`result` is `base`, but for the value at each of some points along `axes`."""

    result: Tensor
    base: Tensor
    axes: tuple[int, ...]
    values: dict[int, Tensor]


def read_box(value: Tensor, box: Box) -> Tensor:
    """A box of `value`, from the latest write that reached it.

    So a loop that reads each row and then writes it needs no array between its writes.
    """
    while isinstance(value, Insert) and any(map(_lie_apart, box, value.box)):
        value = value.dest
    return value.x if isinstance(value, Insert) and value.box == box else Slice(value, box)


def _lie_apart(a: Any, b: Any) -> bool:
    """For two spans of a trace, whose sizes are all numbers."""
    (start, size, step), (other, other_size, other_step) = a, b
    return bool(start + (size - 1) * step < other or other + (other_size - 1) * other_step < start)


class Memory:
    """The elements that an array shares with its views."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._trace = active_trace.get()
        self._aliases = [self]
        self._in_doubt = False
        self.patches: Patches | None = None
        """What the latest run of writes by known indices did."""
        self.last_write: Tensor | None = None
        """What the latest write left in this memory, or in one that may be the same."""

    @property
    def tensor(self) -> Tensor:
        if self._trace is not active_trace.get():
            raise Refused(
                "this traced value was kept from an earlier call of a jit function. Return it from "
                "that function instead of storing it"
            )
        self._aliases[0].refresh()
        if self._in_doubt:
            raise Refused(
                "a write may or may not have changed this array: whether reshape and ravel give a "
                "view depends on the layout in memory. Call .copy() on the array before reshaping "
                "it to get a view, or afterwards to get none"
            )
        return self._tensor

    def may_alias(self, other: Memory) -> None:
        """After a write to either, the other can no longer be read."""
        self._aliases = other._aliases
        self._aliases.append(self)

    def read(self, path: Sequence[Lens]) -> list[Tensor]:
        """The whole, and then each view along `path`."""
        values = [self.tensor]
        for lens in path:
            values.append(lens.read(values[-1]))
        return values

    def write(self, path: Sequence[Lens], value: Tensor) -> None:
        for lens, base in reversed(list(zip(path, self.read(path)))):
            if lens.write is None:
                raise Refused("this view is read-only. Write to a .copy() of it")
            value = lens.write(value, base)
        for alias in self._aliases:
            alias.before_write()
        self._replace(value)

    def refresh(self) -> None:
        """Take in the writes that were made outside the trace."""

    def before_write(self) -> None:
        """Object here, where a write cannot reach all that it would in numpy."""

    def _replace(self, value: Tensor) -> None:
        self._tensor = value
        for alias in self._aliases:
            alias._in_doubt, alias.last_write = alias is not self, value
