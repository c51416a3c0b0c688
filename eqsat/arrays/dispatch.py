"""How numpy's ufuncs, functions, methods and indexing reach what traces them."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from eqsat.arrays.refusals import NoSuchAttribute, Refused

F = TypeVar("F", bound=Callable[..., Any])
TRACERS: dict[Any, Callable[..., Any]] = {}

_METHODS = {
    *("all", "any", "argmax", "argmin", "clip", "cumprod", "cumsum", "diagonal", "dot", "max"),
    *("mean", "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes"),
    *("take", "trace", "var", "argsort", "argpartition", "searchsorted", "nonzero", "put"),
}
_IN_PLACE = {"sort", "partition"}
"""Methods that store what the function of their name gives."""


class Kind(NamedTuple):
    """Values that the tracers of real arrays of known shape do not take."""

    description: str
    claims: Callable[[Any], bool]
    tracers: dict[Any, Callable[..., Any]]

    def traces(self, *functions: Any) -> Callable[[F], F]:
        def register(tracer: F) -> F:
            self.tracers.update(dict.fromkeys(functions, tracer))
            return tracer

        return register


KINDS: dict[int, Kind] = {}
"""By depth. A kind's values may be made of a deeper kind's, so the shallowest is asked first."""


def traces(*functions: Any) -> Callable[[F], F]:
    """Register what stands for numpy functions. It takes the options that can be traced."""

    def register(tracer: F) -> F:
        TRACERS.update(dict.fromkeys(functions, tracer))
        return tracer

    return register


class StandIn(NDArrayOperatorsMixin):
    """What takes the place of an array or a numpy scalar in a trace."""

    __slots__ = ()

    @property
    def has_shape(self) -> bool:
        """False where a length depends on data."""
        return True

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
        if is_call and isinstance(out, StandIn) and out.has_shape and not ufunc.signature:
            result = np.broadcast_to(result, out.shape)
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
        if name in _IN_PLACE and isinstance(self, np.ndarray):
            function = partial(getattr(np, name), self)
            return lambda *args, **options: setitem(self, ..., function(*args, **options))
        if name == "imag":
            return np.imag(self)
        if name == "conjugate":
            return self.conj
        message = f"a traced array has no .{name}. Use it outside the jit function"
        # `hasattr` must not deny what numpy has.
        member = None if name.startswith("_") else getattr(self.__class__, name, None)
        if callable(member):
            return partial(_refuse, message)
        raise NoSuchAttribute(message) if member is None else Refused(message)

    def __getitem__(self, key: Any) -> Any:
        return _tracer(operator.getitem, "take", (self, key))(self, key)


def setitem(x: StandIn, key: Any, value: Any) -> None:
    _tracer(operator.setitem, "put", (x, key, value))(x, key, value)


def _refuse(message: str, *args: Any, **options: Any) -> NoReturn:
    raise Refused(message)


def call_tracer(
    function: Any, name: str, args: Any, options: dict[str, Any], out: Any = None
) -> Any:
    """A tracer that takes `into` is told the dtype of `out`, which numpy then works in."""
    tracer = _tracer(function, name, (*args, *options.values()))
    signature = signature_of(tracer)
    if isinstance(out, StandIn) and not signature.parameters.keys().isdisjoint(["into", "options"]):
        options = {**options, "into": out.dtype}
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        raise Refused(f"np.{name} cannot be traced with these arguments: {error}") from None
    return tracer(*args, **options)


def _tracer(function: Any, name: str, args: Iterable[Any]) -> Callable[..., Any]:
    given = list(leaves(args))
    kind = next((kind for _, kind in sorted(KINDS.items()) if any(map(kind.claims, given))), None)
    if (found := (kind.tracers if kind else TRACERS).get(function)) is None:
        of = f" of {kind.description}" if kind else ""
        raise Refused(f"np.{name}{of} cannot be traced. Call it outside the jit function")
    return found


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    for x in values:
        yield from leaves(x) if type(x) in (list, tuple) else [x]


@cache
def signature_of(tracer: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(tracer)


def _deliver(result: Any, out: Any, casting: str = "same_kind", where: Any = True) -> Any:
    """Honour `out=`. An in-place operator comes this way too."""
    if out is None:
        return result
    if isinstance(out, StandIn) and out.has_shape and result.shape != out.shape:
        raise Refused(f"a result of shape {result.shape} does not fit an output of {out.shape}")
    call_tracer(np.copyto, "copyto", (out, result, casting, where), {})
    return out
