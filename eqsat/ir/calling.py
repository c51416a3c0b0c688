"""The calling convention that every back end shares: arguments, sizes, globals and results."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat.ir.arguments import argument_sizes, as_argument, in_order, plain_form
from eqsat.ir.control import Trimmed
from eqsat.ir.interpreter import compute
from eqsat.ir.movement import Reshape
from eqsat.ir.opaque import Opaque
from eqsat.ir.primitives import ProgramError
from eqsat.ir.program import Function, Program
from eqsat.ir.sources import Empty, Global, Parameter, Unavailable
from eqsat.ir.tensor import Sizes, Tensor, rewrite, walk
from eqsat.ir.types import Array
from eqsat.support.errors import Error


@dataclass(frozen=True)
class Computation:
    """A pure function from `parameters` to `results`, which is all that a back end sees.

    Mutable globals follow the arguments, and stores follow the results. Then come the counts of the
    results whose shapes depend on data, the values of the measures, and last the effects.
    """

    function: Function
    parameters: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    state: dict[str, Tensor]
    """The initial value of each mutable global that is read."""
    startup: tuple[Tensor, ...] = ()
    """The effects of the initializers."""

    def initial_state(self) -> dict[str, Array]:
        return dict(zip(self.state, compute(list(self.state.values()))))

    def trimmed(self, results: Sequence[Any]) -> list[Any]:
        """The function's results, of which a `Trimmed` one is cut to its counts."""
        function = self.function
        counts = iter(results[len(function.results) + len(function.stores) :])
        return [
            value[(*(slice(int(next(counts))) for _ in x.shape), ...)].copy()
            if isinstance(x, Trimmed)
            else value
            for x, value in zip(function.results, results)
        ]

    @property
    def trims(self) -> bool:
        return any(isinstance(x, Trimmed) for x in self.function.results)


Body = Callable[[Sizes, Sequence[Array]], Sequence[Array]]
"""A computation made runnable. Its results alias nothing."""


def close(program: Program) -> Computation:
    """The entry function with its globals resolved."""
    values = {g.name: g.initial or Empty(g.port.type) for g in program.globals}
    declared = dict(values)

    def initial(x: Tensor) -> Tensor:
        return Reshape(values[x.name], x.shape) if isinstance(x, Global) else x

    for function in program.functions:
        if function.kind == "util.initializer":
            new = rewrite(function.roots, initial)
            values |= {name: new[value] for name, value in function.stores}
    state: dict[str, Tensor] = {}

    def current(x: Tensor) -> Tensor:
        if isinstance(x, Global) and x.mutable:
            state[x.name] = values[x.name]
            return Reshape(Parameter("@" + x.name, declared[x.name].type), x.shape)
        return initial(x)

    entry = program.entry
    new = rewrite(entry.roots, current)
    held = tuple(Parameter("@" + name, declared[name].type) for name in state)
    startup = tuple(x for f in program.functions if f.kind == "util.initializer" for x in f.effects)
    whole = (x.x if isinstance(x, Trimmed) else x for x in entry.results)
    counts = (n for x in entry.results if isinstance(x, Trimmed) for n in x.counts)
    stored = (value for _, value in entry.stores)
    measured = (measure.value for measure in entry.measures)
    results = tuple(new[root] for root in (*whole, *stored, *counts, *measured, *entry.effects))
    return Computation(entry, entry.parameters + held, results, state, startup)


def require_runnable(computation: Computation) -> None:
    """Raise the error that names what cannot run, before any work is spent."""
    function = computation.function
    for x in (*computation.startup, *function.effects):
        if isinstance(x, Opaque):
            x.evaluate({})
    for x in walk([*computation.results, *computation.state.values()]):
        if isinstance(x, Unavailable):
            x.evaluate({})
    for port in (*function.inputs, *function.outputs):
        if port.foreign:
            raise Error(f"cannot run @{function.name}: the type {port} is not supported")


class Executable:
    """A program that is ready to call. Mutable globals keep their values between calls."""

    def __init__(self, computation: Computation, body: Body) -> None:
        self.function = function = computation.function
        self.body = body
        self._trimmed = computation.trimmed if computation.trims else None
        self.state = computation.initial_state()
        self._plain = list(map(plain_form, function.inputs))
        self._is_viewed = any(port.is_viewed for port in function.outputs)

    @property
    def input_names(self) -> list[str]:
        return self.function.input_names

    @property
    def output_names(self) -> list[str]:
        return self.function.output_names

    def named(self, /, *args: Any, **named: Any) -> dict[str, Any]:
        """Call it, and give each result under its name."""
        results, names = self(*args, **named), self.output_names
        return dict(zip(names, [results] if len(names) == 1 else results))

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        function = self.function
        if named or len(args) != len(self._plain):
            args = in_order(function, args, named)
        arrays = list(args)
        values: dict[str, int] = {}
        for k, (dtype, shape, dynamic) in enumerate(self._plain):
            x = args[k]
            if type(x) is np.ndarray and x.dtype is dtype and x.ndim == len(shape):
                given, wanted = x.shape, list(shape)
                for axis, name in dynamic:
                    wanted[axis] = values[name] = given[axis]
                if given == tuple(wanted):
                    continue
            port = function.inputs[k]
            arrays[k] = as_argument(x, port, function.label_of(k))
            values |= argument_sizes(port, function.parameters[k], arrays[k])
        if function.checks:
            function.check_sizes(values)
        try:
            results = self.body(values, arrays + list(self.state.values()))
        except ProgramError as error:
            raise Error(f"@{function.name} failed: {error}") from None
        except (MemoryError, ValueError) as error:
            # numpy raises ValueError for a size beyond the address space.
            if isinstance(error, ValueError) and not re.search("too (big|large)", str(error)):
                raise
            raise Error(f"@{function.name} needs more memory than there is: {error}") from None
        count = len(function.outputs)
        for (name, _), value in zip(function.stores, results[count:]):
            if name in self.state:
                self.state[name] = value
        if self._trimmed:
            results = self._trimmed(results)
        if self._is_viewed:
            results = [port.outward(x) for x, port in zip(results, function.outputs)]
        return results[0] if count == 1 else tuple(results[:count])


def reference(program: Program) -> Executable:
    """The reference interpreter, which defines what a program means."""
    computation = close(program)
    require_runnable(computation)

    def body(values: Sizes, arrays: Sequence[Array]) -> list[Array]:
        given = dict(zip(computation.parameters, arrays))
        return [np.array(x, order="C") for x in compute(computation.results, given, values)]

    return Executable(computation, body)
