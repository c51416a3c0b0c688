"""Reads the integer arithmetic of `arith` as sizes."""

from __future__ import annotations

from typing import Any

from eqsat.formats.size_tracer import ARITHMETIC, COMPARISONS, LOGIC
from eqsat.ir import sizes
from eqsat.ir.scalar_ops import INTEGER_PREDICATES
from eqsat.ir.sizes import Size
from eqsat.ir.types import DType


def op_as_size(op: Any, dtype: DType, args: list[Size]) -> Size | None:
    """The result of an `arith` op on sizes, where it needs no assumption but that it fits."""
    name = op.name.removeprefix("arith.")
    bools = [str(x.type) == "i1" for x in op.operands]
    if name == "select":
        return _select(*args)
    if name == "cmpi":
        predicate = list(INTEGER_PREDICATES)[op.attributes["predicate"].value]
        signs_agree = predicate[0] != "u" or all(sizes.at_most(0, a) for a in args)
        return COMPARISONS[predicate[-2:]](*args) if signs_agree and not any(bools) else None
    if any(bools) or dtype is DType.i1:
        return LOGIC[name](*args) if name in LOGIC and all(bools) else None
    if name.endswith("ui") and not all(sizes.at_most(0, a) for a in args):
        return None
    if name in ("index_cast", "index_castui", "extsi", "extui"):
        return args[0]
    name = name.removesuffix("ui").removesuffix("si")
    if "div" in name or name == "rem":
        truncates = name in ("div", "rem") and not sizes.at_most(0, args[0])
        if truncates or not sizes.at_most(0, args[1]) or args[1] == 0 or sizes.loops(args[1]):
            return None
    return ARITHMETIC[name](*args) if name in ARITHMETIC else None


def _select(condition: Size, a: Size, b: Size) -> Size:
    # Exporters spell broadcasting as `n == 1 ? 0 : i`, which for a loop over `n` is `i`.
    for variable in sizes.loops(b):
        if condition == sizes.truth_equal(variable.extent, 1) and a == sizes.substitute(
            b, {variable: 0}
        ):
            return b
    return b + condition * (a - b)
