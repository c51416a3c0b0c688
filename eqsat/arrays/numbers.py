"""Python's ints and floats, where a trace does not know their values."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from eqsat.arrays import deciding, refusals
from eqsat.arrays.attempts import DATA, attempt
from eqsat.arrays.dispatch import StandIn
from eqsat.arrays.formulas import FORMULAS
from eqsat.arrays.inequalities import LARGEST, interval
from eqsat.ir import sizes
from eqsat.ir.compute import Generic, element, elementwise, generic
from eqsat.ir.scalar import Scalar, apply, const, convert
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Fill, fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

TOO_LARGE = "a Python int that is not known while tracing must fit in 33 bits"


class Number:
    """It takes the type of the arrays that it meets, as a Python number does."""

    __slots__ = ()
    tensor: Tensor
    causes: frozenset[Hashable]
    __array_ufunc__ = StandIn.__array_ufunc__

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.ndim, np.shape, np.size):
            return function(0)
        if function in (np.where, np.clip) or any(issubclass(kind, StandIn) for kind in types):
            return StandIn.__array_function__(self, function, types, args, options)  # type: ignore[arg-type]
        self._need()

    def _need(self, *args: Any, **options: Any) -> NoReturn:
        refusal, now = (
            refusals.conversion("the value of a Python number is needed, and not known yet"),
            attempt(),
        )
        if isinstance(refusal, refusals.PlainArray):
            now.watch_arrays()
        now.need(self.causes, refusal)

    __index__ = __int__ = __float__ = __complex__ = __round__ = __trunc__ = __hash__ = _need
    __array__ = __format__ = __str__ = __reduce_ex__ = _need

    def __repr__(self) -> str:
        if refusals.is_users(sys._getframe(1)):
            self._need()
        return str(getattr(self, "expr", "<traced float>"))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self.__class__, name):
            self._need()
        raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __pos__(self) -> Number:
        return self

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self


class Integer(Number):
    __slots__ = ("expr",)

    def __init__(self, size: Size) -> None:
        self.expr = size

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    @property
    def tensor(self) -> Tensor:  # type: ignore[override]
        return generic(convert(each(deciding.index_tensor(self.expr)), DType.i64), ())

    @property
    def causes(self) -> frozenset[Hashable]:  # type: ignore[override]
        return attempt().causes_of(self.expr)

    def __neg__(self) -> Any:
        return number(-self.expr)

    def __invert__(self) -> Any:
        return number(-1 - self.expr)

    def __abs__(self) -> Any:
        return number(deciding.greatest(self.expr, -self.expr))


class Real(Number):
    __slots__ = ("causes", "tensor")

    def __init__(self, tensor: Tensor, causes: Iterable[Hashable]) -> None:
        self.tensor, self.causes = tensor, frozenset(causes)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __neg__(self) -> Real:
        return computed(partial(apply, "negf"), self)

    def __abs__(self) -> Real:
        return computed(partial(apply, "absf"), self)


def number(size: Size) -> Any:
    return size if type(size) is int else Integer(size)


def numbers(shape: Shape) -> tuple[Any, ...]:
    return tuple([n if type(n) is int else Integer(n) for n in shape])


def size_of(x: Any) -> Size:
    """As `operator.index`."""
    if type(x) is Integer:
        return x.expr
    if type(x) is sizes.Expr:
        return x
    scalar: Any = x
    if isinstance(x, StandIn) and scalar.dtype.kind in "iu" and not scalar.ndim:
        return _from_data(each(scalar.tensor), scalar.dtype)
    return operator.index(x)


def shape_of(shape: Any) -> Shape:
    """What numpy takes for a shape."""
    return tuple(map(size_of, shape if np.iterable(shape) else [shape]))


def progression(*bounds: Any) -> tuple[Size, Size, int]:
    """The start, the count and the step of `range(*bounds)`. The count may be negative."""
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    step = range(0, 1, step).step
    start, stop = size_of(start), size_of(stop)
    return start, sizes.ceildiv(stop - start if step > 0 else start - stop, abs(step)), step


def _from_data(x: Scalar, dtype: np.dtype[Any]) -> Size:
    """Sums stay sums, so that `i + 4` is seen to be 4 past `i`."""
    if x.op == "element" and isinstance(x.detail, Generic) and not x.detail.rank:
        x = x.detail.expression if x.detail.expression.op in _EXACT else x
    if x.op == "subi" and x.args[0] is const(0, x.dtype) and dtype.kind == "i":
        size = -_from_data(x.args[1], dtype)
        deciding.require(np.iinfo(dtype).max - size, f"it overflows {dtype}")
        return size
    if x.op in _EXACT and x.args[1].op == "const" and dtype.kind == "i":
        size = _EXACT[x.op](_from_data(x.args[0], dtype), int(x.args[1].value))
        require_within(size, np.iinfo(dtype).min, np.iinfo(dtype).max, f"it overflows {dtype}")
        return size
    wide = convert(x, DType.i64, unsigned=dtype.kind == "u")
    if dtype.itemsize == 8:
        low = const(-LARGEST if dtype.kind == "i" else 0, DType.i64)
        above, below = apply("cmpi.sge", wide, low), apply("cmpi.slt", wide, _wide(LARGEST))
        wide = unless(apply("andi", above, below), wide, TOO_LARGE)
    most = np.iinfo(dtype).max if dtype.kind == "u" and dtype.itemsize < 8 else None
    return deciding.bind(generic(convert(wide, DType.index), ()), [DATA], most)


_EXACT: dict[str, Callable[[Size, Size], Size]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
}
_wide = partial(const, dtype=DType.i64)


def require_within(size: Size, low: int, high: int, problem: str) -> None:
    deciding.require(size - low, problem)
    deciding.require(high - size, problem)


def unless(test: Scalar, value: Scalar, problem: str) -> Scalar:
    """`value`, but the program gives up where `test` is false."""
    checked = apply("assert", test, value, detail=problem)
    attempt().may_give_up |= checked.op == "assert"
    return checked


def each(x: Tensor) -> Scalar:
    return x.value if isinstance(x, Fill) else element(x)


def real_tensor(x: Any) -> Tensor:
    if isinstance(x, Number):
        return generic(convert(each(x.tensor), DType.f64), ())
    return fill(float(x), DType.f64)


def causes_of(*xs: Any) -> frozenset[Hashable]:
    return frozenset().union(*(x.causes for x in xs if isinstance(x, Number)))


def computed(formula: Callable[..., Scalar], *xs: Any) -> Real:
    return Real(generic(formula(*(each(real_tensor(x)) for x in xs)), ()), causes_of(*xs))


def in_range(formula: Callable[..., Scalar], *xs: Scalar) -> Scalar:
    """Python raises an error where numpy makes an infinity or a NaN."""
    value = formula(*xs)
    fine = apply("isfinite", value)
    for x in xs:
        overflown = apply("andi", apply("isinf", x), apply("isinf", value))
        fine = apply("ori", fine, apply("ori", apply("isnan", x), overflown))
    return unless(fine, value, "a result in Python's floats is out of range")


def float_formula(name: str) -> Callable[..., Scalar]:
    found = FORMULAS["f"][name]
    return partial(apply, found) if isinstance(found, str) else found


def _on_reals(name: str, a: Any, b: Any) -> Any:
    if name in _PREDICATES:
        test = elementwise(f"cmpf.{_PREDICATES[name]}", real_tensor(a), real_tensor(b))
        return deciding.branch(test, causes_of(a, b))
    if name not in _UFUNCS:
        return NotImplemented
    formula = float_formula(_UFUNCS[name])

    def dividing(x: Scalar, y: Scalar) -> Scalar:
        return formula(x, unless(apply("cmpf.une", y, const(0, y.dtype)), y, "division by zero"))

    if name == "pow":
        return computed(partial(in_range, formula), a, b)
    return computed(formula if name in ("add", "sub", "mul") else dividing, a, b)


def _on_integers(name: str, a: Size, b: Size) -> Any:
    if name in _PREDICATES:
        if name in ("eq", "ne"):
            return deciding.is_zero(a - b) == (name == "eq")
        return deciding.holds((a - b if name[0] == "g" else b - a) - (name[1] == "t"))
    if name in ("and", "or", "xor"):
        return number(_bitwise(name, a, b))
    if name in ("lshift", "rshift", "pow"):
        if not isinstance(b, int) or not 0 <= b < 63:
            deciding.refuse("the exponent or the shift depends on data", b if b != 0 else a)
        assert isinstance(b, int)
        size = a // 2**b if name == "rshift" else a * 2**b
        size = sizes.product([a] * b) if name == "pow" else size
    elif name in ("floordiv", "mod"):
        if deciding.proves(-b - 1):
            return _on_integers(name, -a, -b) * (-1 if name == "mod" else 1)
        deciding.require(b - 1, "the divisor must be positive")
        size = getattr(operator, name)(a, b)
    else:
        size = getattr(operator, name)(a, b)
    if max(map(abs, interval(size))) >= 1 << 63 and not isinstance(size, int):
        limit = (1 << 63) - 1
        if attempt().checks_sizes:
            for gap in () if sizes.fits_in_64_bits(size) else (limit - size, limit + size):
                deciding.require(gap, "a size does not fit in 64 bits")
        elif not (deciding.assumes(limit - size) and deciding.assumes(limit + size)):
            deciding.refuse("a Python int may pass 64 bits", size)
    return number(size)


def _bitwise(name: str, a: Size, b: Size) -> Size:
    masks = [n for n in (a, b) if name == "and" and isinstance(n, int) and 0 <= n < LARGEST]
    for size in () if masks else (a, b):
        require_within(size, -LARGEST, LARGEST - 1, TOO_LARGE)
    value = apply(f"{name}i", *(each(Integer(size).tensor) for size in (a, b)))
    index = generic(convert(value, DType.index), ())
    return deciding.bind(index, attempt().causes_of(a, b), min(masks, default=None))


_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_UFUNCS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
_UFUNCS |= {"floordiv": "floor_divide", "mod": "remainder", "pow": "power"}


def _operator(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if type(other) not in (int, bool, float, Integer, Real):
            if isinstance(other, np.ndarray | np.generic | str | None):
                return NotImplemented
            self._need()
        a, b = (other, self) if is_reflected else (self, other)
        if name == "truediv" or isinstance(a, float) or isinstance(b, float):
            return _on_reals(name, a, b)
        return _on_integers(name, size_of(a), size_of(b))

    return method


for _name in (*_PREDICATES, *_UFUNCS, "and", "or", "xor", "lshift", "rshift"):
    setattr(Number, f"__{_name}__", _operator(_name, False))
    if _name not in _PREDICATES:
        setattr(Number, f"__r{_name}__", _operator(_name, True))
