"""Stable code on data of mean 1,000 and spread 1, which `fast` must keep stable.

In f32, expanding any of these squares loses most digits, and splitting the exponential overflows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def variance(x: Any) -> Any:
    return ((x - x.mean(1, keepdims=True)) ** 2).mean(1)


def covariance(x: Any) -> Any:
    centred = x - x.mean(0)
    return centred.T @ centred / (len(x) - 1)


def squared_distances(a: Any, b: Any) -> Any:
    return ((a[:, None] - b[None]) ** 2).sum(-1)


def shifted_softmax(x: Any) -> Any:
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def _far_from_zero(*shapes: tuple[int, ...]) -> Callable[[np.random.Generator], list[Any]]:
    return lambda rng: [rng.normal(1000, 1, shape).astype(np.float32) for shape in shapes]


FUNCTIONS = {
    "variance": (variance, _far_from_zero((1024, 4096))),
    "covariance": (covariance, _far_from_zero((4096, 256))),
    "squared_distances": (squared_distances, _far_from_zero((512, 64), (512, 64))),
    "shifted_softmax": (shifted_softmax, _far_from_zero((4096, 1024))),
}
NUMERICS = dict.fromkeys(FUNCTIONS, "fast")
F64_TOLERANCES = dict.fromkeys(FUNCTIONS, 1e-3)
