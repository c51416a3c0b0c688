"""Takes a rule through its cases, levels and ranks, and puts the outcome in words."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from dataclasses import replace

from eqsat.checking import Counterexample, check_rule
from eqsat.facts.values import is_symmetric, value_range
from eqsat.ir.tensor import Tensor, walk
from eqsat.proving.prover import Proof
from eqsat.proving.search import GaveUp, Refuted, Search
from eqsat.rewrite.rule import RawRule, Rule

_MOST_PATHS = 200_000
_TELLING, _USUAL_GROWTH = 1000, 12


def stages(rule: Rule, rank: int, samples: int) -> Iterator[Proof]:
    proof, search = Proof(rule.name, rule.set), Search(rule)
    if samples and (found := check_rule(rule, instances=samples).counterexample):
        yield _refuted(proof, found)
        return
    if isinstance(rule, RawRule):
        yield replace(proof, scope="it is written in egglog, which the prover does not read")
        return
    gc.freeze()  # To free a tensor hashes its type, which would pass for the rule's looking at it.
    reached = ""
    try:
        for left, right in (equations := rule.equations()):
            search.equation(left, right, rule.numerics if _has_floats(left, right) else "strict")
        for own in () if equations else range(rank + 1):
            before = search.paths
            _one_rank(search, own)
            if search.fired and not search.doubts:
                reached = f"it holds up to rank {own}"
                yield replace(proof, scope=reached)
            if own < rank and _expected(before, search.paths, rank - own) > _MOST_PATHS:
                search.doubts[f"it would have over {_MOST_PATHS:,} paths"] = None
                break
    except Refuted as refutation:
        yield _refuted(proof, refutation.counterexample)
        return
    except GaveUp:
        pass
    if search.doubts or not search.fired:
        reason = next(iter(search.doubts), f"it never fires up to rank {rank}")
        yield replace(proof, scope="; ".join(filter(None, [reason, reached])))
    else:
        yield replace(proof, verdict="proved", scope=_scope(search, rank, equations))


def _expected(before: int, paths: int, more_ranks: int) -> float:
    """How many paths there will be, if they grow as in the last rank. A few say little."""
    growth = paths / before if before and paths > _TELLING else 1
    return paths * (growth if before > 100 else min(growth, _USUAL_GROWTH)) ** more_ranks


def _one_rank(search: Search, rank: int) -> None:
    rule = search.rule
    # `fast` and `real` mean the same to a proof, so the higher covers both.
    for level in dict.fromkeys([*{"strict"} & {*rule.levels}, rule.numerics]):
        for case in rule.spelled_cases:
            search.case(case, level, rank)


def _has_floats(*roots: Tensor) -> bool:
    return any(x.dtype.is_float for x in walk(roots))


def _refuted(proof: Proof, found: Counterexample) -> Proof:
    return replace(proof, verdict="refuted", scope=found.problem, script=found.script())


def _scope(search: Search, rank: int, equations: list[tuple[Tensor, Tensor]]) -> str:
    rule = search.rule
    parts = ["all static sizes", f"up to rank {rank}", *sorted(search.limits)]
    if equations:
        parts = ["its two sides are equal at all sizes"]
    floats = {"strict": "IEEE floats", "fast": "floats as reals", "real": "floats as reals"}
    levels = ["strict"] * ("strict" in rule.levels and not equations) + [rule.numerics]
    if not equations or any(_has_floats(*sides) for sides in equations):
        parts.append(" or ".join(dict.fromkeys(floats[level] for level in levels)))
    if trusted := [found.name for found in rule.facts if found in (value_range, is_symmetric)]:
        parts.append(f"given that {' and '.join(trusted)} is right")
    return ", ".join(parts)
