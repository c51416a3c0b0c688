"""How a function is called, without what it computes, so that its weights can be let go."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from eqsat.ir.calling import Computation
from eqsat.ir.control import Trimmed
from eqsat.ir.function import Check, Function, Port
from eqsat.ir.sources import Empty, Parameter, constant
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array, DType, TensorType


class Signature(NamedTuple):
    """Saved programs hold it, as they do a `Binary`."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    parameters: tuple[tuple[str, TensorType], ...]
    trimmed: tuple[int, ...]
    """The outputs whose shapes depend on data."""
    checks: tuple[Check, ...]
    stores: tuple[str, ...]
    state: tuple[tuple[str, Array], ...]

    @staticmethod
    def of(function: Function, state: Mapping[str, Array]) -> Signature:
        return Signature(
            function.name,
            function.inputs,
            function.outputs,
            tuple(
                (x.name if isinstance(x, Parameter) else "", x.type) for x in function.parameters
            ),
            tuple(k for k, x in enumerate(function.results) if isinstance(x, Trimmed)),
            function.checks,
            tuple(name for name, _ in function.stores),
            tuple(state.items()),
        )

    def outline(self) -> Computation:
        """One that is called in the same way, and whose results are stand-ins."""
        count = Empty(TensorType((), DType.index))
        results: list[Tensor] = [Empty(port.type) for port in self.outputs]
        for k in self.trimmed:
            results[k] = Trimmed(results[k], (count,) * results[k].rank, f"out{k}")
        parameters = tuple(Parameter(*pair) for pair in self.parameters)
        stores = tuple((name, count) for name in self.stores)
        function = Function(
            self.name, self.inputs, self.outputs, parameters, (*results,), self.checks, (), stores
        )
        state = {name: constant(array, DType.of(array.dtype)) for name, array in self.state}
        return Computation(function, parameters, function.results, state)
