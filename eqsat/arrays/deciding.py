"""Answers questions about sizes that are not known: by proof, by a guard, or by a branch."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NoReturn

from eqsat.arrays.attempts import DATA, Abandoned, attempt
from eqsat.arrays.inequalities import follows
from eqsat.arrays.refusals import BRANCH, Refused
from eqsat.arrays.scopes import MOST_PATHS, Binding
from eqsat.ir import sizes
from eqsat.ir.compute import elementwise
from eqsat.ir.function import Check
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Fill, size_tensor
from eqsat.ir.tensor import Tensor


def proves(gap: Size) -> bool:
    """Whether `gap >= 0` is sure."""
    if isinstance(gap, int):
        return gap >= 0
    return follows(gap, (*attempt().scope.facts, *attempt().guards))


def example(size: Size) -> int | None:
    """Its value in this call, if only dynamic sizes are in it."""
    found = size if isinstance(size, int) else sizes.substitute(size, attempt().examples)
    return found if isinstance(found, int) else None


def assumes(gap: Size) -> bool:
    """Whether `gap >= 0` is sure, or is so in this call and can be guarded for the next ones."""
    if proves(gap):
        return True
    if isinstance(gap, int) or not attempt().examples:
        return False
    least = _least_over_trips(gap)
    if (value := example(least)) is None or value < 0:
        return False
    if not follows(gap, (*attempt().scope.facts, *attempt().guards, least)):
        return False
    attempt().guards.append(least)
    return True


def _least_over_trips(size: Size) -> Size:
    """Likely the least, with each counter at one of its ends."""
    for counter, count in reversed(attempt().scope.counters):
        step = sizes.substitute(size, {counter: 1}) - sizes.substitute(size, {counter: 0})
        size = sizes.substitute(size, {counter: 0 if (example(step) or 0) >= 0 else count - 1})
    return size


def holds(gap: Size) -> bool:
    """Whether `gap >= 0`, for code that goes one way or the other on it."""
    if proves(gap) or proves(-gap - 1):
        return proves(gap)
    if (value := example(gap)) is not None:
        attempt().guards.append(gap if value >= 0 else -gap - 1)
        return value >= 0
    taken = branch(_compared("sge", gap), attempt().causes_of(gap))
    attempt().scope.facts += (gap if taken else -gap - 1,)
    return taken


def is_zero(gap: Size) -> bool:
    if example(gap) == 0 and not isinstance(gap, int):
        _unify(gap)
    if proves(gap) or proves(-gap):
        return holds(-gap if proves(gap) else gap)
    if proves(gap - 1) or proves(-gap - 1):
        return False
    if (value := example(gap)) is not None:
        attempt().guards += [gap * gap - 1] if value else [gap, -gap]
        return not value
    taken = branch(_compared("eq", gap), attempt().causes_of(gap))
    attempt().scope.facts += (gap, -gap) * taken
    return taken


def _compared(predicate: str, gap: Size) -> Tensor:
    return elementwise(f"cmpi.{predicate}", index_tensor(gap), size_tensor(0, ()))


def branch(test: Tensor, causes: Iterable[Hashable]) -> bool:
    """In a loop's body, each way is traced in turn."""
    if isinstance(test, Fill):
        return bool(test.value.value)
    now, causes = attempt(), set(causes)
    if now.scope.parent is None:
        if DATA in causes and now.unrolled:
            now.roll(now.unrolled[-1])
        now.need(causes, Refused(BRANCH))
    if len(now.scope.outcomes) >= MOST_PATHS:
        now.need([now.scope.site], Refused(f"there are over {MOST_PATHS} ways through this loop"))
    now.scope.tests_data |= DATA in causes
    return now.scope.fork(test)


def require(gap: Size, problem: str) -> None:
    """Make sure that `gap >= 0`. Where data decides it, the program gives up if it is not so."""
    if assumes(gap):
        return
    now = attempt()
    if proves(-gap - 1) or not (now.checks_sizes or sizes.symbols(gap) & {*from_data()}):
        refuse(problem, gap)
    now.scope.events.append(Check(sizes.truth_at_most(0, gap), problem))
    now.scope.facts += (gap,)
    now.may_give_up = True


def require_equal(a: Size, b: Size, problem: str) -> None:
    gap = a - b
    if example(gap) == 0 and not isinstance(gap, int):
        _unify(gap)
    require(gap, problem)
    require(-gap, problem)


def refuse(problem: str, *parts: Size) -> NoReturn:
    attempt().need(attempt().causes_of(*parts), Refused(problem))


def _unify(gap: Size) -> None:
    """Run again with one dynamic size spelled by the others, if `gap == 0` allows that."""
    now = attempt()
    for symbol in reversed(now.examples):
        for rest in (symbol.expr - gap, symbol.expr + gap):
            if symbol in sizes.symbols(gap) and symbol not in sizes.symbols(rest):
                now.choices.equal[symbol] = rest
                now.end(Abandoned())


def least(a: Size, b: Size) -> Size:
    return a if proves(b - a) else b if proves(a - b) else sizes.minimum(a, b)


def greatest(a: Size, b: Size) -> Size:
    return b if proves(b - a) else a if proves(a - b) else sizes.maximum(a, b)


def from_data() -> dict[sizes.Symbol, Tensor]:
    return {x.symbol: x.value for x in attempt().scope.history() if isinstance(x, Binding)}


def bind(value: Tensor, causes: Iterable[Hashable], most: int | None = None) -> Size:
    """A size for an index from data, which is within `LARGEST`, or else from 0 to `most`."""
    if isinstance(value, Fill):
        return int(value.value.value)
    now = attempt()
    for symbol, earlier in from_data().items():
        if earlier is value:
            return symbol.expr
    symbol = sizes.symbol(now.scope.new_name(), signed=most is None, most=most)
    now.scope.events.append(Binding(value, symbol))
    now.causes[symbol] = frozenset(causes)
    return symbol.expr


def index_tensor(size: Size) -> Tensor:
    known = {symbol.expr: value for symbol, value in from_data().items()}
    return size_tensor(size, ()) if isinstance(size, int) or size not in known else known[size]
