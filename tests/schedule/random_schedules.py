"""Walks from the default schedule, by whatever is proposed."""

from dataclasses import replace

from eqsat.extraction.candidate import lower_entry
from eqsat.schedule.proposals import Parts, attempt, independent
from eqsat.schedule.schedule import CHOICES


def rescheduled(result, random, steps=3):
    scheduled = lower_entry(result.program)
    if random.random() < 0.3:
        scheduled = scheduled.lowering(replace(scheduled.given, shares_arena=True))
    for _ in range(steps):
        # Tiles and grids have the most proposals, so the choice is drawn first.
        keys = random.sample(CHOICES, len(CHOICES))
        proposals = [proposal for proposal, _ in Parts(scheduled).proposals(CHOICES)]
        random.shuffle(proposals)
        proposals.sort(key=lambda proposal: keys.index(proposal.key))
        scheduled = attempt(scheduled, independent(proposals), insist=False) or scheduled
    report = replace(result.report, schedule=scheduled.schedule)
    return replace(result, plan=scheduled.plan, report=report)
