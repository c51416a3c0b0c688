"""Random choices that are recorded by name, so that an instance can be varied and shrunk."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
Record = dict[str, int]
"""The option that each choice took. The first option, 0, is always the simplest."""
_SHRINKING_PASSES = 5
_JOINT_TRIES = 300


class Draws:
    """Replays `preset`. Other choices are random, or the simplest where there is no `rng`."""

    def __init__(self, preset: Mapping[str, int], rng: random.Random | None) -> None:
        self.preset, self.rng = preset, rng
        self.record: Record = {}
        self.scope = ""
        self.twin: str | None = None
        self.uses: Counter[str] = Counter()

    def within(self, scope: str, twin: str | None = None) -> Draws:
        """Choices under a name of their own. Most of them repeat those of a `twin` scope."""
        inner = Draws(self.preset, self.rng)
        inner.record, inner.scope, inner.twin = self.record, scope, twin
        return inner

    def pick(self, label: str, options: Sequence[T]) -> T:
        index = self._draw(label, lambda rng: int(rng.random() * len(options)))
        return options[min(index, len(options) - 1)]

    def chance(self, label: str, probability: float) -> bool:
        return bool(self._draw(label, lambda rng: int(rng.random() < probability)))

    def shuffled(self, label: str, items: Sequence[T]) -> tuple[T, ...]:
        left = list(items)
        return tuple(left.pop(self.pick(label, range(len(left)))) for _ in items)

    def _draw(self, label: str, sample: Callable[[random.Random], int]) -> int:
        self.uses[label] += 1
        name = f"/{label}{self.uses[label]}"
        if self.twin is not None and self.twin + name in self.record:
            differs = self._recorded(f"{self.scope}{name}?", lambda rng: int(rng.random() < 0.1))
            if not differs:
                return self.record[self.twin + name]
        return self._recorded(self.scope + name, sample)

    def _recorded(self, key: str, sample: Callable[[random.Random], int]) -> int:
        value = self.preset.get(key)
        if value is None:
            value = sample(self.rng) if self.rng else 0
        self.record[key] = value
        return value


def vary(record: Record, rng: random.Random) -> Record:
    """Forget some choices, so that they are drawn again, or switch a rare one on."""
    share = rng.choice([0.05, 0.15, 0.3, 0.5])
    varied = {key: value for key, value in record.items() if rng.random() > share}
    corners = [key for key in record if key.startswith("/") and not record[key]]
    if corners and rng.random() < 0.3:
        varied[rng.choice(corners)] = 1
    return varied


def shrink(
    record: Record, still_fails: Callable[[Record], Record | None], rng: random.Random
) -> None:
    """Simplify choices while the failure stays. `still_fails` gives the choices that were used."""
    for _ in range(_SHRINKING_PASSES):
        before = record
        for key in before:
            for simpler in range(min(record.get(key, 0), 5)):
                if (found := still_fails(record | {key: simpler})) is not None:
                    record = found
                    break
        # Some choices can change only together.
        for _ in range(_JOINT_TRIES if any(record.values()) else 0):
            changed = {
                key: rng.randrange(value + 2) if rng.random() < 0.15 else value
                for key, value in record.items()
            }
            if _weight(changed) < _weight(record):
                record = still_fails(changed) or record
        if record == before:
            return


def _weight(record: Record) -> int:
    return sum(map(bool, record.values()))
