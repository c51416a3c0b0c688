"""StableHLO's transforms and factorizations, and JAX's calls of LAPACK, as calls of the host.

A complex operand or result is two tensors here, and one with a last axis of 2 in the IR.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bodies import Reading
from eqsat.formats.mlir.complex_parts import is_complex, part_type
from eqsat.formats.mlir.scope import Scope
from eqsat.ir.attributes import Box, Padding, Span
from eqsat.ir.compute import cast
from eqsat.ir.linalg import Fourier, SolveTriangular, factorize
from eqsat.ir.movement import Concat, Pad, Reshape, Slice, Transpose
from eqsat.ir.scalar import Body
from eqsat.ir.sources import Empty, fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType

Parts = list[Tensor]
_ROUTINES = "trsm", "potrf", "getrf", "geqrf", "orgqr", "ungqr", "syevd", "heevd", "gesdd"


def _joined(parts: Parts) -> Tensor:
    """As the host's libraries take it, which have no 16-bit floats."""
    parts = [cast(x, DType.f32) if x.dtype.bits == 16 else x for x in parts]
    if len(parts) == 1:
        return parts[0]
    return Concat(tuple(Reshape(x, (*x.shape, 1)) for x in parts), parts[0].rank)


def _apart(x: Tensor, count: int, dtype: DType) -> Parts:
    if count == 1:
        return [cast(x, dtype)]
    boxes = (Box([*Box.whole(x.shape[:-1]), Span(k, 1)]) for k in (0, 1))
    return [Reshape(Slice(x, box), x.shape[:-1]) for box in boxes]


def _transposed(parts: Parts) -> Parts:
    return [Transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) for x in parts]


def _conjugate(parts: Parts) -> Parts:
    return [parts[0], *(-x for x in parts[1:])]


def _word(attribute: Any) -> str:
    return str(attribute).split()[-1].removesuffix(">")


def _fft_of(op: Any) -> Reading:
    kind, lengths = _word(op.attributes["fft_type"]).lower(), list(op.attributes["fft_length"])
    count = 1 + is_complex(op.result.type)

    def fft(scope: Scope, parts: Parts, regions: list[Body]) -> Parts:
        x, dtype, first = _joined(parts), parts[0].dtype, parts[0].rank - len(lengths)
        kinds = [kind.replace("r", "")] * (len(lengths) - 1) + [kind]
        steps = list(zip(kinds, range(first, parts[0].rank), lengths))
        if 0 in lengths:
            return [Empty(TensorType(parts[0].shape, dtype))] * count
        for step in steps if kind == "irfft" else steps[::-1]:
            x = Fourier(x, *step)
        return _apart(x, count, dtype)

    return fft


def _solver(is_left: bool, lower: bool, unit_diagonal: bool, way: str) -> Reading:
    """`way` is LAPACK's letter: the matrix as it is (N), transposed (T), or its adjoint (C)."""

    def solve(scope: Scope, xs: Parts, regions: list[Body]) -> Parts:
        count = len(xs) // 2
        a, b = _conjugate(xs[:count]) if way == "C" else xs[:count], xs[count:]
        flips = (way == "N") != is_left
        a, b = _transposed(a) if flips else a, b if is_left else _transposed(b)
        b = [scope.coerce(x, (*a[0].shape[:-1], x.shape[-1])) for x in b]
        x = SolveTriangular(_joined(a), _joined(b), lower != flips, unit_diagonal, count == 2)
        parts = _apart(x, count, xs[0].dtype)
        return parts if is_left else _transposed(parts)

    return solve


def _triangular_solve_of(op: Any) -> Reading:
    is_left, lower, unit = (op.attributes[x].value for x in ("left_side", "lower", "unit_diagonal"))
    way = {"TRANSPOSE": "T", "ADJOINT": "C"}.get(_word(op.attributes["transpose_a"]), "N")
    return _solver(is_left, lower, unit, way)


def _factors(kind: str, xs: Parts, real: Sequence[int] = (), **options: Any) -> Parts:
    """The results of a factorization, of which those numbered in `real` have one part."""
    found = enumerate(factorize(kind, _joined(xs), is_complex=len(xs) == 2, **options))
    return [y for k, x in found for y in _apart(x, 1 if k in real else len(xs), xs[0].dtype)]


def _cholesky_of(op: Any) -> Reading:
    lower = "lower" in op.attributes and op.attributes["lower"].value
    return lambda scope, xs, regions: _factors("cholesky", xs, upper=not lower)


def _reflections(scope: Scope, xs: Parts, regions: list[Body]) -> Parts:
    """The product of Householder reflections. Their factors go in one more row of the matrix."""
    count, stacked = len(xs) // 2, list[Tensor]()
    for x, factors in zip(xs[:count], xs[count:]):
        row = Reshape(factors, (*x.shape[:-2], 1, factors.shape[-1]))
        spare = (*(0,) * (x.rank - 1), x.shape[-1] - factors.shape[-1])
        padded = Pad(row, fill(0, x.dtype), Padding((0,) * x.rank, spare))
        stacked.append(Concat((x, padded), x.rank - 2))
    return _factors("orgqr", stacked, reflectors=xs[-1].shape[-1])


def _lapack_of(op: Any) -> Reading | None:
    """JAX's calls end with a status, which is 0 here since a failure is an error."""
    routine = op.attributes["call_target_name"].value[len("lapack_s") : -len("_ffi")]
    stated = re.findall(r"(\w+) = (\d+) : ui8", bindings.spell(bindings.attributes(op)))
    flags = {name: chr(int(n)) for name, n in stated}
    if routine == "trsm" and len(op.operands) == 2 and len(flags) == 4:
        sides = flags["side"] == "L", flags["uplo"] == "L"
        return _solver(*sides, flags["diag"] == "U", flags["trans_x"])
    if routine in ("orgqr", "ungqr"):
        return _reflections
    if routine == "geqrf":
        return lambda scope, xs, regions: _factors("geqrf", xs)
    uplo, mode = flags.get("uplo", "L"), flags.get("mode")
    unused = [bindings.port(part_type(x.type)).type for x in op.results[2:4]]

    def factors(xs: Parts) -> Parts:
        if routine == "potrf":
            return _factors("cholesky", xs, upper=uplo == "U")
        if routine == "getrf":
            *both, pivots = _factors("getrf", xs, [1])
            return [*both, cast(pivots, DType.i32) + 1]
        if routine != "gesdd":
            values, *vectors = _factors("eigh", xs, [0], UPLO=uplo)
            return [*vectors, values]
        if mode == "N":
            spare = [Empty(of) for of in unused for _ in xs]
            return [*xs, *_factors("svd", xs, [0], compute_uv=False), *spare]
        found = _factors("svd", xs, [1], full_matrices=mode == "A")
        return [*xs, found.pop(len(xs)), *found]

    if routine == "trsm" or len(op.operands) != 1:
        return None
    return lambda scope, xs, regions: [*factors(xs), fill(0, DType.i32, xs[0].shape[:-2])]


LINALG_READINGS: dict[str, Callable[[Any], Reading | None]] = {
    "stablehlo.cholesky": _cholesky_of,
    "stablehlo.fft": _fft_of,
    "stablehlo.triangular_solve": _triangular_solve_of,
    **{f"lapack_{letter}{routine}_ffi": _lapack_of for letter in "sdcz" for routine in _ROUTINES},
}
