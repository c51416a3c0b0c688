"""Reads a module's constants, `dense_resource` blobs included."""

from __future__ import annotations

import binascii
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from iree.compiler import ir

from eqsat.formats.mlir import syntax
from eqsat.formats.mlir.bindings import literal
from eqsat.ir import scalar
from eqsat.ir.sources import Empty, Fill, Unavailable, constant
from eqsat.ir.tensor import Tensor, concrete
from eqsat.ir.types import Array, DType, TensorType
from eqsat.support.errors import Error

_RESOURCE = re.compile(r'dense_resource<("(?:[^"\\]|\\.)*"|[^>]*)>')
_ALIGNMENT_DIGITS = 8


class Constants:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._read: dict[Any, Tensor] = {}

    @cached_property
    def _blobs(self) -> dict[str, memoryview]:
        """The hex digits of each blob. The bindings give them only in a printed module."""
        text = self._module.operation.get_asm(
            binary=True, large_elements_limit=0, assume_verified=True
        )
        blobs, end = {}, text.rfind(b"\n{-#")
        entry = re.compile(rb'\n +(\S[^\n]*?): "0x')
        while end >= 0 and (found := entry.search(text, end)):
            end = text.index(b'"', found.end())
            blobs[found[1].decode()] = memoryview(text)[found.end() : end]
        return blobs

    def resources(self, texts: Iterable[str]) -> str:
        """The file's closing section, with the blobs that these texts mention."""
        names = dict.fromkeys(name for text in texts for name in _RESOURCE.findall(text))
        entries = [f'{n}: "0x{str(self._blobs[n], "ascii")}"' for n in names if n in self._blobs]
        listed = ", ".join(entries)
        return f"{{-# dialect_resources: {{ builtin: {{ {listed} }} }} #-}}" if entries else ""

    def read(self, attribute: Any, declared: TensorType, where: str) -> Tensor:
        if attribute in self._read:
            return self._read[attribute]
        x = self._decode(attribute, declared, where)
        if not isinstance(x, Unavailable):  # Two elided constants look alike, but are not.
            self._read[attribute] = x
        return x

    def _decode(self, attribute: Any, declared: TensorType, where: str) -> Tensor:
        dtype, shape = declared.dtype, concrete(declared.shape, {})
        if isinstance(attribute, ir.FloatAttr | ir.IntegerAttr | ir.BoolAttr):
            return Fill(literal(attribute, dtype), ())
        if isinstance(attribute, ir.DenseElementsAttr):
            if 0 in shape:
                return Empty(declared)
            if attribute.is_splat:
                return Fill(literal(attribute.get_splat_value(), dtype), shape)
            flat = _bf16_elements(str(attribute)) if dtype is DType.bf16 else np.array(attribute)
        else:
            text = str(attribute).rpartition(" : ")[0]
            if text == syntax.UNINITIALIZED:
                return Empty(declared)
            resource = _RESOURCE.fullmatch(text)
            if not resource or resource[1] not in self._blobs:
                return Unavailable(text, declared, where)
            digits = self._blobs[resource[1]][_ALIGNMENT_DIGITS:]
            flat = np.frombuffer(binascii.unhexlify(digits), np.uint8)
        if flat.nbytes != declared.size * dtype.bytes:
            raise Error(f"{where}: the blob has {flat.nbytes} bytes, which is no {declared}")
        array = flat != 0 if dtype is DType.i1 else flat.view(dtype.numpy)
        return constant(array.reshape(shape), dtype, f"constant{len(self._read)}")


def _bf16_elements(text: str) -> Array:
    """The bindings have no buffer format for bf16."""
    inner = text[len("dense<") : text.index(">")]
    if inner.startswith('"'):
        return np.frombuffer(bytes.fromhex(inner[3:-1]), np.uint16)
    words = re.findall(r"[^\[\], ]+", inner)
    bits = [int(w, 16) if "x" in w else scalar.const(float(w), DType.bf16).detail for w in words]
    return np.array(bits, np.uint16)
