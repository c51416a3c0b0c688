"""Random choices that are recorded by name, so that an instance can be varied and shrunk."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
Record = dict[str, int]
"""The option that each choice took. The first option, 0, is always the simplest."""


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
    """Forget some choices, so that they are drawn again."""
    share = rng.choice([0.05, 0.15, 0.3, 0.5])
    return {key: value for key, value in record.items() if rng.random() > share}


def shrink(record: Record, still_fails: Callable[[Record], Record | None], tries: int) -> Record:
    """Simplify choices while the failure stays. `still_fails` gives the choices that were used."""
    improved = True
    while improved and tries > 0:
        improved = False
        for key in list(record):
            for simpler in range(min(record.get(key, 0), 5)):
                tries -= 1
                found = still_fails(record | {key: simpler}) if tries > 0 else None
                if found is not None:
                    record, improved = found, True
                    break
    return record
