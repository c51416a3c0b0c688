"""Reading and writing users' files."""

from __future__ import annotations

import os
import secrets
import shutil
import sys
from pathlib import Path

from eqsat.errors import Error


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """A file's contents, or standard input's for `-`."""
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def write_atomically(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Replace a file in one step, so that it is never left half written."""
    data = data.encode() if isinstance(data, str) else data
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # a device or a pipe
            target.write_bytes(data)
            return
        target = target.resolve()
        draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
