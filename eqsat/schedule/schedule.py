"""A schedule: every choice between a program and its plan, as data."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from difflib import get_close_matches
from types import MappingProxyType
from typing import Any

from eqsat.schedule.target import Target
from eqsat.support.errors import Error
from eqsat.support.files import read_json

FORMAT_VERSION = 1
_LARGEST = 1 << 40


@dataclass(frozen=True)
class Choices:
    """How one value is computed. Whatever is None is left to the default proposer."""

    place: str | None = None
    """`fused` into its readers' loops, `stored`, or `local`: each block makes what it reads."""
    vector: str | None = None
    """The axis that runs across vector lanes, or "" to leave the lanes to the folds."""
    order: tuple[str, ...] | None = None
    """The axes as loops, outermost first. A temporary is laid out in this order."""
    splits: tuple[int, ...] | None = None
    """For each fold that may be reordered, the steps in each partial result, or 0."""
    copies: bool | None = None
    """Whether what a fold reads against its grain is first copied in the order wanted."""
    joins: str | None = None
    """An earlier value in whose kernel it is computed, or "" to start one."""
    tile: tuple[int, int, int] | None = None
    """The lanes of a vector, the vectors in a row, and the rows that are computed together."""
    packs: bool | None = None
    """Whether a product copies the factor across its lanes into panels."""
    prefetch: int | None = None
    """How many bytes ahead of its loads and stores it fetches large buffers, or 0."""
    streams: bool | None = None
    """Whether its stores go past the caches."""
    overwrites: bool | None = None
    """Whether it takes the memory of an operand that nothing reads afterwards."""
    sweep: int | None = None
    """For a fold down columns, how many rows it goes along at once, or 0."""
    grid: tuple[tuple[str, int], ...] | None = None
    """For a value that starts a kernel, the loops that are cut, each with its block."""
    late: bool | None = None
    """Whether that kernel waits until another needs it."""


CHOICES = tuple(choice.name for choice in fields(Choices))


class Misfit(Error):
    """A choice that cannot be carried out."""

    def __init__(self, name: str, key: str, problem: str) -> None:
        super().__init__(name, key, problem)
        self.name, self.key, self.problem = name, key, problem

    def __str__(self) -> str:
        return (
            f"in the schedule, `{self.key}` of {self.name} {self.problem}. "
            "Delete a choice to have it proposed"
        )


@dataclass(frozen=True, repr=False)
class Schedule:
    values: Mapping[str, Choices] = field(default_factory=dict)
    """By the names of the program's listing, such as `%7`."""
    target: Target = field(default_factory=Target.host)
    shares_arena: bool = False
    """Scratch takes the gaps between temporaries, which saves memory but not time."""
    program: str = ""
    """A digest of the program that the names belong to. Empty fits any."""
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What each value is, for the reader."""

    def __post_init__(self) -> None:
        for key in ("values", "labels"):
            object.__setattr__(self, key, MappingProxyType(dict(getattr(self, key))))

    def __reduce__(self) -> tuple[object, ...]:
        rest = self.target, self.shares_arena, self.program, dict(self.labels)
        return Schedule, (dict(self.values), *rest)

    def __hash__(self) -> int:
        return hash((frozenset(self.values.items()), self.target, self.shares_arena))

    def __repr__(self) -> str:
        return f"<Schedule of {len(self.values)} values>"

    def __str__(self) -> str:
        """Its JSON, with a line for each value."""
        data = self.to_json()
        lines = (f"    {json.dumps(k)}: {json.dumps(v)}" for k, v in data.pop("values").items())
        head = "".join(
            f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in data.items()
        )
        return "{\n" + head + '  "values": {\n' + ",\n".join(lines) + "\n  }\n}"

    def edit(self, name: str, **choices: Any) -> Schedule:
        """The schedule with some choices of one value changed. None leaves one to the proposer."""
        new = replace(self.values.get(name, Choices()), **_checked(name, choices))
        return replace(self, values={**self.values, name: new})

    def to_json(self) -> dict[str, Any]:
        def entry(name: str, choices: Choices) -> dict[str, Any]:
            found: dict[str, Any] = {"op": self.labels[name]} if name in self.labels else {}
            for key, value in vars(choices).items():
                if value is not None:
                    is_list = isinstance(value, tuple)
                    found[key] = dict(value) if key == "grid" else list(value) if is_list else value
            return found

        return {
            "version": FORMAT_VERSION,
            "program": self.program,
            "target": asdict(self.target) | {"dot_products": list(self.target.dot_products)},
            "shares_arena": self.shares_arena,
            "values": {name: entry(name, choices) for name, choices in self.values.items()},
        }

    @staticmethod
    def from_json(data: Any) -> Schedule:
        """From `to_json`'s form, bare or under `schedule` as in `eqsat plan --json`."""
        data = _object(data, "a schedule")
        if "schedule" in data or "kernels" in data:
            data = _object(data.get("schedule"), "the plan's `schedule`")
        if "version" not in data:
            raise Error(f'a schedule needs "version": {FORMAT_VERSION}')
        if (version := data["version"]) != FORMAT_VERSION:
            raise Error(f"this eqsat reads schedules of version {FORMAT_VERSION}, not {version!r}")
        _require_keys(
            data, ["version", "program", "target", "shares_arena", "values"], "a schedule"
        )
        machine = {k: _plain(v) for k, v in _object(data.get("target", {}), "`target`").items()}
        _require_keys(machine, [f.name for f in fields(Target)], "the target")
        shares, program = data.get("shares_arena", False), data.get("program", "")
        if not isinstance(shares, bool) or not isinstance(program, str):
            raise Error("in a schedule, `shares_arena` is true or false, and `program` is text")
        values, labels = {}, {}
        for name, entry in _object(data.get("values", {}), "`values`").items():
            entry = dict(_object(entry, f"the entry for {name}"))
            if "op" in entry:
                labels[name] = str(entry.pop("op"))
            values[name] = Choices(**_checked(name, entry))
        return Schedule(values, replace(Target.host(), **machine), shares, program, labels)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Schedule:
        data = read_json(path)
        try:
            return Schedule.from_json(data)
        except Error as error:
            raise Error(f"{path}: {error}") from None


def _object(value: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Error(f"{what} must be a JSON object, not {json.dumps(value, default=repr)[:40]}")
    return value


def _require_keys(given: Mapping[str, Any], keys: list[str], what: str) -> None:
    for key in given:
        if key not in keys:
            close = get_close_matches(str(key), keys, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(keys)}"
            raise Error(f"{what} has no key {key!r}. {hint}")


def _plain(value: Any) -> Any:
    """JSON's values as immutable ones. Some tools write every number with a point."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    items = value.items() if isinstance(value, Mapping) else value
    return tuple(map(_plain, items)) if isinstance(value, Mapping | list | tuple) else value


def _is_count(value: Any, least: int = 0) -> bool:
    return type(value) is int and least <= value <= _LARGEST


def _all(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, tuple) and all(map(test, value))


def _is_cut(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair and isinstance(value[0], str) and _is_count(value[1], 1)


_Form = tuple[str, Callable[[Any], bool]]
_FLAG: _Form = ("true or false", lambda value: isinstance(value, bool))
_NAME: _Form = ("a name, or the empty text", lambda value: isinstance(value, str))
_COUNT: _Form = ("a whole number, 0 or more", _is_count)
_FORMS: dict[str, _Form] = {
    "place": ("fused, stored or local", lambda value: value in ("fused", "stored", "local")),
    "vector": _NAME,
    "order": ("a list of axes", _all(_NAME[1])),
    "splits": ("a list of whole numbers, each 0 or more", _all(_is_count)),
    "copies": _FLAG,
    "joins": _NAME,
    "tile": ("three whole numbers", lambda value: _all(_is_count)(value) and len(value) == 3),
    "packs": _FLAG,
    "prefetch": _COUNT,
    "streams": _FLAG,
    "overwrites": _FLAG,
    "sweep": _COUNT,
    "grid": ("a map from loops to whole numbers above 0", _all(_is_cut)),
    "late": _FLAG,
}


def _checked(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    _require_keys(given, list(_FORMS), f"in the schedule, {name}")
    choices = {key: _plain(value) for key, value in given.items()}
    for key, value in choices.items():
        wanted, fits = _FORMS[key]
        if value is not None and not fits(value):
            raise Misfit(name, key, f"must be {wanted}, not {given[key]!r}")
    return choices
