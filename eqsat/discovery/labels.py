"""Gives a term as few labels as it needs, so that sums over one dim can be joined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from itertools import count

from eqsat.discovery.terms import FOLDS, PRODUCTS, Groups, Labels, Term, applied


def numbered(
    term: Term, out: Groups, alike: Iterable[tuple[int, int]], labels: int
) -> tuple[Term, Groups, Labels, Labels]:
    """The term and `out` in new labels, the dim of each new label, and that of each old one."""
    classes = list(range(labels))
    for a, b in alike:
        old, new = classes[a], classes[b]
        classes = [new if k == old else k for k in classes]
    dim_of = tuple(list(dict.fromkeys(classes)).index(k) for k in classes)
    kept = [k for group in out for k in group]
    dims = [dim_of[k] for k in kept]

    def free_label(dim: int, taken: Iterable[int]) -> int:
        used = {*range(len(kept)), *taken}
        label = next(k for k in count() if k == len(dims) or (dims[k] == dim and k not in used))
        dims.extend([dim] * (label == len(dims)))
        return label

    def renamed(t: Term, names: Mapping[int, int]) -> Term:
        if t.op == "size":
            dim = dim_of[t.detail]
            return replace(t, detail=dims.index(dim) if dim in dims else free_label(dim, ()))
        if not t.args:
            return replace(t, labels=tuple(names[k] for k in t.labels))
        inner = {k: names[k] for k in t.labels}
        for k in t.detail if t.op in FOLDS else ():
            inner[k] = free_label(dim_of[k], inner.values())
        detail = tuple(inner[k] for k in t.detail) if t.op in FOLDS else t.detail
        return applied(t.op, *(renamed(a, inner) for a in t.args), detail=detail, kind=t.kind)

    names = {k: number for number, k in enumerate(kept)}
    term = renamed(term, names)
    # To multiply two sums out takes a label for each.
    for dim, wanted in _sums_at_once(term, dims).items():
        dims += [dim] * (min(wanted, 2) - dims[len(kept) :].count(dim))
    return term, tuple(tuple(names[k] for k in group) for group in out), tuple(dims), dim_of


def _sums_at_once(term: Term, dims: list[int]) -> Counter[int]:
    inner = [_sums_at_once(arg, dims) for arg in term.args * (2 if term.op == "square" else 1)]
    total = reduce(
        Counter.__add__ if term.op in PRODUCTS else Counter.__or__, inner, Counter[int]()
    )
    return total + Counter(dims[k] for k in (term.detail if term.op in FOLDS else ()))
