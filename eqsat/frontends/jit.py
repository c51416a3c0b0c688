"""`eqsat.jit`: numpy functions, traced, optimized and compiled for each signature."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from types import MethodType
from typing import Any, overload

import numpy as np

from eqsat.errors import Error
from eqsat.frontends.nesting import flatten
from eqsat.frontends.options import Options
from eqsat.frontends.trace import Trace, is_array, place_of, trace
from eqsat.frontends.tracing.memory import active_trace
from eqsat.frontends.tracing.operands import plain
from eqsat.ir.program import Program
from eqsat.result import Result

_DEFAULT_SECONDS = 10.0
"""Someone is waiting for the first call, and an unrolled loop may never saturate."""
_KEPT_SIGNATURES = 256
_SUSPICIOUSLY_MANY = 32


class _Specialization:
    """A function at one signature."""

    def __init__(self, traced: Trace, options: Options) -> None:
        self.trace = traced
        self.result = options.optimize(traced.program)
        self._run = options.compile(self.result)
        self._gives_one = len(traced.program.entry.outputs) == 1
        self.call = self._run if traced.is_plain else self._call

    def _call(self, *arrays: Any) -> Any:
        for k in self.trace.written:
            if any(np.shares_memory(arrays[k], x) for j, x in enumerate(arrays) if j != k):
                raise Error(
                    f"{self.trace.program.source}: it writes to array argument {k}, which shares "
                    "memory with another. Pass a copy"
                )
        outputs = self._run(*arrays)
        return self.trace.returned((outputs,) if self._gives_one else outputs)


class Jitted:
    """A numpy function that is compiled the first time that it meets each signature.

    A signature is the shape and dtype of each array, and the value of every other argument.
    """

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not callable(function):
            raise Error(f"eqsat.jit takes a function, and options by name, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._compiled: dict[Hashable, _Specialization] = {}

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if active_trace.get() is not None:
            return self._function(*args, **named)
        if not named:  # Most calls pass only arrays, and need no closer look.
            key = tuple([(x.shape, x.dtype) if type(x) is np.ndarray else None for x in args])
            if found := self._compiled.get(key):
                return found.call(*args)
        arrays: list[Any] = []
        return self._specialize(args, named, arrays).call(*arrays)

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
        return trace(self._function, args, named).program

    def optimize(self, /, *args: Any, **named: Any) -> Result:
        """The optimized program, its plan and its report, as a call with these arguments uses."""
        return self._specialize(args, named, []).result

    def _specialize(self, args: Any, named: dict[str, Any], arrays: list[Any]) -> _Specialization:
        def describe(x: Any) -> Hashable:
            if type(x) is np.ndarray:
                arrays.append(x)
                return x.shape, x.dtype
            return self._describe(x, arrays)

        is_flat = not named and all(type(x) is np.ndarray for x in args)
        key = tuple(map(describe, args)) if is_flat else flatten((args, named), describe)
        found = self._compiled.get(key)
        if found is None:
            found = _Specialization(trace(self._function, args, named), self._options)
            if len(self._compiled) >= _KEPT_SIGNATURES:
                self._compiled.pop(next(iter(self._compiled)), None)
            self._compiled[key] = found
            if len(self._compiled) == _SUSPICIOUSLY_MANY:
                warnings.warn(
                    f"{place_of(self._function)} was compiled {_SUSPICIOUSLY_MANY} times: once "
                    "for each set of shapes, dtypes and Python values. Pass a number that keeps "
                    "changing as a numpy scalar, such as np.float32(t)",
                    stacklevel=3,
                )
        return found

    def _describe(self, x: Any, arrays: list[Any]) -> tuple[Any, Any]:
        if is_array(x):
            arrays.append(plain(x))
            return np.generic if isinstance(x, np.generic) else x.shape, x.dtype
        if isinstance(x, float | slice):
            return type(x), repr(x)  # 0.0 equals -0.0, NaN equals nothing, and slices have no hash.
        if not _is_constant(x):
            raise Error(
                f"{place_of(self._function)}: cannot take a {type(x).__name__}. Pass numpy arrays, "
                "hashable constants, or tuples, lists or dicts of them"
            )
        return type(x), x


def _is_constant(x: Any) -> bool:
    """Whether `x` can stand in a signature. An array of another library, or a generator, cannot."""
    try:
        hash(x)
    except TypeError:
        return False
    return not isinstance(x, Iterator | np.random.Generator) and not hasattr(type(x), "__array__")


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a numpy function. The options are those of `optimize`, with `backend` and `threads`.

    Arguments are never modified. Arrays that the function captures are constants: changing one
    later has no defined effect.
    """
    checked = Options({"time_limit": _DEFAULT_SECONDS, **options}, "eqsat.jit")
    return (
        functools.partial(Jitted, options=checked)
        if function is None
        else Jitted(function, checked)
    )
