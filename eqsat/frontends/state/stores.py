"""Writes to containers and objects, which a trace takes back and each call then repeats."""

from __future__ import annotations

import gc
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any, Literal

from eqsat.frontends.state.holders import Holder, Items
from eqsat.frontends.state.values import ATOMS, MISSING, UNKNOWN


@dataclass(frozen=True)
class Store:
    """How to put a list of values into a holder."""

    how: Literal["set", "append", "replace"]
    keys: tuple[Hashable, ...] = ()

    @staticmethod
    def of(holder: Holder, changes: dict[Any, Any]) -> tuple[Store, list[Any]]:
        """The store that makes these changes, and its values."""
        if not isinstance(holder, Items) or len(holder.owner) == len(holder.before):
            return Store("set", tuple(changes)), list(changes.values())
        if changes.keys().isdisjoint(holder.before):
            return Store("append"), list(changes.values())
        return Store("replace"), list(holder.owner)

    def apply(self, holder: Holder, values: Sequence[Any]) -> None:
        if self.how == "set":
            for key, value in zip(self.keys, values):
                holder.set(key, value)
            return
        if self.how == "replace":
            holder.owner.clear()
        holder.owner.extend(values)

    def undo(self, holder: Holder) -> None:
        if self.how == "set":
            self.apply(holder, [holder.before.get(key, MISSING) for key in self.keys])
        else:
            Store("replace").apply(holder, list(holder.before.values()))


def hides_traced(value: Any, watched: Container[int]) -> bool:
    """Whether a traced array is anywhere in `value`, outside the objects of the `watched` ids."""
    seen, pending = set(), [value]
    while pending:
        x = pending.pop()
        kind = type(x)
        if issubclass(kind, UNKNOWN):
            return True
        if kind in ATOMS or id(x) in seen or id(x) in watched:
            continue
        seen.add(id(x))
        if kind is FunctionType:
            pending += [x.__closure__, x.__defaults__, x.__kwdefaults__]
        elif not issubclass(kind, type | ModuleType | FrameType):
            pending += gc.get_referents(x)
    return False
