"""What a run measured, the figures that follow from it, and its JSON form."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from eqsat.benchmark.artefacts import Compilation
from eqsat.benchmark.contestants import EXPERT, OPTIMIZED, family
from eqsat.support.errors import Error
from eqsat.support.files import read_bytes

FORMAT_VERSION = 1
FASTEST = "fastest peer"
STATED = "at each case's level"
"""Stands for a contestant: on each case that has a level of numerics, eqsat at that level."""
Status = Literal["ok", "rounding", "wrong", "failed"]


@dataclass
class Entry:
    """One contestant on one case."""

    contestant: str
    status: Status
    note: str = ""
    compilation: Compilation | None = None
    plan: dict[str, int | None] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    """A call's time in each round."""
    peak_bytes: int | None = None
    error: float | None = None
    """Against f64, as a share of the largest expected magnitude."""
    optimize_seconds: float | None = None
    """Of saturation and extraction."""

    @property
    def is_ours(self) -> bool:
        return family(self.contestant) == "eqsat"

    @property
    def is_optimized(self) -> bool:
        """It is a peer, on the program that eqsat made for it."""
        return self.contestant.endswith(OPTIMIZED)

    @property
    def is_right(self) -> bool:
        return self.status in ("ok", "rounding")

    @property
    def counts(self) -> bool:
        return self.is_right and bool(self.seconds)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        low, high = np.percentile(self.seconds, [25, 75])
        return float(high - low) / 2 / self.median


@dataclass
class Race:
    """Every contestant on one case, with the machine's rates at that time."""

    name: str
    entries: list[Entry]
    data_bytes: int
    """Of the arguments and results."""
    copy_rate: float | None = None
    matmul_rate: float | None = None
    numerics: str | None = None
    """The level at which the case is meant to be judged, if it has one."""

    def entry(self, contestant: str) -> Entry | None:
        name = f"eqsat:{self.numerics}" if contestant == STATED else contestant
        return next((entry for entry in self.entries if entry.contestant == name), None)

    def best(self, peer: str = FASTEST, *, optimized: bool = False) -> Entry | None:
        """A peer at its fastest right setting, by default on the program as written."""
        peers = [e for e in self.entries if e.counts and not e.is_ours]
        peers = [e for e in peers if e.is_optimized == optimized]
        settings = [e for e in peers if peer in (FASTEST, family(e.contestant))]
        return min(settings, key=lambda e: e.median, default=None)

    def speedup(self, entry: Entry, peer: str = FASTEST) -> float | None:
        best = self.best(peer)
        return best.median / entry.median if best and entry.counts else None

    def gain(self, peer: str) -> float | None:
        """A peer's speed on the optimized program, over its speed on the program as written."""
        before, after = self.compared(peer)
        return before.median / after.median if before and after else None

    def compared(self, peer: str) -> tuple[Entry | None, Entry | None]:
        """Both come by one route, where they can, so that only the rules make the difference."""
        written = self.entry(f"{peer}:written")
        before = written if written and written.counts else self.best(peer)
        return before, self.best(peer, optimized=True)

    def over_expert(self, entry: Entry) -> float | None:
        """Its time over that of the expert's form."""
        expert = self.entry(EXPERT)
        return entry.median / expert.median if expert and expert.counts and entry.counts else None

    def limit(self) -> tuple[float, str] | None:
        """The seconds that the machine needs for the program as written, and what binds it."""
        plans = [e.plan for e in self.entries if e.plan]
        flops = [n for plan in plans if (n := plan["written_flops"]) is not None]
        if not (flops and self.copy_rate and self.matmul_rate):
            return None
        # A program may need only a part of its arguments.
        known = [n for plan in plans if (n := plan["bytes_moved"]) is not None]
        moved = min([self.data_bytes, *known])
        return max((moved / self.copy_rate, "copy"), (max(flops) / self.matmul_rate, "matmul"))

    def share(self, entry: Entry) -> float | None:
        limit = self.limit()
        return limit[0] / entry.median if limit and entry.counts else None


@dataclass(frozen=True)
class Mean:
    """A geometric mean over the cases that have the figure."""

    value: float
    least: float
    cases: int

    @staticmethod
    def of(values: Iterable[float | None]) -> Mean | None:
        known = [value for value in values if value]
        return Mean(statistics.geometric_mean(known), min(known), len(known)) if known else None


@dataclass
class Results:
    processor: str
    threads: int
    versions: dict[str, str | None]
    races: list[Race] = field(default_factory=list)
    not_installed: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return [entry for race in self.races for entry in race.entries]

    @property
    def ours(self) -> list[str]:
        return list(dict.fromkeys(e.contestant for e in self.entries if e.is_ours))

    @property
    def averaged(self) -> list[str]:
        """Those that get geometric means."""
        return [*self.ours, STATED] if self.of(STATED) else self.ours

    @property
    def peers(self) -> list[str]:
        return list(dict.fromkeys(family(e.contestant) for e in self.entries if not e.is_ours))

    def of(self, contestant: str) -> list[tuple[Race, Entry]]:
        return [(race, entry) for race in self.races if (entry := race.entry(contestant))]

    def means(self, contestant: str) -> dict[str, Mean]:
        """Its speed over each peer's, and its share of the machine's limit."""
        runs = self.of(contestant)
        found = {p: Mean.of(r.speedup(e, p) for r, e in runs) for p in (FASTEST, *self.peers)}
        found["limit"] = Mean.of(race.share(entry) for race, entry in runs)
        return {name: mean for name, mean in found.items() if mean}

    def gains(self) -> dict[str, Mean]:
        found = {peer: Mean.of(race.gain(peer) for race in self.races) for peer in self.peers}
        return {peer: mean for peer, mean in found.items() if mean}

    def to_json(self) -> str:
        data = {"version": FORMAT_VERSION, **asdict(self)}
        for race, written in zip(self.races, data["races"]):
            best = race.best()
            written["fastest_peer"] = best and best.contestant
            written["gains"] = {peer: race.gain(peer) for peer in self.gains()}
            for entry, figures in zip(race.entries, written["entries"]):
                figures["median"] = entry.median if entry.seconds else None
                figures["spread"] = entry.spread if entry.seconds else None
                figures["speedup"] = race.speedup(entry)
                figures["over_expert"] = race.over_expert(entry)
                figures["share_of_limit"] = race.share(entry)
        data["geometric_means"] = {
            name: {over: asdict(mean) for over, mean in self.means(name).items()}
            for name in self.averaged
        }
        data["gains"] = {peer: asdict(mean) for peer, mean in self.gains().items()}
        return json.dumps(data, indent=1)


def read_results(paths: Sequence[Path]) -> Results:
    """Saved runs as one. Each ratio still compares contestants of one run."""
    first, *others = parts = [_read(path) for path in paths]
    for path, other in zip(paths[1:], others):
        if (other.processor, other.threads) != (first.processor, first.threads):
            raise Error(f"{path} and {paths[0]} differ in their processor or thread count")
    return replace(
        first,
        versions={name: number for part in parts for name, number in part.versions.items()},
        races=[race for part in parts for race in part.races],
        not_installed=sorted({name for part in parts for name in part.not_installed}),
    )


def _read(path: Path) -> Results:
    def build(kind: Any, data: dict[str, Any]) -> Any:
        return kind(**{f.name: data[f.name] for f in fields(kind) if f.name in data})

    def entry(data: dict[str, Any]) -> Any:
        compilation = data["compilation"] and build(Compilation, data["compilation"])
        return build(Entry, data | {"compilation": compilation})

    try:
        data = json.loads(read_bytes(path))
        if data["version"] != FORMAT_VERSION:
            raise Error(f"{path} has version {data['version']}; this eqsat reads {FORMAT_VERSION}")
        races = [build(Race, r | {"entries": [*map(entry, r["entries"])]}) for r in data["races"]]
        results: Results = build(Results, data | {"races": races})
    except (ValueError, KeyError, TypeError) as error:
        raise Error(f"{path} is not what `eqsat bench -o` saves: {error!r}") from None
    return results
