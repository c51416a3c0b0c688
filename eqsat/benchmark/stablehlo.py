"""Takes a PyTorch module to XLA by way of torch-mlir's StableHLO, with no part of eqsat between."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.ir.types import Array


def export(module: Any, inputs: Sequence[Any]) -> bytes:
    """An archive of the module's weights, and of StableHLO that takes the inputs and then those."""
    import torch
    from torch.utils._pytree import tree_leaves
    from torch_mlir import fx
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table

    state = dict(module.named_parameters()) | dict(module.named_buffers())
    weights = [x.detach().contiguous() for x in state.values()]

    class Stateless(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *args: Any) -> Any:
            given = dict(zip(state, args[len(inputs) :]))
            return tree_leaves(torch.func.functional_call(module, given, args[: len(inputs)]))

    table = {
        **get_decomposition_table(),
        torch.ops.aten.var_mean.correction: _var_mean,
        torch.ops.aten.native_group_norm.default: _group_norm,
        torch.ops.aten.upsample_nearest2d.vec: _upsample_nearest,
    }
    lowered = fx.export_and_import(
        Stateless(), *inputs, *weights, output_type="stablehlo", decomposition_table=table
    )
    archive, text = io.BytesIO(), _without_resources(str(lowered))
    np.savez(archive, np.frombuffer(text.encode(), np.uint8), *(x.numpy() for x in weights))
    return archive.getvalue()


def _without_resources(text: str) -> str:
    """XLA reads only constants that are written in place. A blob starts with its alignment."""
    code, _, resources = text.partition("{-#")
    blobs = dict(re.findall(r'(\S+): "0x\w{8}(\w*)"', resources))
    return re.sub(r"dense_resource<(\S+)>", lambda name: f'dense<"0x{blobs[name[1]]}">', code)


def _var_mean(
    x: Any, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Any, Any]:
    """torch-mlir would compute a norm's variance in f64, which PyTorch itself does not pay for."""
    mean = x.mean(dim, keepdim=True)
    count = x.numel() // mean.numel() - (1 if correction is None else correction)
    variance = ((x - mean) * (x - mean)).sum(dim, keepdim=keepdim) / count
    return variance, mean.reshape(variance.shape)


def _group_norm(
    x: Any, scale: Any, bias: Any, batch: int, channels: int, size: int, groups: int, epsilon: float
) -> tuple[Any, Any, Any]:
    """The stock decomposition spreads each group's statistics with gathers."""
    grouped = x.reshape(batch, groups, -1)
    variance, mean = _var_mean(grouped, -1, correction=0, keepdim=True)
    inverse = (variance + epsilon).rsqrt()
    y = ((grouped - mean) * inverse).reshape(batch, channels, size)
    y = y if scale is None else y * scale[:, None]
    y = y if bias is None else y + bias[:, None]
    return y.reshape(x.shape), mean.squeeze(-1), inverse.squeeze(-1)


def _upsample_nearest(x: Any, size: Sequence[int] | None, factors: Sequence[float] | None) -> Any:
    """torch-mlir has no StableHLO for this op. By whole factors it is a broadcast."""
    batch, channels, height, width = x.shape
    down, across = (size[0] / height, size[1] / width) if size else factors or ()
    if down % 1 or across % 1:
        return NotImplemented
    spread = x[:, :, :, None, :, None].expand(-1, -1, -1, int(down), -1, int(across))
    return spread.reshape(batch, channels, height * int(down), width * int(across))


def read(path: Path) -> tuple[str, list[Array]]:
    with np.load(path) as archive:
        text, *weights = archive.values()
    return text.tobytes().decode(), weights


def compile_call(text: str, args: Sequence[Array], constants: Sequence[Array]) -> Callable[[], Any]:
    """A call on resident `args`. The arguments after those are compiled in, as `constants`."""
    import jax
    from jax._src.interpreters.mlir import refine_polymorphic_shapes
    from jax.extend import backend
    from jax.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import func, stablehlo

    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        entry = next(f for f in module.body if "private" not in str(f.sym_visibility))
        ir.SymbolTable.set_symbol_name(entry, "the program")
        entry.attributes["sym_visibility"] = ir.StringAttr.get("private")
        # XLA compiles for one size of each axis, which a new entry point states.
        wanted = entry.type.inputs
        types = [ir.RankedTensorType.get(np.shape(x), t.element_type) for x, t in zip(args, wanted)]
        main = func.FuncOp("main", (types, entry.type.results), ip=ir.InsertionPoint(module.body))
        with ir.InsertionPoint(main.add_entry_block()):
            values = [*main.arguments, *map(mlir.ir_constant, constants)]
            func.ReturnOp(func.CallOp(entry, list(map(stablehlo.convert, wanted, values))).results)
        code = mlir.module_to_bytecode(refine_polymorphic_shapes(module))
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    executable = backend.get_backend().compile_and_load(code, jax.devices()[:1], options)
    resident = [jax.device_put(x) for x in args]
    return lambda: [x.block_until_ready() for x in executable.execute(resident)]
