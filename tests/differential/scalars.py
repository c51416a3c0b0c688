"""What MLIR's scalar ops mean, in numpy. Floats are computed in f64 and integers in 64 bits."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np

FLOATS = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
INTEGERS = {
    "i32": np.int32,
    "i64": np.int64,
    "i8": np.int8,
    "i16": np.int16,
    "index": np.int64,
    "i1": np.bool_,
}
NUMPY = FLOATS | INTEGERS


def bits(dtype):
    return 1 if dtype == "i1" else 8 * np.dtype(NUMPY[dtype]).itemsize


def info(dtype):
    return ml_dtypes.finfo(NUMPY[dtype])


def ulp(x, dtype):
    """The gap between the floats of a type at `x`."""
    exponent = np.where(x == 0, -9999, np.frexp(x)[1] - 1)
    return np.ldexp(1.0, np.maximum(exponent, info(dtype).minexp) - info(dtype).nmant)


def narrow(x, dtype):
    """Round a wide float once, or keep the low bits of a wide integer."""
    x = np.asarray(x)
    if dtype in FLOATS:
        gap = ulp(x, dtype)
        return np.asarray(np.rint(x / gap) * gap, np.float64).astype(NUMPY[dtype])
    return np.asarray(x.astype(np.int64) & 1 if dtype == "i1" else x).astype(NUMPY[dtype])


def real(x):
    return np.asarray(x).astype(np.float64)


def signed(x):
    return np.asarray(-x.astype(np.int64) if x.dtype == bool else x.astype(np.int64))


def unsigned(x):
    return x.astype(f"u{x.itemsize}").astype(np.uint64)


def edge_values(dtype):
    if dtype == "i1":
        return np.array([False, True])
    if dtype in INTEGERS:
        top, width = (1 << bits(dtype) - 1) - 1, bits(dtype)
        values = [0, 1, -1, 2, -2, 3, -3, 7, -7, width - 1, top, -top, -top - 1, top // 2 + 1]
        # Just above a tie between two floats, which rounding twice would get wrong.
        values += [
            (1 << width - 2) + (1 << width - 2 - p) + 1 for p in (8, 11, 24) if p < width - 2
        ]
        return np.array(values, NUMPY[dtype])
    f = info(dtype)
    sizes = [0, 1, 0.5, 1.5, 2, 2.5, 3, 0.1, 127, 128.5, 255, 2.0**31, 2.0**63, math.inf]
    sizes += [f.max, f.smallest_normal, f.smallest_subnormal, 1 + f.eps, 0.5 - float(f.eps) / 4]
    sizes += [1 + 2.0**-p + 2.0**-40 for p in (8, 11)]
    with np.errstate(all="ignore"):
        return narrow([s * float(x) for x in sizes for s in (1, -1)] + [math.nan], dtype)


class Op(NamedTuple):
    text: str
    """Its name in MLIR, and its predicate."""
    reads: tuple[Callable, ...]
    """How each operand is widened."""
    function: Callable
    defined: Callable = lambda width, *xs: True
    """Where MLIR defines one result."""
    is_test: bool = False
    is_approximate: bool = False
    is_slow: bool = False

    def __call__(self, dtype, *xs):
        """The wide results, and where they are defined."""
        wide = np.broadcast_arrays(*(read(x) for read, x in zip(self.reads, xs)))
        defined = np.broadcast_to(self.defined(bits(dtype), *wide), wide[0].shape)
        return np.asarray(self.function(*wide)), defined


def _ordered_zeros(pick, negative):
    return lambda a, b: np.where(
        (a == 0) & (b == 0), np.where(negative(np.signbit(a), np.signbit(b)), -0.0, 0.0), pick(a, b)
    )


def _flushed(x):
    is_tiny = abs(real(x)) < float(ml_dtypes.finfo(x.dtype).smallest_normal)
    return np.where(is_tiny, np.copysign(0, real(x)), real(x))


def _fma(a, b, c):
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _each(function, dtype=np.float64):
    return lambda *xs: np.asarray(np.frompyfunc(function, len(xs), 1)(*xs)).astype(dtype)


def _whole(function):
    """A function of Python's unbounded integers."""
    return _each(lambda *xs: function(*xs) % 2**64, np.uint64)


def _power(base, exponent):
    return pow(base, abs(exponent), 2**64) if exponent >= 0 or abs(base) == 1 else 0


def _divides(width, a, b):
    return (b != 0) & ((b != -1) | (a != -(1 << width - 1)))


def _float_ops():
    one, two, three = ((real,) * n for n in (1, 2, 3))
    maximum = _ordered_zeros(np.maximum, operator.and_)
    minimum = _ordered_zeros(np.minimum, operator.or_)
    binary = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide}
    binary |= {"remf": np.fmod, "maximumf": maximum, "minimumf": minimum}
    binary["maxnumf"] = _ordered_zeros(np.fmax, operator.and_)
    binary["minnumf"] = _ordered_zeros(np.fmin, operator.or_)
    binary |= {"maximumnumf": binary["maxnumf"], "minimumnumf": binary["minnumf"]}
    yield from (Op(f"arith.{name}", two, f) for name, f in binary.items())
    yield Op("arith.flush_denormals", (_flushed,), np.asarray)
    yield Op("math.isnormal", (_flushed,), lambda x: np.isfinite(x) & (x != 0), is_test=True)
    yield Op("arith.negf", one, np.negative)
    unary = {"absf": np.abs, "ceil": np.ceil, "floor": np.floor, "trunc": np.trunc}
    unary |= {"roundeven": np.rint, "sqrt": np.sqrt}
    unary["round"] = lambda x: np.copysign(np.floor(abs(x)) + (abs(x) % 1 >= 0.5), x)
    yield from (Op(f"math.{name}", one, f) for name, f in unary.items())
    yield Op("math.copysign", two, np.copysign, lambda _, a, b: ~np.isnan(b))
    yield Op("math.fma", three, _each(_fma), is_slow=True)
    for name in ("isnan", "isinf", "isfinite"):
        yield Op(f"math.{name}", one, getattr(np, name), is_test=True)
    relations = {"eq": "=", "gt": ">", "ge": ">=", "lt": "<", "le": "<=", "ne": "<>"}
    outcomes = {"o" + name: signs for name, signs in relations.items()}
    outcomes |= {"u" + name: signs + "?" for name, signs in relations.items()}
    for name, signs in (outcomes | {"ord": "<=>", "uno": "?", "true": "<=>?", "false": ""}).items():

        def test(a, b, signs=signs):
            return np.select([a < b, a == b, a > b], [s in signs for s in "<=>"], "?" in signs)

        yield Op(f"arith.cmpf {name},", two, test, is_test=True)
    trig = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    plain = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", *trig]
    functions = {name: getattr(np, name) for name in plain}
    functions |= {"a" + name: getattr(np, "arc" + name) for name in trig}
    functions |= {"erf": _each(math.erf), "erfc": _each(math.erfc)}
    functions["rsqrt"] = lambda x: 1 / np.sqrt(x)
    yield from (Op(f"math.{name}", one, f, is_approximate=True) for name, f in functions.items())
    yield Op("math.powf", two, np.float_power, is_approximate=True)
    yield Op("math.atan2", two, np.arctan2, is_approximate=True)


def _integer_ops():
    s, u = (signed, signed), (unsigned, unsigned)
    plain = {"addi": np.add, "subi": np.subtract, "muli": np.multiply}
    plain |= {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
    plain |= {"maxsi": np.maximum, "minsi": np.minimum}
    yield from (Op(f"arith.{name}", s, f) for name, f in plain.items())
    yield Op("arith.maxui", u, np.maximum)
    yield Op("arith.minui", u, np.minimum)

    def ceiling(a, b):
        return a // b + (a // b * b != a)

    def toward_zero(a, b):
        return np.where((a < 0) == (b < 0), a // b, ceiling(a, b))

    divisions = {"divsi": toward_zero, "floordivsi": operator.floordiv, "ceildivsi": ceiling}
    divisions["remsi"] = lambda a, b: a - toward_zero(a, b) * b
    yield from (Op(f"arith.{name}", s, f, _divides) for name, f in divisions.items())
    for name, f in [("divui", operator.floordiv), ("remui", operator.mod), ("ceildivui", ceiling)]:
        yield Op(f"arith.{name}", u, f, lambda _, a, b: b != 0)
    shifts = [("shli", u, operator.lshift), ("shrui", u, operator.rshift)]
    for name, reads, f in [*shifts, ("shrsi", s, operator.rshift)]:
        yield Op(f"arith.{name}", reads, f, lambda width, a, b: (b >= 0) & (b < width))
    yield Op("math.ipowi", s, _whole(_power), lambda _, a, b: (a != 0) | (b >= 0), is_slow=True)
    yield Op("math.absi", (signed,), np.abs)
    yield Op("math.ctpop", (unsigned,), _whole(int.bit_count), is_slow=True)
    for name, count in [("ctlz", _leading_zeros), ("cttz", _trailing_zeros)]:
        yield Op(f"math.{name}", (count,), np.asarray, is_slow=True)
    for name in ("eq", "ne"):
        yield Op(f"arith.cmpi {name},", s, getattr(operator, name), is_test=True)
    for name in ("lt", "le", "gt", "ge"):
        yield Op(f"arith.cmpi s{name},", s, getattr(operator, name), is_test=True)
        yield Op(f"arith.cmpi u{name},", u, getattr(operator, name), is_test=True)


def _leading_zeros(x):
    width = 1 if x.dtype == bool else 8 * x.itemsize
    return _whole(lambda n: width - n.bit_length())(unsigned(x))


def _trailing_zeros(x):
    width = 1 if x.dtype == bool else 8 * x.itemsize
    return _whole(lambda n: (n & -n).bit_length() - 1 if n else width)(unsigned(x))


def extended(name, dtype, a, b):
    """The low word of an op with two results, and the high word or the carry."""
    read = signed if name == "mulsi" else unsigned
    function = {"addui": operator.add, "subui": operator.sub}.get(name, operator.mul)
    low, high = (
        _whole(lambda a, b, shift=shift: function(a, b) >> shift)(read(a), read(b))
        for shift in (0, bits(dtype))
    )
    return narrow(low, dtype), narrow(high, dtype if name.startswith("mul") else "i1")


def _named(ops):
    return {op.text.partition(".")[2].rstrip(",").replace(" ", "."): op for op in ops}


FLOAT_OPS, INTEGER_OPS = _named(_float_ops()), _named(_integer_ops())


def ops_on(dtype):
    return FLOAT_OPS if dtype in FLOATS else INTEGER_OPS


def casts(source, to):
    """Every cast between two types. One to a float is exact until `narrow` rounds it."""
    found = []
    width, wider = bits(to), bits(to) > bits(source)
    if "index" in (source, to):
        if source != to and source in INTEGERS and to in INTEGERS:
            found += [("index_cast", signed), ("index_castui", unsigned)]
    elif source in FLOATS and to in FLOATS:
        name = "extf" if wider else "truncf" if width < bits(source) else "convertf"
        found += [(name, real)] * (source != to)
    elif source in INTEGERS and to in INTEGERS:
        found += [("extsi", signed), ("extui", unsigned)] * wider
        found += [("trunci", signed)] * (width < bits(source))
    elif to in FLOATS:
        found.append(("sitofp", lambda x: signed(x).astype(np.longdouble)))
        found.append(("uitofp", lambda x: unsigned(x).astype(np.longdouble)))
    else:
        for name, low, kind in [("si", -(2.0 ** (width - 1)), np.int64), ("ui", 0, np.uint64)]:
            found.append(
                (
                    f"fpto{name}",
                    lambda x: np.trunc(real(x)),
                    lambda x, kind=kind: x.astype(kind),
                    lambda _, x, low=low: (x >= low) & (x < low + 2.0**width),
                )
            )
    if bits(source) == width and source != to and "index" not in (source, to):
        wide = real if to in FLOATS else signed
        # The payload of a NaN is not defined.
        found.append(
            ("bitcast", np.asarray, lambda x: wide(x.view(NUMPY[to])), lambda _, x: x == x)
        )
    return [Op(f"arith.{name}", (read,), *(rest or [np.asarray])) for name, read, *rest in found]
