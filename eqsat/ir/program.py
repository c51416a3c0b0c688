"""Programs: functions over tensors, and the globals that they share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.sizes import Size
from eqsat.ir.tensor import Tensor, listing
from eqsat.ir.types import DType, TensorType
from eqsat.support.errors import Error

STAND_IN = TensorType((), DType.i1)
"""The type of a value that is no tensor of ours, and that only opaque ops use."""


@dataclass(frozen=True)
class Port:
    """An argument or result as the signature declares it.

    Each dynamic dim of an argument is a symbol of its own.
    """

    type: TensorType
    scalar: bool = False
    """It is a bare `f32` or `index`, and not a rank-0 tensor."""
    unsigned: bool = False
    attributes: str = ""
    signed: bool = False
    """Its integers are spelled `si32` and not `i32`."""
    foreign: str = ""
    """The type as MLIR spells it, where it is none of ours."""
    wrapper: tuple[str, ...] = ()
    """The op that imports or exports it as a buffer view, cut at each of its operands."""

    @property
    def is_integer(self) -> bool:
        """Whether it is a bare integer, which sizes may depend on."""
        return self.scalar and not self.type.dtype.is_float and not (self.unsigned or self.signed)

    @property
    def numpy(self) -> np.dtype[Any]:
        dtype = self.type.dtype
        return np.dtype(f"u{dtype.bytes}") if self.unsigned else dtype.numpy

    def __str__(self) -> str:
        if self.foreign:
            return self.foreign
        element = "u" * self.unsigned + "s" * self.signed + self.type.dtype.name
        dims = "".join(f"{n if isinstance(n, int) else '?'}x" for n in self.type.shape)
        return element if self.scalar else f"tensor<{dims}{element}>"


@dataclass(frozen=True)
class Check:
    """A condition on sizes, which must be nonzero when the function is called."""

    condition: Size
    message: str
    place: str = ""
    explicit: bool = False
    """It is a `cf.assert`, and not something that an op takes for granted."""


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    parameters: tuple[Tensor, ...]
    """A `Parameter` for each input. Its type may know more than the port's, as `checks` ensure.

    An integer scalar is also a signed symbol, of the parameter's name.
    """
    results: tuple[Tensor, ...]
    checks: tuple[Check, ...] = ()
    effects: tuple[Tensor, ...] = ()
    """Tensors that are computed though nothing uses them, in order: asserts and opaque ops."""
    stores: tuple[tuple[str, Tensor], ...] = ()
    """The last value stored to each global."""
    kind: str = "func.func"
    visibility: str = "public"
    attributes: str = ""
    lines: Mapping[Tensor, int] = field(default_factory=dict, repr=False)
    """The source line that first made each tensor."""
    verbatim: str = field(default="", repr=False)
    """Its whole text, where it has branches and is written back as it was."""

    def __str__(self) -> str:
        return listing(self.roots)

    @property
    def roots(self) -> tuple[Tensor, ...]:
        return (*self.results, *(value for _, value in self.stores), *self.effects)

    def with_roots(self, roots: Iterable[Tensor]) -> Function:
        new = iter(roots)
        results = tuple(next(new) for _ in self.results)
        stores = tuple((name, next(new)) for name, _ in self.stores)
        effects = tuple(next(new) for _ in self.effects)
        return replace(self, results=results, stores=stores, effects=effects)

    def check_sizes(self, values: Mapping[str, int]) -> None:
        for check in self.checks:
            if not sizes.evaluate(check.condition, values):
                used = sorted(s.name for s in sizes.symbols(check.condition))
                given = ", ".join(f"{name.rpartition('/')[2]} is {values[name]}" for name in used)
                raise Error(f"{check.place}: {check.message}" + (f" ({given})" if given else ""))


@dataclass(frozen=True)
class GlobalVariable:
    name: str
    port: Port
    initial: Tensor | None
    visibility: str = "private"
    mutable: bool = False
    kind: str = "util.global"
    attributes: str = ""


@dataclass(frozen=True, eq=False)
class Program:
    """A module of functions, one of which is the entry point."""

    functions: tuple[Function, ...]
    entry_index: int = 0
    globals: tuple[GlobalVariable, ...] = ()
    source: str = "<program>"
    frame: tuple[str, str] = ("", "")
    """The MLIR before and after the globals and functions: modules, declarations and blobs."""

    def __str__(self) -> str:
        return "\n\n".join(f"@{function.name}\n{function}" for function in self.functions)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, p)) for p in (self.entry.inputs, self.entry.outputs))
        return f"<Program @{self.entry.name}({inputs}) -> ({outputs})>"

    @property
    def entry(self) -> Function:
        return self.functions[self.entry_index]

    @property
    def roots(self) -> tuple[Tensor, ...]:
        return tuple(root for function in self.functions for root in function.roots)

    def with_roots(self, roots: Iterable[Tensor]) -> Program:
        new = iter(roots)
        return replace(self, functions=tuple(f.with_roots(new) for f in self.functions))

    def bind(self, constants: Mapping[int, Any]) -> Program:
        """Make the arguments at these positions constants. The rest keep their order.

        The arrays are held by reference: changing one later has no defined effect.
        """
        from eqsat.ir.binding import bind

        return bind(self, constants)

    def to_mlir(self) -> str:
        from eqsat.formats.mlir.writer import write

        return write(self)
