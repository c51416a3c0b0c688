"""Whether each lowering of an op gives what its `evaluate` does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from eqsat.checking.equality import Equation, Inconclusive
from eqsat.ir.expansion import spelling
from eqsat.ir.tensor import Sizes, Tensor, walk
from eqsat.ir.types import Array, TensorType

_METHODS = {"ops": "expand", "loops": "element", "host": "call"}


class _Called(Tensor):
    """What the `call` of `x` gives."""

    x: Tensor
    xs: tuple[Tensor, ...]
    """The operands of `x`."""

    def infer(self) -> TensorType:
        return self.x.type

    def evaluated(self, values: Sizes, *operands: Array) -> Array:
        return self.x.called(values, *operands[1:])


class Lowerings:
    """Those of the ops under some roots that are not core ops."""

    def __init__(self, roots: Sequence[Tensor], numerics: str) -> None:
        self.equations = dict(_equations(roots, numerics))

    def difference(self, inputs: Mapping[Tensor, Array], sizes: Sizes) -> str | None:
        for (x, way), equation in self.equations.items():
            with suppress(Inconclusive):
                if problem := equation.difference(inputs, sizes):
                    method = "source_index" if x.is_view and way == "loops" else _METHODS[way]
                    return f"{type(x).__name__}.{method} differs from its evaluate: {problem}"
        return None


def _equations(
    roots: Sequence[Tensor], numerics: str
) -> Iterator[tuple[tuple[Tensor, str], Equation]]:
    for x in walk(roots):
        for way in () if x.is_core else x.lowerings:
            lowered = _Called(x, x.operands) if way == "host" else spelling(x, way)
            yield (x, way), Equation([x], [lowered], numerics)
