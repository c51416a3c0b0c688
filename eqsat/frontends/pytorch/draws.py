"""Random ops. PyTorch draws, in eager's order, and programs take the draws.

So they follow `torch.manual_seed`, and are the numbers that eager would have drawn. A draw that
needs only the layout of its operand is cut loose from it, so that it does not split the program.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node

from eqsat.frontends.pytorch.tensors import foreign

_aten = torch.ops.aten
_FILLS = {"cauchy", "exponential", "geometric", "log_normal", "normal_functional"}
_FILLS |= {"random", "uniform"}
"""With the `_like` ops, these read only the layout of their operand."""


def is_random(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    declared = node.target._schema.arguments
    given = {x.name: x.default_value for x in declared}
    given |= {x.name: value for x, value in zip(declared, node.args)} | node.kwargs
    return all(given.get(name) != 0 for name in ("train", "training", "dropout_p", "dropout"))


def blank(shape: Any, strides: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype)


def _noise(x: Any, p: float) -> Any:
    """What eager's dropout multiplies by."""
    return x.zero_() if p == 1 else x.bernoulli_(1 - p).div_(1 - p)


def separate_draws(graph: Any) -> set[Node]:
    """Gives the nodes that draw, or make a blank tensor to draw into."""
    drawn: set[Node] = set()

    def call(op: Any, like: Any, *args: Any) -> Node:
        made = graph.call_function(op, args)
        made.meta["val"] = like
        return made

    def size(n: Any) -> Any:
        return n if isinstance(n, int) else call(_aten.sym_size.int, n)

    for node in list(filter(is_random, graph.nodes)):
        drawn.add(node)
        op, x = node.target, (*node.args, node)[0]
        name = op.overloadpacket.__name__
        is_dropout = op is _aten.native_dropout.default
        is_fill = name in _FILLS or name.endswith("_like") or op is _aten.bernoulli.p
        if not (is_fill or is_dropout) or foreign(like := x.meta["val"]):
            continue
        with graph.inserting_before(node):
            like = node.meta["val"][0] if is_dropout else like
            layout = list(map(size, like.shape)), list(map(size, like.stride())), like.dtype
            drawn.add(empty := call(blank, like, *layout))
            if not is_dropout:
                node.update_arg(0, empty)
                continue
            drawn.add(noise := call(_noise, like, empty, node.args[1]))
            results = (
                call(_aten.mul.Tensor, like, x, noise),
                call(_aten.ne.Scalar, node.meta["val"][1], noise, 0),
            )
        for item in list(node.users):
            item.replace_all_uses_with(results[item.args[1]])
            graph.erase_node(item)
        graph.erase_node(node)
    return drawn
