"""Functions over tensors: their signatures, their checks and their roots."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.conditions import conjunction
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.tensor import Tensor, listing
from eqsat.ir.types import TensorType
from eqsat.support.errors import Error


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
    complex: bool = False
    """The last axis of `type` is the real and the imaginary part of what is declared."""
    name: str = ""
    """As the user's file has it, if that names its arguments and results."""
    axis_names: tuple[str, ...] = ()
    """What that file calls each axis, if anything."""

    def axis_name(self, axis: int) -> str:
        return self.axis_names[axis] if self.axis_names else ""

    @property
    def shape(self) -> Shape:
        """As it is declared."""
        return self.type.shape[:-1] if self.complex else self.type.shape

    @property
    def is_viewed(self) -> bool:
        """Whether the caller's arrays have another dtype than the program's."""
        return self.unsigned or self.complex

    def outward(self, x: Any) -> Any:
        """The program's array as the caller's."""
        return x.view(self.numpy)[..., 0] if self.complex else x.view(self.numpy)

    def inward(self, x: Any) -> Any:
        return (x[..., None] if self.complex else x).view(self.type.dtype.numpy)

    @property
    def is_integer(self) -> bool:
        """Whether it is a bare integer, which sizes may depend on."""
        return self.scalar and not self.type.dtype.is_float and not (self.unsigned or self.signed)

    @property
    def numpy(self) -> np.dtype[Any]:
        dtype = self.type.dtype
        if self.complex:
            return np.dtype(f"c{2 * dtype.bytes}")
        return np.dtype(f"u{dtype.bytes}") if self.unsigned else dtype.numpy

    def __str__(self) -> str:
        if self.foreign:
            return self.foreign
        element = "u" * self.unsigned + "s" * self.signed + self.type.dtype.name
        element = f"complex<{element}>" if self.complex else element
        dims = "".join(f"{n if isinstance(n, int) else '?'}x" for n in self.shape)
        return element if self.scalar else f"tensor<{dims}{element}>"


@dataclass(frozen=True)
class Check:
    """A condition on sizes, which must be nonzero when the function is called."""

    condition: Size
    message: str
    place: str = ""
    explicit: bool = False
    """It is a `cf.assert`, and not something that an op takes for granted."""


class Measure(NamedTuple):
    """A size that data decides, without any bound. A call finds it before it plans more memory."""

    symbol: Symbol
    value: Tensor
    """A rank-0 index, which depends only on the measures of earlier stages."""
    stage: int
    place: str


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
    mappings: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The device mapping that MLIR gave each parallel loop, by the loop's name."""
    verbatim: str = field(default="", repr=False)
    """Its whole text, where it has branches and is written back as it was."""
    measures: tuple[Measure, ...] = ()
    """Where it has any, it runs in stages, and its checks wait for the sizes that they need."""

    def __str__(self) -> str:
        return listing(self.roots)

    @property
    def roots(self) -> tuple[Tensor, ...]:
        stored, measured = (value for _, value in self.stores), (m.value for m in self.measures)
        return (*self.results, *stored, *self.effects, *measured)

    @property
    def input_names(self) -> list[str]:
        return [port.name or f"arg{k}" for k, port in enumerate(self.inputs)]

    @property
    def output_names(self) -> list[str]:
        return [port.name or f"out{k}" for k, port in enumerate(self.outputs)]

    def label_of(self, position: int) -> str:
        """What messages call an argument."""
        name = self.inputs[position].name or f"arg{position}"
        return f"argument {position} ({name}) of @{self.name}"

    def with_roots(self, roots: Iterable[Tensor]) -> Function:
        new = iter(roots)
        results = tuple(next(new) for _ in self.results)
        stores = tuple((name, next(new)) for name, _ in self.stores)
        effects = tuple(next(new) for _ in self.effects)
        measures = tuple(measure._replace(value=next(new)) for measure in self.measures)
        return replace(self, results=results, stores=stores, effects=effects, measures=measures)

    @cached_property
    def _passes(self) -> Callable[[Mapping[str, int]], bool]:
        return conjunction(check.condition for check in self.checks)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_passes"}

    def check_sizes(self, values: Mapping[str, int]) -> None:
        for check in () if self._passes(values) else self.checks:
            if not sizes.evaluate(check.condition, values):
                used = sorted(s.name for s in sizes.symbols(check.condition))
                given = ", ".join(f"{name.rpartition('/')[2]} is {values[name]}" for name in used)
                raise Error(f"{check.place}: {check.message}" + (f" ({given})" if given else ""))
