"""Puts a function around ops that were pasted without one."""

from __future__ import annotations

import re
from typing import Any

from iree.compiler import ir

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.text import ALIAS, blank, depth_at_end, skeleton
from eqsat.support.errors import Error

_RETURN = re.compile(rb"^[ \t]*((?:func\.|util\.)?return)\b[^:\n]*:?([^\n]*)\s*\Z", re.MULTILINE)
_VALUE = re.compile(rb"%[\w.$-]+(?:#\d+)?")
_UNKNOWN = "none"


def is_fragment(text: bytes) -> bool:
    """Whether the first value in the text is defined outside every op."""
    first = re.search(rb"^[ \t]*%", text, re.MULTILINE)
    before = skeleton(text[: first.start()]) if first else b"%"
    return b"%" not in before and depth_at_end(before) == 0


def parse_fragment(text: bytes, source: str) -> Any:
    """A module whose `@main` takes the undefined values, and returns the unused ones."""
    code = skeleton(text)
    start = code.rfind(b"\n", 0, code.index(b"%")) + 1
    end = code.index(b"{-#") if b"{-#" in code else len(code)
    body, aliases = bytearray(text[start:end]), b""
    for alias in ALIAS.finditer(code, start, end):
        aliases += text[alias.start() : alias.end()] + b" "
        body[alias.start() - start : alias.end() - start] = blank(alias[0])
    returned = _RETURN.search(skeleton(bytes(body)))
    if returned:
        body[returned.start(1) : returned.end(1)] = b"return"
    results, ending = (returned[2], b"\n}\n") if returned else (b"", b"\nreturn }\n")

    types: dict[bytes, str] = {}
    while True:
        arguments = b", ".join(b"%s: %s" % (name, of.encode()) for name, of in types.items())
        head = aliases + b"func.func @main(%s) -> (%s) { " % (arguments, results)
        whole = text[:start] + head + body + ending + text[end:]
        try:
            module = ir.Module.parse(whole, bindings.new_context())
            break
        except ir.MLIRError as error:
            if undefined := _undefined(error, whole):
                for name in undefined:  # One result of several cannot be an argument's name.
                    plain = name.replace(b"#", b"_").replace(
                        b"%", b"%arg_" if b"#" in name else b"%"
                    )
                    body = bytearray(re.sub(re.escape(name) + rb"(?!\d)", plain, body))
                    types[plain] = _UNKNOWN
            elif not _learn_type(error, types):
                raise Error(bindings.describe(error, source)) from None
    if not returned:
        _return_unused_values(module.body.operations[0].operation)
    return module


def _undefined(error: Any, text: bytes) -> list[bytes]:
    lines = text.split(b"\n")
    places = (
        bindings.position(d.location)
        for d in error.error_diagnostics
        if "undeclared SSA value" in d.message
    )
    names = (
        _VALUE.match(lines[row - 1], column - 1) for row, column in sorted(filter(None, places))
    )
    return [name[0] for name in names if name]


def _learn_type(error: Any, types: dict[bytes, str]) -> bool:
    """Given an argument of the wrong type, the parser says which type its use has."""
    pattern = rf"value '(%.*?)' expects different type than prior uses: '(.*)' vs '{_UNKNOWN}'"
    for diagnostic in error.error_diagnostics:
        found = re.search(pattern, diagnostic.message)
        if found and types.get(found[1].encode()) == _UNKNOWN:
            types[found[1].encode()] = found[2]
            return True
    return False


def _return_unused_values(function: Any) -> None:
    block = function.regions[0].blocks[0]
    *ops, terminator = block.operations
    unused = [value for op in ops for value in op.results if not bindings.is_used(value)]
    with function.context, function.location:
        ir.Operation.create("func.return", operands=unused, ip=ir.InsertionPoint(terminator))
        terminator.erase()
        signature = ir.FunctionType.get([a.type for a in block.arguments], [v.type for v in unused])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
