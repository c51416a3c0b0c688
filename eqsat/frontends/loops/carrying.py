"""Learns how a loop's variables change, by guessing and then seeing what a trip makes of them.

Each starts as unchanging. An int that changes is next taken for a function of the counter, and
anything else for a carried value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import IntEnum
from typing import Any

import numpy as np

from eqsat.arrays.attempts import attempt
from eqsat.arrays.dispatch import StandIn
from eqsat.arrays.numbers import Integer, number, size_of
from eqsat.arrays.scopes import Binding
from eqsat.arrays.tables import lift_site
from eqsat.arrays.traced import Traced
from eqsat.frontends.loops.leaves import (
    holds_exactly,
    kind_of,
    like,
    promoted,
    taken_apart,
    tensor_for,
    with_leaves,
)
from eqsat.frontends.loops.variables import TEST, Variables
from eqsat.frontends.nesting import containers, flatten
from eqsat.frontends.state.values import ATOMS, MISSING, same
from eqsat.ir import sizes
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.sources import fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

Key = tuple[str, int]
"""A variable, and the position of a leaf in it."""


class Next(IntEnum):
    """What a trip has shown must be done, before a loop can be made."""

    NOTHING = 0
    AGAIN = 1
    PEEL = 2
    UNROLL = 3


class Carrying:
    def __init__(self, variables: Variables, site: Hashable, counter: Symbol | None) -> None:
        """Without a `counter`, no int is a function of it."""
        self._variables, self._site, self._counter = variables, site, counter
        self.original, self.entry = variables.get(), variables.get()
        self._rebound: dict[str, list[Any]] = {}
        """The leaves that each variable has before the loop, if trips assign to it."""
        self._closed: dict[Key, Size] = {}
        self._seeded: set[str] = set()
        self._ends = self.original
        self.carried: dict[Key, Any] = {}
        """For each, a value of its kind."""
        self.needs_a_trip = False
        """What it gives is right only for a loop of one trip or more."""
        self.tests_data = False
        """A trip has branched on data, so it may not be possible to peel one."""
        self.starts: dict[Key, Any] = {}
        self.ends: dict[Key, Any] = {}
        """What is carried into the latest trip, and out of it."""
        if TEST in self.entry:
            self._rebound[TEST], self.carried[TEST, 0] = [self.entry[TEST]], self.entry[TEST]

    def before(self, key: Key) -> Any:
        """A leaf's value before the loop, or None where that does not matter."""
        return None if key[0] in self._seeded else self._rebound[key[0]][key[1]]

    def init(self, key: Key) -> Tensor:
        model, x = self.carried[key], self.before(key)
        if x is None and isinstance(model, Traced):
            return fill(0, DType.of(model.dtype), model.dims)
        return tensor_for(model.__class__() if x is None else promoted(x, model))

    def begin(self, tensor_at: Callable[[Key], Tensor]) -> None:
        """Set the variables as some trip finds them."""
        self._values = self._made(tensor_at, self._counter.expr if self._counter else 0)
        self._outlines = {name: flatten(self._values[name], id) for name in self._rebound}
        self._variables.set(self._values)
        self.starts = self._carried_in(self._values)

    def finish(self, tensor_at: Callable[[Key], Tensor], trips: Size) -> dict[Key, Any]:
        self._variables.set(values := self._made(tensor_at, trips))
        return self._carried_in(values)

    def _made(self, tensor_at: Callable[[Key], Tensor], trip: Size) -> dict[str, Any]:
        def leaf(key: Key, x: Any) -> Any:
            if self._counter and key in self._closed:
                return number(sizes.substitute(self._closed[key], {self._counter: trip}))
            return (
                like(self.carried[key], tensor_at(key), [self._site]) if key in self.carried else x
            )

        return self.entry | {
            name: with_leaves(self.entry[name], [leaf((name, k), x) for k, x in enumerate(leaves)])
            for name, leaves in self._rebound.items()
        }

    def _carried_in(self, values: dict[str, Any]) -> dict[Key, Any]:
        return {(name, k): taken_apart(values[name])[1][k] for name, k in self.carried}

    def period(self) -> int:
        """After how many trips the arrays that this one has only exchanged are back in place."""
        ends = self._variables.get()
        moves = {
            id(x): id(ends[name])
            for name, x in self.entry.items()
            if isinstance(x, StandIn) and not np.isscalar(x) and ends[name] is not x
        }
        places = moves
        for count in range(2, 5) if moves and sorted(moves) == sorted(moves.values()) else ():
            places = {start: moves[at] for start, at in places.items()}
            if all(start == at for start, at in places.items()):
                return count
        return 1

    def review(self, is_older: Callable[[Any], bool]) -> Next:
        """Compare the end of a trip with the guesses. `is_older` tells a list from before it."""
        ends = self._ends = self._variables.get()
        self.tests_data |= attempt().scope.tests_data
        if any(flatten(self._values[name], id) != x for name, x in self._outlines.items()):
            return Next.UNROLL
        changed = [name for name, x in self._values.items() if ends[name] is not x]
        held = [x for name in changed for x in containers(ends[name])]
        if held and not self._variables.may_promote:  # A list is carried only if each is new.
            taken = [x for name in self._rebound for x in containers(self._values[name])]
            if any(map(is_older, held)) or len({*map(id, held + taken)}) < len(held + taken):
                return Next.UNROLL
            self.needs_a_trip = True
        steps = [self._review(name, ends) for name in dict.fromkeys([*self._rebound, *changed])]
        if not any(steps):
            self.ends = self._carried_in(ends)
        return max(steps, default=Next.NOTHING)

    def _review(self, name: str, ends: dict[str, Any]) -> Next:
        (before, starts), (after, leaves) = taken_apart(self._values[name]), taken_apart(ends[name])
        is_new = name not in self._rebound
        is_equal = is_new and before == after and all(map(_is_same, starts, leaves))
        if is_equal and (self._variables.may_promote or not list(containers(ends[name]))):
            return Next.NOTHING
        if is_new and (name not in self._variables.read_first or self.entry[name] is MISSING):
            return self._seed(name, ends[name])
        if before != after:
            return self._make_complex(name, ends[name]) if is_new else Next.PEEL
        if self._variables.may_promote or self.tests_data:
            leaves = [x if x is y else self._promoted(x, y) for x, y in zip(leaves, starts)]
            ends[name] = with_leaves(ends[name], leaves)
        self._rebound.setdefault(name, starts)
        steps = [self._review_leaf((name, k), *pair) for k, pair in enumerate(zip(starts, leaves))]
        return max([*steps, Next.AGAIN if is_new else Next.NOTHING])

    def _promoted(self, x: Any, model: Any) -> Any:
        """Python's own loops may change a type only where no value changes by it."""
        is_allowed = self._variables.may_promote or (self.tests_data and holds_exactly(model, x))
        return promoted(x, model) if is_allowed else x

    def _make_complex(self, name: str, end: Any) -> Next:
        start = self.entry[name]
        is_wide = isinstance(end, StandIn) and isinstance(end, np.complex128)
        if not (self.tests_data and is_wide and type(start) in (int, float, complex)):
            return Next.PEEL
        self.entry[name], self._rebound[name] = end, [float(start.real), float(start.imag)]
        self.carried |= {(name, k): x for k, x in enumerate(taken_apart(end)[1])}
        return Next.AGAIN

    def lift_plain_arrays(self) -> None:
        """Run again with a traced array in the place of a plain one that trips replace."""
        for name, value in self.original.items():
            for x in taken_apart(value)[1] if self._ends[name] is not value else ():
                if issubclass(type(x), np.ndarray):
                    attempt().watch_arrays()
                    lift_site(x)

    def _seed(self, name: str, end: Any) -> Next:
        """No trip reads what it held before, so its kind is taken from what a trip leaves."""
        self.entry[name], self._rebound[name] = end, taken_apart(end)[1]
        self._seeded.add(name)
        self.needs_a_trip = True
        for k, x in enumerate(self._rebound[name]):
            x = promoted(x, x) if self._variables.may_promote else x
            if type(x) is Integer and self._counter and not self._varies(x.expr, self._counter):
                self._closed[name, k] = _shifted(x.expr, self._counter, -1)
            elif type(x) not in ATOMS:
                if kind_of(x) is None or any(map(self._varies, getattr(x, "dims", ()))):
                    return Next.PEEL
                self.carried[name, k] = x
        return Next.AGAIN

    def _varies(self, size: Size, but: Symbol | None = None) -> bool:
        scope = attempt().scope
        own = {scope.counters[-1][0], *(x.symbol for x in scope.events if isinstance(x, Binding))}
        return bool(sizes.symbols(size) & own - {but})

    def _review_leaf(self, key: Key, start: Any, end: Any) -> Next:
        if key not in self.carried and key not in self._closed and _is_same(start, end):
            return Next.NOTHING
        loses_order = isinstance(start, Traced) and start.contiguous > getattr(end, "contiguous", 1)
        if kind_of(start) is None or kind_of(start) != kind_of(end) or loses_order:
            may_promote = self._variables.may_promote or self.tests_data
            fits = may_promote and kind_of(self._promoted(start, end)) == kind_of(end)
            fits = fits and (self._variables.may_promote or not loses_order)
            if not fits or kind_of(end) is None:
                return Next.PEEL
            start = end
        elif key in self.carried:
            return Next.NOTHING
        elif kind_of(start) is int and self._counter:
            first, last = size_of(start), size_of(end)
            if key in self._closed and last == _shifted(first, self._counter, 1):
                return Next.NOTHING
            if key not in self._closed and not self._varies(last, self._counter):
                earlier = _shifted(last, self._counter, -1)
                if not self._varies(last):
                    self._closed[key] = first + (last - first) * self._counter.expr
                    return Next.AGAIN
                if sizes.substitute(earlier, {self._counter: 0}) == first:
                    self._closed[key] = earlier
                    return Next.AGAIN
        self._closed.pop(key, None)
        self.carried[key] = start
        return Next.AGAIN


def _shifted(size: Size, counter: Symbol, by: int) -> Size:
    return sizes.substitute(size, {counter: counter.expr + by})


def _is_same(a: Any, b: Any) -> bool:
    return a.expr == b.expr if type(a) is type(b) is Integer else same(a, b)
