"""`numpy_rule`, and what such a rule does with a match."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack, cast

from eqsat.ir import sizes
from eqsat.ir.attributes import unit_axes
from eqsat.ir.expansion import expanded, in_core_ops
from eqsat.ir.movement import Insert, Pad, Reshape, Slice, Transpose, Window, squeeze
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import DType
from eqsat.numpy_rules import spellings
from eqsat.numpy_rules.fixed import fixed_value
from eqsat.numpy_rules.matching import matches
from eqsat.numpy_rules.resizing import instance, plainest
from eqsat.numpy_rules.shapes import Argument, parse_shapes
from eqsat.numpy_rules.terms import Term
from eqsat.rewrite.analysis import analyses_in
from eqsat.rewrite.rule import (
    Case,
    Declined,
    Options,
    Rewrite,
    Rule,
    declaration,
    numerics_in_force,
    require,
)
from eqsat.support.errors import Error, IllTyped

if TYPE_CHECKING:
    from eqsat.numpy_rules.sides import Equation, Side

_KINDS = {
    "float": (DType.f32, DType.f64, DType.f16, DType.bf16),
    "integer": (DType.i64, DType.i32, DType.i16, DType.i8),
}


def numpy_rule(
    left: Side, shapes: str, *, types: str = "float,integer", **options: Unpack[Options]
) -> Callable[[Side], Rule]:
    """Declare that two numpy functions are equal: `left`, and the one that this decorates.

    `shapes` has those of the arguments of `left`, as in `"ij,jk"`. The right side takes any of them
    by name. `types` lists the element types for which it holds. On integers it needs only `strict`.
    """

    def declare(right: Side) -> Rule:
        if not inspect.isfunction(left) or not inspect.isfunction(right):
            raise Error('write @numpy_rule(LEFT, "SHAPES") above a function. LEFT is one too')
        return _declared(Sides(left, right, shapes, types), options)

    return declare


class Sides:
    """The equations of a rule. Those of an element type are traced when it is first met."""

    def __init__(self, left: Side, right: Side, shapes: str, types: str) -> None:
        self.left, self.right = left, right
        self.place = f"{right.__code__.co_filename}:{right.__code__.co_firstlineno}"
        self.names = tuple(inspect.signature(left).parameters)
        try:
            self._ranks, self.types = self._arguments(shapes), _element_types(types)
        except Error as error:
            raise Error(f"{self.place}: {right.__name__}: {error}") from None
        self.generic = [name for name, a in self._ranks[0].items() if a.dtype is None]
        self.types = self.types if self.generic else self.types[:1]
        self._traced = {self.types[0]: self._trace(self.types[0])}
        self._terms: dict[tuple[Tensor, bool], Term] = {}

    def _arguments(self, shapes: str) -> list[dict[str, Argument]]:
        if not isinstance(shapes, str):
            raise Error(f'the shapes are text, such as "ij,jk", not {shapes!r}')
        ranks = parse_shapes(shapes)
        if len(ranks[0]) != len(self.names):
            raise Error(f"{shapes!r} has {len(ranks[0])} shapes, for {len(self.names)} arguments")
        for name in inspect.signature(self.right).parameters.keys() - set(self.names):
            raise Error(f"only the right side takes {name}")
        if {"it", "_"} & set(self.names):
            raise Error("an argument cannot be called `it` or `_`")
        return [dict(zip(self.names, arguments)) for arguments in ranks]

    def _trace(self, dtype: DType) -> list[Equation]:
        from eqsat.numpy_rules.sides import traced_equation

        found = [traced_equation(self.left, self.right, xs, dtype) for xs in self._ranks]
        for left in (equation.left for equation in found):
            if any(x.lowering == "ops" for x in walk([left])):
                raise Error(f"{self.place}: a running total can stand only on the right side")
            if spellings.op_count(left) > spellings.MOST_OPS:
                raise Error(f"{self.place}: a left side has at most {spellings.MOST_OPS} ops")
        return found

    def of_type(self, dtype: DType) -> list[Equation]:
        """None where a side cannot be traced, or where numpy would make floats of integers."""
        if dtype not in self._traced:
            self._traced[dtype] = []
            with suppress(Error):
                found = self._trace(dtype) if dtype in self.types else []
                is_promoted = self.types[0].is_float and not dtype.is_float
                self._traced[dtype] = [e for e in found if not (is_promoted and e.has_floats)]
        return self._traced[dtype]

    def typical(self) -> list[Equation]:
        """Those of the first float type and the first integer type."""
        firsts = {dtype.is_float: dtype for dtype in reversed(self.types)}
        return [e for dtype in self.types if dtype in firsts.values() for e in self.of_type(dtype)]

    def rewrite(self, it: Tensor, bound: Mapping[str, Tensor | None], numerics: str) -> Tensor:
        given = {name: x for name, x in bound.items() if x is not None}
        dtype = next((given[name].dtype for name in self.generic if name in given), self.types[0])
        equations = self.of_type(dtype)
        require(equations, f"it is not about {dtype}")
        require(not any(0 in x.shape for x in (it, *given.values())), "a tensor is empty")
        # Partial sums in another order overflow f16 on ordinary data.
        reorders = numerics == "real" or (numerics == "fast" and dtype is not DType.f16)
        found, reason = Term(it, set(given.values()), reorders=reorders), "it is another formula"
        for equation in equations:
            for match in matches(self._term(equation.left, reorders), found, is_exact=not reorders):
                with suppress(IllTyped):
                    result = instance(equation.right, match.sizes, match.arguments)
                    if _stays_inside(result, set(given.values())):
                        result = Transpose(squeeze(result, unit_axes(result.shape)), match.order)
                        spelled = expanded([result], lambda x: isinstance(x, Scan | Scatter))
                        return plainest(Reshape(spelled[result], it.shape))
                reason = "the right side may not fit these sizes"
        raise Declined(reason)

    def _term(self, left: Tensor, reorders: bool) -> Term:
        if (left, reorders) not in self._terms:
            arguments = {x for x in walk([left]) if isinstance(x, Parameter)}
            self._terms[left, reorders] = Term(left, arguments, reorders=reorders)
        return self._terms[left, reorders]


@dataclass(frozen=True, eq=False)
class _Spelled(Case):
    sides: Sides

    @property
    def place(self) -> str:
        return self.sides.place


@dataclass(eq=False, repr=False)
class NumpyRule(Rule):
    sides: Sides = field(init=False)

    @property
    def spelled_cases(self) -> list[Case]:
        [case] = self.cases
        written = spellings.as_written(self.sides.typical()[0].left)
        return [_Spelled((written,), case.function, case.wanted, self.sides)]

    def equations(self) -> list[tuple[Tensor, Tensor]]:
        found = (e for dtype in self.sides.types for e in self.sides.of_type(dtype))
        pairs = (in_core_ops([equation.left, equation.right]) for equation in found)
        return [(left, right) for left, right in pairs]

    def also(self, *pattern: Tensor) -> Callable[[Rewrite], Rule]:
        if self.cases:
            raise Error(f"{self.name} is a rule in numpy, which has one case. Write another rule")
        return super().also(*pattern)


def _declared(sides: Sides, options: Options) -> Rule:
    typical = sides.typical()
    pattern = spellings.every_spelling([equation.left for equation in typical])

    def rewrite(it: Tensor, **bound: Tensor | None) -> Tensor:
        return sides.rewrite(it, bound, numerics_in_force())

    rewrite.__module__ = sides.right.__module__
    declared = declaration(NumpyRule, [cast(Tensor, pattern)], options)(sides.right)
    assert isinstance(declared, NumpyRule)
    declared.sides = sides
    declared.cases = [_Spelled((pattern,), rewrite, ("it", *sides.names), sides)]
    declared.facts = analyses_in([*declared.facts, fixed_value])
    if declared.numerics != "strict" and not all(equation.has_floats for equation in typical):
        declared.exceptions["strict"] = _or_on_integers(declared.exceptions.get("strict"))
    return declared


def _or_on_integers(test: Callable[..., object] | None) -> Callable[..., object]:
    """No level lets an integer change, so a rule that holds on integers at all is strict there."""
    names = list(inspect.signature(test).parameters) if test else []

    def is_strict(**bound: Any) -> object:
        has_floats = any(x.dtype.is_float for x in walk([bound["it"]]))
        return not has_floats or (test and test(**{name: bound[name] for name in names}))

    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(name, kind) for name in {"it", *names}]
    is_strict.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return is_strict


def _element_types(text: str) -> list[DType]:
    known = _KINDS | {dtype.name: (dtype,) for dtype in DType if dtype is not DType.index}
    words = text.replace(" ", "").split(",") if isinstance(text, str) else [text]
    if not all(isinstance(word, str) and word in known for word in words):
        raise Error(f"types is a list of {', '.join(known)}, with commas, not {text!r}")
    return list(dict.fromkeys(dtype for word in words for dtype in known[word]))


def _stays_inside(result: Tensor, given: Iterable[Tensor]) -> bool:
    """What the ops' own type rules leave open, where a size is dynamic."""

    def fits(x: Tensor) -> bool:
        match x:
            case Slice() | Insert():
                whole = x.x if isinstance(x, Slice) else x.dest
                ends = zip(x.box, whole.shape)
                return all(sizes.at_most(0, s.start) and sizes.at_most(s.end, n) for s, n in ends)
            case Window():
                return all(map(sizes.within, x.mapping.index, x.x.shape))
            case Pad():
                return all(sizes.at_most(0, n) for n in x.mentioned_sizes())
        return True

    made = set(walk([result])).difference(walk(given))
    return all(fits(x) and all(sizes.at_most(0, n) for n in x.shape) for x in made)
