"""Whether a new form keeps stable code stable, by the table in docs/numerics.md."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from eqsat.discovery.samples import Samples
from eqsat.discovery.terms import FUNCTIONS, PRODUCTS, Term
from eqsat.ir.types import DType
from eqsat.rewrite.numerics import Numerics

_SUMS = ("add", "sub", "sum", "dot")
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

    def risks(term: Term) -> set[tuple[str, str]]:
        risky = (t for t in term.parts() if t.op in FUNCTIONS.keys() - _HARMLESS)
        return {(t.op, mark(t.args[-1])) for t in risky if _has_data(t.args[-1])}

    for op, _ in sorted(risks(right) - risks(left)):
        return "real", f"`{op}` gets a new operand, on which it may overflow or lose digits"
    kept = set(map(mark, right.parts()))
    for term, times, is_squared in _factors(left, 0, False):
        if term.op in _SUMS and mark(term) not in kept:
            if is_squared:
                return "real", "it multiplies out a square, which may cancel"
            if times and term.op in ("add", "sub") and not _has_rounded_term(term):
                return "real", "it multiplies out a sum, whose terms may cancel"
    return "fast", ""


def _has_data(term: Term) -> bool:
    return any(part.op == "argument" for part in term.parts())


def _factors(term: Term, times: int, is_squared: bool) -> Iterator[tuple[Term, int, bool]]:
    """Each part, how many sums and products it is under, and whether it meets its like in one."""
    yield term, times, is_squared
    if term.op in PRODUCTS and term.op != "div":
        arguments = [{t.detail for t in a.parts() if t.op == "argument"} for a in term.args]
        are_sums = all(any(t.op in _SUMS for t in a.parts()) for a in term.args)
        are_differences = all(a.op == "sub" for a in term.args)
        is_squared |= are_differences or (are_sums and bool(arguments[0] & arguments[-1]))
    for arg in term.args:
        yield from _factors(arg, times + (term.op in (*PRODUCTS, "sum")), is_squared)


def _has_rounded_term(term: Term) -> bool:
    """A product's own rounding is as large as what the sum could lose."""
    if term.op in ("mul", "dot") and all(map(_has_data, term.args)):
        return True
    return term.op in ("add", "sub", "neg", "mul") and any(map(_has_rounded_term, term.args))
