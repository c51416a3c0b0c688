"""Loops, branches, and sizes that come from data.

A body is part of the one DAG and uses outer tensors directly, so rules cross its border. It is
lazy: what only an untaken arm or a loop of no trips needs is not computed, and so cannot fail.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.attributes import pick
from eqsat.ir.function import Check
from eqsat.ir.graph import postorder
from eqsat.ir.movement import Gather
from eqsat.ir.scalar import Body
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.sources import Fill, Parameter
from eqsat.ir.tensor import Sizes, Tensor, walk
from eqsat.ir.types import STAND_IN, Array, DType, TensorType

_TRUTH, _INDEX = TensorType((), DType.i1), TensorType((), DType.index)


class Carried(Parameter, core=True):
    """What a loop's variable holds as a trip begins."""

    @property
    def label(self) -> str:
        return f"Carried {self.name!r} {self.of}"


class Control(Tensor):
    """An op with bodies. `Yielded` gives its results."""

    is_conditional = False
    """A body may well be skipped, so only a loop around it makes work worth doing ahead."""

    @property
    def heads(self) -> tuple[Tensor, ...]:
        """The operands that are computed before any body."""
        raise NotImplementedError

    @property
    def bodies(self) -> tuple[tuple[Tensor, ...], ...]:
        """What each body gives. The first gives the op's results."""
        raise NotImplementedError

    @property
    def bound(self) -> frozenset[str]:
        """The carried values and the symbols that only its bodies know."""
        return frozenset()

    def surely_runs(self, body: int) -> bool:
        return False

    def needs(self, positions: Iterable[int]) -> list[int]:
        """The results that must be computed for these."""
        return sorted(positions)

    def keeping(self, positions: Sequence[int]) -> Tensor:
        """The op with only these results."""
        raise NotImplementedError

    def _require_closed(self) -> None:
        used = {s.name for x in self.bodies[0] for n in x.shape for s in sizes.symbols(n)}
        self.require(self.bound.isdisjoint(used), "a result's shape depends on a size of the body")


class Loop(Control, core=True):
    """Each trip turns the `variables` into `nexts`. The symbol `name` counts the trips from 0.

    It ends after `count` trips, or when the one tensor in `tests` is false as a trip begins.
    """

    name: str
    count: Size | None
    variables: tuple[str, ...]
    inits: tuple[Tensor, ...]
    nexts: tuple[Tensor, ...]
    tests: tuple[Tensor, ...] = ()
    parallel: bool = False
    """Its author has promised that the trips may run in any order."""
    ahead: tuple[Tensor, ...] = ()
    """What its author computed before it, and so may be, even if no trip turns out to need it."""

    def infer(self) -> TensorType:
        before, after = ([x.type for x in side] for side in (self.inits, self.nexts))
        self.require(before == after, "a trip changes the types of the carried values")
        self.require(len(self.variables) == len(before), "each carried value needs a name")
        self.require([x.type for x in self.tests] in ([], [_TRUTH]), f"the test must be {_TRUTH}")
        self.require(self.count is not None or bool(self.tests), "it has no count and no test")
        self._require_closed()
        return STAND_IN

    @property
    def label(self) -> str:
        return f"Loop {self.name!r} {self.count} {self.variables}" + " parallel" * self.parallel

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        return tuple(Carried(name, x.type, None) for name, x in zip(self.variables, self.inits))

    @property
    def heads(self) -> tuple[Tensor, ...]:
        return self.inits

    @property
    def bodies(self) -> tuple[tuple[Tensor, ...], ...]:
        return (self.nexts, self.tests) if self.tests else (self.nexts,)

    @property
    def bound(self) -> frozenset[str]:
        return frozenset([self.name, *self.variables])

    def mentioned_sizes(self) -> Iterable[Size]:
        return () if self.count is None else (self.count,)

    def surely_runs(self, body: int) -> bool:
        may_start = self.count is None or sizes.at_most(1, self.count)
        return may_start and body == len(self.tests)

    def needs(self, positions: Iterable[int]) -> list[int]:
        def read_by(xs: Iterable[Tensor]) -> list[int]:
            names = {name for x in xs for name in free_names(x)}
            return [k for k, name in enumerate(self.variables) if name in names]

        first = [*positions, *read_by(self.tests)]
        return sorted(postorder(first, lambda k: read_by([self.nexts[k]])))

    def keeping(self, positions: Sequence[int]) -> Tensor:
        variables, inits = pick(self.variables, positions), pick(self.inits, positions)
        nexts = pick(self.nexts, positions)
        return Loop(
            self.name, self.count, variables, inits, nexts, self.tests, self.parallel, self.ahead
        )


class Branch(Control, core=True):
    test: Tensor
    thens: tuple[Tensor, ...]
    elses: tuple[Tensor, ...]

    is_conditional = True

    def infer(self) -> TensorType:
        self.require(self.test.type == _TRUTH, f"the test must be {_TRUTH}")
        first, second = ([x.type for x in arm] for arm in self.bodies)
        self.require(first == second, "the arms give different types")
        return STAND_IN

    @property
    def heads(self) -> tuple[Tensor, ...]:
        return (self.test,)

    @property
    def bodies(self) -> tuple[tuple[Tensor, ...], ...]:
        return self.thens, self.elses

    def keeping(self, positions: Sequence[int]) -> Tensor:
        return Branch(self.test, pick(self.thens, positions), pick(self.elses, positions))


class Let(Control, core=True):
    """`results`, where each of `names` is a size with its value from data, once `checks` pass.

    A value must lie in its symbol's range.
    """

    names: tuple[Symbol, ...]
    checks: tuple[Check, ...]
    values: tuple[Tensor, ...]
    results: tuple[Tensor, ...]

    def infer(self) -> TensorType:
        given = [x.type for x in self.values]
        self.require(given == [_INDEX] * len(self.names), f"each size takes a value of {_INDEX}")
        self._require_closed()
        return STAND_IN

    @property
    def label(self) -> str:
        return f"Let {self.names}" + "".join(f" if {c.condition}" for c in self.checks)

    @property
    def heads(self) -> tuple[Tensor, ...]:
        return self.values

    @property
    def bodies(self) -> tuple[tuple[Tensor, ...], ...]:
        return (self.results,)

    @property
    def bound(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in self.names)

    def mentioned_sizes(self) -> Iterable[Size]:
        return (check.condition for check in self.checks)

    def surely_runs(self, body: int) -> bool:
        return not self.checks

    def keeping(self, positions: Sequence[int]) -> Tensor:
        return Let(self.names, self.checks, self.values, pick(self.results, positions))


class Yielded(Tensor, core=True):
    """A result of the op with bodies `x`."""

    x: Tensor
    position: int
    of: TensorType

    def infer(self) -> TensorType:
        return self.of

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        value: Array = operands[0][self.position]
        return value


class Trimmed(Tensor, core=True):
    """A function's result whose shape depends on data: the first `counts` of each axis of `x`."""

    x: Tensor
    counts: tuple[Tensor, ...]
    name: str

    def infer(self) -> TensorType:
        given = [count.type for count in self.counts]
        self.require(given == [_INDEX] * self.x.rank, f"each axis takes a count of {_INDEX}")
        shape = (
            int(n.value.value) if isinstance(n, Fill) else sizes.symbol(f"{self.name}.{k}").expr
            for k, n in enumerate(self.counts)
        )
        return TensorType(tuple(shape), self.x.dtype)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return np.asarray(operands[0][tuple(slice(int(count)) for count in operands[1:])])


def counter(name: str, count: Size | None) -> Symbol:
    """The number of the present trip of the loop `name`."""
    most = float("inf") if count is None else sizes.interval(count)[1] - 1
    return sizes.symbol(name, most=max(0, int(most)) if most < 1 << 62 else None)


def carried(name: str, inits: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(Carried(f"{name}.{k}", x.type, None) for k, x in enumerate(inits))


def loop(
    name: str,
    count: Size | None,
    inits: Sequence[Tensor],
    nexts: Sequence[Tensor],
    test: Tensor | None = None,
    parallel: bool = False,
    given: Iterable[Tensor] = (),
) -> tuple[Tensor, ...]:
    """The last values of what is `carried`. One that no trip changes is used from outside.

    `given` has the other values that the trips use from before the loop.
    """
    variables, tests = tuple(f"{name}.{k}" for k in range(len(inits))), [test] if test else []
    whole = Loop(name, count, variables, tuple(inits), tuple(nexts), tuple(tests), parallel)
    if count is not None and sizes.at_most(count, 0):
        return tuple(inits)
    same = {p: x for p, x, y in zip(whole.parameters, inits, nexts) if y is p or y is x}
    names = {v for v, p in zip(variables, whole.parameters) if p in same}
    bodies = substituted([*nexts, *tests], same, lambda x: names.isdisjoint(free_names(x)))
    changing = [k for k, p in enumerate(whole.parameters) if p not in same]
    inside = walk(bodies)
    is_sure = whole.surely_runs(0) and not any(
        isinstance(x, Control) and not whole.bound.isdisjoint(free_names(x)) for x in inside
    )
    ahead = () if is_sure else _fallible([*same.values(), *given], set(inside))
    parts = tuple(inits), tuple(bodies[: len(nexts)]), tuple(bodies[len(nexts) :])
    found = iter(outputs(Loop(name, count, variables, *parts, parallel, ahead).keeping(changing)))
    return tuple(next(found) if k in changing else x for k, x in enumerate(inits))


def _fallible(roots: Sequence[Tensor], used: Collection[Tensor]) -> tuple[Tensor, ...]:
    """The last ops under the roots that may fail. The others can leave a loop in any case."""
    order = postorder([x for x in roots if x in used], lambda x: () if may_fail(x) else x.operands)
    return tuple(filter(may_fail, order))


def may_fail(x: Tensor) -> bool:
    """A dynamic box or shape may be valid only where the body runs, and a loop may never end."""
    if not x.operands:
        return bool(x.lowering and x.symbols)
    if not x.is_core or x.lowering != "loops" or isinstance(x, Gather):
        return True
    has_own_sizes = x.is_view or not x.computes
    fails = any(isinstance(body, Body) and body.may_fail for body in x.attributes)
    return fails or (has_own_sizes and bool(x.symbols))


def branch(test: Tensor, thens: Sequence[Tensor], elses: Sequence[Tensor]) -> tuple[Tensor, ...]:
    whole = Branch(test, tuple(thens), tuple(elses))
    differing = [k for k, (a, b) in enumerate(zip(thens, elses)) if a is not b]
    found = iter(outputs(whole.keeping(differing)))
    return tuple(next(found) if k in differing else x for k, x in enumerate(thens))


def let(
    symbols: Sequence[Symbol],
    values: Sequence[Tensor],
    results: Sequence[Tensor],
    checks: Sequence[Check] = (),
) -> tuple[Tensor, ...]:
    open_checks = tuple(check for check in checks if not sizes.at_most(1, check.condition))
    if not symbols and not open_checks:
        return tuple(results)
    return outputs(Let(tuple(symbols), open_checks, tuple(values), tuple(results)))


def outputs(x: Tensor) -> tuple[Tensor, ...]:
    assert isinstance(x, Control)
    return tuple(Yielded(x, k, y.type) for k, y in enumerate(x.bodies[0]))


def substituted(
    roots: Sequence[Tensor], new: dict[Tensor, Tensor], stays: Callable[[Tensor], bool]
) -> list[Tensor]:
    """The roots with `new` in the place of some tensors. Nothing under one that `stays` changes."""
    made = dict(new)
    for x in postorder(roots, lambda x: () if x in new or stays(x) else x.operands):
        if x not in made:
            made[x] = (
                x
                if not x.operands or stays(x)
                else x.with_operands(map(made.__getitem__, x.operands))
            )
    return [made[root] for root in roots]


_free: WeakKeyDictionary[Tensor, frozenset[str]] = WeakKeyDictionary()


def free_names(root: Tensor) -> frozenset[str]:
    """The carried values and the symbols that `root` takes from around it."""
    for x in postorder([root], lambda x: () if x in _free else x.operands):
        if x not in _free:
            _free[x] = free_in(x, [_free[y] for y in x.operands])
    return _free[root]


def free_in(x: Tensor, of_operands: Sequence[frozenset[str]]) -> frozenset[str]:
    own = {x.name} if isinstance(x, Carried) else {symbol.name for symbol in x.symbols}
    if isinstance(x, Control):
        count = len(x.heads)
        return frozenset(own.union(*of_operands[count:]) - x.bound).union(*of_operands[:count])
    return frozenset(own).union(*of_operands)
