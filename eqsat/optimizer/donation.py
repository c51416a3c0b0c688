"""Lets results take the memory of arguments that the caller has no more use for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from eqsat.extraction.cost import CostModel, checked, cost_model
from eqsat.ir.calling import close
from eqsat.ir.control import Trimmed
from eqsat.ir.expansion import expanded
from eqsat.ir.program import Program
from eqsat.ir.regions import enclosed
from eqsat.loops.plan import Plan
from eqsat.schedule.lowering import lower
from eqsat.schedule.schedule import Schedule
from eqsat.schedule.versions import lineage, unshaped
from eqsat.support.errors import Error

Donate = Iterable[int] | Mapping[int, int]
"""Positions of arguments, or a dict from each to the position of the result that it is to hold."""


def donations(program: Program, donate: Donate) -> dict[int, int]:
    """By the position of a result, that of its argument. An update of it has the first claim."""
    entry = program.entry
    if not isinstance(donate, Iterable):
        raise Error(f"donate takes a list of the positions of arguments, not {donate!r}")
    given = list(dict.fromkeys(donate))
    for k in given:
        if isinstance(k, bool) or k not in range(len(entry.inputs)):
            raise Error(f"cannot donate argument {k!r}: @{entry.name} takes {len(entry.inputs)}")

    def fits(result: int, k: int) -> bool:
        x = entry.results[result]
        return x.type == entry.parameters[k].type and not isinstance(x, Trimmed)

    if isinstance(donate, Mapping):
        for k, result in donate.items():
            if result not in range(len(entry.results)) or not fits(result, k):
                raise Error(f"argument {k} cannot hold result {result!r}: no such one has its type")
        return {result: k for k, result in donate.items()}
    if not given:
        return {}
    roots = enclosed(list(map(expanded(entry.results).__getitem__, entry.results)))
    options = [(r, k) for k in given for r in range(len(roots)) if fits(r, k)]
    options.sort(key=lambda pair: lineage(roots[pair[0]])[-1] is not entry.parameters[pair[1]])
    pairs: dict[int, int] = {}
    for result, k in options:
        if k not in pairs.values():
            pairs.setdefault(result, k)
    return pairs


def cheapest_in_place(
    programs: Sequence[Program], pairs: Mapping[int, int], schedule: Schedule, cost: str | CostModel
) -> tuple[Program, Plan]:
    """The search took every result for new memory, so the input may now be the cheaper program."""
    model, planned = cost_model(cost), {}
    for program in programs:
        results, parameters = close(program).results, program.entry.parameters
        homes = {
            r: parameters[k] for r, k in pairs.items() if unshaped(results[r]) is not parameters[k]
        }
        if results not in planned:
            planned[results] = (
                program,
                lower(results, Schedule(target=schedule.target), (), homes).plan,
            )
    return min(planned.values(), key=lambda option: checked(model.plan_cost, option[1]))
