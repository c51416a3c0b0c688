"""A greedy extractor that counts shared values once."""

import time
from typing import NamedTuple

import numpy as np

from eqsat.extraction import Problem, Solution, improve

_REMEMBERED = 4096
"""A term remembers only this many of the latest classes, which keeps time and memory linear."""


class _Term(NamedTuple):
    cost: float
    tie: float
    bits: int
    """Which of the classes that cost anything it contains, numbered as they were settled."""
    offset: int
    """The number of the lowest bit. A term is taken to share all that lies below it."""


_NOTHING = _Term(0.0, 0.0, 0, 0)


def greedy(problem: Problem, time_limit: float) -> Solution:
    """Settle each class on the node whose whole DAG is cheapest, and then search locally."""
    started = time.monotonic()
    nodes, settled = problem.nodes, [_NOTHING] * problem.class_count
    costs: list[float] = []
    cost_array = np.zeros(problem.class_count + 8)

    def cost_of(bits: int, offset: int) -> float:
        if bits.bit_count() > 24:
            packed = np.frombuffer(bits.to_bytes((bits.bit_length() + 7) // 8, "little"), np.uint8)
            ones = np.unpackbits(packed, bitorder="little").nonzero()[0]
            return float(cost_array[offset:][ones].sum())
        total = 0.0
        while bits:
            top = bits.bit_length() - 1
            total, bits = total + costs[offset + top], bits ^ 1 << top
        return total

    def joined(children: tuple[int, ...]) -> _Term:
        if len(children) < 2:
            return settled[children[0]] if children else _NOTHING
        (cost, tie, bits, offset), *others = sorted([settled[c] for c in children], reverse=True)
        for other in others:
            if other.offset > offset:
                bits, offset = bits >> other.offset - offset, other.offset
            theirs = other.bits >> offset - other.offset
            if not theirs and not other.offset:  # It is too small and early to tell.
                added = other.cost
            else:
                added = cost_of(theirs & ~bits, offset)
            # Ties are shared in the same proportion as costs.
            tie += other.tie * (added / other.cost if other.cost else 1)
            cost, bits = cost + added, bits | theirs
        return _Term(cost, tie, bits, offset)

    def price(k: int) -> tuple[float, float]:
        below, node = joined(nodes[k].children), nodes[k]
        priced[k] = below
        # Sums of the same costs in another order must tie.
        return float(f"{below.cost + node.cost:.11e}"), below.tie + node.tie

    def settle(k: int, key: tuple[float, float]) -> None:
        _, _, bits, offset = priced[k]
        if nodes[k].cost:
            number = len(costs)
            if number - offset > 2 * _REMEMBERED:
                bits, offset = bits >> number - _REMEMBERED - offset, number - _REMEMBERED
            costs.append(nodes[k].cost)
            cost_array[number] = nodes[k].cost
            bits |= 1 << number - offset
        settled[nodes[k].eclass] = _Term(*key, bits, offset)

    priced = [_NOTHING] * len(nodes)
    choices = problem.bottom_up(price, settle)
    return Solution(improve(problem, choices, time_limit - (time.monotonic() - started)))
