"""Reads an MLIR module into a `Program`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from eqsat.formats.mlir import bindings, bytecode, complex_parts, limits, syntax
from eqsat.formats.mlir.bindings import Unsupported, symbol_name
from eqsat.formats.mlir.constants import Constants
from eqsat.formats.mlir.fragments import is_fragment, parse_fragment
from eqsat.formats.mlir.lowering import Lowered, lower, may_prepare
from eqsat.formats.mlir.read_function import CALLS, FunctionReader, is_straight
from eqsat.formats.mlir.stablehlo_hiding import PREFIX
from eqsat.formats.mlir.text import prepare
from eqsat.ir.opaque import Opaque
from eqsat.ir.program import Function, GlobalVariable, Program
from eqsat.ir.sources import Global
from eqsat.ir.tensor import Tensor, walk
from eqsat.support.errors import Error

_FUNCTIONS = ("func.func", "util.func", "util.initializer")
_GLOBALS = ("util.global", "ml_program.global")
_TOO_LATE = re.compile(
    r"flow\.(executable|dispatch(\.workgroups)?$)|stream\.|vm\.|hal\.(executable$|command_buffer)"
)
_SYMBOL = re.compile(r'@("(?:[^"\\]|\\.)*"|[\w$.-]+)')


def parse(data: bytes, source: str, section: int | None = None) -> Any:
    """The module in a user's text or bytecode."""
    if data.startswith(bytecode.MAGIC):
        if section not in (None, 1):
            raise Error(f"{source}: there is no section {section}, since it is bytecode")
        return bytecode.parse_bytecode(data, source)
    text = prepare(data, source, section)
    return (parse_fragment if is_fragment(text) else bindings.parse_module)(text, source)


@bindings.without_op_classes()
def read(module: Any, source: str, function: str | None = None) -> Program:
    names = _op_names(module.operation, source)
    if late := next(filter(_TOO_LATE.match, names), None):
        raise Error(
            f"{source}: this dump is past dispatch formation (it has {late}). Dump an earlier "
            "phase, with iree-compile --compile-to=global-optimization"
        )
    if may_prepare(module.operation, names):
        copy = module.operation.clone(ip=False).operation
        lowered = lower(_nested_modules(copy), names, source, prepares=True)
        with suppress(Unsupported):
            program = _ModuleReader(lowered, source).read(function)
            kept = [text for f in program.functions for text in _kept_text(f) if text]
            if not any(lowered.is_to_be_split or PREFIX in text for text in kept):
                return program
    lowered = lower(_nested_modules(module.operation), names, source, prepares=False)
    return _ModuleReader(lowered, source).read(function)


def _op_names(root: Any, source: str) -> Counter[str]:
    names: Counter[str] = Counter()
    for count, op in enumerate(bindings.descendants(root)):
        if count >= limits.OPS:
            raise Error(f"{source}: it has more than the limit of {limits.OPS:,} ops")
        names[op.name] += 1
    return names


def _children(module: Any) -> list[Any]:
    return [op.operation for op in module.regions[0].blocks[0].operations]


def _has_body(op: Any) -> bool:
    return op.name in _FUNCTIONS and len(op.regions[0].blocks) > 0


def _nested_modules(root: Any) -> list[Any]:
    return _path_to_functions(root) or [root]


def _path_to_functions(module: Any) -> list[Any]:
    """The nested modules that lead to the first one with a function in it."""
    if any(map(_has_body, _children(module))):
        return [module]
    paths = (_path_to_functions(op) for op in _children(module) if op.name == "builtin.module")
    return next(([module, *path] for path in paths if path), [])


class _ModuleReader:
    def __init__(self, lowered: Lowered, source: str) -> None:
        self.modules, self.source = _nested_modules(lowered.module.operation), source
        self.constants, self.lowered = Constants(lowered.module), lowered
        if lowered.is_to_be_split:
            complex_parts.split(self.modules[-1], lowered.hidden)
        ops = _children(self.modules[-1])
        self.functions = list(filter(_has_body, ops))
        self.globals = list(filter(_is_tensor_global, ops))
        self.callees = {symbol_name(op): op for op in self.functions if is_straight(op)}

    def read(self, entry: str | None) -> Program:
        self.check_calls()
        variables = tuple(map(self.read_global, self.globals))
        opening = self.opening()
        functions = self.read_functions(variables, retypable=True, pinned=())
        # An op that is kept as text may name a global, or call a function that does.
        names = [*(v.name for v in variables), *map(symbol_name, self.functions)]
        pinned = [k for k, f in enumerate(functions) if _mentions(_kept_text(f), names)]
        if variables and (pinned or _mentions(iter([opening]), [v.name for v in variables])):
            functions = self.read_functions(variables, retypable=False, pinned=pinned)
        kept = [opening, *(text for f in functions for text in _kept_text(f))]
        kept += [f.attributes for f in functions] + [v.attributes for v in variables]
        closing = "}\n" * len(self.modules) + self.constants.resources(kept)
        index = self.find_entry(functions, entry)
        return Program(functions, index, variables, self.source, (opening, closing))

    def opening(self) -> str:
        """The headers of the modules, with the ops in them that mean nothing to us."""
        lines, understood = [], {*self.modules, *self.functions, *self.globals}
        for module in self.modules:
            name = f"@{syntax.quoted(symbol_name(module))}" if symbol_name(module) else ""
            named = (a for a in bindings.attributes(module) if a.name != "sym_name")
            lines.append(f"module {name} attributes {{{bindings.spell(named)}}} {{")
            for op in _children(module):
                if len(op.results):
                    where = bindings.place(op.location, self.source)
                    raise Error(f"{where}: {op.name} stands outside every function")
                if op not in understood and symbol_name(op) not in self.lowered.hidden:
                    lines.append(bindings.text_of(op))
        return "\n".join(lines)

    def check_calls(self) -> None:
        """Refuse calls that would inline to too much, before any is inlined."""
        measured: dict[Any, tuple[int, int]] = {}

        def measure(function: Any, callers: int) -> tuple[int, int]:
            if function not in measured:
                measured[function] = count, depth = 0, 0  # A recursive call is not inlined.
                for op in bindings.descendants(function):
                    count += 1
                    callee = op.name in CALLS and self.callees.get(op.attributes["callee"].value)
                    if callee and callers <= limits.CALL_DEPTH:
                        inner_count, inner_depth = measure(callee, callers + 1)
                        count, depth = count + inner_count, max(depth, inner_depth + 1)
                measured[function] = count, depth
            return measured[function]

        found = [measure(op, 0) for op in self.functions] if len(self.functions) > 1 else []
        if any(depth > limits.CALL_DEPTH for _, depth in found):
            raise Error(f"{self.source}: calls nest deeper than the limit of {limits.CALL_DEPTH}")
        if sum(count for count, _ in found) > limits.OPS:
            raise Error(
                f"{self.source}: with its calls inlined, it has more than the limit of "
                f"{limits.OPS:,} ops"
            )

    def read_functions(
        self, variables: Collection[GlobalVariable], *, retypable: bool, pinned: Collection[int]
    ) -> tuple[Function, ...]:
        loads: dict[str, Tensor] = {
            v.name: Global(v.name, v.port.type, retypable and v.visibility == "private", v.mutable)
            for v in variables
        }
        return tuple(
            FunctionReader(
                op,
                f"{symbol_name(op) or k}",
                self.source,
                self.constants,
                self.callees,
                loads,
                self.lowered.hidden,
                pinned=k in pinned,
            ).read(self.lowered.former_types.get(symbol_name(op)))
            for k, op in enumerate(self.functions)
        )

    def find_entry(self, functions: tuple[Function, ...], name: str | None) -> int:
        found = {f.name: k for k, f in enumerate(functions) if f.kind != "util.initializer"}
        if not found:
            raise Error(f"{self.source}: there is no function in it")
        if name is None:
            public = (k for k in found.values() if functions[k].visibility == "public")
            return found.get("main", next(public, min(found.values())))
        if name.removeprefix("@") not in found:
            raise Error(f"{self.source}: there is no function {name}. It has: {', '.join(found)}")
        return found[name.removeprefix("@")]

    def read_global(self, op: Any) -> GlobalVariable:
        port = bindings.port(op.attributes["type"].value)
        key = "initial_value" if op.name == "util.global" else "value"
        initial = None
        if key in op.attributes:
            where = bindings.place(op.location, self.source)
            initial = self.constants.read(op.attributes[key], port.type, where)
        return GlobalVariable(
            symbol_name(op),
            port,
            initial,
            bindings.visibility(op),
            "is_mutable" in op.attributes,
            op.name,
            bindings.other_attributes(op),
        )


def _is_tensor_global(op: Any) -> bool:
    if op.name not in _GLOBALS:
        return False
    port = bindings.any_port(op.attributes["type"].value)
    return not port.foreign and port.type.is_static


def _kept_text(function: Function) -> Iterator[str]:
    yield function.verbatim
    for x in walk(function.effects):
        if isinstance(x, Opaque):
            yield from x.form.text


def _mentions(texts: Iterator[str], names: Collection[str]) -> bool:
    """Whether the texts name one of these symbols, or reach a global through its address."""
    spellings = {*names, *map(syntax.quoted, names)}
    return any(
        ".indirect" in text or not spellings.isdisjoint(_SYMBOL.findall(text)) for text in texts
    )
