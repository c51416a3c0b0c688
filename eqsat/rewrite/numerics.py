"""The levels of numerics, each of which allows all that those before it do."""

from typing import Literal, get_args

Numerics = Literal["strict", "fast", "real"]
LEVELS: tuple[Numerics, ...] = get_args(Numerics)
LEVEL_NAMES = "strict, fast or real"
PRECISIONS = ("f32", "bf16")


def allows(level: str, needed: str) -> bool:
    return LEVELS.index(needed) <= LEVELS.index(level)
