"""Runs a function once for each way that its questions can be answered."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

from eqsat.ir.types import DType
from eqsat.proving import terms
from eqsat.proving.context import Context, Impossible
from eqsat.proving.terms import Condition, Poly, Substitution, Term, Truth

T = TypeVar("T")
_MOST_CHOICES = 64
FORMS = "forms"
"""The choice of a scalar op's arguments. It decides their types, so any type wakes it."""


class Unsupported(BaseException):
    """This path cannot be followed, for the reason in the message."""


@dataclass
class Choice:
    """One that is asleep keeps to its first option, until something is seen to depend on it."""

    count: int
    is_awake: bool
    taken: int = 0


@dataclass
class Path:
    context: Context = field(default_factory=Context)
    doubts: dict[str, None] = field(default_factory=dict)
    """Why the paths may not cover every case. All paths share it."""
    made: tuple[Any, ...] = ()
    """The tensors and literals so far, of which a new one may turn out to be one."""
    sleepers: tuple[tuple[object, Choice], ...] = ()
    settled: dict[Any, Any] = field(default_factory=dict)
    """Answers that must be the same when asked for again."""
    is_exact: bool = True
    """Whether floats are IEEE's, and not the reals."""
    numbers: Sequence[int] = ()
    """Those that the rule mentions, which are tried first where it needs a size's very value."""
    trail: list[Choice] = field(default_factory=list)
    depth: int = 0

    def choose(self, options: Sequence[T], *, asleep_until: object = None) -> T:
        """Each option in turn. With `asleep_until`, only the first unless that is woken."""
        if not options:
            raise Impossible
        if self.depth > _MOST_CHOICES:
            raise Unsupported(f"a path through it forks over {_MOST_CHOICES} times")
        if self.depth == len(self.trail):
            self.trail.append(Choice(len(options), asleep_until is None))
        choice = self.trail[self.depth]
        self.depth += 1
        if asleep_until is not None:
            self.sleepers += ((asleep_until, choice),)
        return options[choice.taken]

    def wake(self, key: object) -> None:
        for own, choice in self.sleepers:
            choice.is_awake |= own == key or (own == FORMS and isinstance(key, DType))

    def either(self) -> bool:
        return self.choose((False, True))

    def holds(self, truth: Truth) -> bool:
        if isinstance(truth, bool):
            return truth
        branches = self.context.branches(truth)
        answer, self.context = branches[0] if len(branches) == 1 else self.choose(branches)
        return answer

    def provable(self, truth: Truth) -> bool:
        """As the size simplifier answers: of loops, yes means at every step. No means nothing."""
        if isinstance(truth, bool) or not truth.loops:
            return self.holds(truth)
        simple = self.context.simplify(truth)
        parts = terms.conjuncts(simple) if isinstance(simple, Condition) else ()
        varying = terms.every(part for part in parts if part.loops)
        if varying is True:
            return self.holds(simple)
        if not self.holds(terms.every(p for p in parts if not p.loops)) or not self.either():
            return False
        for part in parts:
            self.assume_everywhere(part)
        return True

    def assume(self, truth: Truth, *, in_reserve: bool = False) -> None:
        if truth is not True:
            self.context = self.context.assuming(truth, in_reserve=in_reserve)

    def assume_everywhere(self, truth: Truth) -> None:
        """It is used at its loops' first and last steps, and at the positions that are read."""
        if isinstance(truth, bool) or not truth.loops:
            return self.assume(truth)
        is_empty = terms.some(terms.at_most(v.args[1], 0) for v in truth.loops)
        firsts = dict.fromkeys(truth.loops, 0)
        lasts = {v: terms.subtract(v.args[1], 1) for v in truth.loops}
        is_affine = truth.kind == ">=" and all(a.kind != "function" for a in truth.term.atoms)
        for ends in (firsts, lasts) if is_affine else ():
            self.assume(terms.some([is_empty, Substitution(ends)(truth)]))
        self.context = self.context.changed(everywhere=(*self.context.everywhere, truth))

    def name(self, prefix: str) -> str:
        self.settled[prefix] = self.settled.get(prefix, 0) + 1
        return f"{prefix}{self.settled[prefix]}"

    def unknown(self, prefix: str, least: Term | None = 0) -> Poly:
        found = terms.unknown(self.name(prefix))
        if least is not None:
            self.assume(terms.at_most(least, found))
        return found

    def doubt(self, reason: str) -> None:
        self.doubts[reason] = None


class _Now:
    path: Path
    is_watching = False
    """Whether a user's code may be running."""


now = _Now()
"""Holds the path that is being run. Proofs run in a process of their own, on one thread."""


def explore(function: Callable[[], T], start: Path) -> Iterator[tuple[T | Unsupported, Path]]:
    """What `function` gives on each path that goes on from `start`, and where that path ends."""
    trail: list[Choice] = []
    while True:
        now.path = path = copy(start)
        path.trail, path.depth, path.settled = trail, 0, dict(start.settled)
        try:
            outcome: T | Unsupported = function()
        except Impossible:
            pass
        except Unsupported as reason:
            yield reason, path
        else:
            yield outcome, path
        while trail and not (trail[-1].is_awake and trail[-1].taken + 1 < trail[-1].count):
            trail.pop()
        if not trail:
            now.path = start
            return
        trail[-1].taken += 1
