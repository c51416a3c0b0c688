"""Functions that both numpy and JAX source call, and that a standalone module carries."""

from typing import Any

import numpy as np


def integer_sum(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    return init + np.sum(x, axes, dtype=x.dtype)


def argument(value: Any, dtype: Any, shape: tuple[int | None, ...], name: str) -> Any:
    """Check an argument. A size of None is dynamic, and only Python numbers are converted."""
    x = dtype(value) if type(value) in (bool, int, float) else value
    fits = len(x.shape) == len(shape) and all(n in (None, m) for n, m in zip(shape, x.shape))
    if x.dtype != dtype or not fits:
        raise TypeError(f"{name} must be {dtype.__name__}{shape}, not {x.dtype}{x.shape}")
    return x


def viewed(x: Any, dtype: Any) -> Any:
    return x.view(dtype)


def require(condition: int, message: str) -> None:
    if not condition:
        raise ValueError(message)


def loop(count: int | None, carried: Any, body: Any, test: Any = None) -> Any:
    trip = 0
    while (count is None or trip < count) and (test is None or test(trip, *carried)[0]):
        carried, trip = body(trip, *carried), trip + 1
    return carried


def branch(test: Any, then: Any, otherwise: Any) -> Any:
    return then() if test else otherwise()
