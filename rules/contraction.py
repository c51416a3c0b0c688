"""The algebra of contractions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eqsat.dsl import *

from .simplify import LARGEST_FOLD, by_literal
from .variables import a, b, order, spread, x

_THIN = 4
"""An operand is thin where the other has this many times its elements."""
_CLEAR_GAIN = 0.5


class Factor(NamedTuple):
    """An operand of a contraction, with the loop that each of its axes follows."""

    tensor: Tensor
    loops: Axes

    def with_tensor(self, tensor: Tensor) -> "Factor":
        return Factor(tensor, self.loops)


def factors(op: Contract) -> list[Factor]:
    return [Factor(op.lhs, op.einsum.lhs), Factor(op.rhs, op.einsum.rhs)]


def contract(pair: Sequence[Factor], out: Sequence[int], init: Tensor) -> Tensor:
    left, right = pair
    return Contract(left.tensor, right.tensor, init, Einsum(left.loops, right.loops, out))


def either_factor(pattern: Tensor, init: Tensor = ANY) -> Tensor:
    """A contraction with `pattern` on either side. What it matched is bound to `factor`."""
    factor = named("factor", pattern)
    return any_of(Contract(factor, ANY, init, ANY), Contract(ANY, factor, init, ANY))


def side_of(op: Contract, factor: Tensor) -> int:
    return int(op.lhs is not factor)


def elements(x: Tensor) -> int:
    return sizes.estimate(x.type.size)


@rule(either_factor(Transpose(x, order)))
def contraction_of_transpose(it: Contract, factor: Tensor, x: Tensor, order: Axes) -> Tensor:
    """A contraction reads an operand in any order, so it needs no transpose before it."""
    pair, side = factors(it), side_of(it, factor)
    pair[side] = Factor(x, pick(pair[side].loops, inverse(order)))
    return contract(pair, it.einsum.out, it.init)


@rule(Transpose(var("op", Contract), order))
def transpose_of_contraction(op: Contract, order: Axes) -> Tensor:
    """A contraction writes its result in any order, so it needs no transpose after it."""
    is_batched = 0 in op.einsum.lhs and 0 in op.einsum.rhs
    require(not is_batched or order[0] == 0, "an inner batch loop could not fuse with its producer")
    return contract(factors(op), order, Transpose(op.init, order))


def stored(name: str) -> Tensor:
    # A concat is none of these, so a merged contraction is never merged again.
    return named(name, any_of(Constant, Global, Parameter))


@rule(Contract(x, stored("a"), ANY, ANY), named("other", Contract(x, stored("b"), ANY, ANY)))
def merge_siblings(
    it: Contract, other: Contract, x: Tensor, a: Tensor, b: Tensor
) -> tuple[Tensor, Tensor]:
    """Contractions of one operand with two weights are slices of one wider contraction."""
    require(a.label < b.label, "each pair is merged once, in one order")
    require(it.einsum == other.einsum, "their loops differ")
    own = [axis for axis, loop in enumerate(it.einsum.rhs) if loop not in it.einsum.lhs]
    require(own, "the weights have no dim of their own to be joined along")
    axis, loop = own[0], it.einsum.rhs[own[0]]
    require(omit(a.shape, [axis]) == omit(b.shape, [axis]), "the weights' other dims differ")
    would_fold = isinstance(a, Constant) and elements(a) + elements(b) <= LARGEST_FOLD
    require(not would_fold, "the joined weights would be a constant, to be merged again")
    copied = sum(elements(w) for w in (a, b) if isinstance(w, Parameter))
    require(copied <= elements(x), "joining the weights in every call costs more than it saves")
    wide = Contract(x, Concat((a, b), axis), Concat((it.init, other.init), loop), it.einsum)
    first, second = Span(0, a.shape[axis]), Span(a.shape[axis], b.shape[axis])
    whole = Box.whole(wide.shape)
    return Slice(wide, whole.replace(loop, first)), Slice(wide, whole.replace(loop, second))


def steps(pair: Sequence[Factor], extents: Mapping[int, Size]) -> int:
    return sizes.estimate(sizes.product(extents[k] for k in {k for f in pair for k in f.loops}))


def reassociated(op: Contract, side: int, inner: Contract, init: Tensor) -> Tensor:
    """`op` on `init`, with `inner` for a factor, and another two of the three multiplied first."""
    zero = fill(0, op.dtype, inner.shape)
    require(inner.init is zero, "the inner contraction does not start from zero")
    outer = factors(op)
    rename = (*outer[side].loops, *(len(op.extents) + k for k in inner.einsum.summed))
    pair = [Factor(f.tensor, pick(rename, f.loops)) for f in factors(inner)]
    lone = outer[1 - side]
    extents = dict(enumerate(op.extents)) | dict(zip(rename, inner.extents))
    before = steps(pair, extents) + steps(outer, extents)
    options = []
    for partner, last in (pair, pair[::-1]):
        first = [lone, partner] if side else [partner, lone]
        shared = [k for k in first[0].loops if k in first[1].loops]
        needed = {*op.einsum.out, *last.loops}
        if needed.issuperset(shared):
            continue  # The two would only make an outer product.
        loops = tuple(
            k for k in dict.fromkeys([*shared, *first[0].loops, *first[1].loops]) if k in needed
        )
        start = fill(0, op.dtype, tuple(extents[k] for k in loops))
        product = Factor(contract(first, loops, start), loops)
        second = [product, last] if side else [last, product]
        is_constant = all(isinstance(f.tensor, Constant) for f in first)
        after = steps(second, extents) + (0 if is_constant else steps(first, extents))
        # Exchanging factors for no clear gain would list every permutation of them.
        keeps_order = partner is pair[1 - side]
        if after < before * (1 if keeps_order else _CLEAR_GAIN):
            options.append((after, contract(second, op.einsum.out, init)))
    require(options, "no other order saves arithmetic")
    return min(options, key=lambda option: option[0])[1]


product = named("inner", Contract(ANY, ANY, any_of(Fill), ANY))


# It tidies, or a chain of n matrices would be listed in all of its exponentially many orders.
@rule(either_factor(product), numerics="fast", tidies=True)
def reassociate(it: Contract, inner: Contract) -> Tensor:
    """`(A B) C` is `A (B C)`, where that does less arithmetic."""
    return reassociated(it, side_of(it, inner), inner, it.init)


@rule(
    Contract(
        named("inner", Contract(ANY, any_of(Constant), any_of(Fill), ANY)),
        any_of(Constant),
        ANY,
        ANY,
    ),
    numerics="fast",
)
def weights_meet(it: Contract, inner: Contract) -> Tensor:
    """`(x A) B` is `x (A B)` for constants, whose product is computed ahead of time."""
    return reassociated(it, 0, inner, it.init)


def thin_side(op: Contract, factor: Tensor) -> int:
    side = 1 - side_of(op, factor)
    thin = factors(op)[side].tensor
    require(_THIN * elements(thin) <= elements(factor), "the other operand is not much smaller")
    return side


def split_like(op: Contract, shape: Shape) -> Contract:
    """`op` with its result's loops split, so that it gives this shape itself."""
    groups = reshapes.groups(op.shape, shape)
    require(1 not in op.shape + shape and 0 not in shape, "it has unit or empty dims")
    require(all(len(group.before) == 1 for group in groups), "the reshape merges dims")
    parts = [group.after for group in groups]
    parts += [(len(shape) + k,) for k in range(len(op.einsum.summed))]
    extents = shape + op.extents[op.rank :]
    labels = [tuple(k for loop in f.loops for k in parts[loop]) for f in factors(op)]
    pair = [Factor(Reshape(f.tensor, pick(extents, ks)), ks) for f, ks in zip(factors(op), labels)]
    assert isinstance(op.init, Fill)
    split = contract(pair, range(len(shape)), Fill(op.init.value, shape))
    assert isinstance(split, Contract)
    return split


projection = any_of(product, product + named("bias", any_of(Broadcast)))


@rule(
    either_factor(any_of(Reshape(projection, ANY), product + named("bias", any_of(Broadcast)))),
    numerics="fast",
)
def reassociate_projection(
    it: Contract, factor: Tensor, inner: Contract, bias: Tensor | None
) -> Tensor:
    """A few query rows go through a projection's weights, and the keys or values are never made."""
    side, pair, init = 1 - thin_side(it, factor), factors(it), it.init
    if bias is not None:
        pair[side] = pair[side].with_tensor(Reshape(bias, factor.shape))
        init = contract(pair, it.einsum.out, init)
    return reassociated(it, side, split_like(inner, factor.shape), init)


@rule(either_factor(Generic(ANY, (x,))), numerics="fast")
def scale_to_thin_factor(it: Contract, factor: Generic, x: Tensor) -> Tensor:
    """Multiply the much smaller operand by a literal, and not the larger."""
    op, k = by_literal(factor)
    require(op == "mulf", "the operand is not scaled")
    pair, side = factors(it), thin_side(it, factor)
    pair[side] = pair[side].with_tensor(times(pair[side].tensor, k))
    pair[1 - side] = pair[1 - side].with_tensor(x)
    return contract(pair, it.einsum.out, it.init)


def times(x: Tensor, k: Scalar) -> Tensor:
    return generic(scalar.apply("mulf", element(x), k), x.shape)


def scaled(op: Contract, scale: Tensor, spread: Spread) -> Tensor:
    """`op` times a broadcast `scale`, which goes into the operand that has all its dims."""
    pair = factors(op)
    sides = [k for k in (1, 0) if set(spread.source_axes) <= set(pair[k].loops)]
    require(sides, "neither operand has all the dims of the scale")
    weights, loops = pair[sides[0]]
    along = [loops.index(axis) for axis in spread.source_axes]
    pair[sides[0]] = Factor(weights * place(scale, along, weights.shape), loops)
    is_zero = isinstance(op.init, Fill) and op.init.value.value == 0
    return contract(pair, op.einsum.out, op.init if is_zero else op.init * Broadcast(scale, spread))


op = named(
    "op", any_of(Contract(ANY, ANY, any_of(Fill), ANY), Contract(ANY, ANY, any_of(Broadcast), ANY))
)


@rule(op * Broadcast(a, spread), numerics="fast")
def scale_into_weights(op: Contract, a: Tensor, spread: Spread) -> Tensor:
    """Scale an operand and not the result. With a shift between them, this folds batch norm."""
    return scaled(op, a, spread)


@scale_into_weights.also((op + Broadcast(b, spread)) * Broadcast(a, spread))
def _(op: Contract, a: Tensor, b: Tensor, spread: Spread) -> Tensor:
    return scaled(op, a, spread) + Broadcast(b * a, spread)


@scale_into_weights.also((op - Broadcast(b, spread)) * Broadcast(a, spread))
def _(op: Contract, a: Tensor, b: Tensor, spread: Spread) -> Tensor:
    return scaled(op, a, spread) - Broadcast(b * a, spread)


def by_rows(op: Contract, factor: Tensor, x: Tensor, a: Tensor, spread: Spread) -> list[Tensor]:
    """`op` with `x` for a factor, and the value `a` of each row of that, spread over the result."""
    pair, side = factors(op), side_of(op, factor)
    loops = pick(pair[side].loops, spread.source_axes)
    require(op.init is fill(0, op.dtype, op.shape), "the contraction does not start from zero")
    require(set(loops) <= set(op.einsum.out), "it varies along a summed dim")
    require(2 * elements(op) <= elements(factor), "the result is not much smaller")
    require(sizes.at_most(1, factor.type.size), "there may be nothing to sum")
    pair[side] = pair[side].with_tensor(x)
    return [contract(pair, op.einsum.out, op.init), place(a, loops, op.shape)]


@rule(either_factor(x * Broadcast(a, spread), any_of(Fill)), numerics="fast")
def rows_after_contraction(
    it: Contract, factor: Tensor, x: Tensor, a: Tensor, spread: Spread
) -> Tensor:
    """Scale or blank the rows of the smaller result: attention normalizes after it has mixed."""
    sums, scale = by_rows(it, factor, x, a, spread)
    return sums * scale


@rows_after_contraction.also(
    either_factor(elementwise("select", Broadcast(a, spread), 0, x), any_of(Fill))
)
def _(it: Contract, factor: Tensor, x: Tensor, a: Tensor, spread: Spread) -> Tensor:
    sums, is_blank = by_rows(it, factor, x, a, spread)
    zero = scalar.const(0, it.dtype)
    return generic(scalar.apply("select", element(is_blank), zero, element(sums)), it.shape)


weighted = named("op", Contract(ANY, any_of(Constant), any_of(Fill), ANY))


@rule(Generic(ANY, (any_of(weighted, weighted + Broadcast(b, spread)),)), numerics="fast")
def literal_into_weights(it: Generic, op: Contract, b: Tensor | None, spread: Spread) -> Tensor:
    """Multiply constant weights and their bias by a literal, and not the result."""
    name, k = by_literal(it)
    require(name == "mulf", "the result is not scaled")
    result = Contract(op.lhs, times(op.rhs, k), times(op.init, k), op.einsum)
    return result if b is None else result + Broadcast(times(b, k), spread)
