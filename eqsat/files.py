"""Reading and writing users' files."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from eqsat.errors import Error

JSON_BYTES = 4 << 30
_CHUNK = 1 << 24


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """A file's contents, or standard input's for `-`."""
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def check_size(size: int, limit: int, source: object) -> None:
    if size > limit:
        raise Error(f"{source}: it is larger than the limit of {limit >> 30} GiB")


def read_stream(file: BinaryIO, limit: int, source: object) -> bytes:
    """All of a file that may be a pipe, and so of unknown length."""
    chunks, size = [], 0
    while chunk := file.read(_CHUNK):
        chunks.append(chunk)
        check_size(size := size + len(chunk), limit, source)
    return b"".join(chunks)


def read_json(path: str | os.PathLike[str]) -> Any:
    """The value in a file, or on standard input for `-`."""
    try:
        if path != "-":
            check_size(os.stat(path).st_size, JSON_BYTES, path)
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            return json.loads(read_stream(file, JSON_BYTES, path))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        problem = error.msg if error.doc.strip() else "it is empty"
        raise Error(f"{path}:{error.lineno}:{error.colno}: not JSON: {problem}") from None
    except ValueError as error:
        raise Error(f"{path}: not JSON: {error}") from None
    except RecursionError:
        raise Error(f"{path}: it is nested too deeply to read") from None
    except MemoryError:
        raise Error(f"{path}: there is not enough memory to read it") from None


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
