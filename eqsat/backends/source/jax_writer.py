"""JAX source: a pure function, with XLA's own convolutions and math functions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from eqsat.ir.convolutions import find_convolution
from eqsat.backends.source.text import tuple_of
from eqsat.backends.source.writer import Writer
from eqsat.ir import scalar, sizes
from eqsat.ir.closed import Closed
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.host import HostOp
from eqsat.ir.movement import Pad
from eqsat.ir.scalar import Scalar
from eqsat.ir.scans import Scan, ufunc_of
from eqsat.ir.scatter import Scatter
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

_SHORT_SUM = 1 << 15
_OWN_OPS = {
    **{name: f"jax.lax.{name}({{0}})" for name in ("erf", "erfc", "rsqrt", "round")},
    "maximumf": "jnp.maximum({0}, {1})",
    "minimumf": "jnp.minimum({0}, {1})",
    "powf": "jnp.power({0}, {1})",
    "fma": "{0} * {1} + {2}",
    "exp2": "jnp.power(2, {0})",  # jnp.exp2 rounds its argument times ln 2.
    "ctlz": "jax.lax.clz({0})",
}
_OWN_ROUTINES = ("sorted_positions", "ranked_positions", "ranked_values")
_SCATTER_METHODS = {"add": "add", "multiply": "multiply", "maximum": "max", "minimum": "min"}


class JaxWriter(Writer):
    xp = "jnp"
    runtime = "jax_runtime"
    imports = ("import jax", "import jax.numpy as jnp", "from jax.experimental import checkify")

    @staticmethod
    def adapted(source: str) -> str:
        return re.sub(r"\bnp\.(\w+)\(", r"jnp.\1(", source)

    @cached_property
    def needs_64_bits(self) -> bool:
        if any(isinstance(x, Closed | Scatter | HostOp) for x in self.order):
            return True  # They count and index in 64 bits.
        bodies = [x.body for x in self.order if isinstance(x, Generic | Reduce | Scan)]
        values = scalar.walk(result for body in bodies for result in body.results)
        types = {x.dtype for x in (*self.order, *self.computation.parameters)}
        return any(dtype.bits == 64 for dtype in types | {value.dtype for value in values})

    def call(self, sizes: Sequence[str], arrays: Sequence[str]) -> str:
        run = f"functools.partial(run, {', '.join(sizes)})" if sizes else "run"
        if not self.sizes.are_staged:
            return f"op_by_op({run})({', '.join(arrays)})"
        return f"{'with_64_bits' if self.needs_64_bits else 'jax.jit'}({run})({', '.join(arrays)})"

    def routine(self, x: HostOp) -> str | None:
        name = super().routine(x)
        return name if name in _OWN_ROUTINES else None

    def step(self, x: Scatter | Scan) -> str:
        ufunc = ufunc_of(x.body) if isinstance(x, Scatter) and x.dtype is not DType.i1 else None
        method = ufunc and _SCATTER_METHODS.get(ufunc.__name__)
        return repr(method) if method else self.define(x.body)

    def reads(self, x: Tensor) -> Sequence[Tensor]:
        if isinstance(x, Contract) and x.dtype.is_float and (found := find_convolution(x)):
            return found.image, found.kernel, x.init
        return x.operands

    def template(self, step: Scalar) -> str:
        own = _OWN_OPS.get(step.op)
        return own or re.sub(r"wide\((\{\d\})\)", r"\1", self.adapted(super().template(step)))

    def pad(self, x: Pad, source: str, value: str) -> str:
        edges = (
            self.sizes.shape((low, high, 0)) for low, high in zip(x.padding.low, x.padding.high)
        )
        return f"jax.lax.pad({source}, {value}, {tuple_of(edges)})"

    def contraction(self, x: Contract, args: Sequence[str]) -> str:
        lhs, rhs, init = args
        found = find_convolution(x) if x.dtype.is_float else None
        is_short = sizes.at_most(sizes.product(x.extents[x.rank :]), _SHORT_SUM)
        if found is None and x.dtype is DType.f32 and not is_short:
            product = f"long_product({repr(x.einsum)!r}, {lhs}, {rhs}, {_SHORT_SUM})"
        elif found is None:
            product = f'jnp.einsum({repr(x.einsum)!r}, {lhs}, {rhs}, precision="highest")'
        else:
            product = (
                f"convolve({lhs}, {rhs}, {found.strides}, {found.dilations})"
                f".reshape({self.sizes.shape(found.dims)}).transpose({found.order})"
                f".reshape({self.sizes.shape(x.shape)})"
            )
        return f"{init} + {product}"
