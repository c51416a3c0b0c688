"""Draws the scalar bodies of generics and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import product

from eqsat.checking.draws import Draws
from eqsat.ir import scalar
from eqsat.ir.scalar import Body, Scalar, apply
from eqsat.ir.scalar_ops import ASSOCIATIVE, OPS
from eqsat.ir.types import DType
from eqsat.support.errors import IllTyped

DTYPES = [DType.f32] * 8 + [DType.i32, DType.f64] * 3 + list(DType)

_COMMON = ["addf", "mulf", "addi", "muli"] * 3
_COMMON += ["subf", "divf", "maximumf", "negf", "exp", "subi", "divsi", "select"]
_COMMON += ["extf", "truncf", "extsi", "index_cast", "andi", "cmpf.ogt", "cmpi.slt", "cmpi.eq"]
_FLOATS = [0.0, 1.0, -0.0, 2.0, -1.0, 0.5, 3.0, 0.1, -math.inf, math.inf, math.nan]
_INTEGERS = [0, 1, 2, -1, 3, 4, 7, -128]


@cache
def signatures(result: DType) -> dict[str, list[tuple[DType, ...]]]:
    """The operand types with which each scalar op gives `result`, commoner types more often."""
    found: dict[str, list[tuple[DType, ...]]] = {}
    for op, definition in OPS.items():
        if len(definition.result) == 1:
            continue
        mains = DTYPES if definition.result == "bool" else [result]
        if definition.result == "bool" and result is not DType.i1:
            continue
        for main in mains:
            other = {"b": DType.i1, "i": DType.i32 if op == "fpowi" else main}
            types = tuple(other.get(letter, main) for letter in definition.operands)
            try:
                apply(op, *(scalar.arg(k, t) for k, t in enumerate(types)))
            except IllTyped:
                continue
            found.setdefault(op, []).append(types)
    for source, unsigned in product(DTYPES, (False, True)):
        cast = scalar.convert(scalar.arg(0, source), result, unsigned=unsigned)
        if cast.args and not cast.args[0].args:
            found.setdefault(cast.op, []).append((source,))
        if source.bits == result.bits and source.is_float != result.is_float:
            found.setdefault("bitcast", []).append((source,))
    return found


class Bodies:
    """`numbers` are more literals to try. A share `risk` of bodies can fail."""

    def __init__(self, draws: Draws, numbers: Sequence[float], risk: float) -> None:
        self.draws, self.numbers, self.risk = draws, numbers, risk
        self.inputs: list[DType] = []

    def literal(self, dtype: DType) -> Scalar:
        usual = _FLOATS if dtype.is_float else _INTEGERS
        own = [n for n in self.numbers if dtype.is_float or isinstance(n, int)]
        return scalar.const(self.draws.pick("literal", [*usual, *own]), dtype)

    def operand_types(self, op: str, result: DType) -> tuple[DType, ...]:
        if op not in signatures(result):
            raise IllTyped(f"{op} cannot give {result}")
        return self.draws.pick("operand types", signatures(result)[op])

    def elementwise(self, result: DType, arity: int | None) -> Body:
        value = self._term(result, arity)
        return Body(tuple(self.inputs), (value,))

    def reduction(self, result: DType, arity: int | None, accumulators: int | None) -> Body:
        """A body whose first result has this type."""
        pick = self.draws.pick
        kind = pick("kind", ["sum"] * 4 + ["combiner"] * 2 + ["in order", "several"])
        count = accumulators or (2 if kind == "several" else 1)
        if arity in (None, 1) and not self.draws.chance("term", 0.3):
            term = self._input(result)
        else:
            term = self._term(result, arity)
        if count > 1:
            return self._argmax(term, count)
        accumulator, suffix = self._input(result), "if"[result.is_float]
        if kind == "in order":
            step = apply("sub" + suffix, term, accumulator)
        else:
            combiners = sorted(ASSOCIATIVE & signatures(result).keys())
            op = "add" + suffix if kind == "sum" else pick("combiner", combiners)
            step = apply(op, *pick("side", [(accumulator, term)] * 3 + [(term, accumulator)]))
        return Body(tuple(self.inputs), (step,))

    def _argmax(self, term: Scalar, count: int) -> Body:
        """The best term so far, and accumulators that may depend on it."""
        best, *others = (self._input(term.dtype) for _ in range(count))
        is_float = term.dtype.is_float
        better = apply("cmpf.ogt" if is_float else "cmpi.sgt", term, best)
        steps = [apply("maximumf" if is_float else "maxsi", term, best)]
        for other in others:
            grown = apply("addf" if is_float else "addi", other, term)
            tied = self.draws.chance("tied", 0.6)
            steps.append(apply("select", better, grown, other) if tied else grown)
        return Body(tuple(self.inputs), tuple(steps))

    def _term(self, result: DType, arity: int | None) -> Scalar:
        depth = self.draws.pick("depth", [1] * 10 + [2, 2, 2, 3, 3, 0])
        value = self._expression(result, depth, arity or 3)
        while len(self.inputs) < (arity or 1):
            extra = self._input(result)
            if not self.draws.chance("unused input", 0.3):
                value = apply("addf" if result.is_float else "addi", value, extra)
        if self.draws.chance("may fail", self.risk):
            value = self._failing_on_zero(value)
        if arity is None and self.draws.chance("spare input", 0.05):
            self._input(result)
        return value

    def _failing_on_zero(self, value: Scalar) -> Scalar:
        if not value.dtype.is_float:
            return apply("divsi", scalar.const(99, value.dtype), value)
        is_nonzero = apply("cmpf.une", value, scalar.const(0, value.dtype))
        return apply("assert", is_nonzero, value, detail="it is zero")

    def _expression(self, dtype: DType, depth: int, most: int) -> Scalar:
        if depth == 0:
            return self._leaf(dtype, most)
        possible = signatures(dtype)
        ops = list(possible) if self.draws.chance("rare op", 0.25) else _COMMON
        op = self.draws.pick("op", [op for op in ops if op in possible])
        args = [
            self._expression(t, self.draws.pick("nesting", range(depth)), most)
            for t in self.operand_types(op, dtype)
        ]
        return apply(op, *args, to=dtype, detail="failed" if op == "assert" else None)

    def _leaf(self, dtype: DType, most: int) -> Scalar:
        kind = self.draws.pick("leaf", ["new"] * 6 + ["literal", "again"])
        earlier = [scalar.arg(k, t) for k, t in enumerate(self.inputs) if t is dtype]
        if kind == "again" and earlier:
            return self.draws.pick("input", earlier)
        if kind == "literal" or len(self.inputs) >= most:
            return self.literal(dtype)
        return self._input(dtype)

    def _input(self, dtype: DType) -> Scalar:
        self.inputs.append(dtype)
        return scalar.arg(len(self.inputs) - 1, dtype)
