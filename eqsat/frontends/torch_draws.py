"""Random ops. PyTorch draws before each call, in order, and the program takes the draws.

So they follow `torch.manual_seed`, and are the numbers that eager would have drawn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from eqsat.frontends.torch_graphs import arguments, refusal
from eqsat.frontends.torch_symbols import Resolve

_aten = torch.ops.aten
_FILLS = {"cauchy", "exponential", "geometric", "log_normal", "normal_functional"}
_FILLS |= {"random", "uniform"}
"""With the `_like` ops, these read only the layout of their operand."""


def is_random(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments(node.target, node.args, node.kwargs)
    return all(given.get(name) != 0 for name in ("train", "training", "dropout_p", "dropout"))


def draw(node: Node, resolve: Resolve) -> Any:
    """The random numbers that `node` needs."""

    def stand_in(operand: Node) -> Any:
        like = operand.meta["val"]
        if not torch.is_tensor(like):
            return resolve(like)
        shape, strides = (tuple(map(resolve, ns)) for ns in (like.shape, like.stride()))
        return torch.empty_strided(shape, strides, dtype=like.dtype)

    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), stand_in)
    if node.target in _ON_DATA:
        return _ON_DATA[node.target][0](*args, **kwargs)
    op = node.target
    name = op.overloadpacket.__name__
    tensors = [x for x in (*args, *kwargs.values()) if torch.is_tensor(x)]
    is_fill = name in _FILLS or name.endswith("_like") or op is _aten.bernoulli.p
    if len(tensors) > is_fill:
        raise refusal(f"eqsat cannot compile {op}, whose random draws depend on data")
    return op(*args, **kwargs)


def apply(node: Node, drawn: Any, args: tuple[Any, ...]) -> Any:
    """The value of `node`, from its draws and its operands."""
    return _ON_DATA[node.target][1](drawn, *args) if node.target in _ON_DATA else drawn


def _uniform_for(p: Any, **_: Any) -> Any:
    return torch.rand(p.shape, dtype=torch.promote_types(p.dtype, torch.float32))


_ON_DATA: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {
    _aten.native_dropout.default: (
        lambda x, p, _: torch.dropout(torch.ones_like(x), p, True),
        lambda noise, x, *_: (x * noise, noise != 0),
    ),
    _aten.bernoulli.default: (_uniform_for, lambda uniform, p: (uniform < p).to(p.dtype)),
}
"""For ops that mix draws with data: what to draw, and how to mix."""
