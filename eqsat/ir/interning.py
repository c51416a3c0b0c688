"""Makes equal values one object, for as long as any is in use."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from eqsat.support.lifetime import Lock

T = TypeVar("T")


class Interned(Generic[T]):
    def __init__(self) -> None:
        self._values: WeakValueDictionary[Hashable, T] = WeakValueDictionary()
        self.get = self._values.get
        self._lock = Lock()

    def add(self, key: Hashable, value: T) -> T:
        """`value`, unless another thread has just added its equal."""
        with self._lock:
            return self._values.setdefault(key, value)
