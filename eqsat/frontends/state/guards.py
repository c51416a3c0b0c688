"""The test, at each call, that the Python state which a trace read is still as it was."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial
from typing import Any

from eqsat.frontends.state import libraries
from eqsat.frontends.state.holders import Elements, Entries, Holder
from eqsat.frontends.state.reach import Reach
from eqsat.frontends.state.values import MISSING, same


class Guards:
    def __init__(self, read: Reach, inputs: Mapping[Holder, set[Hashable]]) -> None:
        """The values in `inputs` are arguments of the program, and need no guard."""
        self._values: list[tuple[Callable[[Any, Any], Any], Any, Any]] = []
        self._tests: list[Callable[[], bool]] = []
        self._floats = [
            (holder, key, holder.before[key])
            for holder, keys in read.keys.items()
            for key in keys
            if type(holder.before.get(key)) is float
        ]
        for holder in {*read.keys, *read.whole}:
            free = inputs.get(holder, set())
            if holder not in read.whole:
                self._guard_keys(holder, read.keys[holder] - free)
            elif not isinstance(holder, Elements) and not isinstance(
                holder.owner, libraries.RANDOM
            ):
                self._tests.append(partial(_is_whole, holder, free))

    def _guard_keys(self, holder: Holder, keys: set[Hashable]) -> None:
        if isinstance(holder, Entries) and (absent := keys - holder.before.keys()):
            self._tests.append(partial(holder.entries.keys().isdisjoint, absent))
            keys = keys - absent
        self._values += [(holder.get, key, holder.before.get(key, MISSING)) for key in keys]

    def changed_floats(self) -> Iterator[tuple[Holder, Hashable]]:
        for holder, key, value in self._floats:
            if type(now := holder.get(key, MISSING)) is float and not same(now, value):
                yield holder, key

    def hold(self) -> bool:
        try:
            for get, key, value in self._values:
                if get(key, MISSING) is not value and not same(get(key, MISSING), value):
                    return False
        except ValueError:  # A cell was emptied.
            return False
        for test in self._tests:  # noqa: SIM110, since a loop is faster.
            if not test():
                return False
        return True


def _is_whole(holder: Holder, but: Collection[Hashable]) -> bool:
    return holder.is_untouched() or holder.is_as_before(but)
