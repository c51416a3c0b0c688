"""The disk cache. An entry carries a checksum, and one that fails it is built again."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from eqsat.support.errors import Error
from eqsat.support.output import write_atomically
from eqsat.support.version import __version__

MOST_BYTES = 1 << 30
MOST_ENTRIES = 2000
"""Each write lists the folder, so its length is bounded as well as its size."""
_ENTRY_NAME = re.compile("[0-9a-f]{64}")


def directory() -> Path:
    if chosen := os.environ.get("EQSAT_CACHE_DIR"):
        return Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eqsat"
    except RuntimeError:
        raise Error("there is no home folder to keep a cache in. Set EQSAT_CACHE_DIR") from None


def cached(key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    if (data := read(key)) is None:
        write([(key, data := build())])
    return data


def read(key: Sequence[str]) -> bytes | None:
    with suppress(OSError, Error):
        path = _path(key)
        entry = path.read_bytes()
        if entry[:32] == _checksum(path, entry[32:]):
            with suppress(OSError):  # A read-only cache still serves.
                os.utime(path)
            return entry[32:]
    return None


def write(entries: Iterable[tuple[Sequence[str], bytes]]) -> None:
    with suppress(OSError, Error):  # A cache that cannot be written only costs time.
        fitting = {_path(key): data for key, data in entries if 32 + len(data) <= MOST_BYTES}
        for path, data in fitting.items():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(path, _checksum(path, data) + data)
        if fitting:
            _evict(directory())


def _path(key: Sequence[str]) -> Path:
    return directory() / hashlib.sha256("\0".join([__version__, *key]).encode()).hexdigest()


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def _evict(folder: Path) -> None:
    """Keep the entries that were used last, as far as the limits allow."""
    entries = []
    for file in os.scandir(folder):
        if _ENTRY_NAME.fullmatch(file.name):
            with suppress(FileNotFoundError):  # Another process evicted it.
                entries.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > MOST_BYTES or count > MOST_ENTRIES:
            Path(path).unlink(missing_ok=True)
