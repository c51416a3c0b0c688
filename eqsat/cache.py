"""The disk cache. An entry carries a checksum, and one that fails it is built again."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from eqsat import __version__
from eqsat.errors import Error
from eqsat.files import write_atomically


def directory() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eqsat"
    return Path(os.environ.get("EQSAT_CACHE_DIR") or usual)


def cached(key: Iterable[str], build: Callable[[], bytes]) -> bytes:
    name = hashlib.sha256("\0".join([__version__, *key]).encode()).hexdigest()
    path = directory() / name

    def checksum(data: bytes) -> bytes:
        return hashlib.sha256(name.encode() + data).digest()

    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == checksum(entry[32:]):
            return entry[32:]
    data = build()
    with suppress(OSError, Error):  # A cache that cannot be written only costs time.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, checksum(data) + data)
    return data
