"""Fourier transforms and dense factorizations, which numpy or SciPy computes.

They take f32 or f64. A complex tensor has a last axis of 2, for its real and imaginary parts, and
the axes before a matrix's two are a batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from eqsat.ir import linalg_routines, sizes
from eqsat.ir.attributes import Box, Span, replaced
from eqsat.ir.host import HostOp
from eqsat.ir.movement import Reshape, Slice
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.ir.work import Work

_FLOPS = {"cholesky": 1 / 3, "det": 2 / 3, "slogdet": 2 / 3, "qr": 3, "eigvalsh": 4, "eigh": 9}
_FLOPS |= {"svd": 21, "getrf": 2 / 3, "geqrf": 4 / 3, "orgqr": 4 / 3}
"""By factorization, its flops for a square matrix as a multiple of n³."""
_OF_ANY_SHAPE = ("qr", "svd", "getrf", "geqrf", "orgqr")


class Fourier(HostOp, core=True):
    """`np.fft`'s `fft`, `ifft`, `rfft` or `irfft`, of `x` cut or padded with zeros to `length`."""

    x: Tensor
    kind: str
    axis: int
    length: Size
    norm: str = "backward"

    def infer(self) -> TensorType:
        self.require(self.kind in ("fft", "ifft", "rfft", "irfft"), "there is no such transform")
        self.require(self.norm in ("backward", "ortho", "forward"), "there is no such norm")
        shape = _numbers(self, self.x, self.kind != "rfft")
        self.require(0 <= self.axis < len(shape), "there is no such axis")
        self.require(not sizes.at_most(self.length, 0), "the length must be at least 1")
        count = self.length // 2 + 1 if self.kind == "rfft" else self.length
        parts = (2,) * (self.kind != "irfft")
        return TensorType(replaced(shape, self.axis, count) + parts, self.x.dtype)

    def mentioned_sizes(self) -> Iterable[Size]:
        return (self.length,)

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return linalg_routines.fourier, (self.kind, self.axis, self.length, self.norm)

    def work(self) -> Work:
        flops = 3 * self.steps * sizes.estimate(self.length).bit_length()
        return Work(flops=flops, weighted_flops=flops)


class Inverse(HostOp, core=True):
    """The inverse of each matrix. A singular one is an error."""

    x: Tensor
    is_complex: bool = False

    def infer(self) -> TensorType:
        _matrices(self, self.x, self.is_complex, square=True)
        return self.x.type

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return linalg_routines.inverted, (self.is_complex,)

    def work(self) -> Work:
        return _cubic(self.x, self.is_complex, 8 / 3)


class Solve(HostOp, core=True):
    """The `x` for which `a @ x` is `b`. A singular `a` is an error."""

    a: Tensor
    b: Tensor
    is_complex: bool = False

    def infer(self) -> TensorType:
        return _solution(self, self.a, self.b, self.is_complex)

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return linalg_routines.solved, (self.is_complex,)

    def work(self) -> Work:
        return _cubic(self.a, self.is_complex, 2 / 3) + _cubic(self.b, self.is_complex, 2)


class SolveTriangular(HostOp, core=True):
    """A `Solve` that reads one triangle of `a`. With `unit_diagonal`, the diagonal counts as 1."""

    a: Tensor
    b: Tensor
    lower: bool
    unit_diagonal: bool = False
    is_complex: bool = False

    def infer(self) -> TensorType:
        return _solution(self, self.a, self.b, self.is_complex)

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return linalg_routines.solved_triangular, (self.lower, self.unit_diagonal, self.is_complex)

    def work(self) -> Work:
        return _cubic(self.b, self.is_complex, 1)


class Factors(HostOp, core=True):
    """For each matrix, one row with all the results of a factorization.

    So it is computed once, however many are used. `factorize` gives them one by one.
    """

    x: Tensor
    kind: str
    options: tuple[tuple[str, Any], ...] = ()
    """The function's keyword arguments."""
    is_complex: bool = False

    def infer(self) -> TensorType:
        self.require(self.kind in _FLOPS, "there is no such factorization")
        shape = _matrices(self, self.x, self.is_complex, square=self.kind not in _OF_ANY_SHAPE)
        length = sizes.total(map(sizes.product, self.result_shapes))
        return TensorType((*shape[:-2], length), self.x.dtype)

    @property
    def result_shapes(self) -> list[Shape]:
        """Those for one matrix. Eigenvalues, singular values and logarithms are real."""
        options, parts = dict(self.options), (2,) * self.is_complex
        m, n = self.x.shape[-2 - self.is_complex :][:2]
        least, mode = sizes.minimum(m, n), options.get("mode")
        match self.kind:
            case "cholesky":
                return [(n, n, *parts)]
            case "det" | "slogdet":
                return [parts] if self.kind == "det" else [parts, ()]
            case "eigvalsh" | "eigh":
                return [(n,), (n, n, *parts)][: 1 + (self.kind == "eigh")]
            case "getrf" | "geqrf":
                return [(m, n, *parts), (least,) if self.kind == "getrf" else (least, *parts)]
            case "orgqr":
                return [(m - 1, n, *parts)]
            case "qr":
                inner = m if mode == "complete" else least
                return [(m, inner, *parts), (inner, n, *parts)][mode == "r" :]
        if not options.get("compute_uv", True):
            return [(least,)]
        left, right = (m, n) if options.get("full_matrices", True) else (least, least)
        return [(m, left, *parts), (least,), (right, n, *parts)]

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return linalg_routines.factors, (self.kind, self.options, self.is_complex)

    def work(self) -> Work:
        return _cubic(self.x, self.is_complex, _FLOPS[self.kind])


def factorize(kind: str, x: Tensor, *, is_complex: bool = False, **options: Any) -> list[Tensor]:
    """The results of `np.linalg`'s cholesky, det, slogdet, qr, eigvalsh, eigh or svd.

    LAPACK's getrf gives its matrix and its pivots, which count from 0 and are floats; a singular
    matrix is no error. geqrf gives its matrix and the reflectors' scales. orgqr takes the first
    `reflectors` scales from a row that follows the matrix.
    """
    rows = Factors(x, kind, tuple(sorted(options.items())), is_complex)
    batch, results = rows.shape[:-1], list[Tensor]()
    start: Size = 0
    for shape in rows.result_shapes:
        span = Span(start, sizes.product(shape))
        results.append(Reshape(Slice(rows, Box([*Box.whole(batch), span])), batch + shape))
        start += span.size
    return results


def _numbers(op: Tensor, x: Tensor, is_complex: bool) -> Shape:
    """The shape of `x` in real or complex numbers."""
    op.require(x.dtype in (DType.f32, DType.f64), "it takes f32 or f64")
    op.require(not is_complex or x.shape[-1:] == (2,), "a complex tensor has a last axis of 2")
    return x.shape[: x.rank - is_complex]


def _matrices(op: Tensor, x: Tensor, is_complex: bool, *, square: bool) -> Shape:
    shape = _numbers(op, x, is_complex)
    op.require(len(shape) >= 2, "a matrix has two axes")
    op.require(not square or shape[-2] == shape[-1], "the matrix must be square")
    return shape


def _solution(op: Tensor, a: Tensor, b: Tensor, is_complex: bool) -> TensorType:
    left = _matrices(op, a, is_complex, square=True)
    right = _matrices(op, b, is_complex, square=False)
    op.require((left[:-1], a.dtype) == (right[:-1], b.dtype), "the two sides do not match")
    return b.type


def _cubic(x: Tensor, is_complex: bool, factor: float) -> Work:
    """`factor` flops for each element and row of `x`, at the speed of a matrix product."""
    rows = sizes.estimate(x.shape[-2 - is_complex])
    return Work(contraction_flops=int(factor * (1 + is_complex) * x.steps * rows))
