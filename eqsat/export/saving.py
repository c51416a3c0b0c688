"""Writes a program to a file, by the writer that is named or that the file's name implies."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from eqsat.ir.program import Program
from eqsat.support import plugins
from eqsat.support.errors import Error
from eqsat.support.output import Output, write_atomically

_FORMATS = {"mlir": "MLIR", "onnx": "ONNX", "stablehlo": "StableHLO"}
EXTERNAL_BYTES = 64 << 20
"""An ONNX model with more weights than this keeps them in a file of their own."""
_PROTOBUF_BYTES = (1 << 31) - (1 << 26)
_PAGE = 4096


def save(program: Program, path: str | os.PathLike[str], to: str | None = None) -> None:
    """Write a program as `mlir`, `onnx` or `stablehlo`: by default, as the name of the file ends.

    An ONNX model's large weights go to a second file, whose name has `.data` added.
    """
    if not isinstance(program, Program):
        raise Error(f"expected a Program, such as result.program, not {type(program).__name__}")
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a file, not {type(path).__name__}")
    Destination(path, to).write(program)


class Destination:
    """Make it before the work, since it checks the place and the writer."""

    def __init__(self, path: str | os.PathLike[str], to: str | None) -> None:
        formats = _FORMATS.values() if to is None else [_FORMATS[to]] if to in _FORMATS else []
        self._output = output = Output(path, *formats)
        self._writer = plugins.find(
            "writers", to or str(output.format).lower(), "write", noun="writer"
        )
        if output.format == "ONNX" and output.is_standard and os.isatty(1):
            raise Error("ONNX is not text, so it cannot go to a terminal. Name a file with -o")

    def write(self, program: Program) -> None:
        with plugins.blamed_on(self._writer, unless=(Error, MemoryError)):
            written = self._writer(program)
        if self._output.format == "ONNX":
            written = self._serialized(written)
        if not isinstance(written, str | bytes):
            raise Error(f"a writer must give text or bytes, not {type(written).__name__}")
        self._output.write(written)

    def _serialized(self, model: Any) -> bytes:
        lengths = [len(tensor.raw_data) for tensor in model.graph.initializer]
        if self._output.is_stream and sum(lengths) > _PROTOBUF_BYTES:
            raise Error(
                "a model of 2 GB needs a second file for its weights, so name a file with -o"
            )
        if not self._output.is_stream and sum(lengths) > EXTERNAL_BYTES:
            large = [x for x, length in zip(model.graph.initializer, lengths) if length >= _PAGE]
            _move_out(large, Path(f"{os.fspath(self._output.path)}.data"))
        return bytes(model.SerializeToString())


def _move_out(tensors: list[Any], path: Path) -> None:
    """Each starts a page, so that a runtime can map it."""
    from onnx.external_data_helper import set_external_data

    parts, offset = list[bytes | memoryview](), 0
    for tensor in tensors:
        data = tensor.raw_data
        set_external_data(tensor, path.name, offset, len(data))
        tensor.ClearField("raw_data")
        parts += [data, gap := bytes(-len(data) % _PAGE)]
        offset += len(data) + len(gap)
    write_atomically(path, parts)
