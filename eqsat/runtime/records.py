"""Records as JSON. Only the kinds that are listed here can be written, or come of reading."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np

from eqsat.ir.sizes import Expr
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array, DType
from eqsat.support.errors import Error

Makers = Mapping[str, Callable[..., Any]]

_MODULES = {
    "ir.function": "Check Port",
    "ir.linalg": "Factors Fourier Inverse Solve SolveTriangular",
    "ir.sizes": "Call Expr Symbol",
    "ir.sorting": "Argsort Sort SortOrder TopK",
    "ir.sources": "Parameter",
    "ir.stages": "Found Stage Stages",
    "ir.types": "TensorType",
    "loops.arena": "Needs",
    "loops.kernel": "Cut",
    "runtime.binary": "Binary Frame Hosted Launch",
    "runtime.driver": "NativeBody",
    "runtime.function": "NativeFunction",
    "runtime.signature": "Signature",
}
_HOMES = {kind: f"eqsat.{module}" for module, kinds in _MODULES.items() for kind in kinds.split()}
_INTERNED = {"Call": "_call", "Symbol": "_symbol"}
"""These are equal only if they are one object, so their module's own functions make them."""


class Writer:
    """A record is a row of `table`, after those that it refers to, and is written once."""

    def __init__(self) -> None:
        self.table: list[tuple[str, dict[str, Any]]] = []
        self.blobs: list[Array] = []
        self._written: dict[int, tuple[object, Any]] = {}

    def json(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is tuple:
            return [self.json(part) for part in value]
        if isinstance(value, DType):
            return {"dtype": value.name}
        if id(value) not in self._written:  # It is kept alive, so that no other takes its id.
            self._written[id(value)] = value, self._reference(value)
        return self._written[id(value)][1]

    def _reference(self, value: Any) -> Any:
        if isinstance(value, bytes):
            self.blobs.append(np.frombuffer(value, np.uint8))
            return {"bytes": len(self.blobs) - 1}
        if isinstance(value, np.ndarray):
            self.blobs.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
            dtype = DType.of(value.dtype).name
            return {"array": len(self.blobs) - 1, "of": dtype, "shape": value.shape}
        kind = type(value).__name__
        if _HOMES.get(kind) != type(value).__module__:
            raise Error(f"a saved program cannot hold the op {kind}, which runs as Python")
        self.table.append((kind, {name: self.json(x) for name, x in _fields(value).items()}))
        return {"row": len(self.table) - 1}


def _fields(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Tensor):
        return dict(zip(value.field_names, value.fields))
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    found: Mapping[str, Any] = {"terms": value.terms} if type(value) is Expr else value._asdict()
    return found


def last_record(table: Sequence[Any], blobs: Sequence[Array], makers: Makers) -> Any:
    """`makers` stand in for the classes of some kinds."""
    rows: list[Any] = []

    def value(json: Any) -> Any:
        if type(json) is list:
            return tuple([value(part) for part in json])
        if type(json) is not dict:
            return json
        if "row" in json:
            return rows[json["row"]]
        if "array" in json:
            return blobs[json["array"]].view(DType[json["of"]].numpy).reshape(json["shape"])
        return blobs[json["bytes"]].tobytes() if "bytes" in json else DType[json["dtype"]]

    for kind, given in table:
        make = makers.get(kind) or getattr(import_module(_HOMES[kind]), _INTERNED.get(kind, kind))
        rows.append(make(**{name: value(json) for name, json in given.items()}))
    return rows[-1]
