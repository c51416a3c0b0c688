"""numpy source: views for movement, and BLAS for contractions."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.backends.source.text import tuple_of
from eqsat.backends.source.writer import Writer
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, IndexMap, Span
from eqsat.ir.compute import Contract, Generic
from eqsat.ir.movement import Concat, Insert, Pad
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import numpy_name
from eqsat.ir.scans import Scan, ufunc_of
from eqsat.ir.scatter import Scatter
from eqsat.ir.sources import Fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

_IN_F32 = {name: f"np.{name}({{0}})" for name in ("exp", "tanh", "sin", "cos")}
_IN_F32 |= {"erf": "erf_by_table({0})", "rsqrt": "1 / np.sqrt({0})"}
"""These are within 4 ulp without a detour through f64."""
_SHORT_SUM = 1 << 14
"""`add_product` widens a sum of more terms."""
_OPERATORS = {"ac,cb->ab": "{0} @ {1}", "ac,bc->ab": "{0} @ {1}.T", "abd,adc->abc": "{0} @ {1}"}


class NumpyWriter(Writer):
    xp = "np"
    runtime = "numpy_runtime"
    decorator = '@np.errstate(all="ignore")\n'

    def template(self, step: Scalar) -> str:
        in_f32 = step.dtype is DType.f32 and step.op in _IN_F32
        return _IN_F32[step.op] if in_f32 else super().template(step)

    def step(self, x: Scatter | Scan) -> str:
        if isinstance(x, Scatter) and x.overwrites:
            return "None"
        return f"np.{ufunc.__name__}" if (ufunc := ufunc_of(x.body)) else self.define(x.body)

    def result(self, x: Tensor, name: str) -> str:
        is_fresh = isinstance(x, Pad | Insert | Concat | Contract) or (
            isinstance(x, Generic) and x.body.results[0].op in ("addf", "subf", "mulf", "divf")
        )
        is_own = is_fresh and name not in self.constants and self.computation.results.count(x) == 1
        if is_own:
            return f'np.require({name}, None, ["C", "W", "E"])'
        return f'np.array({name}, order="C")'

    def window(self, mapping: IndexMap, source: str) -> str:
        if not all(map(sizes.is_affine, mapping.index)):
            return super().window(mapping, source)
        loops = [sizes.loop(f"d{k}", n) for k, n in enumerate(mapping.shape)]
        steps = (self.sizes.shape(sizes.stride(i, d) or 0 for d in loops) for i in mapping.index)
        starts = map(self.sizes.size, mapping.at((0,) * len(mapping.shape)))
        indices = map(tuple_of, zip(starts, steps))
        return f"strided({', '.join([source, self.sizes.shape(mapping.shape), *indices])})"

    def pad(self, x: Pad, source: str, value: str) -> str:
        where = self.sizes.slices(Box(map(Span, x.padding.low, x.x.shape)), x.shape)
        border = f"np.broadcast_to({value}, {self.sizes.shape(x.shape)})"
        return f"inserted({border}, np.s_[{where}], {source})"

    def contraction(self, x: Contract, args: Sequence[str]) -> str:
        spec = repr(x.einsum)
        if x.dtype.is_float and x.dtype.bits == 16:
            wide = ", ".join(f"{a}.astype(np.float32)" for a in args)
            return f"add_product({spec!r}, {wide}).astype({numpy_name(x.dtype)})"
        is_short = sizes.at_most(sizes.product(x.extents[x.rank :]), _SHORT_SUM)
        from_zero = isinstance(x.init, Fill) and not x.init.value.detail
        if x.dtype.is_float and not (from_zero and is_short):
            return f"add_product({spec!r}, {', '.join(args)})"
        product = _OPERATORS.get(spec, f"matrix_product({spec!r}, {{0}}, {{1}})")
        return f"{args[2]} + {product.format(*args)}"
