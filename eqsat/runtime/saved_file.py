"""The file of a saved program: a header, a table of records, and arrays that are used in place."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import struct
from io import BufferedReader
from typing import Any

import numpy as np
from xxhash import xxh3_128

from eqsat.loops.arena import aligned
from eqsat.runtime.records import Makers, Writer, last_record
from eqsat.support.errors import Error
from eqsat.support.output import write_atomically

VERSION = 1
_MAGIC = b"\x89eqsat\r\n"
_HEADER = struct.Struct("<8sQ16sQ")
"""The magic, the version, the checksum of all that follows the header, and the file's length."""
_TEXT_LENGTH = struct.Struct("<Q")


def write(path: str | os.PathLike[str], record: object) -> None:
    writer = Writer()
    writer.json(record)
    contents = {"records": writer.table, "blobs": [blob.size for blob in writer.blobs]}
    text = json.dumps(contents, separators=(",", ":")).encode()
    parts: list[bytes | memoryview] = [_TEXT_LENGTH.pack(len(text)), text]
    length, checksum = _HEADER.size + sum(map(len, parts)), xxh3_128()
    for blob in writer.blobs:
        parts += [bytes(aligned(length) - length), blob.data]
        length = aligned(length) + blob.size
    for part in parts:
        checksum.update(part)
    write_atomically(path, [_HEADER.pack(_MAGIC, VERSION, checksum.digest(), length), *parts])


def read(path: str | os.PathLike[str], makers: Makers) -> Any:
    try:
        with open(path, "rb") as file:
            _verify(file)
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        start = _HEADER.size + _TEXT_LENGTH.size
        end = start + _TEXT_LENGTH.unpack_from(memory, _HEADER.size)[0]
        contents, blobs = json.loads(memory[start:end]), []
        for size in contents["blobs"]:
            blobs.append(np.frombuffer(memory, np.uint8, size, aligned(end)))
            end = aligned(end) + size
        return last_record(contents["records"], blobs, makers)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _verify(file: BufferedReader) -> None:
    """By reading and not through the map, so that weights take memory only once they are used."""
    if not file.seekable():
        raise Error("a saved program is mapped into memory, so it cannot come from a pipe")
    header = file.read(_HEADER.size)
    if not header.startswith(_MAGIC):
        raise Error("it is no saved program, which `eqsat compile` makes")
    _, version, checksum, length = _HEADER.unpack(header.ljust(_HEADER.size, b"\xff"))
    size = os.fstat(file.fileno()).st_size
    if size >= _HEADER.size and version != VERSION:
        raise Error(f"its format is version {version}, and this eqsat reads {VERSION}: upgrade it")
    if size != length:
        raise Error(f"it is damaged: it has {'been cut short' if size < length else 'grown'}")
    if hashlib.file_digest(file, xxh3_128).digest() != checksum:
        raise Error("it is damaged: its checksum does not match")
