"""Scalar ops in Z3. Integers are bit-vectors. Floats are IEEE's, or else reals."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import z3

from eqsat.ir.scalar import Scalar, node, walk
from eqsat.ir.types import DType
from eqsat.proving import terms
from eqsat.proving.floats import Floats, Ieee
from eqsat.proving.reals import Reals
from eqsat.proving.terms import Atom, Condition, Term

_EFFORT, _PATIENCE_MS = 40_000_000, 30_000
_SIZE_BITS = 64
WHOLES = ("read", "accumulator", "fold", "run")
"""Z3 is told of these only which are equal."""

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq, "ne": operator.ne,
    "slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge,
    "ult": z3.ULT, "ule": z3.ULE, "ugt": z3.UGT, "uge": z3.UGE,
}  # fmt: skip


def _rounded_up(quotient: Any, is_short: Any) -> Any:
    return z3.If(is_short, quotient + 1, quotient)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul,
    "andi": operator.and_, "ori": operator.or_, "xori": operator.xor,
    "divsi": operator.truediv, "divui": z3.UDiv, "remsi": z3.SRem, "remui": z3.URem,
    "floordivsi": lambda a, b: z3.If(z3.SRem(a, b) != a % b, a / b - 1, a / b),
    "ceildivsi": lambda a, b: _rounded_up(a / b, z3.And(z3.SRem(a, b) != 0, (a < 0) == (b < 0))),
    "ceildivui": lambda a, b: _rounded_up(z3.UDiv(a, b), z3.URem(a, b) != 0),
    "maxsi": lambda a, b: z3.If(a > b, a, b), "maxui": lambda a, b: z3.If(z3.UGT(a, b), a, b),
    "minsi": lambda a, b: z3.If(a < b, a, b), "minui": lambda a, b: z3.If(z3.ULT(a, b), a, b),
    "shli": lambda a, b: a << (b & a.size() - 1),
    "shrsi": lambda a, b: a >> (b & a.size() - 1),
    "shrui": lambda a, b: z3.LShR(a, b & a.size() - 1),
    "absi": lambda a: z3.If(a < 0, -a, a),
}  # fmt: skip
_DIVISIONS = {op for op in _ON_INTEGERS if "div" in op or "rem" in op}
_RESIZES = {
    "extsi": True,
    "index_cast": True,
    "trunci": True,
    "extui": False,
    "index_castui": False,
}
"""Whether each reads its operand as signed."""


def resized(x: Any, bits: int, is_signed: bool) -> Any:
    if bits <= x.size():
        return z3.Extract(bits - 1, 0, x)
    return (z3.SignExt if is_signed else z3.ZeroExt)(bits - x.size(), x)


def _bit(truth: Any) -> Any:
    return z3.If(truth, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1))


class Encoding:
    def __init__(self, is_exact: bool, divides: bool = True) -> None:
        self.floats: Floats = Ieee(divides) if is_exact else Reals()
        self.values: dict[Scalar, Any] = {}
        self._valid: dict[Scalar, Any] = {}

    def sort(self, dtype: DType) -> Any:
        return self.floats.sort(dtype) if dtype.is_float else z3.BitVecSort(dtype.bits)

    def __call__(self, s: Scalar) -> Any:
        if s not in self.values:
            self.values[s] = self._encoded(s, [self(a) for a in s.args])
        return self.values[s]

    def _encoded(self, s: Scalar, args: list[Any]) -> Any:
        op, dtype = s.op, s.dtype
        if op == "const" and isinstance(s.detail, tuple):
            return self(s.detail[0])
        if op == "const":
            return self.floats.constant(s) if dtype.is_float else z3.BitVecVal(s.detail, dtype.bits)
        if op == "unknown":
            return self.floats.unknown(s) if dtype.is_float else z3.BitVec(s.detail, dtype.bits)
        if op == "holds":
            return _bit(self._condition(s.detail))
        if op in ("index", "from_integer"):
            whole = self._term(s.detail, _width(s.detail))
            if dtype.is_float:
                return self.floats.from_integer(whole, True, dtype)
            return resized(whole, dtype.bits, True)
        if op in ("select", "assert"):
            return z3.If(args[0] == 1, *args[1:]) if op == "select" else args[1]
        if op == "same":
            return _bit(args[0] == args[1])
        if op == "read":
            return self(node("unknown", (), dtype, f"read{len(self.values)}"))
        if op in WHOLES:
            return z3.FreshConst(self.sort(dtype))
        if op in ("sitofp", "uitofp"):
            return self.floats.from_integer(args[0], op == "sitofp", dtype)
        if op in _ON_INTEGERS:
            return _ON_INTEGERS[op](*args)
        if op in _RESIZES:
            return resized(args[0], dtype.bits, _RESIZES[op])
        if op.startswith("cmpi."):
            return _bit(_COMPARISONS[op[5:]](*args))
        if (found := self.floats.apply(s, args)) is not None:
            return _bit(found) if z3.is_bool(found) else found
        return self._function(f"{op} {dtype}", s, self.sort(dtype))

    def _function(self, name: str, s: Scalar, result: Any) -> Any:
        """Nothing is known of it but that it is one."""
        args = [self(a) for a in s.args]
        name += str([a.dtype for a in s.args])
        return z3.Function(name, *(a.sort() for a in args), result)(*args)

    def is_valid(self, s: Scalar) -> Any:
        """That no step fails, and as reals, that every step that is needed has a value."""
        if s not in self._valid:
            args, valid = [self(a) for a in s.args], [self.is_valid(a) for a in s.args]
            if s.op == "select" and not any(map(may_fail, s.args[1:])):
                valid = [valid[0], z3.If(args[0] == 1, *valid[1:])]
            elif s.op in _DIVISIONS or s.op == "assert":
                valid.append(args[s.op != "assert"] != 0)
            elif s.op == "ipowi":
                valid.append(z3.Or(args[0] != 0, args[1] >= 0))
            elif s.op.startswith(FAILING):
                valid.append(self._function(f"{s.op} works", s, z3.BoolSort()))
            self._valid[s] = z3.And(*valid, self.floats.is_defined(s, args))
        return self._valid[s]

    def _condition(self, condition: Condition) -> Any:
        if not condition.is_literal:
            return (z3.And if condition.kind == "and" else z3.Or)(
                *map(self._condition, condition.parts)
            )
        whole = self._term(condition.term, _width(condition.term))
        return {"=": whole == 0, "distinct": whole != 0, ">=": whole >= 0}[condition.kind]

    def _term(self, term: Term, bits: int) -> Any:
        total = z3.BitVecVal(0, bits)
        for atoms, coefficient in terms.monomials(term):
            total += z3.Product(
                z3.BitVecVal(coefficient, bits), *(self._atom(a, bits) for a in atoms)
            )
        return z3.simplify(total)

    def _atom(self, atom: Atom, bits: int) -> Any:
        if atom.kind == "data":
            return resized(self(atom.args[0]), bits, atom.args[0].dtype is not DType.i1)
        if atom.kind == "quotient" and isinstance(atom.args[1], int):
            width = max(_width(atom.args[0]), _width(atom.args[1]))
            a, b = (self._term(side, width) for side in atom.args)
            return resized(_ON_INTEGERS["floordivsi"](a, b), bits, True)
        return resized(z3.BitVec(f"size{atom.number}", _SIZE_BITS), bits, True)


def _width(term: Term) -> int:
    """Enough bits that it cannot wrap."""

    def of(atom: Atom) -> int:
        if atom.kind == "quotient":
            return _width(atom.args[0])
        return int(atom.args[0].dtype.bits) if atom.kind == "data" else _SIZE_BITS

    parts = [sum(map(of, atoms)) + c.bit_length() for atoms, c in terms.monomials(term)]
    return max(parts, default=0) + len(parts) + 1


FAILING = "?!"
"""How the name of an unknown body starts, unless the rule has found that it cannot fail."""


@cache
def may_fail(s: Scalar) -> bool:
    is_own = s.op in _DIVISIONS or s.op in ("assert", "ipowi") or s.op.startswith(FAILING)
    return is_own or any(map(may_fail, s.args))


class Answer(NamedTuple):
    is_proved: bool
    values: dict[Scalar, float]
    """Those of the unknowns, where Z3 found some that make the claim false."""


@cache
def is_possible(tests: tuple[Scalar, ...], is_exact: bool) -> bool:
    """True where Z3 gives up."""
    return not _refuted(Encoding(is_exact, divides=False), tests, []).is_proved


def some_values(tests: Sequence[Scalar], is_exact: bool) -> dict[Scalar, float]:
    return _refuted(Encoding(is_exact), tests, []).values


@cache
def are_equal(tests: tuple[Scalar, ...], left: Scalar, right: Scalar, is_exact: bool) -> Answer:
    """Whether, given the tests, `right` is valid and equals `left` wherever that is valid."""
    has_quotient = is_exact and any(s.op == "divf" for s in walk([*tests, left, right]))
    for divides in [False] * has_quotient + [True]:
        encode = Encoding(is_exact, divides)
        claim = z3.And(encode.is_valid(right), encode(left) == encode(right))
        if (answer := _refuted(encode, tests, [encode.is_valid(left), z3.Not(claim)])).is_proved:
            break
    return answer


def _refuted(encode: Encoding, tests: Sequence[Scalar], more: list[Any]) -> Answer:
    more += [encode(test) == 1 for test in tests]
    solver = z3.Solver()
    solver.set(rlimit=_EFFORT, timeout=_PATIENCE_MS)
    solver.add(*more, *encode.floats.axioms())
    if (answer := solver.check()) != z3.sat:
        return Answer(answer == z3.unsat, {})
    model, values = solver.model(), {}
    for s, x in encode.values.items():
        if s.op == "unknown":
            value = model.eval(x, model_completion=True)
            values[s] = encode.floats.number(value) if s.dtype.is_float else value.as_signed_long()
    return Answer(False, values)
