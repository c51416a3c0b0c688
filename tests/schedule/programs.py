"""Small numpy functions that between them meet every choice of a schedule."""

from functools import cache

import numpy as np

import eqsat


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.transpose(0, 2, 1) / 4) @ v


def mlp(x, up, gate, down):
    x = x / np.sqrt((x * x).mean(-1, keepdims=True))
    return x + (np.tanh(x @ gate) * (x @ up)) @ down


def convolve(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1)
    )
    return np.einsum("hwcij,ijcf->hwf", windows, w)


def residual(x, first, second, third):
    y = np.tanh(convolve(x, first))
    return convolve(y + np.tanh(convolve(np.tanh(convolve(y, second)), second)), third)


def smooth(u):
    for _ in range(3):
        p = np.pad(np.tanh(u), 1)
        u = p[:-2, 1:-1] + p[2:, 1:-1] - p[1:-1, :-2] * p[1:-1, 2:]
    return u


def moments(x, y):
    centred = x - x.mean(0)
    return (centred.T @ y) / (centred * centred).sum()


def turned(x, y):
    z = np.exp(x).transpose(2, 0, 1)
    return np.concatenate([z * y, z.max(1, keepdims=True)], 1)


def columns(x, y):
    rows = np.tanh(x.T @ x[:, :64])
    return (np.exp(rows) * y).T @ rows + x.sum(0)[:64]


def cube(x):
    y = np.exp(x.transpose(1, 0, 2))
    z = np.tanh(y / y.sum())
    return z / z.max()


def distances(a, b):
    return np.sqrt(((a[:, :, None] - b) ** 2).sum(-1))


def peaks(x):
    return (x * x).max(0)


SHAPES = {
    columns: [(600, 300), (300, 64)],
    distances: [(2, 101, 19), (77, 19)],
    peaks: [(500, 600)],
    cube: [(30, 40, 50)],
    attention: [(3, 70, 24)] * 3,
    mlp: [(210, 40), (40, 100), (40, 100), (100, 40)],
    residual: [(47, 40, 5), (3, 3, 5, 20), (3, 3, 20, 20), (3, 3, 20, 3)],
    smooth: [(301, 203)],
    moments: [(2100, 150), (2100, 9)],
    turned: [(33, 41, 50), (50, 33, 41)],
}


@cache
def arguments(function):
    rng = np.random.default_rng(0)
    return [rng.normal(0, 0.3, shape).astype(np.float32) for shape in SHAPES[function]]


@cache
def traced(function):
    return eqsat.jit(function, rules="none").optimize(*arguments(function)).egraph


def check(function, result, **options):
    """Gives the result, once it has agreed with numpy in f64."""
    expected = function(*(x.astype(np.float64) for x in arguments(function)))
    actual = result.compile(**options)(*arguments(function))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * abs(expected).max())
    return actual
