"""How numpy's ufuncs, functions, methods and indexing reach what traces them."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from eqsat.arrays import refusals
from eqsat.arrays.refusals import NoSuchAttribute, Refused

F = TypeVar("F", bound=Callable[..., Any])
TRACERS: dict[Any, Callable[..., Any]] = {}

_METHODS = {
    *("all", "any", "argmax", "argmin", "clip", "cumprod", "cumsum", "diagonal", "dot", "max"),
    *("mean", "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes"),
    *("take", "trace", "var"),
}
_DATA_SHAPED = {"argwhere", "compress", "extract", "flatnonzero", "nonzero", "unique"}


def traces(*functions: Any) -> Callable[[F], F]:
    """Register what stands for numpy functions. It takes the options that can be traced."""

    def register(tracer: F) -> F:
        TRACERS.update(dict.fromkeys(functions, tracer))
        return tracer

    return register


class StandIn(NDArrayOperatorsMixin):
    """What takes the place of an array or a numpy scalar in a trace."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        outs = options.pop("out", ())
        if len(outs) > 1:
            raise Refused(f"np.{ufunc.__name__} cannot be traced with out=. Assign its results")
        out, is_call = outs[0] if outs else None, method == "__call__"
        mask = options.pop("where", True) if is_call and outs else True
        if is_call and ufunc in TRACERS:
            result = call_tracer(ufunc, ufunc.__name__, inputs, options)
        else:
            name = f"{ufunc.__name__}.{method}".removesuffix(".__call__")
            result = call_tracer(getattr(np.ufunc, method), name, (ufunc, *inputs), options, out)
        if is_call and isinstance(out, StandIn) and not ufunc.signature:
            result = np.broadcast_to(result, np.broadcast_shapes(result.shape, out.shape))
        return _deliver(result, out, options.get("casting", "same_kind"), mask)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        options = dict(options)
        out = options.pop("out", None)
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        result = _deliver(call_tracer(function, name, args, options, out), out)
        if out is not None and function.__name__ in _METHODS and args and np.isscalar(args[0]):
            return result[()]  # numpy calls the scalar's method, which gives no 0-d array.
        return result

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS and hasattr(self.__class__, name):
            return partial(getattr(np, name), self)
        advice = refusals.DATA_SHAPE if name in _DATA_SHAPED else "Use it outside the jit function"
        message = f"a traced array has no .{name}. {advice[0].upper()}{advice[1:]}"
        # `hasattr` must not deny what numpy has.
        member = None if name.startswith("_") else getattr(self.__class__, name, None)
        if callable(member):
            return partial(_refuse, message)
        raise NoSuchAttribute(message) if member is None else Refused(message)

    def __getitem__(self, key: Any) -> Any:
        return TRACERS[operator.getitem](self, key)


def setitem(x: StandIn, key: Any, value: Any) -> None:
    TRACERS[operator.setitem](x, key, value)


def _refuse(message: str, *args: Any, **options: Any) -> NoReturn:
    raise Refused(message)


def call_tracer(
    function: Any, name: str, args: Any, options: dict[str, Any], out: Any = None
) -> Any:
    """A tracer that takes `into` is told the dtype of `out`, which numpy then works in."""
    if function not in TRACERS:
        if name in _DATA_SHAPED:
            raise Refused(f"np.{name}: {refusals.DATA_SHAPE}")
        raise Refused(f"np.{name} cannot be traced. Call it outside the jit function")
    signature = _signature_of(function)
    if isinstance(out, StandIn) and not signature.parameters.keys().isdisjoint(["into", "options"]):
        options = {**options, "into": out.dtype}
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        raise Refused(f"np.{name} cannot be traced with these arguments: {error}") from None
    return TRACERS[function](*args, **options)


@cache
def _signature_of(function: Any) -> inspect.Signature:
    return inspect.signature(TRACERS[function])


def _deliver(result: Any, out: Any, casting: str = "same_kind", where: Any = True) -> Any:
    """Honour `out=`. An in-place operator comes this way too."""
    if out is None:
        return result
    if isinstance(out, StandIn) and result.shape != out.shape:
        raise Refused(f"a result of shape {result.shape} does not fit an output of {out.shape}")
    TRACERS[np.copyto](out, result, casting, where)
    return out
