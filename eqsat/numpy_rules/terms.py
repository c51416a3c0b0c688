"""One element of a tensor as a formula over named indices, in which spellings meet.

A term is a `Scalar`. Views that only rename indices leave no trace in it, and sums and products
are flat. Besides scalar ops it has these nodes, whose `detail` is in brackets:

- `read` of an argument, and `fixed` for a value with none (the tensor and an index);
- `sum` (the op that adds, and the loops), with the initial value and the factors for arguments;
- `op` for anything else (the tensor, an index, and the loops at which each operand is spelled).
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import count

from eqsat.ir import scalar, sizes
from eqsat.ir.compute import Contract, Generic, Reduce, typed_op
from eqsat.ir.movement import View
from eqsat.ir.products import TIMES
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType
from eqsat.numpy_rules.fixed import fixed_value


class Term:
    """`root` at `index`. Unless it `reorders`, floats are rounded where the ops round them."""

    def __init__(self, root: Tensor, arguments: Collection[Tensor], *, reorders: bool) -> None:
        self._arguments, self._reorders, self._serials = arguments, reorders, count()
        self.index = self._loops(root.shape)
        self.value = self._flat(self._at(root, self.index))

    def _loops(self, shape: Shape) -> Shape:
        return tuple(0 if n == 1 else sizes.loop(f"i{next(self._serials)}", n).expr for n in shape)

    def _at(self, x: Tensor, index: Shape) -> Scalar:
        if x in self._arguments:
            return scalar.node("read", (), x.dtype, (x, index))
        match x:
            case Fill():
                return x.value
            case View() if x.is_core and (source := _renamed(x, index)) is not None:
                return self._at(x.x, source)
            case Generic():
                return x.body(*(self._at(y, index) for y in x.xs))[0]
            case Contract() | Reduce() if isinstance(x, Contract) or x.body.combiner:
                return self._fold(x, index)
        if (value := fixed_value(x)) is not None:
            is_plain = value is x or x.operands
            return (
                scalar.node("fixed", (), x.dtype, (value, index))
                if is_plain
                else self._at(value, index)
            )
        loops = tuple(self._loops(y.shape) for y in x.operands)
        args = tuple(self._flat(self._at(y, at)) for y, at in zip(x.operands, loops))
        return scalar.node("op", args, x.dtype, (x, index, loops))

    def _fold(self, x: Contract | Reduce, index: Shape) -> Scalar:
        steps = self._loops(x.fold_shape)
        reads = x.reads((*index, *steps))
        *terms, start = (self._at(y, read.at or ()) for y, read in zip(x.operands, reads))
        if isinstance(x, Contract):
            plus, factors = typed_op("add", x.dtype), terms
            if self._may_reorder(x.dtype) or x.dtype.bits >= 32:  # Narrower products are exact.
                factors = [scalar.apply(TIMES[plus], *terms)]
        else:
            assert x.body.combiner
            plus, term = x.body.combiner
            factors = Body(x.body.inputs, (term,))(*terms)
        loops = tuple(step for step in steps if step != 0)
        if is_fixed(start) or not self._may_reorder(x.dtype):
            return scalar.node("sum", (start, *factors), x.dtype, (plus, loops))
        nothing = scalar.const(neutral(plus, x.dtype), x.dtype)
        total = scalar.node("sum", (nothing, *factors), x.dtype, (plus, loops))
        return scalar.apply(plus, total, start)

    def _may_reorder(self, dtype: DType) -> bool:
        return self._reorders or not dtype.is_float

    def _flat(self, s: Scalar) -> Scalar:
        if s.op == "op" or not s.args:
            return s
        if not self._may_reorder(s.dtype) or is_fixed(s):
            return s.with_args(tuple(map(self._flat, s.args)))
        if s.op == "sum":
            (plus, loops), start = s.detail, self._flat(s.args[0])
            return self._product(s.args[1:], plus, loops, start)
        if s.op in ("mulf", "muli") or _is_scaling(s):
            return self._product([s], typed_op("add", s.dtype), (), scalar.const(0, s.dtype))
        return s.with_args(tuple(map(self._flat, s.args)))

    def _product(self, parts: Sequence[Scalar], plus: str, loops: Shape, start: Scalar) -> Scalar:
        """Its fixed factors are one, which comes first."""
        times, factors, pending = TIMES.get(plus), [], list(parts)
        is_empty = _is_nothing(start, plus)
        while pending:
            s = pending.pop(0)
            if is_fixed(s):
                factors.append(s)
            elif s.op == times:
                pending[:0] = s.args
            elif times == "mulf" and _is_scaling(s):
                pending[:0] = s.args[0], scalar.apply("divf", scalar.const(1, s.dtype), s.args[1])
            elif s.op == "sum" and s.detail[0] == plus and _is_nothing(s.args[0], plus):
                pending[:0], loops = s.args[1:], loops + s.detail[1]
            else:
                factors.append(self._flat(s))
        if times:
            one = scalar.const(neutral(times, start.dtype), start.dtype)
            fixed = reduce(lambda a, b: scalar.apply(times, a, b), filter(is_fixed, factors), one)
            factors = [fixed, *(s for s in factors if not is_fixed(s))]
        start = scalar.const(0, start.dtype) if is_empty and plus == "addf" else start
        return scalar.node("sum", (start, *factors), start.dtype, (plus, loops))


def is_fixed(s: Scalar) -> bool:
    return not any(part.op in ("read", "sum", "op") for part in scalar.walk([s]))


def _is_scaling(s: Scalar) -> bool:
    return s.op == "divf" and is_fixed(s.args[1])


def _is_nothing(s: Scalar, plus: str) -> bool:
    return s.op == "const" and s.value == scalar.const(neutral(plus, s.dtype), s.dtype).value


def _renamed(view: View, index: Shape) -> Shape | None:
    """The source's index, if each of its axes follows one loop from end to end."""
    source = view.source_index(index)
    extents = {i: n for i, n in zip(index, view.shape) if i != 0} | {0: 1}
    return source if all(extents.get(i) == n for i, n in zip(source, view.x.shape)) else None
