"""What a trace calls in the place of built-in functions, `math`'s, and some of numpy's."""

from __future__ import annotations

import builtins
import io
import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import partial, reduce
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from eqsat.arrays import deciding
from eqsat.arrays.attempts import DATA, attempt
from eqsat.arrays.dispatch import StandIn, call_tracer
from eqsat.arrays.linalg import solve_triangular
from eqsat.arrays.numbers import (
    Integer,
    Number,
    Real,
    computed,
    float_formula,
    in_range,
    number,
    progression,
    size_of,
    unless,
)
from eqsat.arrays.operands import common_type, is_weak, lift, pointwise, tensor_of
from eqsat.arrays.tables import Table, is_unknown
from eqsat.arrays.traced import Traced
from eqsat.frontends.bytecode import standing
from eqsat.ir.sizes import Size

_MAKERS = [np.zeros, np.ones, np.empty, np.full, np.eye, np.identity]
_UNDISPATCHED = [np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.arange, *_MAKERS]


def substitute(function: Any, site: Hashable) -> Callable[..., Any] | None:
    """For a call of `function` that is made at `site`."""
    if isinstance(function, type | BuiltinFunctionType) and function in _SUBSTITUTES:
        return _SUBSTITUTES[function]
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        return partial(_numpy_scalar, function)
    if any(function is f for f in (np.ndarray, *_UNDISPATCHED)):
        return partial(_numpy_call, function, site)
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if package == "scipy" and getattr(function, "__name__", "") == "solve_triangular":
        return lambda *xs, **named: (solve_triangular if is_unknown(*xs) else function)(
            *xs, **named
        )
    is_watched = attempt().choices.watches_arrays and package == "numpy"
    return partial(_numpy_call, function, site) if is_watched else None


def array_at(array: Any, site: Hashable) -> Any:
    """What a trace sees of a plain array that it gets from `site`."""
    choices = attempt().choices
    if site in choices.lifted:
        return call_tracer(np.asarray, "asarray", (array,), {})
    return Table.of(array, site) if choices.watches_arrays else array


def _numpy_call(function: Any, site: Hashable, /, *args: Any, **options: Any) -> Any:
    if function is np.ndarray and len(args) < 3 and options.keys() <= {"shape", "dtype"}:
        function = np.empty
    is_lifted = site in attempt().choices.lifted and any(function is f for f in _MAKERS)
    is_ours = any(function is f for f in _UNDISPATCHED) and "like" not in options
    if is_ours and (is_lifted or is_unknown(*args, *options.values())):
        return call_tracer(function, function.__name__, args, options)
    made = function(*args, **options)
    is_new = type(made) is np.ndarray or (type(made) is Table and made.base is None)
    return array_at(made, site) if is_new else made


def _numpy_scalar(kind: Any, /, *args: Any) -> Any:
    if len(args) != 1 or not is_unknown(*args):
        return kind(*args)
    x: Any = Traced(tensor_of(args[0], kind), kind) if is_weak(args[0]) else lift(args[0])
    x = x.astype(kind, copy=False)
    return x if x.ndim else x[()]


class _Items:
    """A sequence that a `for` statement may take in one trip."""

    def __init__(self, count: Size, item: Callable[[Size], Any]) -> None:
        self.count, self.item = count, item

    def __iter__(self) -> Iterator[Any]:
        return attempt().steps(sys._getframe(1), self.count, self.item)


class _Range(_Items):
    """One with a bound that is not known."""

    def __getattr__(self, name: str) -> Any:
        deciding.refuse("this range depends on data", self.count, size_of(self.item(0)))

    def __eq__(self, other: object) -> bool:
        return self.start is None

    __hash__ = __len__ = __getitem__ = __contains__ = __repr__ = property(lambda self: self.start)


def _feeds_a_loop() -> bool:
    """Whether the user's call of a substitute is all that a `for` statement iterates over."""
    listing, at = standing(sys._getframe(2))
    return listing.for_statement(at + 1) is not None


def _items(x: Any) -> _Items | None:
    if type(x) is range:
        return _stepping(x.start, x.stop, x.step)
    if issubclass(type(x), StandIn) and x.has_shape and x.ndim:
        return _Items(size_of(x.shape[0]), lambda k: x[number(k)])
    return x if type(x) is _Range else None


def _stepping(*bounds: Any) -> _Range:
    start, count, step = progression(*bounds)
    return _Range(count, lambda k: number(start + k * step))


def _range(*bounds: Any) -> Any:
    if is_unknown(bounds[:2]) and len(bounds) <= 3:
        return _stepping(*bounds)
    return _items(range(*bounds)) if _feeds_a_loop() else range(*bounds)


def _reversed(x: Any, /) -> Any:
    items = _items(x)
    if items is None or not _feeds_a_loop():
        return reversed(x)
    return _Items(items.count, lambda k: items.item(items.count - 1 - k))


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    items = _items(iterable)
    if items is None or not _feeds_a_loop():
        return enumerate(iterable, start)
    return _Items(items.count, lambda k: (number(size_of(start) + k), items.item(k)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = [items for x in iterables if (items := _items(x)) is not None]
    if not parts or len(parts) < len(iterables) or not _feeds_a_loop():
        return zip(*iterables, strict=strict)
    if not all(deciding.is_zero(x.count - parts[0].count) for x in parts if strict):
        return zip(*iterables, strict=True)
    count = reduce(deciding.least, (x.count for x in parts))
    return _Items(count, lambda k: tuple(x.item(k) for x in parts))


def _len(x: Any, /) -> Any:
    array: Any = x
    return array.shape[0] if isinstance(x, StandIn) and array.ndim else len(x)


def _is_scalar(x: Any) -> bool:
    return isinstance(x, Number) or (isinstance(x, Traced) and not x.ndim)


def _float(*args: Any) -> Any:
    if len(args) != 1 or not _is_scalar(x := args[0]):
        return float(*args)
    return Real(tensor_of(x, np.float64), x.causes if isinstance(x, Number) else [DATA])


def _int(*args: Any, **options: Any) -> Any:
    if len(args) != 1 or not _is_scalar(x := args[0]) or type(x) is Real:
        return int(*args, **options)
    if isinstance(x, Traced) and x.dtype.kind not in "iu":
        x = x.astype(np.float64)
        check = partial(unless, problem="int() of a float that is too large, or no number")
        x = pointwise(check, [abs(x) < 2.0**62, x], [bool, x.dtype], x.dtype).astype(np.int64)
    return number(size_of(x))


def _extreme(function: Any, /, *args: Any, **options: Any) -> Any:
    """It picks without a branch, where the operands' types do not tell which was picked."""
    if len(args) < 2 or options or not is_unknown(*args):
        return function(*args, **options)
    a, b, *rest = args
    beats = operator.gt if function is max else operator.lt
    if {type(a), type(b)} <= {int, Integer}:
        pick = deciding.greatest if function is max else deciding.least
        best = number(pick(size_of(a), size_of(b)))
    elif not all(is_weak(x) or np.isscalar(x) for x in (a, b)) or not is_unknown(a, b):
        best = function(a, b)
    elif is_weak(a) and is_weak(b):
        chosen: Any = np.where(beats(lift(b), lift(a)), b, a)
        best = Real(chosen.tensor, {c for x in (a, b) for c in getattr(x, "causes", ())})
    elif all(is_weak(x) or x.dtype == common_type(a, b) for x in (a, b)):
        best = np.where(beats(b, a), b, a)[()]
    else:
        best = function(a, b)
    return _extreme(function, best, *rest) if rest else best


def _math(function: Any, name: str, /, *args: Any) -> Any:
    if not any(map(_is_scalar, args)) or len(args) != getattr(np, name, np.exp).nin:
        return function(*args)
    return computed(partial(in_range, float_formula(name)), *map(_float, args))


def _type(*args: Any, **options: Any) -> Any:
    is_ours = len(args) == 1 and issubclass(type(args[0]), StandIn | Number | Table)
    if not is_ours:
        return type(*args, **options)
    return np.ndarray if type(args[0]) is Table else args[0].__class__


def _print(*args: Any, file: Any = None, flush: bool = False, **options: Any) -> None:
    """It waits until the trace is kept, so that an abandoned one prints nothing."""
    print(*args, file=(text := io.StringIO()), **options)
    stream = sys.stdout if file is None else file
    attempt().printed.append(partial(print, text.getvalue(), end="", file=stream, flush=flush))


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    getattr(builtins, f.__name__[1:]): f
    for f in (_range, _reversed, _enumerate, _zip, _len, _float, _int, _type, _print)
}
_SUBSTITUTES |= {f: partial(_extreme, f) for f in (max, min)}
for _name in [
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *(
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "fabs",
        "hypot",
        "copysign",
        "degrees",
        "radians",
    ),
    *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "arctan2", "power"),
]:
    _function = getattr(math, _name.replace("arc", "a").replace("power", "pow"))
    _SUBSTITUTES[_function] = partial(_math, _function, _name)
