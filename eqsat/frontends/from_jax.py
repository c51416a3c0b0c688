"""Programs from JAX functions, by way of StableHLO."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.formats.loading import parse
from eqsat.ir.program import Program
from eqsat.support.errors import Error, import_extra


def from_jax(function: Callable[..., Any], /, *example_args: Any) -> Program:
    """The program that `function` is at the shapes and dtypes of `example_args`.

    Its arguments are all their pytree leaves, unused ones too, and its results are the leaves of
    what `function` returns. Where an example has 64 bits, the function is traced with x64 enabled.
    """
    jax = import_extra("jax", "jax")
    name = getattr(function, "__name__", type(function).__name__)
    dtypes = [x.dtype for x in jax.tree.leaves(example_args) if hasattr(x, "dtype")]
    is_wide = any(str(dtype) in ("float64", "int64", "uint64") for dtype in dtypes)
    try:
        with jax.enable_x64(is_wide or jax.config.jax_enable_x64):
            # Exporting embeds captured arrays, where plain lowering may make them arguments.
            exported = jax.export.export(jax.jit(function, keep_unused=True))(*example_args)
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        raise Error(f"JAX cannot trace {name}: {error}") from error
    return parse(exported.mlir_module(), source=f"<StableHLO of {name}>")
