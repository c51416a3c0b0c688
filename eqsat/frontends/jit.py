"""`eqsat.jit`: numpy functions, traced, optimized and compiled for each signature."""

from __future__ import annotations

import functools
import os
import sys
import threading
import traceback
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any, TypeVar, overload
from weakref import WeakValueDictionary

import numpy as np

from eqsat.arrays.attempts import active_trace
from eqsat.arrays.refusals import Refused, is_users
from eqsat.extraction.solve import DefaultSeconds
from eqsat.frontends.assuming import Assumed
from eqsat.frontends.cloning import cloned
from eqsat.frontends.fallback import on_copies
from eqsat.frontends.options import Options
from eqsat.frontends.retracing import Untraceable, trace
from eqsat.frontends.signature import Signature
from eqsat.frontends.specialization import Compiled, GaveUp, Specialization
from eqsat.frontends.state.values import same
from eqsat.frontends.state.watch import Slot
from eqsat.frontends.trace import Request, Trace, place_of
from eqsat.ir.program import Program
from eqsat.optimizer.result import Result
from eqsat.support.errors import Error

T = TypeVar("T")
_DEFAULT_SECONDS = DefaultSeconds(10.0)
"""Someone is waiting for the first call, and an unrolled loop may never saturate."""
_KEPT_SIGNATURES = 256
_KEPT_STATES = 8
_SUSPICIOUSLY_MANY = 32
_SWITCHES = ("inplace", "dynamic", "fullgraph")


class _Family:
    """What is kept for the signatures that differ only in their floats, or in dynamic sizes."""

    def __init__(self, floats: list[float]) -> None:
        self.general: tuple[Specialization, ...] = ()
        """Those that serve more than one signature."""
        self.latest: Specialization | None = None
        self.refusal: Exception | None = None
        self._floats, self._varying = floats, set[int]()
        self._locks: dict[int, threading.RLock] = {}

    @property
    def lock(self) -> threading.RLock:
        """A forked child has its own, since the thread that held its parent's is not there."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def varying(self, floats: list[float]) -> set[int]:
        self._varying |= {k for k, x in enumerate(floats) if not same(x, self._floats[k])}
        return self._varying

    def carried(self) -> list[Slot]:
        if self.latest is None:
            return []
        reads = self.latest.trace.reads
        return [*reads.carried, *map(Slot._make, reads.guards.changed_floats())]


def _keep(kept: OrderedDict[Hashable, T], key: Hashable, value: T) -> T:
    found = kept.setdefault(key, value)
    if len(kept) > _KEPT_SIGNATURES:
        kept.popitem(last=False)
    return found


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
        self._switches = [bool(options.own.get(name)) for name in _SWITCHES]
        self._inplace, dynamic, self._fullgraph = self._switches
        self._blurs = (float, np.ndarray) if dynamic else (float,)
        self._exact: OrderedDict[Hashable, list[Specialization]] = OrderedDict()
        self._families: OrderedDict[Hashable, _Family] = OrderedDict()
        self._programs: WeakValueDictionary[Hashable, Compiled] = WeakValueDictionary()
        self._traces = 0
        self._warned_of_writes = self._warned_of_numpy = False

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if active_trace.get() is not None:
            return cloned(self._function)(*args, **named)
        if not named:  # Most calls pass only arrays, and need no closer look.
            key = tuple([(x.shape, x.dtype) if type(x) is np.ndarray else None for x in args])
            for found in self._exact.get(key, ()):
                if found.is_plain and found.holds():
                    return found.compiled.run(*args)
        try:
            call = self._signature(args, named)
            return self._specialize(call, args, named).call(call)
        except (Untraceable, GaveUp) as failure:
            cause = failure.error
        if self._fullgraph:
            raise cause
        function = self._function
        result = function(*args, **named) if self._inplace else on_copies(function, args, named)
        if not self._warned_of_numpy:  # Had numpy failed too, its error would have said more.
            self._warned_of_numpy = True
            name = getattr(function, "__name__", "the function")
            warnings.warn(f"{name} runs in plain numpy: {_described(cause)}", stacklevel=2)
        return result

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
        with _as_error():
            traced = trace(self._request(self._signature(args, named), args, named))
        return self._assumed(traced.program, args, named)

    def optimize(self, /, *args: Any, **named: Any) -> Result:
        """The optimized program, its plan and its report, as a call with these arguments uses."""
        with _as_error():
            return self._specialize(self._signature(args, named), args, named).compiled.result

    def _signature(self, args: Any, named: dict[str, Any]) -> Signature:
        try:
            return Signature(args, named)
        except Refused as error:
            raise Untraceable(Error(f"{place_of(self._function)}: {error}")) from None

    def _request(self, call: Signature, args: Any, named: dict[str, Any]) -> Request:
        inplace, dynamic, fullgraph = self._switches
        return Request(self._function, args, named, call.objects, inplace, dynamic, fullgraph)

    def _specialize(self, call: Signature, args: Any, named: dict[str, Any]) -> Specialization:
        for found in self._exact.get(call.key, ()):
            if found.accepts(call):
                return found
        key = Signature(args, named, self._blurs).key
        family = self._families.get(key) or _keep(self._families, key, _Family(call.floats[:]))
        if known := self._find(call, family):
            return known
        with family.lock:  # One thread compiles, and the others wait for its work.
            if known := self._find(call, family):
                return known
            request = self._request(call, args, named)
            request = request._replace(
                varying=family.varying(call.floats), carried=family.carried()
            )
            try:
                traced = trace(request)
            except Untraceable as failure:
                family.refusal = None if self._fullgraph else failure.error
                raise
            compiled = self._compile(self._assumed(traced.program, args, named), traced)
            family.latest = made = Specialization(traced, compiled, call, self._inplace)
            if not traced.reads.expiry:
                self._file(call, made)
                if traced.floats or traced.extents.places:
                    family.general = (made, *family.general[: _KEPT_SIGNATURES - 1])
            values = [holder.before[name] for holder, name in traced.inputs]
            call.add_state(Signature(values), values)
        self._warn(traced)
        return made

    def _find(self, call: Signature, family: _Family) -> Specialization | None:
        for found in self._exact.get(call.key, ()):
            if found.accepts(call):
                return found
        for found in family.general:
            if found.covers(call) and found.accepts(call):
                if not found.trace.floats:
                    self._file(call, found)
                return found
        if family.refusal:
            raise Untraceable(family.refusal)
        return None

    def _file(self, call: Signature, made: Specialization) -> None:
        kept = _keep(self._exact, call.key, [])
        kept[:] = [made, *kept[: _KEPT_STATES - 1]]

    def _compile(self, program: Program, traced: Trace) -> Compiled:
        """A new trace often gives a program that was seen before."""
        # A program that gives up must leave the arguments for numpy.
        donated = traced.donated if self._inplace and not traced.may_give_up else {}
        main = program.entry
        key = main.inputs, main.outputs, main.results, main.checks, *donated.items()
        found = self._programs.get(key) or Compiled(program, self._options, donated)
        self._programs[key] = found
        return found

    def _warn(self, traced: Trace) -> None:
        place, expiry = place_of(self._function), traced.reads.expiry
        self._traces += 1
        if self._traces == _SUSPICIOUSLY_MANY:
            cause = (
                f"it {expiry}, so no trace serves twice. Do that outside the function"
                if expiry
                else "once for each set of shapes, dtypes and Python values. Give jit "
                "dynamic=True, or pass an int that keeps changing as a numpy scalar, np.int64(n)"
            )
            warnings.warn(f"{place} was traced {_SUSPICIOUSLY_MANY} times: {cause}", stacklevel=4)
        if traced.unreturned and not self._warned_of_writes:
            self._warned_of_writes = True
            warnings.warn(
                f"{place} writes to array argument {', '.join(map(str, traced.unreturned))} and "
                "does not return it. The caller's array does not change, so return it, or give "
                "jit inplace=True, or write to a .copy() of it",
                stacklevel=4,
            )


@contextmanager
def _as_error() -> Iterator[None]:
    try:
        yield
    except Untraceable as failure:
        raise failure.error from None


def _described(error: Exception) -> str:
    """With its line. The tracer's own errors have theirs already."""
    places = [(f, line) for f, line in traceback.walk_tb(error.__traceback__) if is_users(f)]
    if isinstance(error, Error) or not places:
        return str(error)
    return f"{places[-1][0].f_code.co_filename}:{places[-1][1]}: {type(error).__name__}: {error}"


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a numpy function. The options are those of `optimize`, with `backend` and `threads`.

    `assume` states facts about parameters by name, as `Program.assume` does by position.
    Array arguments change only with `inplace`. `dynamic` compiles once for all sizes. What cannot
    be traced runs in plain numpy with a warning, or with `fullgraph` is an error. Arrays that the
    function captures are constants: changing the elements of one later has no defined effect.
    """
    given = {"time_limit": _DEFAULT_SECONDS, **options}
    checked = Options(given, "eqsat.jit", own=["assume", *_SWITCHES])
    return (
        functools.partial(Jitted, options=checked)
        if function is None
        else Jitted(function, checked)
    )
