"""Move transposes and blanked rows through contractions, and merge siblings."""

from collections.abc import Sequence

from eqsat.dsl import *

from .algebra import LAWS, distribute
from .simplify import LARGEST_FOLD
from .variables import a, order, spread, x


def factors(op: Contract) -> list[Factor]:
    return [Factor(op.lhs, op.einsum.lhs), Factor(op.rhs, op.einsum.rhs)]


def contract(pair: Sequence[Factor], out: Sequence[int], init: Tensor) -> Tensor:
    left, right = pair
    return Contract(left.tensor, right.tensor, init, Einsum(left.labels, right.labels, out))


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
    pair[side] = Factor(x, pick(pair[side].labels, inverse(order)))
    return contract(pair, it.einsum.out, it.init)


@rule(Transpose(var("op", Contract), order))
def transpose_of_contraction(op: Contract, order: Axes) -> Tensor:
    """A contraction writes its result in any order, so it needs no transpose after it."""
    is_batched = 0 in op.einsum.lhs and 0 in op.einsum.rhs
    hunch(not is_batched or order[0] == 0, "an inner batch loop could not fuse with its producer")
    return contract(factors(op), order, Transpose(op.init, order))


def is_crosswise(op: Contract) -> bool:
    """Whether it uses each element once, and reads its operands along different axes."""
    e = op.einsum
    return bool(e.summed) and sorted(e.lhs) == sorted(e.rhs) and e.lhs[-1] != e.rhs[-1]


@rule(where(any_of(Contract), is_crosswise))
def crosswise_as_sum(it: Contract) -> Tensor:
    """A contraction that reuses nothing is a sum of a product, whose transpose can be tiled."""
    require(it.dtype.bits >= 32, "its type is narrow, and each product would be rounded to it")
    e = it.einsum
    axes = tuple(axis for axis, loop in enumerate(e.lhs) if loop in e.summed)
    terms, kept = it.lhs * Transpose(it.rhs, tuple(map(e.rhs.index, e.lhs))), omit(e.lhs, axes)
    return Transpose(reduce("add", terms, axes, Transpose(it.init, kept)), inverse(kept))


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
    hunch(copied <= elements(x), "joining the weights in every call costs more than it saves")
    wide = Contract(x, Concat((a, b), axis), Concat((it.init, other.init), loop), it.einsum)
    first, second = Span(0, a.shape[axis]), Span(a.shape[axis], b.shape[axis])
    whole = Box.whole(wide.shape)
    return Slice(wide, whole.replace(loop, first)), Slice(wide, whole.replace(loop, second))


@rule(
    either_factor(elementwise("select", Broadcast(a, spread), 0, x), any_of(Fill)), numerics="fast"
)
def rows_after_contraction(
    it: Contract, factor: Tensor, x: Tensor, a: Tensor, spread: Spread
) -> Tensor:
    """Blank rows of the result and not of an operand, as attention does those that it masks."""
    pair, side = factors(it), side_of(it, factor)
    loops = pick(pair[side].labels, spread.source_axes)
    require(it.init is fill(0, it.dtype, it.shape), "the contraction does not start from zero")
    require(set(loops) <= set(it.einsum.out), "it varies along a summed dim")
    hunch(2 * elements(it) <= elements(factor), "the result is not much smaller")
    pair[side] = Factor(x, pair[side].labels)
    return elementwise(
        "select", place(a, loops, it.shape), 0, contract(pair, it.einsum.out, it.init)
    )


_ORDERED = "It is now a case of the laws of sums of products."
reassociate, weights_meet, scale_to_thin_factor = (
    retired(name, _ORDERED, *LAWS)
    for name in ("reassociate", "weights_meet", "scale_to_thin_factor")
)
reassociate_projection, scale_into_weights, literal_into_weights = (
    retired(name, _ORDERED, *LAWS, distribute)
    for name in ("reassociate_projection", "scale_into_weights", "literal_into_weights")
)


@rule(either_factor(Inverse(x, False)), numerics="fast")
def inverse_as_solve(it: Contract, factor: Inverse, x: Tensor) -> Tensor:
    """`inv(a) @ b` is a solve, which fails for the same matrices."""
    einsum, other = (it.einsum, it.rhs) if it.lhs is factor else (it.einsum.swapped, it.lhs)
    *batch, row, column = einsum.lhs
    require(einsum.summed == (column,), "it does not sum over the inverse's columns alone")
    require(set(einsum.lhs) - set(einsum.rhs) == {row}, "the other factor has another batch")
    rest = [label for label in einsum.rhs if label not in einsum.lhs]
    sides = Transpose(other, tuple(map(einsum.rhs.index, [*batch, column, *rest])))
    count = sizes.product(sides.shape[x.rank - 1 :])
    solved = Reshape(Solve(x, Reshape(sides, (*x.shape[:-1], count))), sides.shape)
    return it.init + Transpose(solved, inverse([*batch, row, *rest]))
