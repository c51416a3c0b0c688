"""Seeded programs of the kinds and sizes that a cost model has to price."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from eqsat import Program
from eqsat.dsl import (
    Box,
    Concat,
    Contract,
    DType,
    Einsum,
    Pad,
    Padding,
    Parameter,
    Slice,
    Span,
    Tensor,
    TensorType,
    Transpose,
    elementwise,
    fill,
    place,
    reduce,
)
from eqsat.extraction import program_of

_LARGEST = 12 << 20
"""Elements in a tensor: well beyond a cache."""


@dataclass(frozen=True, eq=False)
class Workload:
    kind: str
    program: Program
    arguments: list[Any]


class _Draw:
    """Random sizes and arguments for one program."""

    def __init__(self, rng: random.Random) -> None:
        self.rng, self.shapes = rng, list[tuple[int, ...]]()

    def size(self, low: int, high: int, multiple: int = 1) -> int:
        drawn = math.exp(self.rng.uniform(math.log(low), math.log(max(low, high))))
        return max(1, round(drawn / multiple)) * multiple

    def matrix_shape(self, most: int = _LARGEST) -> tuple[int, int]:
        columns = self.size(64, 2048, 16)
        return max(4, self.size(1 << 15, most) // columns), columns

    def argument(self, *shape: int) -> Tensor:
        self.shapes.append(shape)
        return Parameter(f"arg{len(self.shapes) - 1}", TensorType(shape, DType.f32))


def _product(spec: str, a: Tensor, b: Tensor) -> Tensor:
    einsum = Einsum(*spec.split())
    shape = einsum.extents(a.shape, b.shape)[: einsum.rank]
    return Contract(a, b, fill(0, DType.f32, shape), einsum)


def _folded(op: str, x: Tensor, axis: int) -> Tensor:
    return reduce(op, x, (axis,), fill(0, DType.f32, (x.shape[1 - axis],)))


def _by_row(op: str, x: Tensor) -> Tensor:
    return place(_folded(op, x, 1), [0], x.shape)


def _streams(draw: _Draw) -> Tensor:
    shape = draw.matrix_shape()
    x = draw.argument(*shape)
    for _ in range(draw.rng.randint(0, 2)):
        x = x + draw.argument(*shape)
    return x * x


def _polynomial(draw: _Draw) -> Tensor:
    x = y = draw.argument(*draw.matrix_shape(_LARGEST // 4))
    for k in range(draw.size(2, 16)):
        y = y * x + fill(k + 1, DType.f32, x.shape)
    return y


def _functions(draw: _Draw) -> Tensor:
    x = draw.argument(*draw.matrix_shape(_LARGEST // 4))
    return x * elementwise(draw.rng.choice(["exp", "tanh", "erf", "log", "sqrt"]), x)


def _outer(draw: _Draw) -> Tensor:
    shape = draw.matrix_shape(2 * _LARGEST)
    rows, columns = (place(draw.argument(n), [axis], shape) for axis, n in enumerate(shape))
    return rows + columns


def _reduction(draw: _Draw) -> Tensor:
    x = draw.argument(*draw.matrix_shape(2 * _LARGEST))
    return _folded("add", x, draw.rng.randint(0, 1))


def _softmax(draw: _Draw) -> Tensor:
    x = draw.argument(*draw.matrix_shape(_LARGEST // 4))
    powers = elementwise("exp", x - _by_row("maximumf", x))
    return powers / _by_row("add", powers)


def _normalization(draw: _Draw) -> Tensor:
    x = draw.argument(*draw.matrix_shape(_LARGEST // 2))
    return x * place(elementwise("rsqrt", _folded("add", x * x, 1)), [0], x.shape)


def _transposition(draw: _Draw) -> Tensor:
    rows, columns = draw.matrix_shape(_LARGEST // 4)
    if draw.rng.random() < 0.5:
        return Transpose(draw.argument(rows, columns), (1, 0))
    return Transpose(draw.argument(rows, columns // 16, 16), (1, 0, 2))


def _movement(draw: _Draw) -> Tensor:
    rows, columns = draw.matrix_shape(_LARGEST // 2)
    x = draw.argument(rows, columns)
    options = [
        Pad(x, fill(0, DType.f32), Padding((1, 3), (1, 5))),
        Concat((x, x * x), 1),
        Slice(x, Box([Span(0, rows), Span(0, columns // 2, 2)])),
    ]
    return draw.rng.choice(options)


def _matmul(draw: _Draw) -> Tensor:
    m, n, k = (draw.size(48, 1024, 16) for _ in range(3))
    return _product("mk kn mn", draw.argument(m, k), draw.argument(k, n))


def _shallow_matmul(draw: _Draw) -> Tensor:
    (m, n), k = draw.matrix_shape(_LARGEST // 4), draw.size(3, 24)
    return _product("mk kn mn", draw.argument(m, k), draw.argument(k, n))


def _thin_matmul(draw: _Draw) -> Tensor:
    (k, n), m = draw.matrix_shape(), draw.size(1, 16)
    return _product("mk nk mn", draw.argument(m, n), draw.argument(k, n))


def _batched_matmul(draw: _Draw) -> Tensor:
    batch, rows, depth = draw.size(2, 16), draw.size(32, 256, 8), draw.size(32, 128, 16)
    return _product("bmk bnk bmn", *(draw.argument(batch, rows, depth) for _ in range(2)))


def _layers(draw: _Draw) -> Tensor:
    width = draw.size(16, 256, 16)
    x = draw.argument(draw.size(8, 128, 8), width)
    for _ in range(draw.size(2, 12)):
        x = elementwise("tanh", _product("mk kn mn", x, draw.argument(width, width)))
    return x


_KINDS: list[Callable[[_Draw], Tensor]] = [
    _streams,
    _matmul,
    _polynomial,
    _reduction,
    _shallow_matmul,
    _functions,
    _outer,
    _softmax,
    _transposition,
    _thin_matmul,
    _normalization,
    _movement,
    _batched_matmul,
    _layers,
]


def workloads(seed: int) -> Iterator[Workload]:
    """Programs without end, of each kind in turn."""
    rng = random.Random(seed)
    pool = np.random.default_rng(seed).random(4 * _LARGEST, np.float32)
    pool += 0.01
    for kind in cycle(_KINDS):
        draw, arguments, start = _Draw(rng), [], 0
        program = program_of(kind(draw))
        for shape in draw.shapes:
            arguments.append(pool[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        yield Workload(kind.__name__[1:], program, arguments)
