"""Reads programs from files and text."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from eqsat.formats.mlir import limits
from eqsat.ir.program import Program
from eqsat.support.errors import Error, import_extra
from eqsat.support.files import check_size, has_suffix, read_stream
from eqsat.support.lifetime import collector_paused
from eqsat.support.progress import doing


def load(
    path: str | os.PathLike[str], *, function: str | None = None, section: int | None = None
) -> Program:
    """Read an `.onnx` file, or an MLIR file as text or bytecode.

    `function` names the entry point. `section` picks one dump of a pass log, counting from 1.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a file, not {type(path).__name__}")
    source = os.fspath(path)
    if has_suffix(source, ".eqsat"):
        raise Error(f"{source} is compiled already: use `eqsat run`, or eqsat.load_compiled")
    try:
        with open(source, "rb") as file:
            check_size(os.fstat(file.fileno()).st_size, limits.FILE_BYTES, source)
            if not has_suffix(source, ".onnx"):
                return load_stream(file, source, function=function, section=section)
    except OSError as error:
        raise Error(f"cannot read {source}: {error.strerror}") from None
    import_extra("onnx", "onnx")
    from eqsat.formats.onnx import reader

    with _within_memory(source):
        return reader.read(source, function)


def load_stream(
    file: BinaryIO, source: str, *, function: str | None = None, section: int | None = None
) -> Program:
    """Read MLIR from a file that may be a pipe, and so of unknown length."""
    with _within_memory(source):
        data = read_stream(file, limits.FILE_BYTES, source)
    return parse(data, function=function, section=section, source=source)


def parse(
    text: str | bytes,
    *,
    function: str | None = None,
    section: int | None = None,
    source: str = "<text>",
) -> Program:
    """Read MLIR, as `load` does. `source` is what messages call it."""
    from eqsat.formats.mlir import reader

    if not isinstance(text, str | bytes):
        raise Error(f"expected MLIR as str or bytes, not {type(text).__name__}")
    check_size(len(text), limits.FILE_BYTES, source)
    with _within_memory(source):
        data = text.encode(errors="replace") if isinstance(text, str) else text
        return reader.read(reader.parse(data, source, section), source, function)


@contextmanager
def _within_memory(source: str) -> Iterator[None]:
    try:
        with collector_paused(), doing("reading"):
            yield
    except MemoryError:
        raise Error(f"{source}: there is not enough memory to read it") from None
    except RecursionError:
        raise Error(f"{source}: it is nested too deeply to read") from None
    except UnicodeDecodeError:
        raise Error(f"{source}: a name or string in it is not UTF-8") from None
