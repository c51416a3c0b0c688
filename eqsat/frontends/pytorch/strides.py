"""Corrects the strides that PyTorch's tracing predicts, where they are not eager's.

Tracing spells many ops in others, and so may follow the wrong operand's layout. So where an operand
is not laid out plainly, eager is asked: the op runs once on blank tensors.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch.fx import Node
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes

from eqsat.frontends.pytorch.decompositions import has_decomposition
from eqsat.frontends.pytorch.draws import is_random
from eqsat.frontends.pytorch.layouts import hint, is_packed, is_view, memory_order
from eqsat.frontends.pytorch.ops import reader_of
from eqsat.frontends.pytorch.tensors import foreign

_aten = torch.ops.aten
_ALWAYS_CONTIGUOUS = (_aten.mm.default, _aten.addmm.default, _aten.bmm.default)


def correct_strides(graph: Any) -> None:
    changed: set[Node] = set()
    with torch._guards.TracingContext.get().fake_mode, enable_python_dispatcher():
        for node in (node for node in graph.nodes if node.op == "call_function"):
            traced = like = node.meta.get("val")
            if not any(map(torch.is_tensor, _pytree.tree_leaves(like))):
                continue
            is_known = reader_of(node.target) or has_decomposition(node.target)
            is_piece = node.target is operator.getitem
            if (is_known or is_piece or is_view(node)) and changed & {*node.all_input_nodes}:
                like = _traced_again(node)
            if is_known and _is_in_doubt(node):
                like = _as_in_eager(node, like)
            if like is not traced:
                node.meta["val"] = like
                changed.add(node)


def _traced_again(node: Node) -> Any:
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    if node.target is _aten.view.default:  # It was a reshape, which copies where it must.
        reshaped = args[0].reshape(args[1])
        if not torch._C._is_alias_of(reshaped, args[0]):
            node.target = _aten.view_copy.default
        return reshaped
    return node.target(*args, **kwargs)


def _is_in_doubt(node: Node) -> bool:
    op = node.target
    if is_view(node) or is_random(node) or op._schema.is_mutable or op in _ALWAYS_CONTIGUOUS:
        return False
    operands = [x for x in (x.meta.get("val") for x in node.all_input_nodes) if torch.is_tensor(x)]
    return not any(map(foreign, operands)) and not all(
        x.dim() < 2 or (is_packed(x) and memory_order(x) == tuple(range(x.dim()))) for x in operands
    )


def _as_in_eager(node: Node, like: Any) -> Any:
    filler = torch.Tag.pointwise in node.target.tags  # 1 is a safe divisor, and 0 a safe index.

    def blank(operand: Node) -> Any:
        x = operand.meta["val"]
        if not torch.is_tensor(x):
            return hint(x)
        shape, strides = (list(map(hint, ns)) for ns in (x.shape, x.stride()))
        span = 1 + sum(max(n - 1, 0) * stride for n, stride in zip(shape, strides))
        return torch.full([span], filler, dtype=x.dtype).as_strided(shape, strides)

    try:
        with _disable_current_modes(), no_python_dispatcher():
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), blank)
            real = node.target(*args, **kwargs)
    except (RuntimeError, TypeError, IndexError):  # A size depends on data, or blanks will not do.
        return like
    if torch.is_tensor(like):
        return _restrided(like, real)
    found = tuple(map(_restrided, like, real))
    return like if all(map(operator.is_, found, like)) else found


def _restrided(like: Any, real: Any) -> Any:
    if not torch.is_tensor(like) or real is None or list(map(hint, like.shape)) != [*real.shape]:
        return like
    if tuple(map(hint, like.stride())) == real.stride():
        return like
    if all(isinstance(n, int) for n in like.shape):
        return like.new_empty_strided(real.shape, real.stride())
    return torch.empty_permuted(like.shape, memory_order(real), dtype=like.dtype)
