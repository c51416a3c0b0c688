"""Reads sizes through the integer tensors in which exporters compute shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.attributes import inverse, pick
from eqsat.ir.compute import Generic, Reduce
from eqsat.ir.movement import Concat, Gather, Pad, View
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Constant, Fill, Iota
from eqsat.ir.tensor import Tensor, concrete
from eqsat.ir.types import DType
from eqsat.support.errors import Unsupported

COMPARISONS: dict[str, Callable[[Size, Size], Size]] = {
    "eq": sizes.truth_equal,
    "ne": lambda a, b: 1 - sizes.truth_equal(a, b),
    "lt": lambda a, b: sizes.truth_at_most(a + 1, b),
    "le": sizes.truth_at_most,
    "gt": lambda a, b: sizes.truth_at_most(b + 1, a),
    "ge": lambda a, b: sizes.truth_at_most(b, a),
}
LOGIC: dict[str, Callable[..., Size]] = {
    "andi": sizes.minimum,
    "ori": sizes.maximum,
    "xori": lambda a, b: a + b - 2 * a * b,
    "extui": lambda a: a,
    "index_castui": lambda a: a,
}
ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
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
_LONGEST_FOLD = 32
"""A reduction of more terms is not that of a shape."""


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
            case Gather():
                at = tuple(self.element(i, index) for i in x.indices)
                if all(map(sizes.within, at, x.table.shape)):
                    return self.element(x.table, at)
            case Generic():
                return self._call(x.body, lambda k: self.element(x.xs[k], index))
            case Reduce() if len(x.operands) == 2 and _is_short(x.fold_shape):
                total, order = self.element(x.inits[0], index), inverse(x.kept_axes + x.axes)
                for step in np.ndindex(concrete(x.fold_shape, {})):
                    term = self.element(x.xs[0], pick((*index, *step), order))
                    total = self._call(x.body, [term, total].__getitem__)
                return total
        raise Unsupported(_FROM_DATA)

    def _call(self, body: Body, argument: Callable[[int], Size]) -> Size:
        values: dict[Scalar, Size] = {}

        def value(s: Scalar) -> Size:
            if s.op == "const" and not s.dtype.is_float:
                return int(s.value)
            if s.op == "arg":
                return argument(s.detail)
            if s not in values:
                raise Unsupported(_FROM_DATA)
            return values[s]

        for step in body.steps:
            values[step] = self._apply(step, [value(a) for a in step.args])
        return value(body.results[0])

    def _assume(self, low: Size, high: Size) -> None:
        self.assumptions.append(sizes.truth_at_most(low, high))

    def _apply(self, step: Scalar, args: list[Size]) -> Size:
        op, on_bools = step.op, step.args[0].dtype is DType.i1
        name = op.removesuffix("ui").removesuffix("si")
        if op == "select":
            return chosen(*args)
        if on_bools and op in LOGIC:
            return LOGIC[op](*args)
        if on_bools or (step.dtype is DType.i1) != op.startswith("cmpi."):
            raise Unsupported(_FROM_DATA)
        if name in ("shli", "shr") and isinstance(args[1], int) and 0 <= args[1] < step.dtype.bits:
            name, args = "muli" if name == "shli" else "floordiv", [args[0], 1 << args[1]]
        if op.endswith("ui") or op.startswith("cmpi.u"):
            for arg in args:
                self._assume(0, arg)
        if op.startswith("cmpi."):
            return COMPARISONS[op[-2:]](*args)
        if name in ("div", "floordiv", "ceildiv", "rem"):
            self._assume(1, args[1])
        if name not in (*ARITHMETIC, "index_cast", "ext", "trunci") or 0 in self.assumptions:
            raise Unsupported(_FROM_DATA)
        if op in ("divsi", "remsi") and not sizes.at_most(0, args[0]):  # They round toward zero.
            above, below = sizes.maximum(args[0], 0), sizes.maximum(-args[0], 0)
            result = ARITHMETIC[name](above, args[1]) - ARITHMETIC[name](below, args[1])
        else:
            result = ARITHMETIC[name](*args) if name in ARITHMETIC else args[0]
        if step.dtype.bits < 64 or not sizes.fits_in_64_bits(result):
            limit = 1 << (step.dtype.bits - 1)
            self._assume(-limit, result)
            self._assume(result, limit - 1)
        return result


def _is_short(shape: Shape) -> bool:
    return isinstance(count := sizes.product(shape), int) and count <= _LONGEST_FOLD


def chosen(truth: Size, a: Size, b: Size) -> Size:
    """`a` where `truth` is 1, and else `b`. Exporters write `n == 1 ? 1 : n`, which is `n`."""
    is_same = isinstance(a, int) and truth == sizes.truth_equal(b, a)
    return b if is_same else b + truth * (a - b)
