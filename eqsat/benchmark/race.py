"""Runs contestants on cases: each is prepared and checked, and then they take turns."""

from __future__ import annotations

import pickle
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from eqsat import __version__
from eqsat.benchmark import measure
from eqsat.benchmark.artefacts import processor
from eqsat.benchmark.cases import Case
from eqsat.benchmark.contestants import Conditions, Contestant, family, versions
from eqsat.benchmark.process import Failure, Process
from eqsat.benchmark.results import Entry, Race, Results
from eqsat.support.errors import Error

_MACHINE = "machine"
_EXIT_SECONDS = 10
_LEAST_ROUNDS = 3
_HOPELESS = 3.0
"""A peer this many times slower than the fastest leaves after the least number of rounds, unless
its time is part of a gain."""


class Referee:
    def __init__(
        self, contestants: Sequence[Contestant], conditions: Conditions, rounds: int
    ) -> None:
        self._contestants, self._conditions, self._rounds = contestants, conditions, rounds
        self._processes: dict[str, Process] = {}
        self.results = Results(processor(), len(conditions.cpus), {"eqsat": __version__})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, interruption: object, *_: object) -> None:
        for process in self._processes.values():
            process.close(0 if interruption else _EXIT_SECONDS)

    def run(self, case: Case, say: Callable[[str], None]) -> None:
        able = [contestant for contestant in self._contestants if contestant.can_run(case)]
        if not able:
            raise Error(f"none of the contestants can run {case.name}. Do they need --twins?")
        contestants = list(filter(self._is_installed, able))
        with tempfile.TemporaryDirectory() as folder:
            pickled = Path(folder) / "case"
            pickled.write_bytes(pickle.dumps(case, pickle.HIGHEST_PROTOCOL))
            entries = []
            for contestant in contestants:
                say(f"compiling and checking {contestant.name}")
                entries.append(self._prepare(contestant, pickled))
        size = sum(np.asarray(x).nbytes for x in (*case.args, *case.expected))
        race = Race(case.name, entries, size, numerics=case.numerics)
        if self._rounds:
            say(f"timing {self._rounds} round{'s' * (self._rounds != 1)}")
            self._take_turns(race)
        self.results.races.append(race)
        for contestant in contestants:
            if not contestant.keeps_process:
                self._processes.pop(contestant.name).close(_EXIT_SECONDS)

    def _is_installed(self, contestant: Contestant) -> bool:
        found = versions(contestant.packages)
        self.results.versions |= found
        missing = ", ".join(package for package, number in found.items() if number is None)
        notice = f"{family(contestant.name)} (needs {missing})"
        if missing and notice not in self.results.not_installed:
            self.results.not_installed.append(notice)
        return not missing

    def _process(self, name: str) -> Process:
        if name not in self._processes or not self._processes[name].alive:
            self._processes[name] = Process(self._conditions.cpus)
        return self._processes[name]

    def _prepare(self, contestant: Contestant, case: Path) -> Entry:
        try:
            process = self._process(contestant.name)
            return process.call(measure.prepare, contestant, case, self._conditions)
        except Failure as failure:
            return Entry(contestant.name, "failed", str(failure))

    def _take_turns(self, race: Race) -> None:
        rates = []
        for done in range(self._rounds):
            running = [entry for entry in race.entries if _goes_on(entry, race, done)]
            # Every other round runs backwards, so that a drift in speed favours nobody.
            for entry in reversed(running) if done % 2 else running:
                try:
                    seconds, entry.peak_bytes = self._processes[entry.contestant].call(measure.turn)
                    entry.seconds.append(seconds)
                except Failure as failure:
                    entry.status, entry.note = "failed", str(failure)
            if done in (0, self._rounds // 2, self._rounds - 1):
                threads = len(self._conditions.cpus)
                rates.append(self._process(_MACHINE).call(measure.machine_rates, threads))
        race.copy_rate, race.matmul_rate = map(statistics.median, zip(*rates))


def _goes_on(entry: Entry, race: Race, rounds_done: int) -> bool:
    if entry.status == "failed":
        return False
    if entry.is_ours or rounds_done < _LEAST_ROUNDS:
        return True
    peer = family(entry.contestant)
    if race.gain(peer) and entry in race.compared(peer):
        return True
    return (race.speedup(entry) or 0) > 1 / _HOPELESS
