"""Programs: functions over tensors, and the globals that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from eqsat.ir.binding import assume, bind
from eqsat.ir.function import Check, Function, Port
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import STAND_IN
from eqsat.support import plugins

__all__ = ["STAND_IN", "Check", "Function", "GlobalVariable", "Port", "Program"]


@dataclass(frozen=True)
class GlobalVariable:
    name: str
    port: Port
    initial: Tensor | None
    visibility: str = "private"
    mutable: bool = False
    kind: str = "util.global"
    attributes: str = ""


@dataclass(frozen=True)
class Metadata:
    """What an ONNX file says of its model."""

    description: str = ""
    domain: str = ""
    version: int = 0
    properties: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    """A module of functions, one of which is the entry point."""

    functions: tuple[Function, ...]
    entry_index: int = 0
    globals: tuple[GlobalVariable, ...] = ()
    source: str = "<program>"
    frame: tuple[str, str] = ("", "")
    """The MLIR before and after the globals and functions: modules, declarations and blobs."""
    metadata: Metadata = field(default_factory=Metadata)

    def __str__(self) -> str:
        return "\n\n".join(f"@{function.name}\n{function}" for function in self.functions)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, p)) for p in (self.entry.inputs, self.entry.outputs))
        return f"<Program @{self.entry.name}({inputs}) -> ({outputs})>"

    @property
    def entry(self) -> Function:
        return self.functions[self.entry_index]

    @property
    def input_names(self) -> list[str]:
        """The names that a call may give its arguments by: the file's, or else `arg0`…"""
        return self.entry.input_names

    @property
    def output_names(self) -> list[str]:
        return self.entry.output_names

    @property
    def roots(self) -> tuple[Tensor, ...]:
        return tuple(root for function in self.functions for root in function.roots)

    def with_roots(self, roots: Iterable[Tensor]) -> Program:
        new = iter(roots)
        return replace(self, functions=tuple(f.with_roots(new) for f in self.functions))

    def bind(self, constants: Mapping[Any, Any]) -> Program:
        """Make the arguments at these positions or names constants. The rest keep their order.

        The arrays are held by reference: changing one later has no defined effect.
        """
        return self._with_entry(bind(self.entry, constants))

    def assume(self, facts: Mapping[Any, Any]) -> Program:
        """State facts about the arguments at these positions or names, for rules to rely on.

        A fact is `finite`, `nonnegative`, `positive`, `symmetric`, a range `(lo, hi)`, or a list.
        """
        return self._with_entry(assume(self.entry, facts))

    def _with_entry(self, entry: Function) -> Program:
        functions = tuple(entry if f is self.entry else f for f in self.functions)
        return replace(self, functions=functions)

    def to_mlir(self) -> str:
        # Formats build on the IR, so the IR knows them only as plug-ins.
        write: Callable[[Program], str] = plugins.load("writers", "mlir")
        return write(self)

    def to_onnx(self) -> Any:
        """The entry function as an `onnx.ModelProto`, which holds all its weights."""
        return plugins.load("writers", "onnx")(self)

    def to_stablehlo(self) -> str:
        """The entry function as a module of StableHLO, in MLIR's text."""
        write: Callable[[Program], str] = plugins.load("writers", "stablehlo")
        return write(self)
