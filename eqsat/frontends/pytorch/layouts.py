"""Where eager PyTorch puts a tensor's elements: its strides, and whose memory it shares."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from eqsat.frontends.pytorch.symbols import SYMBOLIC

_aten = torch.ops.aten
_UNDECLARED_VIEWS = (_aten.unsafe_split.Tensor, _aten.unsafe_split_with_sizes.default)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target in _UNDECLARED_VIEWS or bool(getattr(node.target, "is_view", False))


def hint(n: Any) -> Any:
    """Its value in the call that is traced, or None if that depends on data."""
    return n.node.hint if isinstance(n, SYMBOLIC) else n


def memory_order(like: Any) -> tuple[int, ...]:
    """The axes from the outermost in memory. Unit axes keep their places, so as to move nothing."""
    strides = [hint(n) or 0 for n in like.stride()]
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
