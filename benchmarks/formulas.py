"""Formulas as people write them, each beside the form that an expert would give it by hand.

Both forms are equal on real numbers. Where the expert's can cancel or overflow and the plain one
cannot, only `real` may find it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]
N, K = 768, 16


def _uniform(*shapes: tuple[int, ...] | range) -> Function:
    """f32 arguments. A shape given as `range(n)` draws 256 indices below n."""
    return lambda rng: [
        rng.integers(0, len(s), 256)
        if isinstance(s, range)
        else rng.uniform(0.1, 1, s).astype("f4")
        for s in shapes
    ]


_PAIRS: dict[str, tuple[Function, Function, Function]] = {
    "diagonal_of_product": (
        lambda a, b: np.diag(a @ b),
        lambda a, b: (a * b.T).sum(1),
        _uniform((N, N), (N, N)),
    ),
    "sum_of_product": (
        lambda a, b: (a @ b).sum(),
        lambda a, b: a.sum(0) @ b.sum(1),
        _uniform((N, N), (N, N)),
    ),
    "chain_ending_in_vector": (
        lambda a, b, c, v: a @ b @ c @ v,
        lambda a, b, c, v: a @ (b @ (c @ v)),
        _uniform((N, N), (N, N), (N, N), (N,)),
    ),
    "common_factor": (
        lambda a, b, c, d: a @ b + a @ c - a @ d,
        lambda a, b, c, d: a @ (b + c - d),
        _uniform((N, N), (N, N), (N, N), (N, N)),
    ),
    "diagonal_matrix_scales_rows": (
        lambda d, a: np.diag(d) @ a,
        lambda d, a: d[:, None] * a,
        _uniform((N,), (N, N)),
    ),
    "low_rank_update": (
        lambda w, u, v, x: (w + u @ v) @ x,
        lambda w, u, v, x: w @ x + u @ (v @ x),
        _uniform((N, N), (N, 64), (64, N), (N,)),
    ),
    "one_hot_lookup": (
        lambda i, t: (i[:, None] % 4096 == np.arange(4096)).astype("f4") @ t,
        lambda i, t: t[i % 4096],
        _uniform(range(4096), (4096, 256)),
    ),
    "norm_of_low_rank": (
        lambda u, v: ((u @ v.T) ** 2).sum(),
        lambda u, v: ((u.T @ u) * (v.T @ v)).sum(),
        _uniform((2048, K), (2048, K)),
    ),
    "factorization_gradient": (
        lambda u, v, x: (u @ v.T - x) @ v,
        lambda u, v, x: u @ (v.T @ v) - x @ v,
        _uniform((2048, 64), (2048, 64), (2048, 2048)),
    ),
    "mean_of_linear_layer": (
        lambda x, w, b: (x @ w + b).mean(0),
        lambda x, w, b: x.mean(0) @ w + b,
        _uniform((2048, N), (N, N), (N,)),
    ),
    "sum_of_pairwise_squares": (
        lambda x, y: ((x[:, None] + y[None]) ** 2).sum(1),
        lambda x, y: len(y) * x**2 + 2 * x * y.sum() + (y**2).sum(),
        _uniform((4096,), (4096,)),
    ),
    "exp_of_outer_sum": (
        lambda x, y, v: np.exp(x[:, None] + y[None]) @ v,
        lambda x, y, v: np.exp(x) * (np.exp(y) @ v),
        _uniform((2048,), (2048,), (2048,)),
    ),
    "kronecker_times_vector": (
        lambda a, b, x: (a[:, None, :, None] * b[None, :, None, :]).reshape(48 * 48, -1) @ x,
        lambda a, b, x: (a @ x.reshape(48, 48) @ b.T).ravel(),
        _uniform((48, 48), (48, 48), (48 * 48,)),
    ),
    "running_sum_as_matrix": (
        lambda x: np.tril(np.ones((2048, 2048), "f4")) @ x,
        lambda x: np.cumsum(x, 0),
        _uniform((2048, 256)),
    ),
}
_NEEDS_REAL = {"norm_of_low_rank", "sum_of_pairwise_squares", "exp_of_outer_sum"}

FUNCTIONS = {name: (plain, draw) for name, (plain, _, draw) in _PAIRS.items()}
EXPERT = {name: expert for name, (_, expert, _) in _PAIRS.items()}
NUMERICS = {name: "real" if name in _NEEDS_REAL else "fast" for name in _PAIRS}
F64_TOLERANCES = dict.fromkeys(_PAIRS, 2e-4)
