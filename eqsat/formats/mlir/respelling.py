"""Rewrites the ops that exporters print otherwise than IREE's newer MLIR parses them."""

from __future__ import annotations

import re

_TOSA_WITH_DICTIONARY = re.compile(rb"= (tosa\.\w+) ((?:%[\w#.]+,? )* ?)(\{[^\n]*\}) : \(")
_TOSA_ENUM = re.compile(rb'\b(nan_mode|rounding_mode|mode) = "?([A-Z_]+)"?')
_SCATTER = re.compile(rb"tm_tensor\.scatter \{dimension_map = array<i64: ([\d, ]+)>\}")
_MESH = re.compile(rb"^[ \t]*sdy\.mesh @[^\n]*", re.MULTILINE)
_SHARDING = re.compile(
    rb"= sdy\.(?:sharding_constraint|reshard) (%[\w#.]+) <@[^\n]*?> (?:\{.*\} )?:"
)


def respell(text: bytes) -> bytes:
    if b"sdy." in text:  # IREE lacks the dialect, and on one device a sharding changes nothing.
        text = _SHARDING.sub(rb"= stablehlo.optimization_barrier \1 :", _MESH.sub(b"", text))
    text = _TOSA_WITH_DICTIONARY.sub(_generic_tosa, text)
    return _SCATTER.sub(rb"tm_tensor.scatter <dimension_map = [\1]>", text)


def _generic_tosa(op: re.Match[bytes]) -> bytes:
    """Only the generic form still takes a TOSA op's attributes in braces."""
    return b'= "%s"(%s) %s : (' % (op[1], op[2], _TOSA_ENUM.sub(_full_enum, op[3]))


def _full_enum(enum: re.Match[bytes]) -> bytes:
    kind = b"resize_mode" if enum[1] == b"mode" else enum[1]
    return b"%s = #tosa.%s<%s>" % (enum[1], kind, enum[2])
