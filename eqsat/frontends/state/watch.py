"""The Python state around one trace: a snapshot before it, and guards and stores after it."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from eqsat.frontends.state import libraries
from eqsat.frontends.state.bearing import Bearing
from eqsat.frontends.state.guards import Guards
from eqsat.frontends.state.holders import Elements, Holder, Items, Summary
from eqsat.frontends.state.reach import Reach, Snapshot
from eqsat.frontends.state.stores import Store, hides_traced
from eqsat.frontends.state.values import ATOMS, MISSING, UNKNOWN


class Slot(NamedTuple):
    holder: Holder
    key: Hashable


class Reads(NamedTuple):
    """What a trace depends on."""

    guards: Guards
    carried: list[Slot]
    """Where it both read and left an array. The next trace takes that as an input."""
    arrays: list[Any]
    """Those that it captured."""
    expiry: str
    """Why the trace holds for one call only, if it does."""


class Watch:
    def __init__(self, function: Callable[..., Any], objects: Sequence[Any]) -> None:
        self._roots, snapshot = [function, *objects], Snapshot()
        self.package = _package_of(function)
        self._everything = Reach(snapshot, self.package)
        self._everything.explore(self._roots)
        self._holders = list(snapshot.holders.values())
        self._watched = {id(holder.owner) for holder in self._holders}
        self._changes: dict[Holder, dict[Any, Any]] = {}
        self.stores: dict[Holder, tuple[Store, list[Any]]] = {}

    def find(self, slots: Iterable[Slot]) -> list[Slot]:
        """Those of an earlier trace's slots that are still within reach."""
        present = {(type(holder), id(holder.owner)): holder for holder in self._holders}
        found = ((present.get((type(holder), id(holder.owner))), key) for holder, key in slots)
        return [Slot(holder, key) for holder, key in found if holder and key in holder.before]

    def hides_traced(self, value: Any) -> bool:
        return hides_traced(value, self._watched)

    def take_back(self) -> None:
        """Move the writes to each holder that was given a traced value into `stores`."""
        for holder in self._holders:
            changes = self._changes[holder] = holder.changes()
            if isinstance(holder, Summary):
                continue
            traced = {key: x for key, x in changes.items() if self.hides_traced(x)}
            if traced:
                # Other changes to a module may well be another thread's.
                is_module = "__builtins__" in holder.before
                self.stores[holder] = Store.of(holder, traced if is_module else changes)
                self.stores[holder][0].undo(holder)

    def roll_back(self) -> None:
        """Undo all that the function did to what it can reach."""
        for holder in self._changed():
            if "__builtins__" not in holder.before:
                holder.restore()
                continue
            for key in self._everything.keys[holder]:  # Other names may be another thread's.
                holder.set(key, holder.before.get(key, MISSING))

    def _changed(self) -> Iterator[Holder]:
        for holder in self._holders:
            owner = holder.owner
            is_library = isinstance(owner, ModuleType) and not self._everything.is_users(owner)
            if not is_library and owner is not sys.modules and holder.changes():
                yield holder

    def changed(self) -> list[Any]:
        return [holder.owner for holder in self._changed()]

    def has_seen(self, x: Any) -> bool:
        return id(x) in self._watched

    def sees_all(self) -> bool:
        """Whether the function can have no effect, and read no state, that a snapshot misses."""
        reach = self._everything
        return (
            reach.is_complete
            and not reach.unrepeatable
            and all(
                type(x) in ATOMS
                or issubclass(type(x), UNKNOWN)
                or reach.is_users(x if isinstance(x, type | FunctionType | ModuleType) else type(x))
                or libraries.hides_no_state(x)
                for x in reach.met
            )
        )

    def consumed(self) -> Any:
        """A source that the result may depend on. What is taken from it cannot be put back."""
        if not self._everything.unrepeatable:
            return None
        read = Bearing(self._everything, (), {})
        read.explore(self._roots)
        return next((x for x in read.unrepeatable if isinstance(x, libraries.SOURCES)), None)

    def freeze(self) -> list[Any]:
        """Make read-only the arrays that are too large to watch, and give them."""
        frozen = [x for x in self._everything.unwatched if x.flags.writeable]
        for x in frozen:
            x.flags.writeable = False
        return frozen

    def reads(self, inputs: Sequence[Slot]) -> Reads:
        kept: set[str] = set()
        for holder, (store, _) in self.stores.items():
            kept |= {*map(str, store.keys), *self._everything.names[id(holder.owner)], ""}
        free = defaultdict(set)
        for holder, key in inputs:
            free[holder].add(key)
        read = Bearing(self._everything, kept, free)
        read.explore(self._roots)
        carried = list(inputs)
        for holder, (store, values) in self.stores.items():
            if isinstance(holder, Items) and store.how != "append":
                read.whole.add(holder)  # Its items may have moved.
            carried += [
                Slot(holder, key)
                for key, value in zip(store.keys, values)
                if self.hides_traced(value) and (holder in read.whole or key in read.keys[holder])
            ]
        arrays = [holder.owner for holder in read.whole if isinstance(holder, Elements)]
        return Reads(Guards(read, free), list(dict.fromkeys(carried)), arrays, self._expiry(read))

    def _expiry(self, read: Reach) -> str:
        if not (self._everything.is_complete and read.is_complete):
            return "can reach more code and objects than can be watched for changes"
        for x in read.unrepeatable:
            return f"uses {getattr(x, '__name__', f'a {type(x).__name__}')}, which does not repeat"
        for holder, changes in self._changes.items():
            kind, stored = type(holder.owner).__name__, self.stores.get(holder)
            if changes and isinstance(holder.owner, libraries.RANDOM):
                return "draws random numbers"
            if stored and libraries.compares_by_value(holder.owner):
                return f"writes to a {kind}, which an equal one could stand for"
            if stored and stored[0].how != "set":
                continue
            for key in changes.keys() - (stored[0].keys if stored else ()):
                if holder in read.whole or key in read.keys.get(holder, ()):
                    names = self._everything.names[id(holder.owner)]
                    is_named = isinstance(key, str) and key != "cell_contents"
                    what = key if is_named else min(names, default=f"a {kind}")
                    return f"both reads and changes {what}"
        return ""


def thaw(arrays: list[Any]) -> None:
    """A view cannot be made writeable before its base."""
    for x in sorted(arrays, key=lambda x: x.base is not None):
        x.flags.writeable = True


def _package_of(function: Any) -> str:
    """The function's own package is read as the user's code, even where it is installed."""
    while isinstance(function, functools.partial) or hasattr(function, "__wrapped__"):
        function = getattr(function, "__wrapped__", None) or function.func
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return "" if package in ("numpy", "eqsat") else package
