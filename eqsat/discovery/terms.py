"""Formulas over named indices, which both sides of a rule are while it is looked for.

A *label* is an index, and a *dim* is a size that one or more labels run over. Operands line up by
their labels, so there are no transposes or broadcasts to enumerate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from eqsat.ir.scalar_ops import OPS
from eqsat.ir.types import DType

Labels = tuple[int, ...]
Groups = tuple[Labels, ...]
"""The labels of each axis. One that a reshape splits has several."""
Kind = Literal["number", "index", "truth"]


class Function(NamedTuple):
    """An elementwise op."""

    source: str
    compute: Callable[..., Any]
    work: int = 1


_UNARY = ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "sin", "cos", "tanh")
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_TESTS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
FUNCTIONS = {
    "add": Function("{0} + {1}", np.add),
    "sub": Function("{0} - {1}", np.subtract),
    "mul": Function("{0} * {1}", np.multiply),
    "div": Function("{0} / {1}", np.divide, OPS["divf"].work),
    "neg": Function("-{0}", np.negative),
    "square": Function("{0} ** 2", np.square),
    "abs": Function("abs({0})", np.abs),
    "maximum": Function("np.maximum({0}, {1})", np.maximum, OPS["maximumf"].work),
    "minimum": Function("np.minimum({0}, {1})", np.minimum, OPS["minimumf"].work),
    "mod": Function("{0} % {1}", np.mod, OPS["remsi"].work),
    "where": Function("np.where({0}, {1}, {2})", np.where),
    "number": Function("{0}.astype({dtype})", lambda x: x * 1.0),
    **{f: Function(f"np.{f}({{0}})", getattr(np, f), OPS[f].work) for f in _UNARY},
    **{
        name: Function(f"{{0}} {sign} {{1}}", test)
        for (name, sign), test in zip(_COMPARISONS.items(), _TESTS)
    },
}
REDUCTIONS: dict[str, Callable[..., Any]] = {"sum": np.sum, "max": np.max, "min": np.min}
FOLDS = (*REDUCTIONS, "dot")
PRODUCTS = ("mul", "div", "square", "dot")


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """One of `FUNCTIONS`, or one of these, whose `detail` is in brackets.

    `argument` (its position), `literal` (its value), `size` (a label), `range` (start and step),
    `band` (low and high), one of `FOLDS` (the labels that go), `cumsum` (a label, and whether it
    runs backward), or `take` (the table's label that the index replaces; outside it gives 0).
    """

    op: str
    args: tuple[Term, ...]
    labels: Labels
    """Those that it depends on. A leaf has one for each axis, and the rest are in order."""
    detail: Any = None
    kind: Kind = "number"

    def parts(self) -> Iterator[Term]:
        yield self
        for arg in self.args:
            yield from arg.parts()


def applied(op: str, *args: Term, detail: Any = None, kind: Kind = "number") -> Term:
    gone = detail if op in FOLDS else ()
    own = [k for arg in args for k in arg.labels if k not in gone]
    if op == "take":
        own = [*(k for k in args[0].labels if k != detail), *args[1].labels]
    return Term(op, args, tuple(sorted(set(own))), detail, kind)


def folded(op: str, term: Term, labels: Labels) -> Term:
    """A sum of a product is a `dot`, over those of the labels that both factors have."""
    is_product = op == "sum" and term.op == "mul"
    shared = tuple(k for k in labels if is_product and all(k in x.labels for x in term.args))
    term = applied("dot", *term.args, detail=shared) if shared else term
    rest = tuple(k for k in labels if k not in shared)
    return applied(op, term, detail=rest) if rest else term


def literal(value: float, kind: Kind = "number") -> Term:
    return Term("literal", (), (), value, kind)


class Argument(NamedTuple):
    dims: Groups
    dtype: DType
    kind: Kind
    is_known: bool
    """It is a constant, so work on it alone is done ahead of time."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A subgraph at any sizes: only those are the same that its ops need to be."""

    term: Term
    out: Groups
    arguments: tuple[Argument, ...]
    dims: Labels
    """The dim of each label."""
    extents: tuple[int, ...]
    """What each dim is in the program."""
    dtype: DType
    source: str
    """As the program spells it, in numpy. `{a0}`, `{n0}` and `{dtype}` are left to fill in."""

    @cached_property
    def out_labels(self) -> Labels:
        return tuple(k for group in self.out for k in group)

    @cached_property
    def ops(self) -> set[str]:
        return {part.op for part in self.term.parts()}

    def elements(self, labels: Labels) -> int:
        count = 1
        for label in set(labels):
            count *= self.extents[self.dims[label]]
        return count
