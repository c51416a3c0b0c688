"""JAX source: a pure function, with XLA's own convolutions and math functions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from eqsat.backends.source.text import tuple_of
from eqsat.backends.source.writer import Writer
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import omit
from eqsat.ir.closed import Closed
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.convolutions import Convolution, find_convolution, find_pool
from eqsat.ir.host import HostOp
from eqsat.ir.movement import Broadcast, Gather, Pad
from eqsat.ir.scalar import Scalar
from eqsat.ir.scans import Scan, plain_op
from eqsat.ir.scatter import Scatter
from eqsat.ir.sources import Fill, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

_SHORT_SUM = 1 << 15
_OWN_OPS = {
    **{name: f"jax.lax.{name}({{0}})" for name in ("erf", "erfc", "rsqrt", "round")},
    "maximumf": "jnp.maximum({0}, {1})",
    "minimumf": "jnp.minimum({0}, {1})",
    "powf": "jnp.power({0}, {1})",
    "fma": "{0} * {1} + {2}",
    "exp2": "power_of_two({0})",
    "ctlz": "jax.lax.clz({0})",
}
_OWN_ROUTINES = ("sorted_positions", "ranked_positions", "ranked_values")
_METHODS = {"addf": "add", "addi": "add", "mulf": "multiply", "muli": "multiply"}
_METHODS |= {"maxsi": "max", "maximumf": "max", "minsi": "min", "minimumf": "min"}


class JaxWriter(Writer):
    xp = "jnp"
    runtime = "jax_runtime"
    imports = ("import jax", "import jax.numpy as jnp", "from jax.experimental import checkify")

    @staticmethod
    def adapted(source: str) -> str:
        return re.sub(r"\bnp\.(\w+)\(", r"jnp.\1(", source)

    @cached_property
    def needs_64_bits(self) -> bool:
        if self.symbols or any(isinstance(x, Closed | Scatter | HostOp) for x in self.order):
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
        op = plain_op(x.body)
        method = _METHODS.get(op) if x.dtype is not DType.i1 else None
        if isinstance(x, Scan) and (op == "mulf" or (op == "addf" and x.dtype.bits < 32)):
            method = None  # In another order these would overflow or round far otherwise.
        return repr(method) if method else self.define(x.body)

    def reads(self, x: Tensor) -> Sequence[Tensor]:
        if isinstance(x, Contract) and x.dtype.is_float and (found := find_convolution(x)):
            return found.image, found.kernel, x.init
        if isinstance(x, Reduce) and x.dtype.is_float and (found := find_pool(x)):
            return found.image, x.inits[0]
        if isinstance(x, Gather) and (rows := _whole_rows(x)):
            return x.table, rows[1]
        return x.operands

    def template(self, step: Scalar) -> str:
        own = _OWN_OPS.get(step.op)
        return own or re.sub(r"wide\((\{\d\})\)", r"\1", self.adapted(super().template(step)))

    def pad(self, x: Pad, source: str, value: str) -> str:
        edges = (
            self.sizes.shape((low, high, 0)) for low, high in zip(x.padding.low, x.padding.high)
        )
        return f"jax.lax.pad({source}, {value}, {tuple_of(edges)})"

    def lookup(self, x: Gather, args: Sequence[str]) -> str:
        rows = _whole_rows(x)
        return f"take_along({', '.join(args)}, {rows[0]})" if rows else super().lookup(x, args)

    def reduction(self, x: Reduce, args: list[str]) -> str:
        if not x.dtype.is_float or (found := find_pool(x)) is None:
            return super().reduction(x, args)
        how, taps = x.body.results[0].op, found.kernel.shape[2:]
        total = f"pooled({how!r}, {args[0]}, {taps}, {found.strides}, {found.dilations})"
        combine = "jnp.add" if how == "addf" else "jnp.maximum"
        return f"{combine}({args[1]}, {self._in_order(total, found, x)})"

    def _in_order(self, total: str, found: Convolution, x: Tensor) -> str:
        dims, shape = self.sizes.shape(found.dims), self.sizes.shape(x.shape)
        return f"{total}.reshape({dims}).transpose({found.order}).reshape({shape})"

    def contraction(self, x: Contract, args: Sequence[str]) -> str:
        lhs, rhs, init = args
        found = find_convolution(x) if x.dtype.is_float else None
        is_short = sizes.at_most(sizes.product(x.extents[x.rank :]), _SHORT_SUM)
        if found is None and x.dtype is DType.f32 and not is_short:
            product = f"long_product({repr(x.einsum)!r}, {lhs}, {rhs}, {_SHORT_SUM})"
        elif found is None:
            product = f'jnp.einsum({repr(x.einsum)!r}, {lhs}, {rhs}, precision="highest")'
        else:
            total = f"convolve({lhs}, {rhs}, {found.strides}, {found.dilations})"
            product = self._in_order(total, found, x)
        starts_at_zero = isinstance(x.init, Fill) and not x.init.value.detail
        return product if starts_at_zero else f"{init} + {product}"


def _whole_rows(x: Gather) -> tuple[int, Tensor] | None:
    """The one axis that is looked up, and its index, if the other axes are taken whole."""
    extra, at = x.rank - x.table.rank, sizes.positions(x.shape)
    for axis, index in enumerate(x.indices):
        own = range(axis, axis + extra + 1)
        others = list(zip(omit(x.indices, [axis]), omit(range(x.rank), own)))
        is_whole = extra >= -1 and omit(x.shape, own) == omit(x.table.shape, [axis])
        is_whole = is_whole and all(y is size_tensor(at[k], x.shape) for y, k in others)
        if is_whole and isinstance(index, Broadcast) and {*index.spread.source_axes} <= {*own}:
            return axis, Broadcast(index.x, index.spread.without([k for _, k in others]))
    return None
