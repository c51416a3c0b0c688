"""Keeps what peers compile between runs, with the time that compiling took."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from eqsat.support.output import write_atomically

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Compilation:
    seconds: float
    cpu_seconds: float
    """Of the process and of the compilers that it waited for."""
    earlier: bool = False
    """It was recorded by an earlier run, perhaps on a busier machine."""


class Stopwatch:
    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), sum(os.times()[:4])

    def read(self) -> Compilation:
        return Compilation(time.perf_counter() - self._wall, sum(os.times()[:4]) - self._cpu)


@dataclass(frozen=True)
class Artefacts:
    folder: Path
    recompile: bool = False

    def path(self, key: Iterable[str], suffix: str) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = hashlib.sha256("\0".join([processor(), *key]).encode()).hexdigest()[:32]
        return self.folder / (name + suffix)

    def recorded(self, key: Iterable[str]) -> Compilation | None:
        with suppress(OSError, ValueError, KeyError):
            record = json.loads(self.path(key, ".json").read_bytes())
            if record["version"] == _FORMAT_VERSION and not self.recompile:
                return Compilation(record["seconds"], record["cpu_seconds"], earlier=True)
        return None

    def record(self, key: Iterable[str], compilation: Compilation) -> Compilation:
        record = {"version": _FORMAT_VERSION, **vars(compilation)}
        write_atomically(self.path(key, ".json"), json.dumps(record))
        return compilation

    def file(
        self, key: list[str], suffix: str, build: Callable[[], bytes]
    ) -> tuple[Path, Compilation]:
        path = self.path(key, suffix)
        if path.exists() and (compilation := self.recorded(key)):
            return path, compilation
        watch = Stopwatch()
        data, compilation = build(), watch.read()
        write_atomically(path, data)
        return path, self.record(key, compilation)


def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
