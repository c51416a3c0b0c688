"""Ten numpy functions as people write them, each with a way to draw its arguments.

They assign to no array and reach numpy only as `np`, so `jax.numpy` can take its place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Draw = Callable[[np.random.Generator], tuple[Any, ...]]


def heat_step(u: Any) -> Any:
    p = np.pad(u, 1)
    return u + 0.1 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)


def softmax(x: Any) -> Any:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x: Any, scale: Any, bias: Any) -> Any:
    mean, variance = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias


def pairwise_distances(a: Any, b: Any) -> Any:
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(-1))


def last_step(x: Any, w1: Any, w2: Any) -> Any:
    hidden = np.maximum(x @ w1, 0)
    return np.tanh(hidden @ w2 + x)[:, -1]


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def gravity(position: Any, mass: Any) -> Any:
    d = position[None, :, :] - position[:, None, :]
    r2 = (d * d).sum(-1) + 1e-3
    return (d * (mass / (r2 * np.sqrt(r2)))[:, :, None]).sum(1)


def nearest_centre(points: Any, centres: Any) -> Any:
    return np.argmin(np.abs(points[:, None] - centres).sum(-1), axis=1)


def edges(image: Any) -> Any:
    grey = 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]
    dx, dy = grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1]
    return np.clip(np.sqrt(dx**2 + dy**2), 0, 1)


def attention(q: Any, k: Any, v: Any) -> Any:
    return softmax(q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5) @ v


def _uniform(*shapes: tuple[int, ...], low: float = -1, high: float = 1) -> Draw:
    return lambda rng: tuple(rng.uniform(low, high, s).astype(np.float32) for s in shapes)


FUNCTIONS: dict[str, tuple[Callable[..., Any], Draw]] = {
    function.__name__: (function, draw)
    for function, draw in [
        (heat_step, _uniform((2048, 2048))),
        (softmax, _uniform((4096, 1024), low=-4, high=4)),
        (layer_norm, _uniform((4096, 768), (768,), (768,))),
        (pairwise_distances, _uniform((512, 32), (512, 32))),
        (last_step, _uniform((32, 128, 256), (256, 512), (512, 256), low=-0.1, high=0.1)),
        (gelu, _uniform((4096, 1024), low=-4, high=4)),
        (gravity, _uniform((1024, 3), (1024,), low=0)),
        (nearest_centre, _uniform((20000, 16), (16, 16))),
        (edges, _uniform((1080, 1920, 3), low=0)),
        (attention, _uniform((8, 512, 64), (8, 512, 64), (8, 512, 64))),
    ]
}
