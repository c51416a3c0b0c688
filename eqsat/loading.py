"""Reads programs from files and text."""

from __future__ import annotations

import os
from pathlib import Path

from eqsat.errors import Error
from eqsat.ir.program import Program


def load(path: str | os.PathLike[str], *, function: str | None = None) -> Program:
    """Read an MLIR file, as text or bytecode. `function` names the entry point."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    return parse(data, function=function, source=os.fspath(path))


def parse(text: str | bytes, *, function: str | None = None, source: str = "<text>") -> Program:
    """Read MLIR. `source` is what messages call it."""
    from eqsat.mlir.reader import read

    return read(text, source, function)
