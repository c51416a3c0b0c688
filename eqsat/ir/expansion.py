"""Replaces ops by their lowerings, until only those are left that a stage can handle."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat.ir.element_ops import from_element
from eqsat.ir.graph import postorder
from eqsat.ir.tensor import Tensor, rewrite, walk
from eqsat.support.errors import Error

_DEEPEST = 100


def expanded(
    roots: Sequence[Tensor], is_kept: Callable[[Tensor], bool] = lambda x: False
) -> dict[Tensor, Tensor]:
    """Maps each tensor under `roots` to its equal in which no op lowers to other ops."""
    return _lowered(roots, lambda x: "ops" if x.lowering == "ops" and not is_kept(x) else None)


def in_core_ops(
    roots: Sequence[Tensor],
    *,
    with_calls: bool = False,
    is_kept: Callable[[Tensor], bool] = lambda x: False,
) -> list[Tensor]:
    """The roots in core ops, but for those ops that have no such spelling.

    `with_calls` also keeps the ops that have both a spelling and a function of the host.
    """

    def way(x: Tensor) -> str | None:
        stays = x.is_core or is_kept(x) or (with_calls and x.lowering == "host")
        return None if stays else next((w for w in ("ops", "loops") if w in x.lowerings), None)

    if all(x.is_core for x in walk(roots)):
        return list(roots)
    new = _lowered(roots, way)
    return [new[root] for root in roots]


def spelling(x: Tensor, way: str) -> Tensor:
    """`x` in other ops, by way of its `expand` or its `element`."""
    if way == "loops":
        return from_element(x)
    with x.blaming(x.expand):
        spelled = x.expand()
        given = spelled.type if isinstance(spelled, Tensor) else type(spelled).__name__
        if given != x.type:
            raise Error(f"it must give a tensor of type {x.type}, not {given}")
        for y in ops_above(spelled, x.operands):
            if y.lacks_lowering():
                raise y.missing("lowering")
            if not y.lowering and not y.is_fixed and not x.is_core:
                raise Error(f"it made up the tensor {y!r}")
    return spelled


def ops_above(root: Tensor, operands: Sequence[Tensor]) -> list[Tensor]:
    """The ops that make `root` from `operands`, each after those that it uses."""
    order = postorder([root], lambda y: () if y in operands else y.operands)
    return [y for y in order if y not in operands]


def require_lowerings(roots: Sequence[Tensor]) -> None:
    for x in walk(roots):
        if x.lacks_lowering():
            raise x.missing("lowering")


def require_no_calls(tensors: Sequence[Tensor], form: str) -> None:
    """For a writer, given tensors that are `in_core_ops`."""
    for x in walk(tensors):
        if x.lowering == "host":
            raise Error(
                f"the op {type(x).__name__} calls a Python function, which cannot be written in "
                f"{form}. Give it an expand(self) too, or skip the rules that introduce it"
            )


def _lowered(roots: Sequence[Tensor], way: Callable[[Tensor], str | None]) -> dict[Tensor, Tensor]:
    def lowered(x: Tensor, depth: int = 0) -> Tensor:
        if (chosen := way(x)) is None:
            return x
        if depth > _DEEPEST:
            raise Error(f"the op {type(x).__name__} expands to itself without end")
        spelled, new = spelling(x, chosen), dict(zip(x.operands, x.operands))
        for y in ops_above(spelled, x.operands):
            new[y] = lowered(y.with_operands(new[z] for z in y.operands), depth + 1)
        return new[spelled]

    return rewrite(roots, lowered)
