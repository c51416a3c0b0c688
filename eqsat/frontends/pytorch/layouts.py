"""Where eager PyTorch puts a tensor's elements: its strides, and whose memory it shares."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._prims_common import compute_elementwise_output_strides
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

_aten = torch.ops.aten
_UNDECLARED_VIEWS = (_aten.unsafe_split.Tensor, _aten.unsafe_split_with_sizes.default)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target in _UNDECLARED_VIEWS or bool(getattr(node.target, "is_view", False))


def memory_order(like: Any) -> tuple[int, ...]:
    """The axes from the outermost in memory. Unit axes keep their places, so as to move nothing."""
    strides = [n if isinstance(n, int) else n.node.hint or 0 for n in like.stride()]
    long = [k for k, n in enumerate(like.shape) if not statically_known_true(n == 1)]
    ranked = iter(sorted(long, key=lambda axis: -strides[axis]))
    return tuple(next(ranked) if axis in long else axis for axis in range(like.dim()))


def is_packed(like: Any) -> bool:
    """Whether its strides are just those of a new array whose axes are in `memory_order`."""
    step, order = 1, memory_order(like)
    for axis in reversed(order):
        if not statically_known_true(like.stride(axis) == step):
            return False
        step = step * like.shape[axis]
    return not statically_known_true(step == 0) and statically_known_true(
        like.storage_offset() == 0
    )


def laid_out(x: Any, strides: Sequence[int], offset: int) -> Any:
    """A new tensor, moved to these strides. It is no view, as a result of eager's is none."""
    shape = x.shape
    if not x.numel():
        return x.new_empty(0).set_(x.new_empty(offset).untyped_storage(), offset, shape, strides)
    if not offset and all(n == 1 or a == b for n, a, b in zip(shape, x.stride(), strides)):
        return x.as_strided_(shape, strides)
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides))
    return x.new_zeros(offset + span).as_strided_(shape, strides, offset).copy_(x)


def correct_strides(graph: Any) -> None:
    """Tracing spells some elementwise ops in several, and so follows the wrong operand's layout."""
    changed: set[Node] = set()
    with torch._guards.TracingContext.get().fake_mode, enable_python_dispatcher():
        for node in (node for node in graph.nodes if node.op == "call_function"):
            traced = like = node.meta.get("val")
            if not changed.isdisjoint(node.all_input_nodes):
                like = _traced_again(node)
            # In eager, masked_fill writes to a contiguous copy.
            if is_elementwise(node.target) and "masked_fill" not in str(node.target):
                like = _in_operands_order(node, like)
            if like is not traced:
                node.meta["val"] = like
                changed.add(node)


def is_elementwise(op: Any) -> bool:
    is_tagged = torch.Tag.pointwise in getattr(op, "tags", ())
    return (is_tagged and op is not _aten.clone.default) or op is _aten.floor_divide.default


def _traced_again(node: Node) -> Any:
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    if node.target is _aten.view.default:  # It was a reshape, which copies where it must.
        reshaped = args[0].reshape(args[1])
        if not torch._C._is_alias_of(reshaped, args[0]):
            node.target = _aten.view_copy.default
        return reshaped
    return node.target(*args, **kwargs)


def _in_operands_order(node: Node, like: Any) -> Any:
    operands = [x for x in (x.meta["val"] for x in node.all_input_nodes) if torch.is_tensor(x)]
    if len(operands) < 2 or not torch.is_tensor(like) or all(x.is_contiguous() for x in operands):
        return like
    strides = compute_elementwise_output_strides(*(x.expand(like.shape) for x in operands))
    is_same = all(n == 1 or a == b for n, a, b in zip(like.shape, like.stride(), strides))
    return like if is_same else like.new_empty_strided(like.shape, strides)
