"""Programs from PyTorch's functional ATen graphs, by way of torch-mlir."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from eqsat.errors import Error, import_extra
from eqsat.ir.program import Program
from eqsat.loading import parse


def at_these_sizes(module: Any, args: Sequence[Any]) -> Any:
    """The graph with every size and integer argument fixed. It takes only the tensors."""

    def fixed(*tensors: Any) -> Any:
        given = iter(tensors)
        return module(*(next(given) if torch.is_tensor(x) else x for x in args))

    tensors = [x.detach() for x in args if torch.is_tensor(x)]
    return make_fx(fixed, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)


def at_any_size(module: Any) -> Any:
    """The graph with its integer arguments read from shapes, or None where one is no tensor's size.

    It takes only the tensors.
    """
    graph = torch.fx.Graph()
    old = module.graph.find_nodes(op="placeholder")
    new = {node: graph.node_copy(node) for node in old if torch.is_tensor(node.meta.get("val"))}
    axes = {
        str(size): (tensor, axis)
        for tensor in reversed(new.values())
        for axis, size in enumerate(tensor.meta["val"].shape)
    }
    for node in old:
        if node.users and node not in new:
            if str(node.meta.get("val")) not in axes:
                return None
            new[node] = graph.call_function(
                torch.ops.aten.sym_size.int, axes[str(node.meta["val"])]
            )
            new[node].meta["val"] = node.meta["val"]
    for node in module.graph.nodes:
        if node.op != "placeholder":
            new[node] = graph.node_copy(node, new.__getitem__)
    return torch.fx.GraphModule(module, graph)


def read_graph(module: Any) -> tuple[Program, list[Any]]:
    """The program, and for each of the graph's outputs either its constant value or its node."""
    importer = import_extra("torch_mlir.fx", "torch")
    for node in module.graph.find_nodes(
        op="call_function", target=torch.ops.aten.true_divide.Tensor
    ):
        node.target = torch.ops.aten.div.Tensor  # PyTorch adds this alias after decomposing.
    output = module.graph.output_node()
    returned = list(output.args[0])
    output.args = (tuple(x for x in returned if isinstance(x, torch.fx.Node)),)
    try:
        lowered = importer.stateless_fx_import(module, output_type="linalg-on-tensors")
    except Exception as error:  # torch-mlir has no error type of its own.
        raw = str(importer.stateless_fx_import(module, output_type="raw"))
        unknown = sorted(set(re.findall(r'torch\.operator "([^"]+)"', raw)))
        raise Error(
            f"torch-mlir cannot lower {', '.join(unknown) or 'this graph'}. Put the code that "
            "uses it in a function under torch.compiler.disable, which PyTorch runs by itself"
        ) from error
    return parse(str(lowered), source="<torch.compile>"), returned
