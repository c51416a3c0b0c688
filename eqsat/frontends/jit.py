"""`eqsat.jit`: numpy functions, traced, optimized and compiled for each signature."""

from __future__ import annotations

import functools
import os
import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, overload
from weakref import WeakValueDictionary

import numpy as np

from eqsat.arrays.memory import active_trace
from eqsat.arrays.refusals import Refused
from eqsat.extraction.solve import DefaultSeconds
from eqsat.frontends.assuming import Assumed
from eqsat.frontends.options import Options
from eqsat.frontends.signature import Signature
from eqsat.frontends.state.values import MISSING, same
from eqsat.frontends.trace import Trace, place_of, trace
from eqsat.ir.program import Program
from eqsat.optimizer.result import Result
from eqsat.support.errors import Error

_DEFAULT_SECONDS = DefaultSeconds(10.0)
"""Someone is waiting for the first call, and an unrolled loop may never saturate."""
_KEPT_SIGNATURES = 256
_KEPT_STATES = 8
_SUSPICIOUSLY_MANY = 32


class _Compiled:
    def __init__(self, program: Program, options: Options) -> None:
        self.result = options.optimize(program)
        self.run = options.compile(self.result)


class _Specialization:
    """A function at one signature, in one state of the Python values that it reads."""

    def __init__(self, traced: Trace, compiled: _Compiled, objects: list[Any]) -> None:
        self.trace, self.compiled, self._objects = traced, compiled, objects
        self.is_plain, self.holds = traced.is_plain, traced.reads.guards.hold
        self._gives_one = len(traced.program.entry.outputs) == 1

    def accepts(self, call: Signature) -> bool:
        """If so, the arrays that it takes from the state are added to those of the call."""
        if not self.holds() or (call.objects and not all(map(same, call.objects, self._objects))):
            return False
        if not self.trace.inputs:
            return True
        try:
            held = Signature([holder.get(key, MISSING) for holder, key in self.trace.inputs])
        except Refused:
            return False
        if held.key != self.trace.inputs_key:
            return False
        call.arrays += held.arrays
        return True

    def call(self, call: Signature) -> Any:
        if self.is_plain:
            return self.compiled.run(*call.arrays)
        self._require_unshared(call)
        outputs = self.compiled.run(*call.arrays)
        return self.trace.finish(call, (outputs,) if self._gives_one else outputs)

    def _require_unshared(self, call: Signature) -> None:
        """The trace took each argument for an object of its own."""
        source = self.trace.program.source
        for k in self.trace.written:
            others = [*call.arrays[:k], *call.arrays[k + 1 :], *self.trace.reads.arrays]
            if any(np.shares_memory(call.arrays[k], x) for x in others):
                raise Error(
                    f"{source}: it writes to array argument {k}, which shares memory with another "
                    "array that it uses. Pass a copy"
                )
        for target, *_ in self.trace.effects:
            if isinstance(target, int):
                written = call.containers[target]
                if sum(x is written for x in call.containers) > 1:
                    kind = type(written).__name__
                    raise Error(
                        f"{source}: it writes to a {kind} that is passed twice. Pass a copy"
                    )


class _Entry:
    """What is kept for one signature."""

    def __init__(self) -> None:
        self.reusable: tuple[_Specialization, ...] = ()
        self.latest: _Specialization | None = None
        self._locks: dict[int, threading.RLock] = {}

    @property
    def lock(self) -> threading.RLock:
        """A forked child has its own, since the thread that held its parent's is not there."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def find(self, call: Signature) -> _Specialization | None:
        for found in self.reusable:
            if found.accepts(call):
                return found
        return None

    def add(self, made: _Specialization) -> None:
        self.latest = made
        if not made.trace.reads.expiry:
            self.reusable = (made, *self.reusable[: _KEPT_STATES - 1])


class Jitted:
    """A numpy function that is compiled the first time that it meets each signature.

    A signature is the shape and dtype of each array, and the value of every other argument. The
    function is traced again when a Python value that it read has changed.
    """

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not callable(function):
            raise Error(f"eqsat.jit takes a function, and options by name, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._assumed = Assumed(function, options.own.get("assume") or {})
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._programs: WeakValueDictionary[Hashable, _Compiled] = WeakValueDictionary()
        self._traces = 0
        self._warned_of_writes = False

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if active_trace.get() is not None:
            return self._function(*args, **named)
        if not named:  # Most calls pass only arrays, and need no closer look.
            key = tuple([(x.shape, x.dtype) if type(x) is np.ndarray else None for x in args])
            if entry := self._entries.get(key):
                for found in entry.reusable:
                    if found.is_plain and found.holds():
                        return found.compiled.run(*args)
        call = self._signature(args, named)
        return self._specialize(call, args, named).call(call)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Compiled code does not travel. A decorated function goes by name, as a plain one does."""
        module = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        return (
            name
            if getattr(module, name, None) is self
            else (Jitted, (self._function, self._options))
        )

    def trace(self, /, *args: Any, **named: Any) -> Program:
        """The program, before optimization, from the arrays in the arguments to those returned."""
        traced = trace(self._function, args, named, self._signature(args, named).objects)
        return self._assumed(traced.program, args, named)

    def optimize(self, /, *args: Any, **named: Any) -> Result:
        """The optimized program, its plan and its report, as a call with these arguments uses."""
        return self._specialize(self._signature(args, named), args, named).compiled.result

    def _signature(self, args: Any, named: dict[str, Any]) -> Signature:
        try:
            return Signature(args, named)
        except Refused as error:
            raise Error(f"{place_of(self._function)}: {error}") from None

    def _specialize(self, call: Signature, args: Any, named: dict[str, Any]) -> _Specialization:
        entry = self._entries.get(call.key)
        if entry is None:
            entry = self._entries.setdefault(call.key, _Entry())
            if len(self._entries) > _KEPT_SIGNATURES:
                self._entries.popitem(last=False)
        elif found := entry.find(call):
            return found
        with entry.lock:  # One thread compiles, and the others wait for its work.
            if found := entry.find(call):
                return found
            carried = entry.latest.trace.reads.carried if entry.latest else ()
            traced = trace(self._function, args, named, call.objects, carried)
            compiled = self._compile(self._assumed(traced.program, args, named))
            made = _Specialization(traced, compiled, call.objects)
            entry.add(made)
            call.arrays += Signature([holder.before[key] for holder, key in traced.inputs]).arrays
        self._warn(traced)
        return made

    def _compile(self, program: Program) -> _Compiled:
        """A new trace often gives a program that was seen before."""
        main = program.entry
        key = main.inputs, main.outputs, main.results
        found = self._programs.get(key) or _Compiled(program, self._options)
        self._programs[key] = found
        return found

    def _warn(self, traced: Trace) -> None:
        place, expiry = place_of(self._function), traced.reads.expiry
        self._traces += 1
        if self._traces == _SUSPICIOUSLY_MANY:
            cause = (
                f"it {expiry}, so no trace serves twice. Do that outside the function"
                if expiry
                else "once for each set of shapes, dtypes and Python values. Pass a number that "
                "keeps changing as a numpy scalar, such as np.float32(t)"
            )
            warnings.warn(f"{place} was traced {_SUSPICIOUSLY_MANY} times: {cause}", stacklevel=4)
        if traced.unreturned and not self._warned_of_writes:
            self._warned_of_writes = True
            warnings.warn(
                f"{place} writes to array argument {', '.join(map(str, traced.unreturned))} and "
                "does not return it. A jit function never changes the caller's arrays, so return "
                "the array to keep the write, or write to a .copy() of it",
                stacklevel=4,
            )


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a numpy function. The options are those of `optimize`, with `backend` and `threads`.

    `assume` states facts about parameters by name, as `Program.assume` does by position.
    Array arguments are never modified. Arrays that the function captures are constants: changing
    the elements of one later has no defined effect.
    """
    checked = Options({"time_limit": _DEFAULT_SECONDS, **options}, "eqsat.jit", own=["assume"])
    return (
        functools.partial(Jitted, options=checked)
        if function is None
        else Jitted(function, checked)
    )
