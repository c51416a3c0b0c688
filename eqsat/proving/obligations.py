"""What must be true of a rewrite on one path: equal elements, and no added error."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from eqsat.facts.values import value_range
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.movement import Broadcast, Concat, Gather, Insert, Pad, Reshape, Transpose, View
from eqsat.ir.scalar import Scalar
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.tensor import Tensor, walk
from eqsat.proving import scalars, terms
from eqsat.proving.comparison import Comparison
from eqsat.proving.context import Context
from eqsat.proving.elements import Elements, Index, positions
from eqsat.proving.integers import term_of
from eqsat.proving.paths import Path, Unsupported, explore, now
from eqsat.proving.symbolic import sameness
from eqsat.proving.terms import Truth


@dataclass
class Gap:
    """Something that could not be shown, and where to look for a counterexample."""

    claim: str
    context: Context
    comparison: Comparison = field(default_factory=Comparison)

    @property
    def suspects(self) -> list[Context]:
        return list(dict.fromkeys([*self.comparison.suspects[::-1], self.context]))


def gaps(
    before: Sequence[Tensor], after: Sequence[Tensor], path: Path
) -> Iterator[Gap | Unsupported]:
    old = set(walk(before))
    new = [x for x in walk(after) if x not in old]
    signs = terms.every(terms.at_most(0, term_of(n)) for x in new for n in x.shape)
    if not (comparison := Comparison()).implies(path.context, signs):
        yield Gap("that no size is negative", path.context, comparison)
    claims = [partial(_equal_elements, a, b) for a, b in zip(before, after) if a is not b]
    claims += [partial(_adds_no_error, x, after) for x in new if x not in after and _may_fail(x)]
    for claim in claims:
        yield from (gap for gap, _ in explore(claim, path) if gap)


def _anywhere_in(x: Tensor) -> Index:
    """A position that stands for all."""
    now.path.assume(_is_not_empty(x))
    return positions(x.shape)


def _is_not_empty(x: Tensor) -> Truth:
    return terms.every(terms.at_most(1, term_of(n)) for n in x.shape)


def _equal_elements(before: Tensor, after: Tensor) -> Gap | None:
    path, elements = now.path, Elements()
    index = _anywhere_in(before)
    left = elements.at(before, index)
    path.assume(terms.every(elements.checks))
    elements.checks = []
    right = elements.at(after, index)
    checks = terms.every(elements.checks)
    for key in [key for key in path.settled if type(key) is tuple and key[0] is value_range]:
        if key[1].rank == before.rank and path.context.implies(
            sameness(key[1].shape, before.shape)
        ):
            elements.at(key[1], index)  # Its range may be why it was dropped.
    comparison = Comparison(elements.ranges)
    if not comparison.implies(path.context, checks):
        return Gap("that no index is out of bounds", path.context, comparison)
    if comparison.equal(path.context, left, right):
        return None
    return Gap("that the elements are equal", path.context, comparison)


def _may_fail(x: Tensor) -> bool:
    if isinstance(x, Generic | Reduce | Scan | Scatter):
        return any(scalars.may_fail(s) or _is_risky(s) for s in x.body.results)
    return isinstance(x, Gather) or type(x).evaluate is View.evaluate or not x.is_core


def _is_risky(s: Scalar) -> bool:
    is_own = s.op.startswith("?") and now.path.settled.get(("may fail", s.op), True)
    return bool(is_own) or any(map(_is_risky, s.args))


def _adds_no_error(x: Tensor, roots: Sequence[Tensor]) -> Gap | None:
    """The results' elements fail only where the pattern's do. But all of `x` is computed."""
    path, elements = now.path, Elements()
    index = _anywhere_in(x)
    if any(_needs_all(root, x) for root in roots):
        return None
    value = elements.at(x, index)
    comparison = Comparison()
    checks = [*elements.checks, *(s.detail.checks for s in _folds(value))]
    if not scalars.may_fail(value) and comparison.implies(path.context, terms.every(checks)):
        return None
    return Gap("that it adds no error", path.context, comparison)


def _folds(s: Scalar) -> list[Scalar]:
    return [s] * (s.op in ("fold", "run")) + [fold for a in s.args for fold in _folds(a)]


def _needs_all(user: Tensor, x: Tensor) -> bool:
    """Whether each element of `x`, which is not empty, goes into some element of `user`."""
    if user is x:
        return True
    match user:
        case Reshape() | Transpose() | Broadcast() | Concat() | Contract():
            whole = user.operands
        case Generic() | Reduce():
            used = {
                s.detail
                for s in _leaves(user.body.results[getattr(user, "result", 0)])
                if s.op == "arg"
            }
            whole = tuple(y for k, y in enumerate(user.operands) if k in used)
        case Pad() | Insert():
            whole = (user.x,)
        case Gather():
            whole = user.indices
        case _:
            return False
    is_spread = isinstance(user, Broadcast | Contract)
    return any(_needs_all(y, x) for y in whole) and (
        not is_spread
        or now.path.context.implies(terms.every([_is_not_empty(y) for y in (user, *whole)]))
    )


def _leaves(s: Scalar) -> list[Scalar]:
    return [leaf for a in s.args for leaf in _leaves(a)] or [s]
