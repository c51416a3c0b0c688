"""The sizes that a body takes from data, and the checks on sizes that guard its results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from eqsat.formats.mlir.bindings import Unsupported
from eqsat.ir import control, sizes
from eqsat.ir.attributes import Box, Padding
from eqsat.ir.movement import Pad, Slice
from eqsat.ir.program import Check
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.sources import Constant, Fill, Parameter, fill, size_tensor
from eqsat.ir.tensor import Tensor


@dataclass
class Guards:
    """Those of a function, of a loop's body, or of an arm."""

    always_runs: bool = True
    ranges: dict[Symbol, Size] = field(default_factory=dict)
    """Each counter and size from data that is in scope, as a variable that knows its range."""
    steps: list[tuple[dict[Symbol, Tensor], list[Check]]] = field(default_factory=list)
    """In order, since a size may be computed from what an earlier check guards."""

    def limit(self, symbol: Symbol, stop: Size) -> None:
        self.ranges[symbol] = sizes.loop(symbol.name, sizes.substitute(stop, self.ranges)).expr

    def proves(self, condition: Size) -> bool:
        if sizes.at_most(1, condition) or sizes.at_most(
            1, sizes.substitute(condition, self.ranges)
        ):
            return True
        return any(check.condition == condition for _, checks in self.steps for check in checks)

    def bind(self, symbol: Symbol, value: Tensor) -> None:
        self.steps.append(({symbol: value}, []))

    def check(self, check: Check) -> None:
        if not self.steps:
            self.steps.append(({}, []))
        self.steps[-1][1].append(check)

    @property
    def symbols(self) -> set[Symbol]:
        return {symbol for bound, _ in self.steps for symbol in bound}

    def around(self, results: Sequence[Tensor]) -> list[Tensor]:
        """The results, which are computed only once the sizes are known and the checks pass."""
        if any(map(self.shapes, results)):
            raise Unsupported("the shape of a result depends on data")
        given = Parameter | Fill | Constant
        inner: Sequence[Tensor] = [x for x in dict.fromkeys(results) if not isinstance(x, given)]
        before = inner
        for bound, checks in reversed(self.steps):
            inner = control.let(list(bound), list(bound.values()), inner, checks)
        new = dict(zip(before, inner))
        return [new.get(x, x) for x in results]

    def shapes(self, x: Tensor) -> bool:
        return any(not self.symbols.isdisjoint(sizes.symbols(n)) for n in x.shape)

    def around_function(self, roots: Sequence[Tensor], name: str) -> list[Tensor]:
        """As `around`, but a function's results may have sizes from data."""
        groups = [self._with_counts(x) if self.shapes(x) else [x] for x in roots]
        guarded = iter(self.around([x for group in groups for x in group]))
        results = []
        for k, group in enumerate(groups):
            x, *counts = (next(guarded) for _ in group)
            results.append(control.Trimmed(x, tuple(counts), f"{name}/out{k}") if counts else x)
        return results

    def _with_counts(self, x: Tensor) -> list[Tensor]:
        """`x` at the start of a tensor of fixed shape, and then its sizes."""
        counts = [size_tensor(n, ()) for n in x.shape]
        if isinstance(x, Slice) and x.box == Box.whole(x.shape) and not self.shapes(x.x):
            return [x.x, *counts]
        spare = []
        for n in x.shape:
            if (most := sizes.extreme(sizes.substitute(n, self.ranges), True)) is None:
                raise Unsupported("the shape of a result has no upper bound")
            spare.append(most - n)
        return [Pad(x, fill(0, x.dtype), Padding((0,) * x.rank, tuple(spare))), *counts]
