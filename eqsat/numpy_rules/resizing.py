"""From tensors at some sizes to one at any size, and back."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, IndexMap, Padding, Spread
from eqsat.ir.compute import Generic, element, generic
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Expr, Shape, Size, Symbol
from eqsat.ir.sources import Constant, Fill, Iota, size_tensor
from eqsat.ir.tensor import Tensor, rewrite
from eqsat.ir.types import TensorType
from eqsat.numpy_rules.fixed import as_formula, merged
from eqsat.support.errors import Error

_CALLS: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "min": sizes.minimum,
    "max": sizes.maximum,
}
_FIRST, _SPACING, _LARGE = 11, 6, 521


class NotGeneral(Error):
    """Tensors at several sizes are no instances of one."""


def probes(symbols: Sequence[Symbol]) -> list[dict[str, int]]:
    """The sizes to trace at: a start, that with each size doubled, and two to confirm a guess."""
    names = [symbol.name for symbol in symbols]
    start = {name: _FIRST + _SPACING * k for k, name in enumerate(names)}
    doubled = [start | {name: 2 * start[name]} for name in names]
    others = [
        {name: first + k * (k + 2) for k, name in enumerate(order)}
        for first, order in ((_FIRST + 1, names[::-1]), (_LARGE if len(names) < 6 else 64, names))
    ]
    return [start, *doubled, *others * bool(names)]


def generalized(samples: Sequence[Tensor], at: Sequence[Mapping[str, int]]) -> Tensor:
    """The tensor that is each of the samples at its sizes, which are those of `probes`."""
    return _Generalizer(at).tensor(tuple(samples))


def instance(
    root: Tensor, values: Mapping[Symbol, Size], given: Mapping[Tensor, Tensor] | None = None
) -> Tensor:
    """`root` at these sizes, and with the `given` tensors in the place of its own."""
    new = dict(given or {})
    for x in postorder([root], lambda x: () if x in new else x.operands):
        if x not in new:
            fields = (
                _field([f], lambda ns: sizes.substitute(ns[0], values), new) for f in x.fields
            )
            new[x] = _folded(type(x)(*fields))
    return new[root]


def plainest(root: Tensor) -> Tensor:
    return rewrite([root], merged)[root]


def _folded(x: Tensor) -> Tensor:
    """A size that has become a number is a literal again."""
    if isinstance(x, Iota) and isinstance(x.mapping.index[0], int):
        return size_tensor(x.mapping.index[0], x.shape)
    if isinstance(x, Generic) and any(isinstance(y, Fill) for y in x.xs):
        [value] = x.body(*(y.value if isinstance(y, Fill) else element(y) for y in x.xs))
        return generic(value, x.shape)
    return x


def _field(
    alike: Sequence[Any], size: Callable[[Sequence[Size]], Size], new: Mapping[Any, Tensor]
) -> Any:
    """One field from the same field of several ops. `size` does that for the numbers in it."""
    first = alike[0]

    def each(parts: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        _require(len({len(part) for part in parts}) == 1, "the ops differ")
        return tuple(_field(column, size, new) for column in zip(*parts))

    match first:
        case Tensor():
            return new[tuple(alike) if alike[1:] else first]
        case int() | Expr() if not isinstance(first, bool):
            return size(alike)
        case Box():
            return Box(each([box.spans for box in alike]))
        case IndexMap():
            shape = each([mapping.shape for mapping in alike])
            at = {f"d{k}": position for k, position in enumerate(sizes.positions(shape))}
            columns = zip(*(mapping.index for mapping in alike))
            return IndexMap(shape, tuple(_index(column, at, size) for column in columns))
        case tuple():
            return first._make(each(alike)) if hasattr(first, "_make") else each(alike)
        case TensorType() | Spread() | Padding():
            parts = [[getattr(x, f.name) for f in dataclasses.fields(x)] for x in alike]
            return type(first)(*each(parts))
    _require(all(x == first for x in alike), "the ops differ")
    return first


def _index(
    alike: Sequence[Size], at: Mapping[str, Size], size: Callable[[Sequence[Size]], Size]
) -> Size:
    """The same for an index, whose loops become those in `at`."""
    if not any(map(sizes.loops, alike)):
        return size(alike)
    varying = [[t for t in sizes.terms(n) if any(sizes.loops(a.expr) for a in t[0])] for n in alike]
    _require(len({len(terms) for terms in varying}) == 1, "an index differs")
    rests, total = list(alike), list[Size]()
    for column in zip(*varying):
        _require(len({len(atoms) for atoms, _ in column}) == 1, "an index differs")
        rests = [n - c * sizes.product(a.expr for a in t) for n, (t, c) in zip(rests, column)]
        term = size([coefficient for _, coefficient in column])
        for atoms in zip(*(atoms for atoms, _ in column)):
            kinds = {a.name if isinstance(a, Symbol) else a.kind for a in atoms}
            _require(len(kinds) == 1, "an index differs")
            if isinstance(atoms[0], Symbol):
                term *= at[atoms[0].name] if atoms[0].stop is not None else size([atoms[0].expr])
            else:
                sides = ([a.left for a in atoms], [a.right for a in atoms])
                term *= _CALLS[atoms[0].kind](*(_index(side, at, size) for side in sides))
        total.append(term)
    return sizes.total([*total, size(rests)])


class _Generalizer:
    def __init__(self, at: Sequence[Mapping[str, int]]) -> None:
        self._at = at
        self._new: dict[tuple[Tensor, ...], Tensor] = {}

    def tensor(self, alike: tuple[Tensor, ...]) -> Tensor:
        if len(set(alike)) == 1:
            return alike[0]
        if alike not in self._new:
            _require(len({(type(x), len(x.operands)) for x in alike}) == 1, "the ops differ")
            self._new[alike] = self._op(alike)
        return self._new[alike]

    def _op(self, alike: tuple[Any, ...]) -> Tensor:
        first = alike[0]
        if isinstance(first, Constant):
            formulas = tuple(filter(None, map(as_formula, alike)))
            _require(len(formulas) == len(alike), "a constant is neither a range nor a band")
            return self.tensor(formulas)
        if isinstance(first, Generic | Fill):
            shape = _field([x.shape for x in alike], self._size, {})
            values = [x.value if isinstance(x, Fill) else x.expression for x in alike]
            return generic(self._scalar(values, shape), shape)
        for operands in zip(*(x.operands for x in alike)):
            self._new[operands] = self.tensor(operands)
        columns = zip(*(x.fields for x in alike))
        return type(first)(*(_field(c, self._size, self._new) for c in columns))  # type: ignore[no-any-return]

    def _scalar(self, alike: Sequence[Scalar], shape: Shape) -> Scalar:
        first = alike[0]
        _require(len({(s.op, s.dtype) for s in alike}) == 1, "the ops differ")
        if first.op == "element":
            return element(self.tensor(tuple(s.detail for s in alike)))
        if first.op != "const":
            args = (self._scalar(column, shape) for column in zip(*(s.args for s in alike)))
            return scalar.apply(first.op, *args, to=first.dtype, detail=first.detail)
        if len(set(alike)) == 1:
            return first
        _require(all(math.isfinite(s.value) for s in alike), "a literal is too large")
        found = self._fitted(
            [int(s.value) for s in alike], lambda n: scalar.const(n, first.dtype), alike
        )
        return scalar.convert(element(size_tensor(found, shape)), first.dtype)

    def _size(self, values: Sequence[Size]) -> Size:
        return self._fitted([int(sizes.evaluate(n, {})) for n in values], int, values)

    def _fitted(
        self, values: Sequence[int], spelled: Callable[[int], object], wanted: Sequence[object]
    ) -> Size:
        for guess in self._guesses(values):
            if [spelled(sizes.evaluate(guess, at)) for at in self._at] == list(wanted):
                return guess
        raise NotGeneral("a number is neither a sum nor a product of sizes")

    def _guesses(self, values: Sequence[int]) -> Iterator[Size]:
        start, doubled = self._at[0], dict(zip(self._at[0], values[1:]))
        symbols = {name: sizes.symbol(name).expr for name in start}
        slopes = (symbols[k] * ((n - values[0]) // start[k]) for k, n in doubled.items())
        linear = sizes.total(slopes)
        yield linear + (values[0] - sizes.evaluate(linear, start))
        if values[0]:
            powers = {k: (n // values[0]).bit_length() - 1 for k, n in doubled.items()}
            product = sizes.product(symbols[k] for k, power in powers.items() for _ in range(power))
            yield product * (values[0] // sizes.evaluate(product, start))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise NotGeneral(problem)
