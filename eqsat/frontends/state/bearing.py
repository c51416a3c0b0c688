"""The part of what a function reaches that may bear on its result.

A counter that is only bumped, a log that is only appended to and a clock that is only printed do
not, so they cause no new trace.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from eqsat.frontends.state import libraries
from eqsat.frontends.state.holders import Holder
from eqsat.frontends.state.reach import Reach
from eqsat.frontends.state.usage import Path, Write
from eqsat.frontends.state.values import ATOMS

_LEVELS = ("debug", "info", "warning", "error")
_VIEWS = ("T", "mT", "real")


class Bearing(Reach):
    def __init__(
        self, everything: Reach, kept: Collection[str], inputs: Mapping[Holder, set[Hashable]]
    ) -> None:
        """`kept` names the state that was given traced values, which are results too."""
        super().__init__(everything._snapshot, everything._package)
        self._everything, self._kept = everything, kept
        self._without_inputs = {
            holder: {key: x for key, x in holder.before.items() if key not in keys}
            for holder, keys in inputs.items()
        }
        self._mentioned: set[str] = set()
        self._waiting: dict[str, list[tuple[FunctionType, Path]]] = defaultdict(list)

    def _contents(self, holder: Holder) -> dict[Any, Any]:
        return self._without_inputs.get(holder, holder.before)

    def _mention(self, name: str) -> None:
        self._mentioned.add(name)
        for function, path in self._waiting.pop(name, ()):
            self._tasks.append(partial(self._read, function, path))

    def _meet(self, function: FunctionType, write: Write) -> None:
        target = write.target
        targets = self._everything.values_at(function, target) if write.action else []
        if write.action and not targets and write.action.names[-1] in _LEVELS:
            self._read(function, write.action)  # It is a logger that a call gave.
            return
        if write.action and not (targets and all(map(self._is_passive, targets))):
            for path in (*write.sources, *write.own, write.action):
                self._read(function, path)
            return
        # Such a target may as well be a traced array, or share its memory with another.
        may_be_array = any(isinstance(x, np.ndarray) for x in targets) or write.name in _VIEWS
        may_be_array |= bool(targets) and target.scope == "local" and len(target.names) == 1
        if may_be_array:
            self._mention(write.name)
        for path in (*write.sources, *(write.own if write.name in self._kept else ())):
            if self._kept or write.name in self._mentioned or self._has_setter(write):
                self._read(function, path)
            else:
                self._waiting[write.name].append((function, path))
        if self._has_setter(write):
            self._read(function, target)
        elif self._kept and (write.action or target.steps):
            self._read(function, target if write.action else target.parent, escapes=False)

    def _is_passive(self, x: Any) -> bool:
        """Whether changing or calling `x` does no more than change `x`."""
        if type(x) in ATOMS or isinstance(x, np.ndarray | np.generic):
            return True
        if self.is_users(type(x)):
            return False
        is_code = isinstance(x, ModuleType | FunctionType | type | np.ufunc) or libraries.parts_of(
            x
        )
        is_wrapper = callable(x) and hasattr(x, "__wrapped__")
        return libraries.only_records(x) or not (
            is_code or is_wrapper or isinstance(x, libraries.RANDOM)
        )

    def _has_setter(self, write: Write) -> bool:
        is_attribute = not write.action and bool(write.target.steps)
        return is_attribute and not self._everything.setters.isdisjoint([write.name, "__setattr__"])
