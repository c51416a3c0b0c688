"""`einsum`, and the products that are spelled through it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from eqsat.arrays.dispatch import traces
from eqsat.arrays.memory import Lens, is_tracing_rule
from eqsat.arrays.operands import BOOL, INT64, common_type, lift, tensor_of, window
from eqsat.arrays.refusals import Refused
from eqsat.arrays.shapes import require_same, stretches
from eqsat.arrays.traced import Traced
from eqsat.ir.attributes import Box, Einsum, omit, pick
from eqsat.ir.compute import Contract, reduce
from eqsat.ir.movement import Slice, Transpose, place, squeeze
from eqsat.ir.sizes import Size, estimate
from eqsat.ir.sources import fill
from eqsat.ir.tensor import Tensor

Labels = tuple[Hashable, ...]


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Labels


def _contract(
    xs: Sequence[Traced], inputs: Sequence[Labels], out: Labels, dtype: Any = None
) -> Any:
    """The sum of products over the labels that `out` lacks. An axis of length 1 broadcasts."""
    dtype = np.dtype(common_type(*xs) if dtype is None else dtype)
    # A product of bools is a count that is not zero, and numpy sums halves in f32.
    is_half = dtype == np.float16 and not is_tracing_rule.get()
    working = INT64 if dtype == BOOL else np.dtype("f4") if is_half else dtype
    extents: dict[Hashable, Size] = {}
    for label, n in (pair for x, labels in zip(xs, inputs) for pair in zip(labels, x.dims)):
        if stretches(known := extents.get(label, 1), n):
            extents[label] = n
        elif n != known and not stretches(n, known):
            require_same(
                known, n, f"the shapes {[x.dims for x in xs]} do not match: {known} is not {n}"
            )
    factors = [
        _distinct(tensor_of(x.astype(dtype), working), labels, extents)
        for x, labels in zip(xs, inputs)
    ]
    weights = {k: 2 if is_tracing_rule.get() else estimate(n) for k, n in extents.items() if n != 1}
    while len(factors) > 2:
        pair = min(
            combinations(range(len(factors)), 2),
            key=lambda p: prod(weights.get(k, 1) for k in _needed(factors, p, out)),
        )
        merged = _product(factors[pair[0]], factors[pair[1]], _needed(factors, pair, out))
        factors = [*omit(factors, pair), merged]
    last = _product(factors[0], factors[1], out) if factors[1:] else _summed(factors[0], out)
    return Traced(Transpose(last.tensor, tuple(map(last.labels.index, out))), working).astype(dtype)


def _needed(factors: Sequence[_Factor], pair: Sequence[int], out: Labels) -> Labels:
    """The labels of a pair of factors that outlive their product."""
    later = {*out, *(label for factor in omit(factors, pair) for label in factor.labels)}
    own = (label for factor in pick(factors, pair) for label in factor.labels)
    return tuple(label for label in dict.fromkeys(own) if label in later)


def _distinct(x: Tensor, labels: Labels, extents: dict[Hashable, Size]) -> _Factor:
    """A factor without the axes that broadcast, and with a diagonal for each repeated label."""
    broadcasts = [k for k, n in enumerate(x.shape) if n == 1 != extents[labels[k]]]
    x, labels = squeeze(x, broadcasts), omit(labels, broadcasts)
    x = Slice(x, Box.whole(extents[label] for label in labels))
    unique = tuple(dict.fromkeys(labels))
    shape = tuple(extents.get(label, 1) for label in unique)
    return _Factor(window(x, shape, lambda at: pick(at, map(unique.index, labels))), unique)


def _summed(factor: _Factor, kept: Labels) -> _Factor:
    x, labels = factor
    axes = tuple(k for k, label in enumerate(labels) if label not in kept)
    if not axes:
        return factor
    return _Factor(
        reduce("add", x, axes, fill(0, x.dtype, omit(x.shape, axes))), omit(labels, axes)
    )


def _product(a: _Factor, b: _Factor, out: Labels) -> _Factor:
    a, b = _summed(a, out + b.labels), _summed(b, out + a.labels)
    einsum = Einsum(a.labels, b.labels, out)
    shape = einsum.extents(a.tensor.shape, b.tensor.shape)[: einsum.rank]
    if not einsum.summed:
        return _Factor(place(a.tensor, einsum.lhs, shape) * place(b.tensor, einsum.rhs, shape), out)
    return _Factor(Contract(a.tensor, b.tensor, fill(0, a.tensor.dtype, shape), einsum), out)


def _labels(term: str, rank: int) -> Labels:
    """Letters stand for themselves, and the axes of an ellipsis count back from its end."""
    before, dots, after = term.partition("...")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not dots) or not set(before + after) <= set(ascii_letters):
        raise Refused(f"the subscripts {term!r} do not fit {rank} axes")
    return (*before, *range(-spare, 0), *after)


@traces(np.einsum)
def _einsum(
    subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False, into: Any = None
) -> Any:
    if not isinstance(subscripts, str):
        raise Refused("np.einsum is traced only with its subscripts in a string, as in 'ij,jk'")
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    xs, terms = [lift(x) for x in operands], left.split(",")
    if len(terms) != len(xs):
        raise Refused(f"{subscripts!r} has {len(terms)} operands, but {len(xs)} are given")
    inputs = [_labels(term, x.ndim) for term, x in zip(terms, xs)]
    for term, labels, x in zip(terms, inputs, xs):
        for label, n in zip(labels, x.dims):
            problem = f"the subscripts {term!r} repeat over unequal axes of shape {x.dims}"
            require_same(n, x.dims[labels.index(label)], problem)
    uses = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(k for k in uses if isinstance(k, str) and uses[k] == 1))
    out = _labels(right, len(right.replace("...", "")) + sum(isinstance(k, int) for k in uses))
    if len(set(out) & set(uses)) != len(out):
        raise Refused(f"each output subscript of {subscripts!r} must be an input's, and used once")
    if dtype is None and into is not None:
        narrow, dtype = common_type(*xs), common_type(*xs, into)
        if optimize and narrow != dtype and narrow != np.float32:
            raise Refused(
                "with optimize=, only some steps of np.einsum work in the type of out=. Give dtype="
            )
    result = _contract(xs, inputs, out, dtype)
    if len(xs) > 1 or len(out) < len(uses) or result.dtype != xs[0].dtype:
        return result
    # With nothing to sum, numpy gives a view.
    if len(out) == xs[0].ndim:
        return np.transpose(xs[0], tuple(map(inputs[0].index, out)))
    extents = dict(zip(inputs[0], xs[0].dims))

    def read(x: Tensor) -> Tensor:
        x, labels = _distinct(x, inputs[0], extents)
        return Transpose(x, tuple(map(labels.index, out)))

    return xs[0].view_through(Lens(read))


@traces(np.matmul)
def _matmul(a: Any, b: Any, *, dtype: Any = None) -> Any:
    a, b = lift(a), lift(b)
    problem = f"cannot multiply matrices of shapes {a.dims} and {b.dims}"
    if not a.ndim or not b.ndim:
        raise Refused(problem)
    require_same(a.dims[-1], b.dims[-min(b.ndim, 2)], problem)
    rows, columns = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
    return _einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b, dtype=dtype)


@traces(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    return _matmul(a[..., None, :], b[..., None])[..., 0, 0].copy("K")


@traces(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = lift(a), lift(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    problem = f"axes {left} of shape {a.dims} do not match axes {right} of {b.dims}"
    if len(left) != len(right):
        raise Refused(problem)
    for n, m in zip(pick(a.dims, left), pick(b.dims, right)):
        require_same(n, m, problem)
    lhs = tuple(range(a.ndim))
    rhs = tuple(dict(zip(right, left)).get(axis, a.ndim + axis) for axis in range(b.ndim))
    return _contract([a, b], [lhs, rhs], omit(lhs, left) + omit(rhs, right))


@traces(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    return _tensordot(a, b, (-1, -min(b.ndim, 2)) if a.ndim and b.ndim else 0)


@traces(np.inner)
def _inner(a: Any, b: Any) -> Any:
    return _tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


@traces(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return _dot(np.ravel(a), np.ravel(b))


@traces(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return _tensordot(np.ravel(a), np.ravel(b), 0)


@traces(np.cross)
def _cross(a: Any, b: Any) -> Any:
    if not np.shape(a)[-1:] == np.shape(b)[-1:] == (3,):
        raise Refused("np.cross is traced only for vectors of length 3, along the last axis")
    a, b = lift(a), lift(b)
    pairs = [(1, 2), (2, 0), (0, 1)]
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


@traces(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = lift(a), lift(v)
    if (a.ndim, v.ndim) != (1, 1) or not a.size or not v.size:
        raise Refused(f"expected two vectors with elements, not shapes {a.shape} and {v.shape}")
    if len(v) > len(a):
        return _correlate(v, a, mode)[::-1]
    n = len(v)
    margins = {"valid": (0, 0), "same": (n // 2, (n - 1) // 2), "full": (n - 1, n - 1)}
    if mode not in margins:
        raise Refused(f"the mode is valid, same or full, not {mode!r}")
    # Both factors are 0 in the margins, since numpy has no term there and 0 * inf is NaN.
    values, inside = (
        sliding_window_view(np.pad(x, margins[mode]), n) for x in (a, np.ones_like(a, BOOL))
    )
    return _einsum("ik,ik->i", values, np.where(inside, v, v.dtype.type(0)))


@traces(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    longer, shorter = sorted((lift(a), lift(v)), key=lambda x: x.size, reverse=True)
    return _correlate(longer, shorter[::-1], mode)
