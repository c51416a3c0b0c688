"""Every scalar op: its MLIR name, its types, its price, and its meaning as numpy source.

In `source`, `{0}`… are the operands and `{t}` is the result's numpy type. The names that it calls
are numpy's (`np`) and those of `primitives`.
"""

from dataclasses import dataclass

from eqsat.ir.types import DType


@dataclass(frozen=True)
class ScalarOp:
    mlir: str
    operands: str
    """A letter for each operand: `f` float, `i` integer, `b` i1, `a` any."""
    result: str
    """`same`, `bool`, or for a cast the letter of the kind of type that it gives."""
    source: str
    work: int = 1
    """Roughly how many vector instructions it takes."""
    commutes: bool = False
    may_fail: bool = False


OPS: dict[str, ScalarOp] = {}
TRANSCENDENTAL_WORK = 16
"""That of `exp`, the cheapest."""
_LIBRARY_WORK = 300
"""A math function that has no vector form is a call for each lane."""


def _define(mlir: str, operands: str, result: str, source: str, work: int = 1) -> None:
    name = mlir.partition(".")[2]
    fails = "nonzero" in source or name in ("assert", "ipowi")
    commutes = name in ASSOCIATIVE or name.startswith("mul") or name in ("cmpi.eq", "cmpi.ne")
    OPS[name] = ScalarOp(mlir, operands, result, source, work, commutes, fails)


ASSOCIATIVE = frozenset(
    {"addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf"}
    | {"addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui"}
)
"""The ops that are associative on integers or on real numbers. Each has a `neutral` value."""
REORDERED = ASSOCIATIVE - {"mulf"}
"""The combiners whose reductions may be reordered and split.

Parts of a float product may overflow and underflow where the whole does not, and so give NaN.
"""


def neutral(combiner: str, dtype: DType) -> float:
    """The value that a combiner leaves every other value unchanged by."""
    lowest = -(1 << (dtype.bits - 1))
    return {
        "addf": -0.0,
        "mulf": 1.0,
        "maximumf": float("-inf"),
        "minimumf": float("inf"),
        "maxnumf": float("nan"),
        "minnumf": float("nan"),
        "muli": 1,
        "andi": -1,
        "minui": -1,
        "maxsi": lowest,
        "minsi": -lowest - 1,
    }.get(combiner, 0)


def _define_float_ops() -> None:
    for name, source, work in [
        ("addf", "{0} + {1}", 1),
        ("subf", "{0} - {1}", 1),
        ("mulf", "{0} * {1}", 1),
        ("divf", "{0} / {1}", 6),
        ("remf", "np.fmod({0}, {1})", 100),
        ("maximumf", "maximum({0}, {1})", 3),
        ("minimumf", "minimum({0}, {1})", 3),
        ("maxnumf", "maxnum({0}, {1})", 4),
        ("minnumf", "minnum({0}, {1})", 4),
    ]:
        _define(f"arith.{name}", "ff", "same", source, work)
    _define("arith.negf", "f", "same", "-{0}")
    for name, function in [
        ("absf", "np.abs"),
        ("ceil", "np.ceil"),
        ("floor", "np.floor"),
        ("trunc", "np.trunc"),
        ("roundeven", "np.rint"),
    ]:
        _define(f"math.{name}", "f", "same", function + "({0})")
    _define("math.round", "f", "same", "round_half_away(wide({0})).astype({t})", 4)
    _define("math.sqrt", "f", "same", "np.sqrt({0})", 8)
    _define("math.copysign", "ff", "same", "np.copysign({0}, {1})")
    _define("math.fma", "fff", "same", "fused_multiply_add({0}, {1}, {2})")
    _define("math.clampf", "fff", "same", "maximum(minimum({0}, {2}), {1})", 6)
    for name in ("isnan", "isinf", "isfinite"):
        _define(f"math.{name}", "f", "bool", f"np.{name}({{0}})")
    smallest = "ml_dtypes.finfo({0}.dtype).smallest_normal"
    _define("math.isnormal", "f", "bool", f"np.isfinite({{0}}) & (abs({{0}}) >= {smallest})")


def _define_math_functions() -> None:
    """These are computed in f64 and rounded, so the reference is within an ulp."""
    plain = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"]
    trig = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    functions = {name: f"np.{name}" for name in plain + trig}
    functions |= {f"a{name}": f"np.arc{name}" for name in trig}
    functions |= {"erf": "erf", "erfc": "erfc", "rsqrt": "1 / np.sqrt"}
    works = dict.fromkeys(["exp", "expm1", "rsqrt"], TRANSCENDENTAL_WORK)
    works |= {"tanh": 20, "log": 24, "erf": 28, "log1p": 32, "sin": 72, "cos": 72}
    for name, function in functions.items():
        source = f"({function}(wide({{0}}))).astype({{t}})"
        _define(f"math.{name}", "f", "same", source, works.get(name, _LIBRARY_WORK))
    for name, function in [("powf", "power"), ("atan2", "np.arctan2")]:
        source = f"{function}(wide({{0}}), wide({{1}})).astype({{t}})"
        _define(f"math.{name}", "ff", "same", source, _LIBRARY_WORK)
    _define("math.fpowi", "fi", "same", "whole_power({0}, {1}).astype({t})", TRANSCENDENTAL_WORK)


def _define_integer_ops() -> None:
    for name, sign in zip(["andi", "ori", "xori", "addi", "subi", "muli"], "&|^+-*"):
        _define(f"arith.{name}", "ii", "same", f"{{0}} {sign} {{1}}")
    for name, source, work in [
        ("divsi", "divide_toward_zero({0}, nonzero({1}))", 30),
        ("remsi", "np.fmod({0}, nonzero({1}))", 30),
        ("floordivsi", "{0} // nonzero({1})", 30),
        ("ceildivsi", "divide_up({0}, nonzero({1}))", 30),
        ("divui", "(unsigned({0}) // unsigned(nonzero({1}))).astype({t})", 30),
        ("remui", "(unsigned({0}) % unsigned(nonzero({1}))).astype({t})", 30),
        ("ceildivui", "divide_up(unsigned({0}), unsigned(nonzero({1}))).astype({t})", 30),
        ("maxsi", "np.maximum({0}, {1})", 1),
        ("minsi", "np.minimum({0}, {1})", 1),
        ("maxui", "np.maximum(unsigned({0}), unsigned({1})).astype({t})", 1),
        ("minui", "np.minimum(unsigned({0}), unsigned({1})).astype({t})", 1),
        ("shli", "{0} << shift_count({1})", 1),
        ("shrsi", "{0} >> shift_count({1})", 1),
        ("shrui", "(unsigned({0}) >> unsigned(shift_count({1}))).astype({t})", 1),
    ]:
        _define(f"arith.{name}", "ii", "same", source, work)
    _define("math.ipowi", "ii", "same", "integer_power({0}, {1})", 100)
    _define("math.absi", "i", "same", "np.abs({0})")
    _define("math.ctpop", "i", "same", "np.bitwise_count(unsigned({0})).astype({t})", 4)
    _define("math.ctlz", "i", "same", "leading_zeros({0}).astype({t})", 8)
    _define("math.cttz", "i", "same", "np.bitwise_count(unsigned(~{0} & ({0} - 1))).astype({t})", 8)


FLOAT_PREDICATES = {
    "false": "({0} < {1}) & False",
    "oeq": "{0} == {1}",
    "ogt": "{0} > {1}",
    "oge": "{0} >= {1}",
    "olt": "{0} < {1}",
    "ole": "{0} <= {1}",
    "one": "({0} < {1}) | ({0} > {1})",
    "ord": "~(np.isnan({0}) | np.isnan({1}))",
    "ueq": "~(({0} < {1}) | ({0} > {1}))",
    "ugt": "~({0} <= {1})",
    "uge": "~({0} < {1})",
    "ult": "~({0} >= {1})",
    "ule": "~({0} > {1})",
    "une": "{0} != {1}",
    "uno": "np.isnan({0}) | np.isnan({1})",
    "true": "({0} < {1}) | True",
}
"""In the order of MLIR's enum, as is `INTEGER_PREDICATES`."""

_ORDERS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
INTEGER_PREDICATES = {
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    **{f"s{name}": f"{{0}} {sign} {{1}}" for name, sign in _ORDERS.items()},
    **{f"u{name}": f"unsigned({{0}}) {sign} unsigned({{1}})" for name, sign in _ORDERS.items()},
}


def _define_choices_and_casts() -> None:
    for predicate, source in FLOAT_PREDICATES.items():
        _define(f"arith.cmpf.{predicate}", "ff", "bool", source)
    for predicate, source in INTEGER_PREDICATES.items():
        _define(f"arith.cmpi.{predicate}", "ii", "bool", source)
    _define("arith.select", "baa", "same", "np.where({0}, {1}, {2})")
    _define("cf.assert", "ba", "same", "checked({0}, {1}, {detail})")
    for name, operand, result, source in [
        ("extf", "f", "f", "{0}.astype({t})"),
        ("truncf", "f", "f", "to_float({0}, {t})"),
        ("extsi", "i", "i", "signed({0}).astype({t})"),
        ("extui", "i", "i", "unsigned({0}).astype({t})"),
        ("trunci", "i", "i", "wrap({0}, {t})"),
        ("index_cast", "i", "i", "wrap(signed({0}), {t})"),
        ("index_castui", "i", "i", "wrap(unsigned({0}), {t})"),
        ("sitofp", "i", "f", "to_float(signed({0}), {t})"),
        ("uitofp", "i", "f", "to_float(unsigned({0}), {t})"),
        ("fptosi", "f", "i", "wrap(to_integer({0}, 'i{bytes}'), {t})"),
        ("fptoui", "f", "i", "wrap(to_integer({0}, 'u{bytes}'), {t})"),
        ("bitcast", "a", "a", "{0}.view({t})"),
    ]:
        _define(f"arith.{name}", operand, result, source)


_define_float_ops()
_define_math_functions()
_define_integer_ops()
_define_choices_and_casts()


def numpy_name(dtype: DType) -> str:
    """How generated source spells a type."""
    special = {DType.i1: "np.bool_", DType.bf16: "ml_dtypes.bfloat16"}
    return special.get(dtype, f"np.{dtype.numpy.name}")
