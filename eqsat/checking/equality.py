"""Whether the two sides of a rewrite give the same values, at a level of numerics."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from eqsat.checking.compare import TOLERANCES
from eqsat.checking.vacuous import hides_non_finite
from eqsat.ir import scalar
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.expansion import in_core_ops
from eqsat.ir.interpreter import compute
from eqsat.ir.linalg import Inverse
from eqsat.ir.primitives import ProgramError
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.sources import Global
from eqsat.ir.tensor import Sizes, Tensor, concrete, walk
from eqsat.ir.types import Array, DType

_NUDGES = 16
_LARGE = 2048
"""Past this, f16 values or converted integers may overflow when computed in another order."""


class Inconclusive(Exception):
    """The left side fails on these values, or has no element to compare."""


def evaluate(
    roots: Sequence[Tensor], inputs: Mapping[Tensor, Array], sizes: Sizes | None = None
) -> list[Array]:
    """The values of tensors in the reference interpreter, given their parameters and sizes."""
    given = dict(inputs)
    held = {x.name: value for x, value in inputs.items() if isinstance(x, Global)}
    for x in walk(roots) if held else ():
        if isinstance(x, Global) and x.name in held:
            given[x] = held[x.name].reshape(concrete(x.shape, sizes or {}))
    return compute(roots, given, sizes)


class Equation:
    """Under `strict` the sides agree bit for bit, unless they hold sums that may be reordered."""

    def __init__(self, before: Sequence[Tensor], after: Sequence[Tensor], numerics: str) -> None:
        self.before, self.after = tuple(before), tuple(after)
        self.numerics, self.fast = numerics, numerics != "strict"

    @cached_property
    def has_sums(self) -> bool:
        return any(map(_rounds_by_order, walk(in_core_ops(self.before + self.after))))

    @cached_property
    def float_types(self) -> set[DType]:
        """Those that set the tolerance. Only under `fast` do the result's count."""
        types: set[DType] = set()
        for x in walk(in_core_ops(self.before + self.after * self.fast)):
            steps = scalar.walk(x.body.results) if isinstance(x, Generic | Reduce) else []
            types |= {x.dtype, *(step.dtype for step in steps)}
        return types & TOLERANCES.keys()

    def difference(self, inputs: Mapping[Tensor, Array], sizes: Sizes) -> str | None:
        """How the sides differ on these values, if they do. Raises `Inconclusive`."""
        try:
            values = evaluate([*self.before, *self._rounded], inputs, sizes)
        except ProgramError:
            raise Inconclusive from None
        expected, terms = values[: len(self.before)], values[len(self.before) :]
        try:
            actual = evaluate(self.after, inputs, sizes)
        except (ProgramError, ValueError, IndexError, KeyError) as error:
            return f"the result fails where the pattern does not: {error}"
        if self.numerics == "real" and self._overflows(inputs, sizes):
            raise Inconclusive
        for root, old, new in zip(self.before, expected, actual):
            if old.shape != new.shape:
                return f"the result has shape {new.shape}, not {old.shape}"
            with np.errstate(all="ignore"):
                wrong = _different_bits(old, new)
                if wrong.any() and DType.of(old.dtype).is_float and terms:
                    wrong &= self._beyond_rounding(old, new, terms)
                    if self.fast and wrong.any():
                        gap = abs(old.astype(np.float64) - new.astype(np.float64))
                        wrong &= ~(gap <= self._magnified_rounding(root, old, inputs, sizes))
                    if self.fast and wrong.any() and self._hides_non_finite(inputs, sizes):
                        wrong &= np.isfinite(new.astype(np.float64))
            if wrong.any() and self.fast and self._inverts_singular(inputs, sizes):
                raise Inconclusive
            if wrong.any():
                at = tuple(int(k) for k in np.argwhere(wrong)[0])
                return f"element {list(at)} is {new[at]!s}, but should be {old[at]!s}"
        if not any(x.size for x in expected) and not self._is_always_empty:
            raise Inconclusive
        return None

    def _inverts_singular(self, inputs: Mapping[Tensor, Array], sizes: Sizes) -> bool:
        """Whether a matrix is singular but for rounding, so that its inverse has no right digit."""
        real = [x.x for x in walk(self.before) if isinstance(x, Inverse) and not x.is_complex]
        matrices = (a for a in evaluate(real, inputs, sizes) if a.size and np.isfinite(a).all())
        return any((np.linalg.matrix_rank(a) < a.shape[-1]).any() for a in matrices)

    def _overflows(self, inputs: Mapping[Tensor, Array], sizes: Sizes) -> bool:
        """Whether a step of the result is infinite, which `real` allows."""
        steps = [step for x in walk(self.after) for step in _float_steps(x)]
        return any(np.isinf(x.astype(np.float64)).any() for x in evaluate(steps, inputs, sizes))

    @property
    def _is_always_empty(self) -> bool:
        return any(0 in x.shape for x in self.before)

    @cached_property
    def _rounded(self) -> list[Tensor]:
        """The floats on the left side, where the right side may round in another way."""
        may_differ = self.fast or self.has_sums
        floats = [x for x in walk(self.before) if x.dtype.is_float]
        return floats + self._converted if may_differ else []

    @cached_property
    def _converted(self) -> list[Tensor]:
        """The floats that the left side's bodies make of integers, which may be of any size."""
        return [step for x in walk(self.before) for step in _steps_from_integers(x)]

    def _magnified_rounding(
        self, root: Tensor, value: Array, inputs: Mapping[Tensor, Array], sizes: Sizes
    ) -> Array:
        """How far each element moves when the floats are rounded, as in `1 / (x - y)` near a pole.

        A jump at a tie is no rounding error. It is large, or it happens in one direction only.
        """
        unit = max(float(dtype.finfo.eps) for dtype in self.float_types)
        exact, rng = value.astype(np.float64), np.random.default_rng(0)
        floats = {x: a for x, a in inputs.items() if x.dtype.is_float}

        def movement(steps: Mapping[Tensor, Array], sign: int) -> Array:
            near = {x: np.asarray(a + sign * steps[x] * a, a.dtype) for x, a in floats.items()}
            return abs(evaluate([root], {**inputs, **near}, sizes)[0].astype(np.float64) - exact)

        most: Array = np.zeros_like(exact)
        for _ in range(_NUDGES):
            steps = {x: rng.choice([-unit, unit], a.shape) for x, a in floats.items()}
            with suppress(ProgramError):
                moved = np.minimum(movement(steps, 1), movement(steps, -1))
                most = np.where((most < moved) & (moved < abs(exact) / 4), moved, most)
        return most

    def _hides_non_finite(self, inputs: Mapping[Tensor, Array], sizes: Sizes) -> bool:
        order = walk(self.before)
        return hides_non_finite(self.before, dict(zip(order, evaluate(order, inputs, sizes))))

    def _beyond_rounding(self, old: Array, new: Array, terms: Sequence[Array]) -> Array:
        # A small result may be the difference of large terms, whose errors it keeps.
        scale = max(map(_largest, terms))
        a: Array = old.astype(np.float64)
        b: Array = new.astype(np.float64)
        if (DType.f16 in self.float_types or self._converted) and scale > _LARGE:
            b = np.where(np.isfinite(a) & ~np.isfinite(b), a, b)
        tolerance = max(TOLERANCES[dtype] for dtype in self.float_types)
        far: Array = ~(abs(a - b) <= tolerance * scale)
        if self.fast:
            converted = terms[len(terms) - len(self._converted) :]
            if far.any() and any(np.isinf(x.astype(np.float64)).any() for x in converted):
                raise Inconclusive
            return far & np.isfinite(a)
        zeros: Array = (a == 0) & (new == 0)  # They got here by differing in sign.
        return far | zeros


def _rounds_by_order(x: Tensor) -> bool:
    if isinstance(x, Reduce) and x.body.combiner:
        return x.body.combiner[0] == "addf"
    is_product = x.work().contraction_flops > 0 if x.lowering == "host" else isinstance(x, Contract)
    return is_product and x.dtype.is_float


def _float_steps(x: Tensor) -> list[Tensor]:
    """As tensors, the steps of a generic that can overflow."""
    steps = x.body.steps if isinstance(x, Generic) else []
    growing = (step for step in steps if step.op in ("exp", "mulf", "powf"))
    return [Generic(Body(tuple(y.dtype for y in x.operands), (s,)), x.operands) for s in growing]


def _steps_from_integers(x: Tensor) -> Iterator[Tensor]:
    """As tensors, the float steps of a body that follow a conversion and read no accumulator."""
    if not isinstance(x, Generic | Reduce):
        return
    converted: set[Scalar] = set()
    running: set[Scalar] = set()
    for step in scalar.walk(x.body.results):
        if running.intersection(step.args) or (step.op == "arg" and step.detail >= len(x.xs)):
            running.add(step)
        elif step.op in ("sitofp", "uitofp") or converted.intersection(step.args):
            converted.add(step)
            if step.dtype.is_float:
                yield Generic(Body(x.body.inputs[: len(x.xs)], (step,)), x.xs)


def _different_bits(a: Array, b: Array) -> Array:
    bits = f"u{a.dtype.itemsize}"
    return np.asarray((a.view(bits) != b.view(bits)) & ((a == a) | (b == b)))


def _largest(x: Array) -> float:
    wide = abs(x.astype(np.float64))
    return float(np.where(np.isfinite(wide), wide, 0).max(initial=0))
