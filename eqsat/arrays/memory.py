"""numpy's mutable arrays and their views, in terms of immutable tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from eqsat.arrays.attempts import EARLIER_CALL, active_trace, attempt
from eqsat.arrays.refusals import Refused
from eqsat.arrays.scopes import Scope
from eqsat.ir.attributes import Box, Span
from eqsat.ir.movement import Insert, Slice
from eqsat.ir.sizes import at_most
from eqsat.ir.tensor import Tensor

is_tracing_rule = ContextVar("is_tracing_rule", default=False)
"""A rule is traced at many sizes and types, so neither may choose its ops or widen its sums."""


class Lens(NamedTuple):
    """How a view is read from its base, and how a new value for the view changes the base."""

    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor] | None = None
    """From the new value and the old base to the new base. A read-only view has none."""


def read_box(value: Tensor, box: Box) -> Tensor:
    """A box of `value`, from the latest write that reached it.

    So a loop that reads each row and then writes it needs no array between its writes.
    """
    while isinstance(value, Insert) and any(map(_lie_apart, box, value.box)):
        value = value.dest
    return value.x if isinstance(value, Insert) and value.box == box else Slice(value, box)


def _lie_apart(a: Span, b: Span) -> bool:
    return at_most(a.at(a.size - 1) + 1, b.start) or at_most(b.at(b.size - 1) + 1, a.start)


class Memory:
    """The elements that an array shares with its views."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._trace = attempt()
        self._trace.spend()
        self.home = self._scope = self._trace.scope
        self._aliases = [self]
        self.in_doubt = False
        self.last_write: Tensor | None = None
        """What the latest write left in this memory, or in one that may be the same."""

    @property
    def tensor(self) -> Tensor:
        if self._trace is not active_trace.get():
            raise Refused(EARLIER_CALL)
        self._aliases[0].refresh()
        if self._scope is not self._trace.scope:
            self._enter(self._trace.scope)
        if self.in_doubt:
            raise Refused(
                "a write may or may not have changed this array: whether reshape and ravel give a "
                "view depends on the layout in memory. Call .copy() on the array before reshaping "
                "it to get a view, or afterwards to get none"
            )
        return self._tensor

    def _enter(self, scope: Scope) -> None:
        """A loop's body sees what an unknown number of trips have left."""
        if not self._scope.is_open or scope.parent is None:
            kept = Refused("a value that was made in a loop is kept where the loop cannot carry it")
            self._trace.need([self._scope.site], kept)
        if self._scope is not scope.parent:
            self._enter(scope.parent)
        scope.outer[self] = self._tensor, self._scope, self.last_write
        self._tensor, self._scope = scope.entering(self, self._tensor), scope
        self.last_write = None

    def leave(self) -> Tensor | None:
        """Be as before the present scope. Gives what that wrote, if anything."""
        written = self._tensor if self.last_write else None
        self._tensor, self._scope, self.last_write = self._scope.outer[self]
        return written

    @property
    def has_aliases(self) -> bool:
        return len(self._aliases) > 1

    def may_alias(self, other: Memory) -> None:
        """After a write to either, the other can no longer be read."""
        if self._aliases is not other._aliases:
            other._aliases += self._aliases
            for alias in self._aliases:
                alias._aliases = other._aliases

    def lose(self) -> None:
        """It has been written, and nobody can say with what."""
        self._replace(self.tensor)
        self.in_doubt = True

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
        self._trace.spend()
        self._replace(value)

    def refresh(self) -> None:
        """Take in the writes that were made outside the trace."""

    def before_write(self) -> None:
        """Object here, where a write cannot reach all that it would in numpy."""

    def _replace(self, value: Tensor) -> None:
        self._tensor = value
        for alias in self._aliases:
            alias.in_doubt, alias.last_write = alias is not self, value
