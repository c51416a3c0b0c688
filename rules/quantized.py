"""Move scales and zero points out of contractions, so that those are done in integers.

Bytes that are widened, shifted and scaled become one `Dequantized`, which rises through views and
pads. A contraction of two of them is then a contraction of the bytes.
"""

from collections.abc import Mapping
from functools import reduce as fold

from eqsat.dsl import *

from .variables import padding, value

coded = var("coded", Dequantized)
_WIDENINGS = {"extsi": False, "extui": True, "sitofp": False, "uitofp": True}
"""Whether each reads its bytes as unsigned."""
_EXACT_IN_F32 = 1 << 24


def is_whole(it: Tensor) -> bool:
    return not it.dtype.is_float


def is_exactly(x: Tensor, number: float) -> bool:
    return value_range(x)[:3] == (number, number, False)


def combined(op: str, *parts: Factor) -> Factor:
    """An elementwise op over just the labels that its operands follow."""
    extents = {label: n for part in parts for label, n in zip(part.labels, part.tensor.shape)}
    labels = tuple(sorted(extents))
    shape = tuple(extents[label] for label in labels)
    operands = (place(p.tensor, tuple(map(labels.index, p.labels)), shape) for p in parts)
    return Factor(elementwise(op, *operands), labels)


def of_bytes(codes: Tensor, is_unsigned: bool, dtype: DType) -> Dequantized:
    """Dot products take unsigned data and signed weights. Flipping the top bit gives either."""
    flips = is_unsigned == is_constant(codes)
    zero = fill(flips * (-128 if is_unsigned else 128), DType.i32)
    codes = elementwise("xori", codes, -128) if flips else codes
    return Dequantized(codes, zero, fill(1, dtype), (), is_unsigned != flips)


def with_step(op: str, d: Dequantized, other: Factor) -> Dequantized:
    """`d op other`, where that is a new scale or a new zero point."""
    zero, scale = Factor(d.zero, d.axes), Factor(d.scale, d.axes)
    if op in ("mulf", "muli", "divf"):
        scale = combined(op, scale, other)
    else:
        require(op in ("addi", "subi", "addf", "subf"), "it is no scale and no shift")
        require(is_exactly(d.scale, 1), "the shift comes after a scale")
        if d.dtype.is_float:
            shift = value_range(other.tensor)
            is_small = max(-shift.low, shift.high) < _EXACT_IN_F32 and is_small_in_f32(d)
            is_number = is_small and is_exactly(other.tensor, int(shift.low))
            require(is_number, "the shift may not be a whole number")
            other = Factor(fill(shift.low, DType.i32), ())
        zero = combined("addi" if op.startswith("sub") else "subi", zero, other)
    axes = tuple(sorted({*zero.labels, *scale.labels}))
    shape = pick(d.shape, axes)
    zeros, scales = (place(x, tuple(map(axes.index, own)), shape) for x, own in (zero, scale))
    return Dequantized(d.codes, zeros, scales, axes, d.is_unsigned)


def reach(d: Dequantized) -> float:
    """The greatest size of a code less its zero point."""
    low, zero = 0 if d.is_unsigned else -128, value_range(d.zero)
    return max(low + 255 - zero.low, zero.high - low)


def is_small_in_f32(d: Dequantized) -> bool:
    return reach(d) < _EXACT_IN_F32


def decoded(s: Scalar, operands: Mapping[Scalar, Tensor]) -> Dequantized | Factor:
    """A part of a body: either coded bytes, or a value that follows few axes."""
    if s.op == "const":
        return Factor(Fill(s, ()), ())
    if (own := operands.get(s)) is not None:
        if isinstance(own, Broadcast):
            return Factor(own.x, own.spread.source_axes)
        require(isinstance(own, Dequantized), "an operand is neither coded nor broadcast")
        assert isinstance(own, Dequantized)
        return own
    source = operands.get(s.args[0])
    if s.op in _WIDENINGS and source and source.dtype is DType.i8 and s.args[0].detail == 0:
        require(s.dtype in (DType.i32, DType.f32), "it widens to neither i32 nor f32")
        return of_bytes(source, _WIDENINGS[s.op], s.dtype)
    require(len(s.args) <= 2 and s.op != "assert", "it is no scale and no shift")
    parts = [decoded(a, operands) for a in s.args]
    match parts[::-1] if s.op[:3] in ("add", "mul") and isinstance(parts[0], Factor) else parts:
        case [Dequantized() as d]:
            is_plain = s.op == "sitofp" and s.dtype is DType.f32 and is_exactly(d.scale, 1)
            require(is_plain, "it is no conversion to f32")
            return Dequantized(
                d.codes, d.zero, fill(1, s.dtype, d.zero.shape), d.axes, d.is_unsigned
            )
        case [Dequantized() as d, Factor() as other]:
            return with_step(s.op, d, other)
        case [Factor() as one] if s.op in _WIDENINGS:
            return Factor(elementwise(s.op, one.tensor, to=s.dtype), one.labels)
    require(False, "it is no scale and no shift")
    raise AssertionError


def is_short(op: Generic) -> bool:
    return op.dtype in (DType.i32, DType.f32) and 0 < len(op.body.steps) <= 6


def widens_bytes(op: Generic) -> bool:
    return is_short(op) and op.xs[0].dtype is DType.i8


repeated = any_of(Broadcast)


@rule(
    any_of(
        *(where(Generic(ANY, (ANY, *[repeated] * n)), widens_bytes) for n in range(3)),
        *(
            where(Generic(ANY, xs), is_short)
            for xs in [(coded,), (coded, repeated), (repeated, coded)]
        ),
    ),
    numerics="fast",
    strict_if=is_whole,
    facts=[is_constant, value_range],
    budget=2,
)
def as_dequantized(it: Generic) -> Tensor:
    """Bytes that are widened, shifted by a zero point and scaled are one step."""
    operands = {scalar.arg(k, x.dtype): x for k, x in enumerate(it.xs)}
    found = decoded(it.body.results[0], operands)
    require(isinstance(found, Dequantized), "it does not depend on the bytes")
    assert isinstance(found, Dequantized)
    return found


@rule(any_of(*(view(coded, ANY) for view in (Reshape, Transpose, Slice, Window))), budget=2)
def dequantize_late(it: View, coded: Dequantized) -> Tensor:
    """Move or pad the bytes, and dequantize afterwards."""
    at = sizes.positions(it.shape)
    read = sizes.linearize(pick(it.source_index(at), coded.axes), coded.zero.shape)
    axes = tuple(k for k, p in enumerate(at) if sizes.loops(p) & sizes.loops(read))
    shape = pick(it.shape, axes)
    is_kept = read == sizes.linearize(pick(at, axes), shape)
    require(is_kept and sizes.product(shape) == coded.zero.type.size, "it reorders the scales")
    zero, scale = Reshape(coded.zero, shape), Reshape(coded.scale, shape)
    return Dequantized(it.with_operands([coded.codes]), zero, scale, axes, coded.is_unsigned)


@rule(Pad(coded, value, padding), numerics="fast", strict_if=is_whole, facts=[value_range])
def pad_with_zero_point(coded: Dequantized, value: Tensor, padding: Padding) -> Tensor:
    """A border of zeros is a border of the zero point's code."""
    require(is_exactly(value, 0), "the border is not zero")
    require(not coded.axes, "there are several zero points")
    require(reach(coded) <= 255, "the zero point may be no code")
    codes = Pad(coded.codes, cast(coded.zero, DType.i8), padding)
    return Dequantized(codes, coded.zero, coded.scale, (), coded.is_unsigned)


def total(d: Dequantized, labels: Axes, rank: int) -> Factor:
    """The sum of its codes over the labels that a contraction sums."""
    axes = tuple(axis for axis, label in enumerate(labels) if label >= rank)
    running = scalar.node("accumulator", (), DType.i32)
    step = running + scalar.convert(element(d.codes), DType.i32, unsigned=d.is_unsigned)
    start = fill(0, DType.i32, omit(d.shape, axes))
    return Factor(reduction([step], [running], [start], d.shape, axes), omit(labels, axes))


@rule(
    Contract(var("a", Dequantized), var("b", Dequantized), ANY, ANY),
    numerics="fast",
    strict_if=is_whole,
    facts=[value_range],
)
def contraction_in_integers(it: Contract, a: Dequantized, b: Dequantized) -> Tensor:
    """Multiply the bytes. Each zero point takes off a sum of the other's, and the scales follow."""
    e, depth = it.einsum, sizes.product(it.fold_shape)
    own = pick(e.lhs, a.axes), pick(e.rhs, b.axes)
    require(e.summed and not set(e.summed) & {*own[0], *own[1]}, "a scale varies along the sum")
    require(isinstance(depth, int), "the length of the sum is dynamic")
    assert isinstance(depth, int)
    require(is_whole(it) or depth * reach(a) * reach(b) < 1 << 31, "the sum could overflow an i32")
    zero_a, zero_b = Factor(a.zero, own[0]), Factor(b.zero, own[1])
    terms = [Factor(fill(0, DType.i32), ())]
    if not is_exactly(a.zero, 0):
        sums = total(b, e.rhs, it.rank)
        if not is_exactly(b.zero, 0):
            sums = combined("sub", sums, Factor(b.zero * depth, own[1]))
        terms.append(combined("mul", sums, zero_a))
    if not is_exactly(b.zero, 0):
        terms.append(combined("mul", total(a, e.lhs, it.rank), zero_b))
    start = fold(lambda so_far, term: combined("sub", so_far, term), terms)
    signs = a.is_unsigned, b.is_unsigned
    sums_ = NarrowContract(a.codes, b.codes, place(*start, it.shape), e, signs)
    scale = combined("mul", Factor(a.scale, own[0]), Factor(b.scale, own[1]))
    result = cast(sums_, it.dtype) * place(*scale, it.shape)
    return result if is_exactly(it.init, 0) else result + it.init
