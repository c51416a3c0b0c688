"""Single calls for which numpy has a tuned kernel, so that fusion has nothing to gain."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _normal(*shapes: tuple[int, ...]) -> Callable[[np.random.Generator], list[Any]]:
    return lambda rng: [rng.standard_normal(shape, np.float32) for shape in shapes]


FUNCTIONS = {
    "gram_matrix": (lambda x: x.T @ x, _normal((4096, 512))),
    "argmax_of_rows": (lambda x: np.argmax(x, axis=1), _normal((4096, 4096))),
    "few_rows_times_matrix": (lambda x, w: x @ w, _normal((16, 4096), (4096, 4096))),
}
NUMERICS = dict.fromkeys(FUNCTIONS, "strict")
F64_TOLERANCES = dict.fromkeys(FUNCTIONS, 1e-4)
