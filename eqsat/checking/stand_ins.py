"""What a tensor variable is drawn as, for a rule that asks for facts: tensors that have some."""

from __future__ import annotations

from eqsat.checking.draft_sources import draw_band
from eqsat.checking.draws import Draws
from eqsat.ir import scalar, sizes
from eqsat.ir.assumptions import Assumption
from eqsat.ir.attributes import Einsum, IndexMap, omit
from eqsat.ir.compute import Contract, cast, element, elementwise, generic
from eqsat.ir.masks import Mask
from eqsat.ir.movement import place
from eqsat.ir.sources import Iota, Parameter, fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType

_FACTS = ["finite", "positive", "nonnegative", (0, 1), (1, 2), (-3, -1), (-2, 2), (0, 0), (4, 9)]
_BLANKS = [0, 0, 0, float("-inf"), float("inf"), -0.0, 1]


def stand_in(name: str, of: TensorType, draws: Draws, *, is_known: bool = False) -> Tensor:
    """With `is_known`, it is seldom a tensor of which nothing is known."""
    shape, dtype, axes = of.shape, of.dtype, range(len(of.shape))
    kinds = ["plain", *["plain", "assumed", "assumed"] * (not is_known)]
    kinds += ["position"] * (1 if dtype.is_float or dtype is DType.i1 else 6)
    kinds += ["symmetric", "masked", "masked", "ones", "product", "repeated"]
    kind, plain = draws.pick("stand-in", kinds), Parameter(name, of)
    match kind:
        case "assumed" if dtype is not DType.i1:
            return Parameter(name, of, Assumption().adding(draws.pick("fact", _FACTS), of))
        case "symmetric" if len(shape) > 1 and shape[-1] == shape[-2]:
            return Parameter(name, of, Assumption(("symmetric",)))
        case "position" if shape and not dtype.is_float and dtype is not DType.i1:
            index = sizes.positions(shape)[draws.pick("axis", axes)] + draws.pick(
                "from", [0, 1, -2]
            )
            return cast(Iota(IndexMap(shape, (index,))), dtype)
        case "masked" | "ones" if len(shape) > 1:
            mask = Mask(shape, draw_band(draws, len(shape)))
            if dtype is DType.i1:
                return mask
            values = _BLANKS if is_known and dtype.is_float else [0]
            blank = scalar.const(draws.pick("blank", values), dtype)
            inside = element(plain) if kind == "masked" else scalar.const(1, dtype)
            return generic(scalar.apply("select", element(mask), inside, blank), shape)
        case "product" if shape and dtype is not DType.i1:
            rows, last = Parameter(name, TensorType((*shape[:-1], 3), dtype)), axes[-1]
            columns = Parameter(f"{name}_by", TensorType((3, shape[-1]), dtype))
            einsum = Einsum([*axes[:-1], -1], [-1, last], axes)
            product = Contract(rows, columns, fill(0, dtype, shape), einsum)
            other = Parameter(f"{name}_plus", of)
            return elementwise("add", product, other) if draws.chance("sum", 0.3) else product
        case "repeated" if shape:
            kept = omit(axes, [draws.pick("axis", axes)])
            source = Parameter(name, TensorType(tuple(shape[k] for k in kept), dtype))
            return place(source, kept, shape)
    return plain
