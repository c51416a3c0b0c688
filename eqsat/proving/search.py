"""Follows every path of a rule, and looks for a counterexample wherever a proof has a gap."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import product

from eqsat.checking.checker import refute
from eqsat.checking.counterexample import Counterexample
from eqsat.checking.equality import Equation, Inconclusive
from eqsat.checking.instances import Instance as Concrete
from eqsat.checking.samples import EVERY_KIND
from eqsat.ir.scalar import Scalar
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array
from eqsat.proving import instances, terms
from eqsat.proving.context import Impossible
from eqsat.proving.integers import term_of
from eqsat.proving.obligations import Gap, gaps
from eqsat.proving.paths import FORMS, Path, Unsupported, explore
from eqsat.proving.reach import Reach
from eqsat.proving.symbolic import Symbolic
from eqsat.proving.watching import watching
from eqsat.proving.witness import TooLarge, Witness
from eqsat.rewrite.analysis import Knowledge
from eqsat.rewrite.rule import Case, Declined, Rule, Stance
from eqsat.support.errors import Error

Tensors = tuple[Tensor, ...]
Inputs = Callable[[], dict[Tensor, Array]]
Confirm = Callable[[Concrete, Inputs], Counterexample | None]
_MOST_GAPS, _PATHS_IN_DOUBT = 12, 1000
"""Once there can be no proof, the search for a counterexample goes on for so long."""
_SUSPECTS, _REMEMBERED = 3, 1000


class Refuted(Exception):
    def __init__(self, counterexample: Counterexample) -> None:
        self.counterexample = counterexample


class GaveUp(Exception):
    pass


class Search:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.doubts: dict[str, None] = {}
        self.limits: dict[str, None] = {}
        """The bounds, other than on ranks, that the instances had."""
        self.paths = self.fired = self._gaps = self._doubted = 0

    def case(self, case: Case, level: str, rank: int) -> None:
        """Those instances whose highest rank is `rank`. Raises `Refuted` and `GaveUp`."""
        reach = Reach(self.rule, case)
        if "type" in reach.called:
            self.doubts["it calls type(), which a symbol cannot answer"] = None
        if any(isinstance(thing, Tensor) for thing in reach.things):
            self.doubts["it holds a tensor that was made before it ran"] = None
        start = Path(doubts=self.doubts, is_exact=level == "strict", numbers=reach.numbers)
        start.made = tuple(s for s in reach.things if type(s) is Scalar and s.op == "const")

        def watched(roots: Tensors) -> Tensors | Error | None:
            try:
                with watching():
                    return self.rule.apply(case, roots, Stance(level))
            except Declined:
                return None
            except Error as error:
                return error

        with Symbolic(reach) as self._symbolic:
            build = partial(instances.Instance, case.patterns, rank, self.limits)
            for count, (found, built) in enumerate(explore(build, start), 1):
                if count % _REMEMBERED == 0:
                    start.context.forget()
                if isinstance(found, Unsupported):
                    self._doubt(found)
                    self._count_path()
                elif found.rank == rank:
                    confirm = partial(self._confirmed, case, level)
                    for outcome, path in explore(partial(watched, found.roots), built):
                        self._judge(found.roots, outcome, path, confirm)

    def equation(self, left: Tensor, right: Tensor, level: str) -> None:
        confirm = partial(self._confirmed, self.rule.cases[0], level)
        start = Path(doubts=self.doubts, is_exact=level == "strict")
        with Symbolic() as self._symbolic:
            for sides, path in explore(partial(instances.at_any_sizes, [left, right]), start):
                if isinstance(sides, Unsupported):
                    self._doubt(sides)
                else:
                    self._judge(sides[:1], sides[1:], path, confirm)

    def _judge(
        self,
        before: Tensors,
        outcome: Tensors | Error | Unsupported | None,
        path: Path,
        confirm: Confirm,
    ) -> None:
        self._count_path()
        found: Iterable[Gap | Unsupported] = []
        if isinstance(outcome, tuple):
            self.fired += 1
            path.wake(FORMS)
            found = gaps(before, outcome, path)
        elif isinstance(outcome, Error):
            message = str(outcome).rpartition("rule ")[2]
            found = [Gap(f"that it raises no error ({message})", path.context)]
        elif outcome is not None:
            found = [outcome]
        for gap in found:
            if isinstance(gap, Unsupported):
                self._doubt(gap)
            elif any(type(x) is instances.Unseen for x in walk(before)):
                path.wake(instances.UNSEEN)
                break
            elif not gap.context.is_impossible():
                self._look_into(gap, before, path, confirm)

    def _count_path(self) -> None:
        self.paths += 1
        self._doubted += bool(self.doubts)
        if self._doubted > _PATHS_IN_DOUBT:
            raise GaveUp

    def _doubt(self, reason: Unsupported) -> None:
        self.doubts[str(reason)] = None

    def _look_into(self, gap: Gap, roots: Tensors, path: Path, confirm: Confirm) -> None:
        # A rule may well decline the smallest instance, as one in numpy does.
        are_long = terms.every(terms.at_most(2, term_of(n)) for x in walk(roots) for n in x.shape)
        for least, suspect in product([True, are_long], gap.suspects[:_SUSPECTS]):
            with suppress(LookupError, TooLarge, Error, Impossible):
                context = suspect.assuming(least)
                witness = Witness(roots, path, context, gap.comparison.values)
                with self._symbolic.suspended():
                    for instance in witness.instances():
                        if found := confirm(instance, partial(witness.inputs, instance)):
                            raise Refuted(found)
        self.doubts[f"it could not be shown {gap.claim}"] = None
        self._gaps += 1
        if self._gaps > _MOST_GAPS:
            raise GaveUp

    def _confirmed(
        self, case: Case, level: str, instance: Concrete, chosen: Inputs
    ) -> Counterexample | None:
        """Run the rule, and both sides, on real sizes and values."""
        try:
            with Knowledge(analyses=self.rule.facts).in_force():
                after = self.rule.apply(case, instance.roots, Stance(level))
        except Declined:
            return None
        except Error as error:
            return Counterexample(str(error), instance.roots, (), chosen(), {})
        equation = Equation(instance.roots, after, level)
        with suppress(Inconclusive):
            if problem := equation.difference(inputs := chosen(), {}):
                return Counterexample(problem, equation.before, equation.after, inputs, {})
        with suppress(Inconclusive):
            return refute(equation, instance, EVERY_KIND, 0)
        return None
