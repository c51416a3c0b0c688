"""What became of one rule, from whether it was in use to whether its result was chosen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from eqsat.explanation.growth import largest_growers, stop_text
from eqsat.explanation.outcome import Outcome
from eqsat.explanation.steps import sketch
from eqsat.extraction.forcing import Unusable
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.egraph import EGraph
from eqsat.rewrite.missed import Miss, misses
from eqsat.rewrite.patterns import describe
from eqsat.rewrite.rule import Rule
from eqsat.support.quantities import quantity


def why_not(
    result: Outcome, rule: Rule, selected: bool, preferring: Callable[[str], Outcome]
) -> str:
    """`preferring` gives the result that is forced to use the rule of some name."""
    egraph, name = result.egraph, rule.name
    statistics = egraph.statistics.get(name)
    if rule.is_retired:
        return f"{name} is no longer a rule. {rule.doc}"
    if not selected:
        return f"{name} was not among the rules in use. --add-rules {name} adds it."
    if statistics is None:
        return f"{name} did not run, because it needs --numerics {rule.levels[0]}."
    missed = _by_reason(egraph, rule)
    if statistics.is_raw:
        lines = [f"{name} is raw egglog. It matched {_times(statistics.matches)}, unrecorded."]
    elif used := result.report.rules_used.get(name):
        lines = [f"{name} did fire, and the result rests on {used} of its uses."]
    elif any(firing.rule == name for firing in egraph.firings):
        lines = list(_lost(result, name, preferring))
    elif statistics.matches:
        lines = [f"{name} matched, but never fired."]
    elif missed:
        lines = [f"{name} did not fire, though the e-graph has the ops of its pattern."]
    else:
        lines = [f"{name} did not fire, because nothing in the e-graph matches:"]
        lines += ["  " + " and ".join(map(describe, case.patterns)) for case in rule.spelled_cases]
    for reason, found in missed.items():
        lines.append(f"  {len(found):,} {'matches' if found[1:] else 'match'} {reason}")
        lines.append(f"    such as {_example(found[0].matched)}")
    for reason, count in statistics.declined.most_common():
        lines.append(f"  {count:,} of {statistics.matches:,} matches were declined: {reason}")
        lines.append(f"    such as {_example(statistics.examples[reason])}")
    if statistics.idle:
        lines.append(f"  It was not running at the end: {statistics.idle}.")
    return "\n".join([*lines, stop_text(egraph.stop_reason, largest_growers(egraph))]).rstrip()


def _lost(result: Outcome, name: str, preferring: Callable[[str], Outcome]) -> Iterator[str]:
    try:
        forced = preferring(name)
    except Unusable as reason:
        yield f"{reason}."
        return
    chosen, other, unit = (
        result.report.after.cost,
        forced.report.after.cost,
        result.report.cost_unit,
    )
    if forced.program.roots == result.program.roots:
        yield f"{name} fired, and gives the chosen program. Another rule or the input had it first."
    elif other < chosen:
        yield f"{name} fired, and would pay, but the extractor did not find that program."
    else:
        yield f"{name} fired, but no program that rests on it was found to be cheaper."
    ratio = other / chosen if chosen else 1
    change = f" ({ratio:,.1f} times that)" if ratio >= 2 else f" ({ratio - 1:+.1%})" * (ratio != 1)
    uses = _times(forced.report.rules_used[name])
    yield f"  The chosen plan costs {quantity(chosen, unit)}."
    yield (
        f"  The best plan that uses it wherever it applies ({uses}) "
        f"costs {quantity(other, unit)}{change}. --prefer {name} gives that plan."
    )


def _by_reason(egraph: EGraph, rule: Rule) -> dict[str, list[Miss]]:
    """The matches that the rule was never asked about, under what kept each from it."""
    statistics, found = egraph.statistics[rule.name], defaultdict(list)
    # Once it has been asked about any, its guards explain the rest better than a near miss does.
    was_asked = statistics.matches > 0
    for miss in misses(egraph, rule):
        if miss.failed:
            reason = f"failed the `where` test {_place(miss.failed)}" * (not was_asked)
        elif miss.hidden_by:
            reason = _hidden(miss) * (not (was_asked and miss.declined))
        elif was_asked:
            reason = ""
        elif statistics.idle or egraph.stop_reason in ("time_limit", "node_limit"):
            reason = "had yet to be tried"
        elif miss.facts:
            names = " and ".join(analysis.name for analysis in miss.facts)
            reason = f"lacked the fact that `having` asks for: {names}"
        else:
            reason = "came after the search had used up its room"
        if reason:
            found[reason].append(miss)
    return found


def _hidden(miss: Miss) -> str:
    first, *more = miss.hidden_by
    first = " and by ".join([f"had an op hidden by the tidying rule {first}", *more])
    if miss.declined:
        return f"{first}, and would have been declined: {miss.declined}"
    return f"{first}. Match the form that it gives, or --skip-rules {','.join(miss.hidden_by)}"


def _place(test: object) -> str:
    code, name = getattr(test, "__code__", None), getattr(test, "__name__", type(test).__name__)
    return f"{name} at {code.co_filename}:{code.co_firstlineno}" if code else name


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _example(roots: Sequence[Tensor]) -> str:
    operands = ", ".join(str(x.type) for root in roots for x in root.operands)
    return f"{sketch(roots)}: ({operands}) -> {', '.join(str(root.type) for root in roots)}"
