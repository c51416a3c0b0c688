"""The shapes of a rule's arguments, written as `einsum` writes them."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from eqsat.ir import sizes
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.types import DType
from eqsat.support.errors import Error

_AXIS = r"[A-Za-z]|\((?:[^()]|\([^()]+\))+\)"
_ARGUMENT = re.compile(rf"(\.\.\.)?((?:{_AXIS})*)(?::(\w+))?")
_MOST_LEADING = 2


@dataclass(frozen=True)
class Argument:
    shape: Shape
    dtype: DType | None
    """None where it has the element type that the rule is applied to."""


def parse_shapes(text: str) -> list[list[Argument]]:
    """The arguments, once for each number of axes that `...` may stand for."""
    found = []
    for part in text.replace(" ", "").split(","):
        if not (match := _ARGUMENT.fullmatch(part)):
            raise Error(f'{part!r} is not a shape. Write such as "ij", "...i(3)" or "(i*j):i64"')
        dots, axes, name = match.groups()
        if name and name not in DType.__members__:
            raise Error(f"{name} is not an element type. They are: {', '.join(DType.__members__)}")
        shape = tuple(map(_extent, re.findall(_AXIS, axes)))
        found.append((bool(dots), shape, DType[name] if name else None))
    leading = tuple(sizes.symbol(f"batch{k}").expr for k in range(_MOST_LEADING))
    return [
        [Argument(leading[: rank * dots] + shape, dtype) for dots, shape, dtype in found]
        for rank in range(_MOST_LEADING * ("..." in text) + 1)
    ]


def _extent(text: str) -> Size:
    problem = Error(f"{text} is not a size. Write letters and whole numbers, with + and *")

    def value(node: ast.expr) -> Size:
        match node:
            case ast.Name(name) if len(name) == 1:
                return sizes.symbol(name).expr
            case ast.Constant(int(n)):
                return n
            case ast.BinOp(a, ast.Add(), b):
                return value(a) + value(b)
            case ast.BinOp(a, ast.Mult(), b):
                return value(a) * value(b)
        raise problem

    try:
        return value(ast.parse(text, mode="eval").body)
    except SyntaxError:
        raise problem from None
