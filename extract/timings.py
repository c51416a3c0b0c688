"""Timed plans, and the file in which `eqsat calibrate --save` keeps them for other models."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from eqsat import Error
from eqsat.extraction import Plan, Work

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Sample:
    kind: str
    plan: Plan
    seconds: float


class Timing(NamedTuple):
    """What is saved of a sample: all that a cost model is told of its kernels."""

    kind: str
    kernels: tuple[Work, ...]
    seconds: float


def to_json(samples: Sequence[Sample]) -> str:
    """With a line for each sample."""
    entries = (
        {
            "kind": s.kind,
            "seconds": s.seconds,
            "kernels": [k.work.to_json() for k in s.plan.kernels],
        }
        for s in samples
    )
    lines = ",\n".join(map(json.dumps, entries))
    return f'{{"version": {FORMAT_VERSION}, "timings": [\n{lines}\n]}}\n'


def read_timings(path: str | os.PathLike[str]) -> list[Timing]:
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: not JSON: {error}") from None
    if not isinstance(data, dict) or not isinstance(data.get("timings"), list):
        raise Error(f"{path}: it has no list of `timings`. `eqsat calibrate --save` writes one")
    if (version := data.get("version")) != FORMAT_VERSION:
        raise Error(
            f"{path}: this eqsat reads timings of version {FORMAT_VERSION}, not {version!r}"
        )
    if not data["timings"]:
        raise Error(f"{path}: its list of `timings` is empty")
    timings = []
    for number, entry in enumerate(data["timings"], 1):
        try:
            timings.append(_timing(entry))
        except Error as error:
            raise Error(f"{path}: timing {number}: {error}") from None
    return timings


def _timing(entry: Any) -> Timing:
    match entry:
        case {
            "kind": str(kind),
            "kernels": list(kernels),
            "seconds": float(seconds) | int(seconds),
        }:
            if not 0 < seconds < math.inf:
                raise Error(f"`seconds` must be above 0, not {seconds}")
            return Timing(kind, tuple(map(Work.from_json, kernels)), seconds)
    raise Error("it needs a `kind`, a list of `kernels` and a number of `seconds`")
