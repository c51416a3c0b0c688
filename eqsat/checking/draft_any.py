"""Drafts any op from the annotations of its fields, by trying until its type rule agrees."""

from __future__ import annotations

import ast
from contextlib import suppress
from enum import Enum
from typing import Any

from eqsat.checking.bodies import DTYPES
from eqsat.checking.drafter import Drafter
from eqsat.ir.attributes import omit, replaced
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.support.errors import Error, IllTyped

_TRIES = 20
_ALIASES = {"int | Expr": "Size", "tuple[Size, ...]": "Shape", "tuple[int, ...]": "Axes"}
"""How annotations read in a file that evaluates them."""


def draft_any(op: type[Tensor], d: Drafter, of_any_type: bool) -> Tensor:
    for _ in range(_TRIES):
        types = [d.wanted.type]
        with suppress(IllTyped):
            draft = op(
                *[_field(op, *pair, d, types) for pair in zip(op.field_names, op.field_kinds)]
            )
            if type(draft) is op and (of_any_type or draft.type == d.wanted.type):
                return draft
    raise IllTyped("no fields were found that its type rule takes")


def _field(op: type[Tensor], name: str, kind: str, d: Drafter, types: list[TensorType]) -> Any:
    """`types` has the result's, and those of the operands so far."""
    if kind == "one":
        return _operand(d, types)
    if kind == "many":
        count = d.attribute(name, lambda: d.pick("count", [2, 1, 3]))
        return tuple(_operand(d, types) for _ in range(count))
    return d.attribute(name, lambda: _attribute(op, name, d, types))


def _operand(d: Drafter, types: list[TensorType]) -> Tensor:
    """Of a type that is like an earlier one."""
    like = d.pick("like", types[::-1])
    shape, dtype = like.shape, like.dtype
    change = d.pick("change", ["none"] * 5 + ["extent", "add", "drop", "order", "line", "scalar"])
    axis = d.pick("axis", range(len(shape) or 1)[::-1])
    seen = [n for of in types for n in of.shape]
    extent = d.repeated(seen) or d.extents.extent(d.draws)
    shape = {
        "none": shape,
        "extent": replaced(shape, axis, extent),
        "add": (*shape, extent)
        if d.chance("last", 0.5)
        else (*shape[:axis], extent, *shape[axis:]),
        "drop": omit(shape, [axis]),
        "order": shape[::-1],
        "line": (extent,),
        "scalar": (),
    }[change]
    if d.chance("other type", 0.2):
        dtype = d.pick("dtype", [DType.index, DType.i1, *DTYPES])
    types.append(TensorType(shape, dtype))
    return d.hole(shape, dtype)


def _attribute(op: type[Tensor], name: str, d: Drafter, types: list[TensorType]) -> Any:
    annotation, sort = op.field_annotations[name], op.field_sorts[name]
    annotation = _ALIASES.get(annotation, annotation)
    like, parameter = d.pick("like", types[::-1]), op.signature.parameters[name]
    axes = range(len(like.shape))
    whole = [1, 0, 2, 3, *axes, -1, 5, *(n for n in d.numbers if isinstance(n, int))]
    options: dict[str, list[Any]] = {
        "bool": [False, True],
        "int": whole,
        "float": [2.0, 0.5, 1.0, 0.0, -0.0, -1.5, 0.1, *map(float, d.numbers)],
        "Size": [*like.shape, *whole],
        "Shape": [d.shape, like.shape],
        "DType": [d.dtype, *DTYPES],
        "TensorType": [d.wanted.type],
    }
    if annotation == "Axes":
        some = tuple(k for k in axes if d.chance("is among them", 0.5))
        return d.pick(name, [some, d.draws.shuffled("order", axes)])
    if annotation.startswith("Literal["):
        return d.pick(name, ast.literal_eval(annotation.removeprefix("Literal")))
    if issubclass(sort, Enum) and sort is not DType:
        return d.pick(name, list(sort))
    if annotation in options:
        return d.pick(name, options[annotation])
    if parameter.default is not parameter.empty:
        return parameter.default
    raise Error(
        f"the checker cannot draw {op.__name__}.{name}, of type {annotation}. "
        "Give the field a default, or a value in the pattern"
    )
