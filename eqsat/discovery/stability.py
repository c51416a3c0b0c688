"""Whether a new form keeps stable code stable, by the table in docs/numerics.md."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat.discovery.samples import Samples
from eqsat.discovery.terms import FUNCTIONS, PRODUCTS, Term
from eqsat.ir.types import DType
from eqsat.rewrite.numerics import Numerics

_SUMS = ("add", "sub", "sum", "dot")
_WILD, _DECADES, _SLACK = 64, 4, 16
_HARMLESS = {"add", "sub", "mul", "square", "neg", "abs", "maximum", "minimum", "where", "number"}


def level_needed(right: Term, samples: Samples) -> tuple[Numerics, str]:
    """With the reason, where it is `real`. In doubt it is."""
    left, dtype = samples.formula.term, samples.formula.dtype
    if not dtype.is_float:
        return "strict", ""
    if dtype is DType.f16:
        return "real", "f16 may overflow in another order"

    def mark(term: Term) -> str:
        """The same under any labels, and with either sign."""
        values = abs(samples.of(term) * 1.0)
        return f"{values.sum():.9e} {np.square(values).sum():.9e}"

    def degree(term: Term, of: str) -> int:
        """How often a value is multiplied in."""
        inner = [degree(arg, of) for arg in term.args] * (2 if term.op == "square" else 1)
        return max(mark(term) == of, sum(inner) if term.op in PRODUCTS else max(inner, default=0))

    def risks(term: Term) -> set[tuple[str, str]]:
        risky = (t for t in term.parts() if t.op in FUNCTIONS.keys() - _HARMLESS)
        return {(t.op, mark(t.args[-1])) for t in risky if _has_data(t.args[-1])}

    for op, _ in sorted(risks(right) - risks(left)):
        return "real", f"`{op}` gets a new operand, on which it may overflow or lose digits"
    for term, is_factor, is_squared in _factors(left, False, False):
        if term.op in _SUMS and degree(right, mark(term)) < degree(left, mark(term)):
            if is_squared:
                return "real", "it multiplies out a square, which may cancel"
            if is_factor and term.op in ("add", "sub") and not _has_rounded_term(term):
                return "real", "it multiplies out a sum, whose terms may cancel"
    wild = Samples(samples.formula, _WILD, is_positive=samples.is_positive, decades=_DECADES)
    if (_magnitude(right, wild) > _SLACK * _magnitude(left, wild)).any():
        return "real", "it takes away terms that it has added, which may cancel"
    return "fast", ""


def _magnitude(term: Term, samples: Samples) -> Any:
    """What it would be if nothing cancelled. Rounding errors are in proportion to that."""
    if term.op == "div":
        return _magnitude(term.args[0], samples) / abs(samples.of(term.args[1]))
    if term.op not in (*_SUMS, "mul", "square", "neg", "cumsum"):
        return abs(samples.of(term) * 1.0)
    unsigned = replace(term, op={"sub": "add", "neg": "abs"}.get(term.op, term.op))
    return samples.step(unsigned, [_magnitude(arg, samples) for arg in term.args])


def _has_data(term: Term) -> bool:
    return any(part.op == "argument" for part in term.parts())


def _factors(term: Term, is_factor: bool, is_squared: bool) -> Iterator[tuple[Term, bool, bool]]:
    """Each part, whether it is under a product or a sum, and whether it meets its like in one."""
    yield term, is_factor, is_squared
    if term.op in PRODUCTS and term.op != "div":
        arguments = [{t.detail for t in a.parts() if t.op == "argument"} for a in term.args]
        are_sums = all(any(t.op in _SUMS for t in a.parts()) for a in term.args)
        are_differences = all(a.op == "sub" for a in term.args)
        is_squared |= are_differences or (are_sums and bool(arguments[0] & arguments[-1]))
    for arg in term.args:
        yield from _factors(arg, is_factor or term.op in (*PRODUCTS, "sum"), is_squared)


def _has_rounded_term(term: Term) -> bool:
    """A product's own rounding is as large as what the sum could lose."""
    if term.op in ("mul", "dot") and all(map(_has_data, term.args)):
        return True
    return term.op in ("add", "sub", "neg", "mul") and any(map(_has_rounded_term, term.args))
