"""Fourier transforms and dense factorizations, as calls to numpy or SciPy.

A complex array is a real one with a last axis of 2. As with `primitives`, generated numpy source
carries copies of those that it uses.
"""

import math
from typing import Any

import numpy as np

from eqsat.ir.primitives import ProgramError


def joined_parts(x: Any) -> Any:
    return np.ascontiguousarray(x).view(f"c{2 * x.itemsize}")[..., 0]


def split_parts(z: Any) -> Any:
    return np.ascontiguousarray(z[..., None]).view(z.real.dtype)


def fourier(kind: str, axis: int, length: int, norm: str, x: Any) -> Any:
    found = getattr(np.fft, kind)(x if kind == "rfft" else joined_parts(x), length, axis, norm)
    return (found if kind == "irfft" else split_parts(found)).astype(x.dtype, copy=False)


def linear_algebra(name: str, is_complex: bool, *xs: Any, **options: Any) -> list[Any]:
    """The results of a function of `np.linalg`."""
    try:
        found = getattr(np.linalg, name)(*map(joined_parts, xs) if is_complex else xs, **options)
    except np.linalg.LinAlgError as error:
        raise ProgramError(f"{name}: {error}") from None
    parts = found if isinstance(found, tuple) else [found]
    return [split_parts(y) if np.iscomplexobj(y) else y for y in map(np.asarray, parts)]


def solved(is_complex: bool, a: Any, b: Any) -> Any:
    return linear_algebra("solve", is_complex, a, b)[0]


def inverted(is_complex: bool, a: Any) -> Any:
    return linear_algebra("inv", is_complex, a)[0]


def factors(name: str, options: Any, is_complex: bool, a: Any) -> Any:
    """For each matrix, all the results of a factorization in one row."""
    batch = a.shape[: -2 - is_complex]
    if name in ("getrf", "geqrf", "orgqr"):
        parts = lapack(name, joined_parts(a) if is_complex else a, **dict(options))
    else:
        parts = linear_algebra(name, is_complex, a, **dict(options))
    return np.concatenate([y.reshape(*batch, math.prod(y.shape[len(batch) :])) for y in parts], -1)


def lapack(name: str, a: Any, reflectors: int = 0) -> list[Any]:
    """The matrices that a routine leaves, and for each its pivots or its reflectors' scales."""
    try:
        from scipy.linalg import get_lapack_funcs  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise ProgramError(f"LAPACK's {name} needs SciPy, which is not installed") from None
    a, scales = (a[..., :-1, :], a[..., -1, :reflectors]) if name == "orgqr" else (a, None)
    found, batch = np.array(a), a.shape[:-2]
    extra = np.zeros((*batch, min(a.shape[-2:])), a.real.dtype if name == "getrf" else a.dtype)
    routine = get_lapack_funcs(name, [a])
    for at in np.ndindex(batch) if a.size else ():
        if scales is None:
            found[at], extra[at] = routine(a[at])[:2]
        else:
            found[at] = routine(a[at], scales[at])[0] if reflectors else np.eye(*a.shape[-2:])
    parts = [found, extra] if scales is None else [found]
    return [split_parts(y) if np.iscomplexobj(y) else y for y in parts]


def solved_triangular(lower: bool, unit_diagonal: bool, is_complex: bool, a: Any, b: Any) -> Any:
    """Only one triangle of `a` is read. Without SciPy, an LU that needs no pivoting solves it."""
    a, b = map(joined_parts, (a, b)) if is_complex else (a, b)
    if not unit_diagonal and not np.diagonal(a, 0, -2, -1).all():
        raise ProgramError("solve_triangular: Singular matrix")
    try:
        from scipy.linalg import solve_triangular  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError:
        flip = np.s_[::-1] if lower else np.s_[:]
        upper = np.triu(a[..., flip, flip])
        upper = np.where(np.eye(a.shape[-1], dtype=bool) & unit_diagonal, 1, upper)
        found = np.linalg.solve(upper, b[..., flip, :])[..., flip, :]
    else:
        found = np.empty(b.shape, b.dtype)
        for at in np.ndindex(b.shape[:-2]) if b.size else ():
            found[at] = solve_triangular(a[at], b[at], 0, lower, unit_diagonal, check_finite=False)
    return split_parts(found) if is_complex else found
