"""The bodies of scans, scatters and sorts, between MLIR's conventions and the IR's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat.formats.mlir.scope import Scope
from eqsat.ir import scalar
from eqsat.ir.scalar import Body, Scalar, apply, const
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

Reading = Callable[[Scope, list[Tensor], list[Body]], Sequence[Tensor]]
"""An op's results, from its operands and its regions."""


def swapped(body: Body) -> Body:
    """`body` with the two halves of its inputs exchanged."""
    half = len(body.inputs) // 2
    inputs = body.inputs[half:] + body.inputs[:half]
    args = [scalar.arg(k, dtype) for k, dtype in enumerate(inputs)]
    return Body(inputs, tuple(body(*args[half:], *args[:half])))


def neutral_of(body: Body) -> Scalar | None:
    """The accumulator that leaves an element as it is, where the body is one associative op."""
    op, term = scalar.accumulation(body) or ("", None)
    if len(body.inputs) == 2 and term is scalar.arg(0, body.inputs[0]):
        return const(neutral(op, term.dtype), term.dtype)
    return None


def strict(comparator: Body) -> Body:
    """One that is false for equals, from one that may say `<=`. Its inputs come in pairs."""
    [result] = comparator.results
    if result.op.startswith("cmp") and result.op.endswith(("le", "ge")):
        result = apply(result.op[:-1] + "t", *result.args)
    if result.op in ("cmpf.ult", "cmpf.ugt"):  # With NaN it is no order.
        result = apply(result.op.replace(".u", ".o"), *result.args)
    if not _is_strict(result):
        args = [scalar.arg(k ^ 1, dtype) for k, dtype in enumerate(comparator.inputs)]
        result = apply("andi", result, apply("xori", comparator(*args)[0], const(1, DType.i1)))
    return Body(comparator.inputs, (result,))


def _is_strict(root: Scalar) -> bool:
    found: dict[Scalar, bool] = {}
    for s in scalar.walk([root]):
        if s.op in ("ori", "andi"):
            found[s] = (all if s.op == "ori" else any)(found[a] for a in s.args)
        else:
            found[s] = s.op.startswith("cmp") and s.op.endswith(("lt", "gt"))
    return found[root]


def total_order(x: Scalar) -> Scalar:
    """An integer that ranks a float as IEEE 754's totalOrder does."""
    to = DType[f"i{x.dtype.bits}"]
    bits = apply("bitcast", x, to=to)
    flipped = apply("xori", bits, const((1 << to.bits - 1) - 1, to))
    return apply("select", apply("cmpi.slt", bits, const(0, to)), flipped, bits)
