"""Reads integer arithmetic as sizes, also through the tensors in which exporters compute shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from eqsat.formats.mlir.bindings import Unsupported
from eqsat.ir import sizes
from eqsat.ir.compute import Generic
from eqsat.ir.movement import Concat, Pad, View
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import INTEGER_PREDICATES
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Constant, Fill, Iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

_COMPARISONS: dict[str, Callable[[Size, Size], Size]] = {
    "eq": sizes.truth_equal,
    "ne": lambda a, b: 1 - sizes.truth_equal(a, b),
    "lt": lambda a, b: sizes.truth_at_most(a + 1, b),
    "le": sizes.truth_at_most,
    "gt": lambda a, b: sizes.truth_at_most(b + 1, a),
    "ge": lambda a, b: sizes.truth_at_most(b, a),
}
_LOGIC: dict[str, Callable[..., Size]] = {
    "andi": sizes.minimum,
    "ori": sizes.maximum,
    "xori": lambda a, b: a + b - 2 * a * b,
    "extui": lambda a: a,
    "index_castui": lambda a: a,
}
_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "addi": lambda a, b: a + b,
    "subi": lambda a, b: a - b,
    "muli": lambda a, b: a * b,
    "div": lambda a, b: a // b,
    "floordiv": lambda a, b: a // b,
    "ceildiv": sizes.ceildiv,
    "rem": lambda a, b: a % b,
    "min": sizes.minimum,
    "max": sizes.maximum,
}
"""By the op's name without `si` or `ui`. They hold where no operand is negative."""

_FROM_DATA = "a size that depends on data is not supported"


def op_as_size(op: Any, dtype: DType, args: list[Size]) -> Size | None:
    """The result of an `arith` op on sizes, where it needs no assumption but that it fits."""
    name = op.name.removeprefix("arith.")
    bools = [str(x.type) == "i1" for x in op.operands]
    if name == "select":
        return _select(*args)
    if name == "cmpi":
        predicate = list(INTEGER_PREDICATES)[op.attributes["predicate"].value]
        signs_agree = predicate[0] != "u" or all(sizes.at_most(0, a) for a in args)
        return _COMPARISONS[predicate[-2:]](*args) if signs_agree and not any(bools) else None
    if any(bools) or dtype is DType.i1:
        return _LOGIC[name](*args) if name in _LOGIC and all(bools) else None
    if name.endswith("ui") and not all(sizes.at_most(0, a) for a in args):
        return None
    if name in ("index_cast", "index_castui", "extsi", "extui"):
        return args[0]
    name = name.removesuffix("ui").removesuffix("si")
    if "div" in name or name == "rem":
        truncates = name in ("div", "rem") and not sizes.at_most(0, args[0])
        if truncates or not sizes.at_most(0, args[1]) or args[1] == 0 or sizes.loops(args[1]):
            return None
    return _ARITHMETIC[name](*args) if name in _ARITHMETIC else None


def _select(condition: Size, a: Size, b: Size) -> Size:
    # Exporters spell broadcasting as `n == 1 ? 0 : i`, which for a loop over `n` is `i`.
    for variable in sizes.loops(b):
        if condition == sizes.truth_equal(variable.extent, 1) and a == sizes.substitute(
            b, {variable: 0}
        ):
            return b
    return b + condition * (a - b)


class SizeTracer:
    """Gives an element of an integer tensor as a `Size`, or raises `Unsupported`."""

    def __init__(self, known: Mapping[Tensor, Size]) -> None:
        self._found: dict[tuple[Tensor, Shape], Size] = {(x, ()): n for x, n in known.items()}
        self.assumptions: list[Size] = []
        """What must hold for the answers to be right: no overflow, and positive divisors."""

    def element(self, x: Tensor, index: Shape) -> Size:
        if (x, index) not in self._found:
            if x.dtype.is_float:
                raise Unsupported(_FROM_DATA)
            self._found[x, index] = self._trace(x, index)
        return self._found[x, index]

    def _trace(self, x: Tensor, index: Shape) -> Size:
        match x:
            case Fill():
                return int(x.value.value)
            case Iota():
                return x.mapping.at(index)[0]
            case View():
                return self.element(x.x, x.source_index(index))
            case Constant() if not any(map(sizes.symbols, index)):
                return int(x.array[tuple(sizes.evaluate(i, {}) for i in index)])
            case Concat():
                for part, start in zip(x.xs, x.starts):
                    inner = tuple(i - start * (a == x.axis) for a, i in enumerate(index))
                    if sizes.within(inner[x.axis], part.shape[x.axis]):
                        return self.element(part, inner)
            case Pad():
                inner = tuple(i - low for i, low in zip(index, x.padding.low))
                if all(map(sizes.within, inner, x.x.shape)):
                    return self.element(x.x, inner)
                if any(
                    sizes.at_most(n, i) or sizes.at_most(i, -1) for i, n in zip(inner, x.x.shape)
                ):
                    return self.element(x.value, ())
            case Generic():
                values: dict[Scalar, Size] = {}

                def value(s: Scalar) -> Size:
                    if s.op == "const" and not s.dtype.is_float:
                        return int(s.value)
                    if s.op == "arg":
                        return self.element(x.xs[s.detail], index)
                    if s not in values:
                        raise Unsupported(_FROM_DATA)
                    return values[s]

                for step in x.body.steps:
                    values[step] = self._apply(step, [value(a) for a in step.args])
                return value(x.body.results[0])
        raise Unsupported(_FROM_DATA)

    def _assume(self, low: Size, high: Size) -> None:
        self.assumptions.append(sizes.truth_at_most(low, high))

    def _apply(self, step: Scalar, args: list[Size]) -> Size:
        op, on_bools = step.op, step.args[0].dtype is DType.i1
        name = op.removesuffix("ui").removesuffix("si")
        if op == "select":
            return args[2] + args[0] * (args[1] - args[2])
        if on_bools and op in _LOGIC:
            return _LOGIC[op](*args)
        if on_bools or (step.dtype is DType.i1) != op.startswith("cmpi."):
            raise Unsupported(_FROM_DATA)
        if name in ("shli", "shr") and isinstance(args[1], int) and 0 <= args[1] < step.dtype.bits:
            name, args = "muli" if name == "shli" else "floordiv", [args[0], 1 << args[1]]
        if op.endswith("ui") or op.startswith("cmpi.u"):
            for arg in args:
                self._assume(0, arg)
        if op.startswith("cmpi."):
            return _COMPARISONS[op[-2:]](*args)
        if name in ("div", "floordiv", "ceildiv", "rem"):
            self._assume(1, args[1])
        if name not in (*_ARITHMETIC, "index_cast", "ext", "trunci") or 0 in self.assumptions:
            raise Unsupported(_FROM_DATA)
        if op in ("divsi", "remsi") and not sizes.at_most(0, args[0]):  # They round toward zero.
            above, below = sizes.maximum(args[0], 0), sizes.maximum(-args[0], 0)
            result = _ARITHMETIC[name](above, args[1]) - _ARITHMETIC[name](below, args[1])
        else:
            result = _ARITHMETIC[name](*args) if name in _ARITHMETIC else args[0]
        if step.dtype.bits < 64 or not sizes.fits_in_64_bits(result):
            limit = 1 << (step.dtype.bits - 1)
            self._assume(-limit, result)
            self._assume(result, limit - 1)
        return result
