"""Causal attention written plainly in numpy, beside PyTorch's own kernel for it.

There are 8 heads of 64. The second length shows how the temporaries grow.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    tokens, width = q.shape[-2:]
    scores = q @ k.swapaxes(-1, -2) / width**0.5
    scores = np.where(np.tril(np.ones((tokens, tokens), bool)), scores, -np.inf)
    e = np.exp(scores - scores.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True) @ v


def _in_torch() -> Any:
    import torch

    class Attention(torch.nn.Module):
        def forward(self, q: Any, k: Any, v: Any) -> Any:
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return Attention()


def _heads(tokens: int) -> Callable[[np.random.Generator], list[Any]]:
    # PyTorch runs its flash kernel only on four dimensions.
    return lambda rng: [rng.standard_normal((1, 8, tokens, 64), np.float32) for _ in "qkv"]


FUNCTIONS = {f"causal_attention_{n}": (causal_attention, _heads(n)) for n in (2048, 1024)}
TORCH = dict.fromkeys(FUNCTIONS, _in_torch)
NUMERICS = dict.fromkeys(FUNCTIONS, "fast")
F64_TOLERANCES = dict.fromkeys(FUNCTIONS, 1e-4)
