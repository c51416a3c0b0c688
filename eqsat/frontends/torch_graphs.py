"""Programs from PyTorch's functional ATen graphs, by way of torch-mlir."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import _disable_current_modes

from eqsat.formats.loading import parse
from eqsat.formats.mlir import passes
from eqsat.ir.program import Program
from eqsat.support.errors import Error, import_extra

_PIPELINE = (
    "builtin.module(func.func(torch-match-quantized-custom-ops),"
    "torchdynamo-export-to-torch-backend-pipeline,"
    "torch-backend-to-linalg-on-tensors-backend-pipeline)"
)


def refusal(cause: str) -> Error:
    return Error(
        f"{cause}. Put the code that uses it in a function under torch.compiler.disable, which "
        "PyTorch runs by itself"
    )


def arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """An ATen op's arguments by name, with the defaults."""
    declared = op._schema.arguments
    defaults = {x.name: x.default_value for x in declared}
    return {**defaults, **{x.name: value for x, value in zip(declared, args)}, **kwargs}


def fingerprint(module: Any) -> Hashable:
    """It is equal for graphs that compute the same."""
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    layouts = [
        (x.dtype, x.shape, x.stride(), x.storage_offset()) if torch.is_tensor(x) else x
        for x in inputs
    ]
    constants = [getattr(module, node.target) for node in module.graph.find_nodes(op="get_attr")]
    with _disable_current_modes():
        values = [
            (x.dtype, x.shape, x.tolist()) if torch.is_tensor(x) else id(x) for x in constants
        ]
    return module.code, str(layouts), str(values), torch.get_default_dtype()


def at_these_sizes(module: Any, args: Sequence[Any]) -> Any:
    """The graph with every size and integer argument fixed. It takes only the tensors."""

    def fixed(*tensors: Any) -> Any:
        given = iter(tensors)
        return module(*(next(given) if torch.is_tensor(x) else x for x in args))

    tensors = [x.detach() for x in args if torch.is_tensor(x)]
    with torch._dynamo.convert_frame.compile_lock:  # Tracing changes PyTorch's global state.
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
        raw = importer.stateless_fx_import(module, output_type="raw")
    except Exception as error:  # torch-mlir has no error type of its own.
        raise refusal(f"torch-mlir cannot import this graph ({error!r})") from error
    tool = Path(str(importer.__file__)).parent / "_mlir_libs" / "torch-mlir-opt"
    try:
        lowered = passes.run(str(tool), raw, _PIPELINE, len(module.graph.nodes))
    except passes.Failed as failure:
        said = failure.args[0][1]
        unknown = re.findall(r'torch\.operator "([^"]+)"', str(raw))
        names = sorted(set(unknown or re.findall(r"'(torch\.aten\.[\w.]+)'", said)))
        if not names:
            ops = {str(node.target) for node in module.graph.nodes if "aten" in str(node.target)}
            names = [f"one of {', '.join(sorted(ops))} ({said.partition(': %')[0][:300]})"]
        raise refusal(f"torch-mlir cannot lower {', '.join(names)}") from None
    return parse(lowered, source="<torch.compile>"), returned
