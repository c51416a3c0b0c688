"""Mutable Python objects behind one interface, each with a copy of what it held at first."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat.frontends.state.libraries import rewind
from eqsat.frontends.state.values import MISSING, same


class Holder:
    """Values under keys. To set one to `MISSING` is to delete it."""

    get: Callable[[Any, Any], Any]

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.before = self.contents()

    def contents(self) -> dict[Any, Any]:
        raise NotImplementedError

    def set(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def may_hold(self, key: Any) -> bool:
        return True

    def changes(self) -> dict[Any, Any]:
        """The present value under each key that has changed."""
        now = dict.fromkeys(self.before, MISSING) | self.contents()
        return {key: x for key, x in now.items() if x is not self.before.get(key, MISSING)}

    def restore(self) -> None:
        for key in self.changes():
            self.set(key, self.before.get(key, MISSING))

    def is_as_before(self, but: Collection[Hashable] = ()) -> bool:
        now = self.contents()
        return same(tuple(now), tuple(self.before)) and all(
            key in but or same(x, self.before[key]) for key, x in now.items()
        )

    def is_untouched(self) -> bool:
        """A quick test that implies `is_as_before`."""
        return False


class Entries(Holder):
    """A dict, which may be the attributes of an `owner`."""

    def __init__(self, entries: Any, owner: Any = None) -> None:
        self.entries, self.get = entries, entries.get
        super().__init__(entries if owner is None else owner)

    def contents(self) -> dict[Any, Any]:
        return dict(self.entries)

    def set(self, key: Any, value: Any) -> None:
        if isinstance(self.owner, type):
            _set_attribute(type, self.owner, key, value)
        elif value is MISSING:
            self.entries.pop(key, None)
        else:
            self.entries[key] = value

    def is_untouched(self) -> bool:
        now, before = self.entries, self.before
        return _identical(now, before) and _identical(now.values(), before.values())


class Items(Holder):
    """A list or a deque."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner)
        self.get = self._get

    def contents(self) -> dict[Any, Any]:
        return dict(enumerate(tuple(self.owner)))

    def _get(self, key: int, default: Any) -> Any:
        return self.owner[key] if key < len(self.owner) else default

    def set(self, key: Any, value: Any) -> None:
        self.owner[key] = value

    def restore(self) -> None:
        self.owner.clear()
        self.owner.extend(self.before.values())

    def is_untouched(self) -> bool:
        return _identical(self.owner, self.before.values())


class Attributes(Holder):
    """Those that are in no dict: slots, the contents of a cell, or the code of a function."""

    def __init__(self, owner: Any, names: Sequence[str]) -> None:
        self._names = names
        super().__init__(owner)
        self.get = partial(getattr, owner) if len(self.before) == len(names) else self._get

    def contents(self) -> dict[Any, Any]:
        return {name: x for name in self._names if (x := self._get(name, MISSING)) is not MISSING}

    def may_hold(self, key: Any) -> bool:
        return key in self._names

    def _get(self, key: str, default: Any) -> Any:
        try:
            return object.__getattribute__(self.owner, key)
        except (AttributeError, ValueError):  # An empty cell raises the second.
            return default

    def set(self, key: Any, value: Any) -> None:
        _set_attribute(object, self.owner, key, value)


class Summary(Holder):
    """An object whose state can only be read as a whole, such as a set or a random generator."""

    def __init__(self, owner: Any, summarize: Callable[[Any], Any]) -> None:
        self._summarize = summarize
        super().__init__(owner)

    def contents(self) -> dict[Any, Any]:
        return {None: self._summarize(self.owner)}

    def changes(self) -> dict[Any, Any]:
        return {} if self.is_as_before() else self.contents()

    def restore(self) -> None:
        rewind(self.owner, self.before[None])


class Elements(Summary):
    """A plain array, which the function may change in place."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner, np.ndarray.tobytes)

    def restore(self) -> None:
        array = self.owner
        array[...] = np.ndarray(array.shape, array.dtype, self.before[None])


def container(x: Any) -> Holder:
    return Entries(x) if isinstance(x, dict) else Items(x)


def _identical(now: Collection[Any], before: Collection[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _set_attribute(base: Any, owner: Any, name: str, value: Any) -> None:
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)
