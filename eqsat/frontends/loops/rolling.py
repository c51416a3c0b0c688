"""Drives a loop's body through the trips that show what every trip does."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterator
from typing import Any, NoReturn

import numpy as np

from eqsat.arrays import deciding
from eqsat.arrays.attempts import DATA, LeftEarly, attempt
from eqsat.arrays.memory import Memory
from eqsat.arrays.numbers import Number, Real
from eqsat.arrays.refusals import Refused
from eqsat.arrays.scopes import MOST_PATHS, Fork, Scope, merged
from eqsat.arrays.tables import lift_site
from eqsat.frontends.loops.appending import Appending
from eqsat.frontends.loops.carrying import Carrying, Key, Next
from eqsat.frontends.loops.leaves import kind_of, taken_apart, tensor_for
from eqsat.frontends.loops.sharing import Sharing, Trip, memories
from eqsat.frontends.loops.variables import TEST, Variables
from eqsat.frontends.state.watch import Watch, thaw
from eqsat.ir import control
from eqsat.ir.compute import Generic
from eqsat.ir.sizes import Size
from eqsat.ir.tensor import Tensor, walk

_MOST_PEELED, _MOST_PASSES = 2, 8
_CHEAP_TO_UNROLL, _MOST_FUSED, _LARGE_BYTES = 256, 32, 1 << 15


class Loop:
    """Its caller runs the body once for each trip number that `trips` gives."""

    def __init__(self, site: Hashable, count: Size | None, variables: Variables) -> None:
        """It also ends once the variable `TEST` is false, if there is one."""
        self._site, self._count, self._variables = site, count, variables
        self._attempt, self._done, self._period = attempt(), 0, 1
        self._is_counted = count is not None and TEST not in variables.values

    def trips(self) -> Iterator[Size]:
        self._attempt.is_speculative = True
        for _ in range(_MOST_PEELED + 1):
            peeled = yield from self._roll()
            for _ in range(peeled):
                if not self._goes_on():
                    return
                yield self._done
                self._done += 1
            if not peeled:
                return
        self._unroll("the types or shapes of its variables keep changing")

    def _goes_on(self) -> bool:
        if self._count is None:
            return deciding.branch(self._variables.values[TEST].tensor, [self._site])
        return deciding.holds(self._count - self._done - 1)

    def _unroll(self, cause: str) -> NoReturn:
        self._attempt.need(
            [self._site], Refused(f"this loop cannot be traced as one, since {cause}")
        )

    def _roll(self) -> Generator[Size, None, int]:
        """Make the loop of the trips that are left, or say how many must first be peeled."""
        count = None if self._count is None else self._count - self._done
        if count is not None and deciding.proves(-count):
            return 0
        if isinstance(count, int):
            if count % self._period:
                return count % self._period
            count //= self._period
        function, *values = self._variables.roots()
        self._watch, self._lists = Watch(function, values), self._variables.lists()
        if len(set(map(id, self._lists.values()))) < len(self._lists) or any(
            map(self._watch.has_seen, self._lists.values())
        ):
            self._unroll("it appends to a list that it can also read")
        if self._lists and not self._is_counted:
            self._unroll("it appends to a list, and its trips are not known")
        count = self._attempt.value_of(count) if self._lists and count is not None else count
        if not self._watch.sees_all():
            self._unroll("it may use state that cannot be watched")
        self._attempt.frozen += (frozen := self._watch.freeze())
        self._name = self._attempt.scope.new_name()
        self._counter = control.counter(self._name, count)
        carrying = Carrying(
            self._variables, self._site, self._counter if self._is_counted else None
        )
        period, outcome = self._period, Next.AGAIN
        for _ in range(_MOST_PASSES):
            outcome, trips = yield from self._pass(carrying, count)
            self._variables.set(carrying.original | self._lists)
            if outcome is not Next.AGAIN or period != self._period:
                break
        thaw(frozen)
        if period != self._period:
            return (yield from self._roll())
        if outcome is Next.NOTHING:
            sharing = Sharing(carrying, trips)
            if not sharing.spares(self._appending.held):
                self._unroll("it writes to an array that it has put in a list")
            if sharing.is_sound(self._done > 0):
                self._finish(carrying, sharing, trips, count)
                return 0
        elif outcome is not Next.PEEL:
            self._unroll("it has an effect that a loop cannot carry")
        elif self._done or not self._is_counted or carrying.tests_data:
            carrying.lift_plain_arrays()  # A peeled trip has not helped, or cannot be traced.
        return 1

    def _pass(
        self, carrying: Carrying, count: Size | None
    ) -> Generator[Size, None, tuple[Next, list[Trip]]]:
        """Each way through the body, until one shows a guess to be wrong."""
        now, outer = self._attempt, self._attempt.scope
        self._inits: dict[Key | Memory, Tensor] = {k: carrying.init(k) for k in carrying.carried}
        trips: list[Trip] = []
        forced: list[bool] | None = []
        printed, trip = len(now.printed), 0 if count == 1 else self._counter.expr
        self._appending = Appending(count if isinstance(count, int) else 0, trip)

        def parameter(key: Key | Memory, init: Tensor | None = None) -> Tensor:
            init = self._inits.setdefault(key, init) if init else self._inits[key]
            carried = control.carried(self._name, list(self._inits.values()))
            return init if count == 1 else carried[list(self._inits).index(key)]

        while forced is not None:
            now.scope = scope = Scope(self._name, outer, self._site, forced, parameter)
            scope.counters += ((self._counter, count or 0),)
            scope.facts += () if count is None else (count - 1 - self._counter.expr,)
            now.causes[self._counter] = frozenset([self._site])
            scope.variables = self._variables
            carrying.begin(parameter)
            self._variables.set(appended := {name: list[Any]() for name in self._lists})
            try:
                for k in range(self._period):
                    yield self._done + trip * self._period + k
            except GeneratorExit:
                now.ending = now.ending or LeftEarly(self._site)
                raise
            now.spend()
            if now.scope is not scope:
                now.end(LeftEarly(now.scope.site))
            self._require_no_effect(printed)
            outcome = self._review(carrying, count)
            nexts: dict[Key | Memory, Tensor] = {}
            if not outcome:
                nexts |= {key: tensor_for(x) for key, x in carrying.ends.items()}
                for name, items in appended.items():
                    if (rows := self._appending.take(name, items, parameter)) is None:
                        self._unroll("what it appends to a list cannot be the rows of an array")
                    nexts |= rows.items()
            if any(memory.in_doubt for memory in scope.outer):
                self._unroll("it writes to an array that may or may not be a view of another")
            nexts |= {memory: value for memory in scope.outer if (value := memory.leave())}
            now.scope, scope.is_open = outer, False
            if outcome:
                return outcome, []
            trips.append(Trip(scope, memories(carrying.starts), memories(carrying.ends), nexts))
            if (forced := scope.next_path()) is not None and len(trips) == MOST_PATHS:
                self._too_many_paths()
        self._parameters = {key: parameter(key) for key in self._inits}
        return Next.NOTHING, trips

    def _require_no_effect(self, printed: int) -> None:
        changed = self._watch.changed()
        if changed and all(issubclass(type(x), np.ndarray) for x in changed):
            self._attempt.watch_arrays()
            lift_site(changed[0])
        if changed or len(self._attempt.printed) > printed:
            self._unroll(f"it changes a {type(changed[0]).__name__}" if changed else "it prints")

    def _review(self, carrying: Carrying, count: Size | None) -> Next:
        may_double = self._period == 1 and self._is_counted and isinstance(count, int)
        if may_double and (period := carrying.period()) > 1:
            self._period = period
            return Next.AGAIN
        return carrying.review(self._watch.has_seen)

    def _too_many_paths(self) -> NoReturn:
        self._attempt.roll_short_loops()
        self._unroll(f"there are over {MOST_PATHS} ways through its body")

    def _finish(
        self, carrying: Carrying, sharing: Sharing, trips: list[Trip], count: Size | None
    ) -> None:
        if self._is_better_unrolled(carrying, trips, count):
            self._unroll("it computes with Python's ints")
        if self._would_fuse(trips, count):
            self._unroll("its few trips fuse into one pass")
        if carrying.needs_a_trip and not self._goes_on():
            return
        parameters = self._parameters
        paths = [(x.scope, [x.nexts.get(key, p) for key, p in parameters.items()]) for x in trips]
        finals = merged(paths)
        if count != 1:
            inits, test = list(self._inits.values()), parameters.get((TEST, 0))
            leaves = (x for value in carrying.original.values() for x in taken_apart(value)[1])
            given = [x.tensor for x in leaves if type(x) is Real]
            finals = list(control.loop(self._name, count, inits, finals, test, given=given))
        found = dict(zip(parameters, finals))
        for key in dict.fromkeys(key for trip in trips for key in trip.nexts):
            if isinstance(key, Memory):
                key.write((), found[key])
        made = carrying.finish(found.__getitem__, deciding.greatest(count or 0, 0))
        sharing.settle(memories(made), count is None or not deciding.proves(count - 1))
        near = sharing.near(self._appending.held, memories(made))
        for name, items in self._lists.items():
            items += self._appending.items(name, found.__getitem__, self._site, near)

    def _would_fuse(self, trips: list[Trip], count: Size | None) -> bool:
        """Whether the trips only combine large arrays element by element, as a filter's do."""
        is_short = isinstance(count, int) and count <= _MOST_FUSED and len(trips) == 1
        if not is_short or not self._is_counted or self._variables.may_promote or self._lists:
            return False
        changing = {self._parameters[key] for key in trips[0].nexts}
        is_large = any(x.type.estimated_bytes >= _LARGE_BYTES for x in changing)
        for x in walk(trips[0].nexts.values()) if is_large else ():
            if not changing.isdisjoint(x.operands):
                if not isinstance(x, Generic):
                    return False
                changing.add(x)
        return is_large and not trips[0].scope.events

    def _is_better_unrolled(
        self, carrying: Carrying, trips: list[Trip], count: Size | None
    ) -> bool:
        """A Python int may outgrow what a loop can carry, so that is the last resort."""
        forks = any(isinstance(event, Fork) for trip in trips for event in trip.scope.events)
        ints = [x for x in carrying.ends.values() if kind_of(x) is int]
        from_data = any(DATA in x.causes for x in ints if isinstance(x, Number))
        is_short = isinstance(count, int) and count <= _CHEAP_TO_UNROLL
        if not ints or not is_short or not self._is_counted or self._variables.may_promote:
            return False
        inner = (x for x in walk(trips[0].nexts.values()) if isinstance(x, control.Loop))
        return not (forks or from_data or any(x.tests for x in inner))
