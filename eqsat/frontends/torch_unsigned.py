"""torch-mlir reads unsigned integers as signed, or crashes on them, so it never sees one.

An unsigned tensor travels as the signed one with the same bits. An op that is no view takes it
widened to a signed type that holds its values, and the result is cut back.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map

from eqsat.frontends.torch_graphs import refusal
from eqsat.frontends.torch_outputs import is_view
from eqsat.frontends.torch_strides import is_elementwise

_aten = torch.ops.aten
_SAME_BITS = {
    torch.uint8: torch.int8,
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
}
_WIDER = {torch.uint8: torch.int32, torch.uint16: torch.int32, torch.uint32: torch.int64}
_COPIES = {operator.getitem, _aten.clone.default, _aten.lift_fresh_copy.default}
_COPIES |= {_aten._unsafe_view.default}


def carrier(dtype: Any) -> Any:
    return _SAME_BITS.get(dtype, dtype)


def as_carrier(x: Any) -> Any:
    return x.view(carrier(x.dtype)) if torch.is_tensor(x) and x.dtype in _SAME_BITS else x


def is_involved(node: Node) -> bool:
    values = tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    return any(torch.is_tensor(x) and x.dtype in _SAME_BITS for x in values)


def call(node: Node, value_of: Callable[[Node], Any], run: Callable[..., Any]) -> Any:
    """The carriers of the node's results, from those of its operands. `run` applies the op."""
    op, like = node.target, node.meta["val"]
    if op is _aten.view.dtype:
        x = value_of(node.args[0])
        return x if x.dtype is carrier(like.dtype) else x.view(carrier(like.dtype))
    if is_view(node) or op in _COPIES or not any(map(torch.is_tensor, tree_leaves(like))):
        return run(*torch.fx.node.map_arg((node.args, node.kwargs), value_of))

    def wider(dtype: Any) -> Any:
        if dtype is torch.uint64:
            raise refusal(f"eqsat cannot compile {op} on uint64, which no signed type holds")
        return _WIDER.get(dtype, dtype)

    def widened(x: Any, dtype: Any) -> Any:
        if dtype not in _SAME_BITS:
            return x
        wide = wider(dtype)
        return (x.to(wide) if torch.is_tensor(x) else x) & torch.iinfo(dtype).max

    def operand(x: Any) -> Any:
        if isinstance(x, torch.dtype):
            return wider(x)
        if isinstance(x, Node) and torch.is_tensor(x.meta["val"]):
            return widened(value_of(x), x.meta["val"].dtype)
        return value_of(x) if isinstance(x, Node) else x

    args, kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), operand)
    if common := _common_dtype(node):
        # PyTorch converts the operands to their common type first, so in uint8, 300 is 44.
        def converted(x: Any) -> Any:
            if not torch.is_tensor(x):
                return widened(x, common) if type(x) is int and "pow" not in str(op) else x
            return x if x.dtype is torch.bool else widened(x.to(carrier(common)), common)

        args = tuple(map(converted, args))
    elif op is _aten.index_put.default:  # As an index, uint8 is a mask.
        is_mask = [i is not None and i.meta["val"].dtype is torch.uint8 for i in node.args[1]]
        args = (args[0], [i != 0 if mask else i for i, mask in zip(args[1], is_mask)], *args[2:])
    return tree_map(lambda x, y: x.to(carrier(y.dtype)), run(args, kwargs), like)


def _common_dtype(node: Node) -> Any:
    """The integer type that an elementwise op computes in, if it is one."""
    if not is_elementwise(node.target) or node.meta["val"].is_floating_point():
        return None
    values = [x.meta["val"] if isinstance(x, Node) else x for x in node.args if x is not None]
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    common = elementwise_dtypes(*values, type_promotion_kind=kind)[1]
    return None if common.is_floating_point else common
