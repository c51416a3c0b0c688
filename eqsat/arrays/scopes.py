"""One way through a function or a loop's body: its branches, and the sizes it takes from data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from eqsat.arrays.refusals import DATA_SHAPE, Refused
from eqsat.ir import control, sizes
from eqsat.ir.function import Check
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor

MOST_PATHS = 32


class Fork(NamedTuple):
    test: Tensor
    taken: bool


class Binding(NamedTuple):
    value: Tensor
    symbol: Symbol


class Scope:
    def __init__(
        self,
        name: str,
        parent: Scope | None = None,
        site: Hashable = None,
        forced: Sequence[bool] = (),
        entering: Callable[[Any, Tensor], Tensor] = lambda memory, value: value,
    ) -> None:
        """`forced` has the outcomes of its first forks. `entering` gives what it sees of outer
        memory."""
        self._name, self.parent, self.site, self._forced = name, parent, site, forced
        self.entering, self._names = entering, 0
        self.variables: object = None
        """Those of the loop whose body it is."""
        self.facts: tuple[Size, ...] = parent.facts if parent else ()
        """Each is at least 0."""
        self.counters: tuple[tuple[Symbol, Size], ...] = parent.counters if parent else ()
        """Each with its count, outermost first."""
        self.events: list[Fork | Binding | Check] = []
        self.outer: dict[Any, Any] = {}
        """Each memory that it has used from outside, and the state that it found it in."""
        self.is_open, self.tests_data = True, False

    @property
    def outcomes(self) -> list[bool]:
        return [event.taken for event in self.events if isinstance(event, Fork)]

    def new_name(self) -> str:
        """Paths agree on a name until they part."""
        self._names += 1
        return f"{self._name}{''.join('ft'[x] for x in self.outcomes)}_{self._names}"

    def history(self) -> Iterator[Fork | Binding | Check]:
        yield from self.events
        yield from self.parent.history() if self.parent else ()

    def fork(self, test: Tensor) -> bool:
        for event in self.history():
            if isinstance(event, Fork) and event.test is test:
                return event.taken
        depth = len(self.outcomes)
        taken = self._forced[depth] if depth < len(self._forced) else True
        self.events.append(Fork(test, taken))
        return taken

    def next_path(self) -> list[bool] | None:
        """What to force so as to take the next way that is still untried."""
        outcomes = self.outcomes
        while outcomes and not outcomes[-1]:
            outcomes.pop()
        return [*outcomes[:-1], False] if outcomes else None


def merged(paths: Sequence[tuple[Scope, Sequence[Tensor]]], start: int = 0) -> list[Tensor]:
    """The results of whichever path the data takes. The paths agree before the event `start`."""
    events, results = paths[0][0].events, list(paths[0][1])
    stop = next((k for k in range(start, len(events)) if isinstance(events[k], Fork)), len(events))
    if stop < len(events) and isinstance(fork := events[stop], Fork):
        thens, elses = (
            merged([path for path in paths if path[0].events[stop] == (fork.test, taken)], stop + 1)
            for taken in (True, False)
        )
        results = list(control.branch(fork.test, thens, elses))
    checks: list[Check] = []
    for event in reversed(events[start:stop]):
        if isinstance(event, Check):
            checks.insert(0, event)
        elif isinstance(event, Binding):
            results, checks = _bound(results, [event], checks), []
    return _bound(results, [], checks)


def _bound(results: list[Tensor], bindings: list[Binding], checks: list[Check]) -> list[Tensor]:
    names = {binding.symbol.name for binding in bindings}
    inside = [
        x
        for x in dict.fromkeys(results)
        if (not isinstance(x, Parameter) if checks else names and names & control.free_names(x))
    ]
    if any(s.name in names for x in inside for n in x.shape for s in sizes.symbols(n)):
        raise Refused(DATA_SHAPE)
    if not inside:
        return results
    symbols, values = [b.symbol for b in bindings], [b.value for b in bindings]
    new = dict(zip(inside, control.let(symbols, values, inside, checks)))
    return [new.get(x, x) for x in results]
