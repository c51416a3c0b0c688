"""Takes the branches that a choice of sizes decides, so that their arms become straight code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from eqsat.ir.binding import with_sizes
from eqsat.ir.control import Branch, Let, Yielded, free_names, substituted
from eqsat.ir.function import Function
from eqsat.ir.graph import postorder
from eqsat.ir.interpreter import compute
from eqsat.ir.regions import first_needed
from eqsat.ir.sizes import Symbol
from eqsat.ir.tensor import Tensor, walk


def specialized(function: Function, choices: Mapping[Symbol, int]) -> Function:
    """`function` where these symbols have these values. An arm's checks become its own."""
    values = {symbol.name: n for symbol, n in choices.items()}

    def is_decided(test: Tensor) -> bool:
        return free_names(test) <= values.keys() and all(x.is_fixed for x in walk([test]))

    while values:
        bodies: dict[Tensor, tuple[Tensor, ...]] = {}
        checks = list(function.checks)
        for x in postorder(function.roots, first_needed):
            if isinstance(x, Branch) and is_decided(x.test):
                bodies[x] = x.thens if compute([x.test], sizes=values)[0] else x.elses
            elif isinstance(x, Let) and not x.names:
                bodies[x] = x.results
                checks += x.checks
        if not bodies:
            break
        picked = (x for x in walk(function.roots) if isinstance(x, Yielded) and x.x in bodies)
        new: dict[Tensor, Tensor] = {x: bodies[x.x][x.position] for x in picked}
        function = function.with_roots(substituted(function.roots, new, lambda _: False))
        function = replace(function, checks=tuple(dict.fromkeys(checks)))
    return with_sizes(function, choices) if choices else function
