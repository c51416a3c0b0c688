"""Traces PyTorch's functional graph again, into one that torch-mlir lowers correctly."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from eqsat.frontends import torch_draws, torch_unsigned
from eqsat.frontends.torch_decompositions import decompositions
from eqsat.frontends.torch_graphs import refusal
from eqsat.frontends.torch_indices import check_indices, require_within

_aten = torch.ops.aten
_RESHAPES = (_aten.view.default, _aten.view_copy.default, _aten._unsafe_view.default)
_ASSERTS = (_aten._assert_async.default, _aten._assert_async.msg)


def keep_eager_behaviour(module: Any) -> None:
    """Edit Dynamo's graph where its ATen ops would lose a check, an alias or a rounding."""
    for node in list(module.graph.nodes):
        if node.target is functional.one_hot:
            given = dict(zip(("input", "num_classes"), node.args)) | node.kwargs
            with module.graph.inserting_before(node):
                bounds = (given["input"], 0, given["num_classes"], "one_hot")
                module.graph.call_function(require_within, bounds)
        elif node.target is functional.dropout:
            given = _arguments(node)
            if not given["training"] or given["p"] == 0:
                node.replace_all_uses_with(given["input"])
                module.graph.erase_node(node)
        elif node.target is functional.interpolate:
            mode, like = _arguments(node)["mode"], node.meta["example_value"]
            if like.dtype is torch.uint8 and not mode.startswith("nearest"):
                raise refusal(f"eqsat cannot round a {mode} interpolate of uint8 as PyTorch does")
    module.recompile()


def _arguments(node: Node) -> dict[str, Any]:
    bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    return bound.arguments


def retrace(
    module: Any, draws: Sequence[Node], results: Mapping[Node, tuple[int, ...]]
) -> tuple[Any, list[str]]:
    """The new graph, and the message for each of its checks.

    It takes the inputs and then the draws. It gives `results`, each with its axes in the given
    order, and then whether each check held.
    """
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]

    def function(*args: Any) -> list[Any]:
        interpreter = _Interpreter(module, dict(zip(draws, args[len(inputs) :])))
        interpreter.run(*args[: len(inputs)])
        values = ((interpreter.env[node], order) for node, order in results.items())
        return [x if order == tuple(sorted(order)) else x.permute(order) for x, order in values]

    with torch._guards.TracingContext.get().fake_mode, enable_python_dispatcher():
        drawn = [torch_draws.draw(node, lambda n: n) for node in draws]
        examples = map(torch_unsigned.as_carrier, [*inputs, *drawn])
        traced = make_fx(function, decompositions())(*examples)
    return traced, _return_checks(traced)


def _return_checks(module: Any) -> list[str]:
    """torch-mlir drops asserts, so their conditions become results."""
    graph, messages = module.graph, []
    output = graph.output_node()
    for node in [node for node in graph.nodes if node.target in _ASSERTS]:
        condition, message = (*node.args, "an assertion failed")[:2]
        output.args = ([*output.args[0], condition],)
        messages.append(message)
        graph.erase_node(node)
    graph.eliminate_dead_code()
    module.recompile()
    return messages


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any, drawn: Mapping[Node, Any]) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self._drawn = drawn

    def run_node(self, node: Node) -> Any:
        if node.op == "get_attr":
            with _disable_current_modes():
                return torch_unsigned.as_carrier(super().run_node(node))
        if node.op != "call_function":
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if node in self._drawn:
            return torch_draws.apply(node, self._drawn[node], args)
        reads_memory = node.target is _aten.as_strided.default
        if reads_memory and args[0].stride() != node.args[0].meta["val"].stride():
            raise refusal("eqsat lays out the operand of as_strided otherwise than PyTorch")

        def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            check_indices(node.target, args, kwargs)
            # A decomposition may give other strides than its op, and so make a view illegal.
            is_reshape = node.target in _RESHAPES
            return (torch.reshape if is_reshape else node.target)(*args, **kwargs)

        if torch_unsigned.is_involved(node):
            return torch_unsigned.call(node, self.env.__getitem__, run)
        return run(args, kwargs)
