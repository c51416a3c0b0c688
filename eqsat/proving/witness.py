"""Makes a small real instance of a gap in a proof, and runs the rule on it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from eqsat.checking.instances import Instance
from eqsat.checking.samples import FINITE, samples
from eqsat.facts.values import is_symmetric, value_range
from eqsat.ir import scalar, sizes
from eqsat.ir.assumptions import Assumption
from eqsat.ir.attributes import IndexMap
from eqsat.ir.movement import Window
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.sources import Data, Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array, DType
from eqsat.proving import arithmetic, drafts, instances, scalars, terms
from eqsat.proving.bodies import UNKNOWN
from eqsat.proving.comparison import integer_tests
from eqsat.proving.context import Context
from eqsat.proving.integers import Integer, term_of
from eqsat.proving.literals import Float, Literal, may_be
from eqsat.proving.paths import Path
from eqsat.proving.terms import Atom, Condition, Poly, Substitution, Term
from eqsat.rewrite.patterns import Hole

_MOST_ELEMENTS = 1 << 24


class TooLarge(Exception):
    pass


class Witness:
    """Raises `LookupError` where Z3 finds no sizes."""

    def __init__(
        self, roots: Sequence[Tensor], path: Path, context: Context, values: Mapping[Scalar, float]
    ) -> None:
        self._roots, self._path, self._context = roots, path, context
        self._values = values or scalars.some_values(
            context.tests + integer_tests(context, ()), path.is_exact
        )
        facts = context.everything()
        found = [context.simplify(n.term) for x in walk(roots) for n in _integers(x.attributes)]
        places = [s.detail for s in values if s.op == "read"]
        atoms = {
            a: None for part in terms.compounds_in((*found, *facts, *places)) for a in _leaves(part)
        }
        wanted = sorted(atoms, key=lambda atom: (atom.kind != "unknown", atom.number))
        self._solution = arithmetic.small_solution(facts, wanted)
        if wanted and not self._solution:
            raise LookupError
        self._tensors: dict[Tensor, Tensor] = {}

    def _number(self, term: Term) -> int:
        value = Substitution(self._solution)(self._context.simplify(term))
        return value if isinstance(value, int) else 0

    def instances(self) -> Iterator[Instance]:
        """With a few different functions for the unknown bodies and index maps."""
        for self._variant in range(3):
            self._tensors = {}
            for x in walk(self._roots):
                fields = [self._real(field) for field in x.fields]
                if isinstance(x, Window) and not isinstance(x.x, Parameter):
                    [mapping], source = fields[1:], fields[0].shape
                    index = tuple(i % (n or 1) for i, n in zip(mapping.index, source))
                    fields[1] = IndexMap(mapping.shape, index)
                new = self._parameter(x, fields[1]) if isinstance(x, Hole) else type(x)(*fields)
                if math.prod(sizes.estimate(n) or 1 for n in new.shape) > _MOST_ELEMENTS:
                    raise TooLarge
                self._tensors[x] = new
            yield Instance(tuple(self._tensors[root] for root in self._roots), {})

    def inputs(self, instance: Instance) -> dict[Tensor, Array]:
        """With the elements that Z3 chose, each of which also fills the rest of its tensor."""
        found, filled = next(samples(instance, FINITE, 0)), set()
        for s, value in self._values.items():
            if s.op == "read" and (x := self._tensors.get(s.detail.source)) in found:
                with suppress(IndexError):
                    at = tuple(map(self._number, s.detail.at)) if x in filled else ...
                    found[x][at] = scalar.const(value, x.dtype).value
                filled.add(x)
        return found

    def _parameter(self, hole: Hole, of: Any) -> Tensor:
        known, assumed = self._path.settled, Assumption()
        if known.get((is_symmetric, hole)):
            assumed = assumed.adding("symmetric", of)
        if (limits := known.get((value_range, hole))) and not may_be(limits.may_be_nan, self._path):
            assumed = assumed.adding(tuple(float(self._real(end)) for end in limits[:2]), of)
        return Parameter(f"x{hole.number}", of, assumed if assumed != Assumption() else None)

    def _real(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Integer:
            atom = terms.as_atom(thing.term)
            is_chosen = atom and atom.kind == "data" and atom.args[0] in self._values
            return self._values[atom.args[0]] if atom and is_chosen else self._number(thing.term)
        if kind is Float:
            return float(self._scalar(thing.term).value)
        if kind is IndexMap:
            shape = self._real(thing.shape)
            return IndexMap(
                shape, tuple(self._index(shape, *pair) for pair in enumerate(thing.index))
            )
        if kind is drafts.Elements:
            return Data(
                np.arange(1, 1 + self._real(thing.flat.size)).astype(thing.dtype.numpy), thing.dtype
            )
        if isinstance(thing, Tensor):
            return self._tensors[thing]
        if isinstance(thing, Scalar):
            return self._scalar(thing)
        return instances.with_parts(thing, self._real)

    def _index(self, shape: Sequence[int], axis: int, size: Any) -> Any:
        def of(term: Term) -> Any:
            return sum(
                math.prod(map(of_atom, atoms), start=c) for atoms, c in terms.monomials(term)
            )

        def of_atom(atom: Atom) -> Any:
            match atom.kind, atom.args:
                case "loop", [name, _]:
                    return sizes.positions(shape)[int(name[1:])]
                case "quotient", [a, b]:
                    return of(a) // (of(b) or 1)
                case "choice", [_, a, b]:  # It is a minimum.
                    return sizes.minimum(of(a), of(b))
            return (
                self._any_index(shape, axis) if atom.kind == "function" else self._number(atom.term)
            )

        return of(term_of(size))

    def _any_index(self, shape: Sequence[int], axis: int) -> Any:
        at = sizes.positions(shape)
        if self._variant == 0 and at:
            return at[axis % len(at)]
        return sizes.total((k + axis + 1) * p for k, p in enumerate(at)) + self._variant

    def _scalar(self, s: Scalar) -> Scalar:
        if isinstance(s.detail, Literal):
            return self._scalar(s.detail.term)
        if s.op == "unknown":
            chosen = self._solution.get(terms.data(s).atoms[0], 3 + self._variant)
            return scalar.const(self._values.get(s, chosen), s.dtype)
        args = [self._scalar(a) for a in s.args]
        if s.op == "convert":
            return scalar.convert(args[0], s.dtype)
        if s.op.startswith(UNKNOWN):
            return self._body(s, args)
        return scalar.apply(s.op, *args, to=s.dtype, detail=s.detail) if args else s

    def _body(self, s: Scalar, args: Sequence[Scalar]) -> Scalar:
        """It depends on each argument in a way of its own. The last variant fails on 0."""
        value = scalar.const(1, DType.f64)
        for a in args:
            twice = scalar.apply("mulf", value, scalar.const(-2, DType.f64))
            value = scalar.apply("addf", twice, scalar.convert(a, DType.f64))
        if self._variant == 2 and self._path.settled.get(("may fail", s.op), True):
            works = scalar.apply(
                "cmpf.une", scalar.convert(args[0], DType.f64), scalar.const(0, DType.f64)
            )
            value = scalar.apply("assert", works, value, detail="it is zero")
        return scalar.convert(
            value if s.dtype.is_float else scalar.convert(value, DType.i64), s.dtype
        )


def _integers(thing: Any) -> Iterator[Integer]:
    if type(thing) is Integer:
        yield thing
    elif isinstance(thing, tuple):
        yield from (n for part in thing for n in _integers(part))
    elif dataclasses.is_dataclass(thing) and not isinstance(thing, Body | Scalar):
        yield from _integers(tuple(vars(thing).values()))


def _leaves(part: terms.Compound) -> Iterator[Atom]:
    """The atoms in it that a solution must give values to."""
    if isinstance(part, Atom) and part.kind in ("unknown", "loop", "data"):
        yield part
    match part:
        case Atom(args=inner) | Poly(atoms=inner) | Condition(is_literal=False, parts=inner):
            yield from (atom for found in terms.compounds_in(inner) for atom in _leaves(found))
        case Condition():
            yield from _leaves(part.term)
