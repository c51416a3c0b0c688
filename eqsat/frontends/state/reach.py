"""Follows what bytecode reads through live objects, and on into the user's code that it finds.

An object *escapes* where the code uses it whole, or keeps it in a local. From then on it stands
for any local: each attribute that some code reads of a local is looked up on it.
"""

from __future__ import annotations

import builtins
import importlib.util
import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from types import FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from eqsat.frontends.state import libraries
from eqsat.frontends.state.holders import Attributes, Elements, Entries, Holder, Items, Summary
from eqsat.frontends.state.usage import NO_ARGUMENTS, Path, Step, Write, usage_of
from eqsat.frontends.state.values import ATOMS, MISSING, UNKNOWN, own_attributes, slots_of

Steps = tuple[Step, ...]
_LARGEST_WATCHED_ARRAY = 1 << 24
_MOST_STEPS = 200_000
"""The search can grow with the square of the code in reach. It goes nearest first."""
_NOT_IN_USE = {"__init__", "__post_init__", "__new__", "__repr__", "__str__", "__eq__", "__hash__"}
"""Methods that the mere use of an instance is not taken to call."""


class Snapshot:
    """Each mutable object as it was when it was first met."""

    def __init__(self) -> None:
        self.holders: dict[Hashable, Holder] = {}

    def of(self, kind: Callable[..., Holder], x: Any, *details: Any) -> Holder:
        # Each `vars` of a class is a new proxy.
        key = kind, id(details[0] if details and type(x) is MappingProxyType else x)
        if key not in self.holders:
            self.holders[key] = kind(x, *details)
        return self.holders[key]


class Reach:
    """All that a function may read or change."""

    def __init__(self, snapshot: Snapshot, package: str) -> None:
        self.keys: dict[Holder, set[Hashable]] = defaultdict(set)
        self.whole: set[Holder] = set()
        self.names: dict[int, set[str]] = defaultdict(set)
        """By `id`, the variables and attributes that an object was found in."""
        self.unrepeatable: list[Any] = []
        self.unwatched: list[Any] = []
        """The arrays that are too large to copy."""
        self.objects: dict[int, Any] = {}
        """Those that escaped."""
        self.setters: set[str] = set()
        """The attributes whose assignment may run code."""
        self._snapshot, self._package = snapshot, package
        self._local: set[tuple[Steps, bool]] = set()
        self._reads_any_attribute = False
        self._tasks: deque[Callable[[], None]] = deque()
        self._seen: dict[Hashable, Any] = {}

    def explore(self, roots: Iterable[Any]) -> None:
        for root in roots:
            self._escape(root)
        while self._tasks and len(self._seen) < _MOST_STEPS:
            self._tasks.popleft()()

    @property
    def is_complete(self) -> bool:
        return not self._tasks

    @property
    def met(self) -> Iterable[Any]:
        return self._seen.values()

    def values_at(self, function: FunctionType, path: Path) -> list[Any]:
        """What a path may lead to, or the last things on it that can be found."""
        values, steps = self._roots(function, path), path.steps
        if path.scope == "local" and steps and steps[0].kind == "attribute":
            holders = [*values, *self.objects.values()]
            found = [value for x in holders for value in self._step(x, steps[0])[0]]
            values, steps = found or [x for x in values if libraries.only_records(x)], steps[1:]
        for step in steps:
            values = [value for x in values for value in self._step(x, step)[0] or self._within(x)]
        return values

    def _within(self, x: Any) -> list[Any]:
        holder = self._container(x)
        return [x, *(holder.before.values() if holder else x if isinstance(x, tuple) else ())]

    def _meet(self, function: FunctionType, write: Write) -> None:
        for path in (*write.sources, *write.own, write.target, write.action or write.target):
            self._read(function, path)

    def _mention(self, name: str) -> None:
        """The code reads a variable or attribute of this name."""

    def _read(self, function: FunctionType, path: Path, escapes: bool = True) -> None:
        for name in path.names:
            self._mention(name)
        if path.scope == "local":
            self._on_locals(path.steps, escapes)
        for root in self._roots(function, path):
            if root is globals or root is eval:
                self._escape(function.__globals__)
            self._later(root, path.steps, escapes)

    def _roots(self, function: FunctionType, path: Path) -> list[Any]:
        name = path.name
        if path.scope == "global":
            found = self._get(self._snapshot.of(Entries, function.__globals__), name)
            return [getattr(builtins, name, MISSING) if found is MISSING else found]
        if path.scope == "cell":
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
            holder = self._snapshot.of(Attributes, cell, ["cell_contents"])
            return [self._get(holder, "cell_contents", name)]
        if path.scope == "module":
            package = function.__globals__.get("__package__")
            if name.startswith(".") and package:
                name = importlib.util.resolve_name(name, package)
            return [self._get(self._snapshot.of(Entries, sys.modules), name)]
        return self._default(function, name)

    def _default(self, function: FunctionType, name: str) -> list[Any]:
        holder, code = self._definition(function), function.__code__
        positional = code.co_varnames[: code.co_argcount][::-1]
        defaults = dict(zip(positional, (holder.before["__defaults__"] or ())[::-1]))
        if name in defaults:
            self._get(holder, "__defaults__")
            return [defaults[name]]
        if name in (holder.before["__kwdefaults__"] or ()):
            return [
                self._get(self._snapshot.of(Entries, self._get(holder, "__kwdefaults__")), name)
            ]
        return []

    def _definition(self, function: FunctionType) -> Holder:
        return self._snapshot.of(
            Attributes, function, ["__code__", "__defaults__", "__kwdefaults__"]
        )

    def _contents(self, holder: Holder) -> dict[Any, Any]:
        return holder.before

    def _get(self, holder: Holder, key: Hashable, name: str = "") -> Any:
        self.keys[holder].add(key)
        value = self._contents(holder).get(key, MISSING)
        self.names[id(value)].add(name or str(key))
        return value

    def _on_locals(self, steps: Steps, escapes: bool) -> None:
        for k, step in enumerate(steps):
            if step.kind == "attribute" and (steps[k:], escapes) not in self._local:
                self._local.add((steps[k:], escapes))
                for x in self.objects.values():
                    self._later(x, steps[k:], escapes)

    def _later(self, x: Any, steps: Steps, escapes: bool) -> None:
        if (id(x), steps, escapes) not in self._seen:
            self._seen[id(x), steps, escapes] = x
            self._tasks.append(partial(self._follow, x, steps, escapes))

    def _escape(self, x: Any) -> None:
        if type(x) not in ATOMS:
            self._later(x, (), True)

    def _follow(self, x: Any, steps: Steps, escapes: bool) -> None:
        if not steps:
            if escapes:
                self._use_whole(x)
            else:
                self._container(x)
            return
        if steps[0] == NO_ARGUMENTS and libraries.is_among(x, libraries.SEEDED_BY_THE_SYSTEM):
            self.unrepeatable.append(x)
        found, is_certain = self._step(x, steps[0])
        for value in found:
            self._later(value, steps[1:], escapes)
        if not is_certain:
            self._escape(x)
            self._on_locals(steps, escapes)

    def _step(self, x: Any, step: Step) -> tuple[list[Any], bool]:
        """Where a step may lead, and whether it gets there without running any code."""
        if type(x) in ATOMS or issubclass(type(x), (*UNKNOWN, np.ndarray, np.generic)):
            return [], False
        if step.kind == "attribute":
            if step.key == "__dict__":
                self._read_any_attribute()
            return self._attribute(x, str(step.key))
        key: Any = step.key
        if step.kind == "item" and (type(x) is dict or (type(x) is list and type(key) is int)):
            holder = self._container(x)
            if holder and (type(x) is dict or key >= 0):
                return [self._get(holder, key)], True
        return [], False

    def _attribute(self, x: Any, name: str) -> tuple[list[Any], bool]:
        if libraries.is_opaque(x):
            return [], False
        found = [self._get(own, name) for own in self._own_holders(x) if own.may_hold(name)]
        is_certain = True
        for base in self._classes(x):
            if self.is_users(base):
                member = self._get(self._snapshot.of(Entries, vars(base), base), name)
                if type(member) is not MemberDescriptorType:
                    found.append(member)
                    is_certain &= not hasattr(type(member), "__get__")
                    if hasattr(type(member), "__set__") or name == "__setattr__":
                        self.setters.add(name)
            elif name in vars(base) and type(vars(base)[name]) is not MemberDescriptorType:
                is_certain = False
                if not isinstance(x, type | ModuleType):  # The library's code may read any of them.
                    self._all_attributes(x)
                elif isinstance(x, type) and libraries.never_repeats(getattr(x, name, None)):
                    self.unrepeatable.append(getattr(x, name))
        found = [value for value in found if value is not MISSING]
        return found, is_certain and bool(found)

    def _own_holders(self, x: Any) -> list[Holder]:
        slots = slots_of(type(x))
        holders = [self._snapshot.of(Attributes, x, slots)] if slots else []
        if (attributes := own_attributes(x)) is not None:
            if not isinstance(x, ModuleType | FunctionType | type):
                # It can be replaced, and may be the thread's own.
                attributes = self._get(self._snapshot.of(_Namespace, x), "__dict__")
            holders.append(self._snapshot.of(Entries, attributes, x))
        return holders

    def _classes(self, x: Any) -> tuple[type, ...]:
        return (x if isinstance(x, type) else type(x)).__mro__[:-1]

    def is_users(self, x: Any) -> bool:
        package = libraries.package_of(x)
        return package == self._package or not libraries.is_library(package)

    def _container(self, x: Any) -> Holder | None:
        if isinstance(x, dict | MappingProxyType):
            return self._snapshot.of(Entries, x)
        return self._snapshot.of(Items, x) if isinstance(x, list | deque) else None

    def _use_whole(self, x: Any) -> None:
        if type(x) in ATOMS or issubclass(type(x), (*UNKNOWN, np.generic, np.ufunc, np.dtype)):
            return
        if isinstance(x, np.ndarray):
            if x.flags.writeable and x.nbytes <= _LARGEST_WATCHED_ARRAY and not x.dtype.hasobject:
                self.whole.add(self._snapshot.of(Elements, x))
            elif x.flags.writeable and not x.dtype.hasobject:
                self.unwatched.append(x)
            return
        self._use_contents(x)
        if libraries.never_repeats(x):
            self.unrepeatable.append(x)
        if libraries.is_among(x, libraries.READ_ANY_ATTRIBUTE):
            self._read_any_attribute()
        if isinstance(x, FunctionType):
            self._use_function(x)
        if callable(x) and (wrapped := (own_attributes(x) or {}).get("__wrapped__")) is not None:
            self._escape(wrapped)
        if type(x) not in (dict, list, tuple) and not self._is_sealed(x):
            self._use_object(x)

    def _is_sealed(self, x: Any) -> bool:
        """A library's functions and classes hold nothing of the user's."""
        if isinstance(x, type | FunctionType):
            return not self.is_users(x)
        return libraries.is_opaque(x)

    def _use_contents(self, x: Any) -> None:
        contents = list(x) if isinstance(x, tuple | frozenset | set) else libraries.parts_of(x)
        if summarize := libraries.summary_of(x):
            self.whole.add(holder := self._snapshot.of(Summary, x, summarize))
            contents += holder.before.values()
        elif container := self._container(x):
            self.whole.add(container)
            contents += [*container.before, *self._contents(container).values()]
        for item in contents:
            if not isinstance(item, ModuleType) or not callable(x):  # That of a built-in function.
                self._escape(item)

    def _use_function(self, function: FunctionType) -> None:
        if self.is_users(function):
            usage = usage_of(self._get(self._definition(function), "__code__"))
            for path in usage.reads:
                self._read(function, path)
            for write in usage.writes:
                self._meet(function, write)
        elif function is os.getenv:
            self._escape(os.environ)
        else:  # It may wrap a function of the user's.
            for cell in function.__closure__ or ():
                holder = self._snapshot.of(Attributes, cell, ["cell_contents"])
                if callable(inner := holder.before.get("cell_contents")):
                    self._escape(inner)

    def _use_object(self, x: Any) -> None:
        self.objects[id(x)] = x
        self._own_holders(x)  # Any code that has it may set an attribute.
        for steps, escapes in self._local:
            self._later(x, steps, escapes)
        for base in self._classes(x):
            for name, member in tuple(vars(base).items()):
                if name.startswith("__") and self._is_called_unseen(x, base, name, member):
                    self._later(x, (Step("attribute", name),), True)
        if self._reads_any_attribute:
            self._every_attribute(x)

    def _is_called_unseen(self, x: Any, base: type, name: str, member: Any) -> bool:
        """Operators, calls and `with` reach methods that the code does not name."""
        if not isinstance(member, FunctionType):
            return False
        if self.is_users(base):
            return isinstance(x, type) or name not in _NOT_IN_USE
        return name in ("__call__", "__get__", "__getattr__", "__getitem__", "__iter__")

    def _read_any_attribute(self) -> None:
        if not self._reads_any_attribute:
            self._reads_any_attribute = True
            for x in self.objects.values():
                self._every_attribute(x)

    def _every_attribute(self, x: Any) -> None:
        if isinstance(x, ModuleType) and not self.is_users(x):
            return
        self._all_attributes(x)
        self.whole.update(self._own_holders(x))
        for base in filter(self.is_users, self._classes(x)):
            for name in tuple(vars(base)):
                if not name.startswith("__"):
                    self._later(x, (Step("attribute", name),), True)

    def _all_attributes(self, x: Any) -> None:
        for holder in self._own_holders(x):
            for name in holder.before:
                if not name.startswith("__"):
                    self._mention(name)
                    self._escape(self._get(holder, name))


class _Namespace(Attributes):
    def __init__(self, owner: Any) -> None:
        super().__init__(owner, ["__dict__"])

    def contents(self) -> dict[Any, Any]:
        return {"__dict__": own_attributes(self.owner)}
