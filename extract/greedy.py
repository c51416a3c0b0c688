"""A greedy extractor that counts shared values once."""

import time

import numpy as np

from eqsat.extraction import Problem, Solution, improve


def greedy(problem: Problem, time_limit: float) -> Solution:
    """Settle each class on the node whose whole DAG is cheapest, and then search locally."""
    started = time.monotonic()
    nodes = problem.nodes
    # A DAG is a bit set over the settled classes that cost anything.
    costs = np.zeros(problem.class_count + 8)
    settled: dict[int, tuple[float, float, int]] = {}
    bits_used = 0

    def cost_of(bits: int) -> float:
        if bits.bit_count() > 16:
            packed = np.frombuffer(bits.to_bytes((bits.bit_length() + 7) // 8, "little"), np.uint8)
            return float(costs[np.unpackbits(packed, bitorder="little").nonzero()[0]].sum())
        total = 0.0
        while bits:
            total += costs[top := bits.bit_length() - 1]
            bits ^= 1 << top
        return float(total)

    def price(k: int) -> tuple[float, float]:
        below = sorted((settled[child] for child in nodes[k].children), reverse=True)
        cost, tie, bits = below[0] if below else (0.0, 0.0, 0)
        for other_cost, other_tie, other in below[1:]:
            added = cost_of(other & ~bits)
            # Ties are shared in the same proportion as costs.
            cost, tie = cost + added, tie + other_tie * (added / other_cost if other_cost else 1)
            bits |= other
        return float(f"{cost + nodes[k].cost:.11e}"), tie + nodes[k].tie

    def settle(k: int, key: tuple[float, float]) -> None:
        nonlocal bits_used
        bits = 0
        for child in nodes[k].children:
            bits = bits | settled[child][2] if bits else settled[child][2]
        if nodes[k].cost:
            costs[bits_used] = nodes[k].cost
            bits, bits_used = bits | 1 << bits_used, bits_used + 1
        settled[nodes[k].eclass] = (*key, bits)

    choices = problem.bottom_up(price, settle)
    return Solution(improve(problem, choices, time_limit - (time.monotonic() - started)))
