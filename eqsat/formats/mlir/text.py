"""Prepares a user's text for MLIR's parser. Every step keeps each line at its number."""

from __future__ import annotations

import codecs
import logging
import re

import numpy as np

from eqsat.formats.mlir import limits
from eqsat.formats.mlir.respelling import respell
from eqsat.support.errors import Error

_BANNER = re.compile(rb"^// (?:-----//|\*\*\*) IR Dump ((?:Before|After) \S+)", re.MULTILINE)
_TERMINAL_COLOUR = re.compile(rb"\x1b\[[\d;]*[mK]")
_STRING_OR_COMMENT = re.compile(rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|//[^\n]*')
_TRAILING_LOCATION = re.compile(rb"(?<=[^=,(\[\s])\s+(loc\()")
_AFFINE = re.compile(rb"affine_(?:map|set)\s*<(?:->|[<>]=|[^<>])*+|affine\.\w+[^\n]*")
_WIDTHLESS_RESHAPE = re.compile(rb"flow\.tensor\.reshape\b[^\n/]*?tensor<[\d?x]*(?:index|!\w+\.)")
_ALIAS_NAME = re.compile(rb"[#!][\w$-]+")
ALIAS = re.compile(rb"^[ \t]*([#!][\w.$-]+)[ \t]*=([^\n]*\S)", re.MULTILINE)
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"([{<")], _DEPTH_CHANGE[list(b")]}>")] = 1, -1
_NOT_BRACKETS = bytes(np.flatnonzero(_DEPTH_CHANGE == 0).tolist())


def prepare(text: bytes, source: str, section: int | None) -> bytes:
    """One section of the text, within the limits, and without `loc(…)` annotations.

    Those name the exporter's source, whereas messages should name the file at hand.
    """
    text = _TERMINAL_COLOUR.sub(b"", text.removeprefix(codecs.BOM_UTF8))
    if b"\0" in text[:4]:
        raise Error(f"{source}: it is neither UTF-8 text nor MLIR bytecode (is it UTF-16?)")
    text = _choose_section(text, source, section)
    code = skeleton(text)
    _check_nesting(code, source)
    _check_aliases(code, source)
    _check_flow_reshapes(text, code, source)
    return respell(_without_locations(text, code) if b"loc(" in code else text)


def skeleton(text: bytes) -> bytes:
    """The text with its comments and the insides of its strings blanked."""

    def blanked(found: re.Match[bytes]) -> bytes:
        length = found.end() - found.start()
        return b'"' + b" " * (length - 2) + b'"' if text[found.start()] == 34 else b" " * length

    return _STRING_OR_COMMENT.sub(blanked, text)


def blank(text: bytes | bytearray) -> bytes:
    return re.sub(rb"[^\n]", b" ", text)


def depth_at_end(code: bytes) -> int:
    return int(_depth_changes(code).sum(dtype=np.int64))


def _depth_changes(code: bytes) -> np.typing.NDArray[np.int8]:
    brackets = re.sub(rb"->|[<>]=", b"", code).translate(None, _NOT_BRACKETS)
    return _DEPTH_CHANGE[np.frombuffer(brackets, np.uint8)]


def _choose_section(text: bytes, source: str, section: int | None) -> bytes:
    banners = list(_BANNER.finditer(text)) if b"IR Dump" in text else []
    count = max(len(banners), 1)
    if section is not None and section not in range(1, count + 1):
        raise Error(f"{source}: there is no section {section}. It has {count}, numbered from 1")
    if not banners:
        return text
    chosen = (section or count) - 1
    if section is None and count > 1:
        logging.getLogger("eqsat").warning(
            "%s: reading the last of %d sections (%s). --section N picks another",
            source,
            count,
            banners[-1][1].decode(errors="replace").rstrip(":"),
        )
    start, end = [*(banner.start() for banner in banners), len(text)][chosen : chosen + 2]
    if count == 1:  # Aliases may stand above a banner that was pasted with its section.
        return text
    return b"\n" * text.count(b"\n", 0, start) + text[start:end]


def _check_nesting(code: bytes, source: str) -> None:
    depths = np.cumsum(_depth_changes(code), dtype=np.int32)
    deepest = (depths - np.minimum(np.minimum.accumulate(depths), 0)).max(initial=0)
    if deepest > limits.NESTING:
        raise Error(f"{source}: brackets nest {deepest} deep, and the limit is {limits.NESTING}")
    for found in _AFFINE.finditer(code):
        is_long = found.end() - found.start() > limits.AFFINE_OPERATORS
        if is_long and len(re.findall(rb"[-+*]|mod|div", found[0])) > limits.AFFINE_OPERATORS:
            line = code.count(b"\n", 0, found.start()) + 1
            raise Error(
                f"{source}:{line}: an affine map has more than the limit of "
                f"{limits.AFFINE_OPERATORS} operators"
            )


def _check_aliases(code: bytes, source: str) -> None:
    """Aliases of aliases nest, and grow, with no bracket to show it."""
    depths: dict[bytes, int] = {}
    lengths: dict[bytes, int] = {}
    for name, value in ALIAS.findall(code):
        if not value.lstrip().startswith(b"loc("):
            used = [alias for alias in _ALIAS_NAME.findall(value) if alias in depths]
            depths[name] = 1 + max((depths[alias] for alias in used), default=0)
            lengths[name] = len(value) + sum(lengths[alias] for alias in used)
            if depths[name] > limits.NESTING or lengths[name] > len(code) + limits.ALIAS_GROWTH:
                raise Error(
                    f"{source}: the alias {name.decode()} expands past the limits "
                    "on size and nesting"
                )


def _check_flow_reshapes(text: bytes, code: bytes, source: str) -> None:
    """IREE's verifier asks these for their element's width, and crashes where it has none."""
    for found in _WIDTHLESS_RESHAPE.finditer(text):
        if code[found.end() - 1] != ord(" "):  # It is not in a comment.
            line = text.count(b"\n", 0, found.start()) + 1
            raise Error(
                f"{source}:{line}: IREE cannot read a flow.tensor.reshape of index or of a "
                "dialect's type. Use tensor.reshape"
            )


def _without_locations(text: bytes, code: bytes) -> bytes:
    kept, parentheses = bytearray(text), re.compile(rb"[()]")
    end = 0
    while found := _TRAILING_LOCATION.search(code, end):
        depth, end = 1, found.end()
        while depth and (bracket := parentheses.search(code, end)):
            depth, end = depth + (1 if bracket[0] == b"(" else -1), bracket.end()
        if not depth:
            kept[found.start(1) : end] = blank(kept[found.start(1) : end])
    return bytes(kept)
