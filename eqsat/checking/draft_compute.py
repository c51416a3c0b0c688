"""Drafts of generics, reductions and contractions."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.checking.draft_movement import padded
from eqsat.checking.draft_views import read_through
from eqsat.checking.drafter import Drafter
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Axes, Einsum, IndexMap, Padding, pick
from eqsat.ir.compute import Contract, Generic, Reduce, typed_op
from eqsat.ir.movement import Pad, Window
from eqsat.ir.narrow import Dequantized, NarrowContract, widened
from eqsat.ir.products import TIMES, Indexing, SumOfProducts
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType
from eqsat.rewrite.patterns import SingleOp
from eqsat.support.errors import IllTyped


def draft_generic(d: Drafter) -> Tensor:
    bodies, body = d.bodies, d.given.get("body")
    if isinstance(body, SingleOp):
        op = typed_op(body.op, d.dtype)
        types = bodies.operand_types(op, d.dtype)
        body = body.body(types, d.dtype, lambda k: bodies.literal(types[k]))
    body = body or bodies.elementwise(d.dtype, d.given.get("xs"))
    return Generic(body, tuple(d.hole(d.shape, dtype) for dtype in body.inputs))


def draft_reduce(d: Drafter) -> Tensor:
    bodies, given = d.bodies, d.given
    body = given.get("body") or bodies.reduction(d.dtype, given.get("xs"), given.get("inits"))
    axes = given.get("axes")
    if axes is None:
        count = d.pick("reduced", [1, 1, 2])
        axes = tuple(sorted(d.draws.shuffled("axes", range(d.rank + count))[-count:]))
    shape = list(d.shape)
    for axis in axes:
        shape.insert(axis, d.extents.extent(d.draws, may_be_long=bool(body.combiner)))
    inits = tuple(d.hole(d.shape, result.dtype) for result in body.results)
    xs = tuple(d.hole(shape, dtype) for dtype in body.inputs[: -len(inits)])
    result = d.attribute("result", lambda: d.pick("result", range(len(inits))))
    return Reduce(body, axes, xs, inits, result)


def draft_contract(d: Drafter) -> Contract:
    kind = d.pick("contraction", ["matmul", "any", "convolution"])
    out, einsum = list(range(d.rank)), d.given.get("einsum")
    if einsum is None and kind == "convolution" and d.rank >= 3:
        return _convolution(d)
    if einsum is None and kind == "matmul":
        batch = out[:-2] if d.chance("batched", 0.4) else []
        last = [-1, *out[-1:]]
        rhs = [*batch, *(last[::-1] if d.chance("transposed", 0.3) else last)]
        einsum = Einsum([*out[:-1], -1], rhs, out)
    elif einsum is None:
        sides = [d.pick("side", ["l", "r", "lr"]) for _ in out]
        summed = [-1, -2][: d.pick("summed", [1, 1, 2, 0])]
        lhs, rhs = ([k for k in out if side in sides[k]] + summed for side in "lr")
        shuffled = d.draws.shuffled
        einsum = Einsum(shuffled("lhs", lhs), shuffled("rhs", rhs), out)
    if einsum.rank != d.rank:
        raise IllTyped("the rank differs")
    loops = [*d.shape]
    loops += [d.extents.extent(d.draws, may_be_long=True) for _ in einsum.summed]
    lhs_value, rhs_value = (d.hole(pick(loops, x)) for x in (einsum.lhs, einsum.rhs))
    return Contract(lhs_value, rhs_value, d.zero_or_hole(d.shape), einsum)


def draft_narrow_contract(d: Drafter) -> Tensor:
    *factors, init = (wide := draft_contract(d)).operands
    lhs, rhs = (d.hole(x.shape, DType.bf16 if d.dtype.is_float else DType.i8) for x in factors)
    signs = d.attribute("are_unsigned", lambda: tuple(d.chance("unsigned", 0.5) for _ in factors))
    return NarrowContract(lhs, rhs, init, wide.einsum, signs)


def draft_dequantized(d: Drafter) -> Tensor:
    axes = d.attribute("axes", lambda: tuple(k for k in range(d.rank) if d.chance("scaled", 0.2)))
    shape, is_unsigned = pick(d.shape, axes), d.chance("unsigned", 0.5)
    point = fill(d.pick("zero point", [0, 0, 3, 127]), DType.i32, shape)
    byte = widened(d.hole(shape, DType.i8), DType.i32, is_unsigned)
    zero, codes = point if d.chance("literal", 0.6) else byte, d.hole(d.shape, DType.i8)
    return Dequantized(codes, zero, d.hole(shape), axes, is_unsigned)


def draft_sum_of_products(d: Drafter) -> Tensor:
    kind = "if"[d.dtype.is_float]
    plus = d.pick("plus", ["add" + kind] * 3 + ["maximumf", "minimumf"] * d.dtype.is_float)
    summed = [d.extents.extent(d.draws) for _ in range(d.pick("summed", [1, 1, 2, 0]))]
    extents, count = (
        (*d.shape, *summed),
        d.attribute("xs", lambda: d.pick("count", [2, 2, 1, 3, 4])),
    )
    factors: list[tuple[int, Axes]] = []
    for k in range(count):
        chosen = [label for label in range(len(extents)) if d.chance("follows", 0.6)]
        labels = d.draws.shuffled("labels", chosen[-4:])
        factors.append((k, labels + labels[:1] * d.chance("diagonal", 0.08)))
    shapes = [pick(extents, labels) for _, labels in factors]
    if d.chance("twice", 0.25):  # With the result's last labels exchanged, it may be symmetric.
        k, labels = d.pick("again", factors)
        names = {d.rank - 1: d.rank - 2, d.rank - 2: d.rank - 1} if d.rank > 1 else {}
        mirrored = tuple(names.get(label, label) for label in labels)
        factors.append((k, mirrored if pick(extents, mirrored) == shapes[k] else labels))
    is_scaled = d.chance("scaled", 0.3)
    scale = d.pick("scale", [2, -1, 3]) if is_scaled else neutral(TIMES[plus], d.dtype) + 0
    indexing = Indexing(tuple(factors), extents, d.rank)
    return SumOfProducts(tuple(map(d.hole, shapes)), indexing, plus, scalar.const(scale, d.dtype))


def _convolution(d: Drafter) -> Contract:
    """Channels first or last, with each operand's axes in the order of the loops."""
    channels_last = d.chance("channels last", 0.3)
    out = [*range(d.rank - 3), *("hwf" if channels_last else "fhw")]
    depthwise = d.chance("depthwise", 0.1)
    channel = "f" if depthwise else "c"
    summed = [k for k in ("ijc" if channels_last else "cij") if k != "c" or not depthwise]
    taps, step = d.pick("taps", [3, 3, 3, 2, 1, 5]), d.pick("stride", [1, 1, 1, 2])
    extent: dict[object, Size] = dict(zip(out, d.shape))
    extent |= {"c": d.extents.extent(d.draws), "i": taps, "j": taps}
    lhs = [k for k in out + summed if k != "f" or depthwise]
    shape = tuple(extent[k] for k in lhs)
    at: dict[object, Size] = dict(zip(lhs, sizes.positions(shape)))
    dilation = d.pick("dilation", [1] * 7 + [2])
    at |= {p: step * at[p] + dilation * at[tap] for p, tap in ("hi", "wj")}
    image = [channel if k == "f" else k for k in out]
    window = read_through(d, IndexMap(shape, tuple(at[k] for k in image)))
    spatial = [k in ("h", "w") for k in image]
    if isinstance(window, Window):
        window = Window(_padded_upsampling(d, window.x.shape, spatial), window.mapping)
    rhs = [*summed, "f"] if channels_last else ["f", *summed]
    weights, init = d.hole([extent[k] for k in rhs]), d.zero_or_hole(d.shape)
    return Contract(window, weights, init, Einsum(lhs, rhs, out))


def _padded_upsampling(d: Drafter, shape: Shape, spatial: Sequence[bool]) -> Tensor:
    edge = d.pick("edge", [1, 1, 1, 2])
    edges = tuple(edge * is_spatial for is_spatial in spatial)
    if any(d.extents.value(n) < 2 * e for n, e in zip(shape, edges)):
        return d.hole(shape)
    inner, value = padded(d, Padding(edges, edges), shape).operands
    index = (p // 2 if s else p for p, s in zip(sizes.positions(inner.shape), spatial))
    upsampled = read_through(d, IndexMap(inner.shape, tuple(index)))
    return Pad(upsampled, value, Padding(edges, edges))
