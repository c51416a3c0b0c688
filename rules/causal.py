"""Causal attention without a softmax takes linear time. `eqsat rules discover` found this."""

from __future__ import annotations

from eqsat.dsl import *

from .algebra import is_exact, is_wide
from .bands import blanks, two_values
from .orders import in_order
from .products import of_fold, started

_SCAN = 24
"""An element of a running sum takes about as long as this many steps of a matrix product."""

mask: Tensor = named("mask", having(blanks))
scores = named("scores", Contract(ANY, ANY, var("start", Fill), ANY))
masked = named("masked", any_of(scores * mask, elementwise("select", mask, scores, 0)))


@rule(
    any_of(Contract(masked, ANY, ANY, ANY), Contract(ANY, masked, ANY, ANY)),
    numerics="real",
    fast_if=is_wide,
    strict_if=is_exact,
    facts=[value_range, is_constant],
    budget=1,
)
def triangle_before_scores(
    it: Contract, masked: Tensor, mask: Tensor, scores: Contract, start: Fill
) -> Tensor:
    """`tril(q @ k.T) @ v` is `q` times a triangle's sums of `k` times `v`, which is a scan."""
    bands = [b.band for b, inside in two_values(mask) if (b.value.value, inside.value) == (0, 1)]
    require(bands and start.value.value == 0, "it is not a product under a triangle of ones")
    outer = of_fold(it)
    require(len(outer.labels_of(masked)) == 1, "both factors are masked")
    pair = pick(outer.labels_of(masked)[0], bands[0][:2])
    steps = set(pair) & set(outer.summed)
    require(len(steps) == 1, "the sum is not along one side of the triangle")
    product = outer.substituted(masked, of_fold(scores))
    within = [k for k, factor in enumerate(product.factors) if steps & set(factor.labels)]
    rest = omit(range(3), within)
    state = {label for k in within for label in product.factors[k].labels}
    require(len(rest) == 1 and not state.issuperset(pair), "a factor follows both sides")
    hunch(len({*product.shape_of(pair)}) == 1, "it is only a block of a triangle")
    scan_steps = _SCAN * sizes.estimate(sizes.product(product.shape_of(state)))
    hunch(2 * scan_steps < it.steps + scores.steps, "the running sums would take longer")
    ones = cast(Mask(product.shape_of(pair), bands[0].on(0, 1)), it.dtype)
    whole = product.with_factors([*product.factors, Factor(ones, pair)])
    return started(it, in_order(whole, (rest[0], (3, (within[0], within[1])))))
