"""Reading users' files, and telling their names from other words."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from eqsat.support.errors import Error

JSON_BYTES = 4 << 30
_CHUNK = 1 << 24


def has_suffix(path: str | os.PathLike[str], *suffixes: str) -> bool:
    return os.fspath(path).lower().endswith(suffixes)


def is_file(path: str) -> bool:
    """Pipes count, and any text may be asked about."""
    return os.path.exists(path) and not os.path.isdir(path)


def split_around_files(
    pieces: Sequence[str], separator: str, names_file: Callable[[str], bool]
) -> Iterator[str]:
    """The pieces of a list, joined again where the separator is part of a file's name."""
    start = 0
    while start < len(pieces):
        ends = range(len(pieces), start + 1, -1)
        end = next((k for k in ends if names_file(separator.join(pieces[start:k]))), start + 1)
        yield separator.join(pieces[start:end])
        start = end


def standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise Error("cannot read standard input: it is closed")
    return sys.stdin.buffer


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """A file's contents, or standard input's for `-`."""
    try:
        return standard_input().read() if path == "-" else Path(path).read_bytes()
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
        with nullcontext(standard_input()) if path == "-" else open(path, "rb") as file:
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
