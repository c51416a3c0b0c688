"""Cost models for programs that another compiler will run.

Each is the roofline of our own plan, plus what that compiler pays where we do not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from eqsat import Error
from eqsat.extraction import Candidate, OpSummary, Work, onnx_ops

from .roofline import Roofline

_THIN = 8
"""A product with no more steps than this, by a matrix as narrow, fills no kernel's tile."""
_FINALISTS = 16
_IREE_STACK_FLOATS, _FUSED_SUM_PASSES = 8192, 8
_VIEWS = {"Slice", "Reshape", "Transpose", "Broadcast", "Window"}
_ONNX_PASSES = {"Reshape": 0, "Shape": 0, "Softmax": 2, "Gelu": 2, "Exp": 2, "Erf": 2}
_ONNX_PASSES |= {"DequantizeLinear": 0, "MatMulInteger": 4, "ConvInteger": 8}
_ONNX_PASSES |= dict.fromkeys(["Transpose", "Where", "Gather"], 3)
"""How long ONNX Runtime's op takes, in passes over its operands and its result. Most take one."""


class Receiver(Roofline):
    decides = ()
    sees_ops = True
    margin = 0.02
    """The compiler was tuned on programs as people write them. A change must save this share."""
    thin_seconds = 2e-9
    """For each element of a thin product, which is transposed there and back to be a matmul."""
    gather_seconds = 1e-8
    """For each element of the windows of a product that is no convolution."""
    stored_bytes_per_second = 4e10
    op_seconds = 2e-6
    unfused_share = 0.25

    def passes(self, op: OpSummary) -> float:
        """How often the compiler goes over an op's elements in memory, where we would fuse it."""
        if op.kind in ("Reduce", "BandedContract"):
            return 1.0
        return self.unfused_share if op.kind == "Generic" else 0.0

    def cost(self, work: Work) -> float:
        # We compute only the part of a product that is read. They compute it all.
        products = (op for op in work.tensor_ops if op.kind in ("Contract", "BandedContract"))
        whole = sum(2 * math.prod(op.shape + op.fold_shape) for op in products)
        work = replace(work, contraction_flops=max(work.contraction_flops, whole))
        return super().cost(work) + sum(map(self._surcharge, work.tensor_ops))

    def _surcharge(self, op: OpSummary) -> float:
        if _is_thin_product(op):
            return self.thin_seconds * math.prod(op.shape)
        if _is_batch_of_windows(op):
            return self.gather_seconds * max(map(math.prod, op.operand_shapes[:2]))
        size = math.prod(op.shape + op.fold_shape) * op.dtype.bytes
        return self.passes(op) * (self.op_seconds + size / self.stored_bytes_per_second)

    def choose(self, candidates: Sequence[Candidate], time_limit: float) -> Candidate:
        given = next((c for c in candidates if c.choices is None), candidates[0])
        prices = self.prices([*candidates[:_FINALISTS], given])
        best = min(prices, key=prices.__getitem__)
        return best if prices[best] <= (1 - self.margin) * prices[given] else given

    def prices(self, finalists: Sequence[Candidate]) -> dict[Candidate, float]:
        """With a part of what each would store if nothing were fused, as a reshape may cause."""
        prices = {}
        for candidate in finalists:
            written, reshapes, _, ops = candidate.rank[1]
            stored = written * (self.unfused_share + reshapes / max(1, ops))
            prices[candidate] = candidate.cost + stored / self.stored_bytes_per_second
        return prices


def _is_thin_product(op: OpSummary) -> bool:
    if op.kind != "Contract":
        return False
    smaller = min(map(math.prod, op.operand_shapes[:2]))
    return math.prod(op.fold_shape) <= _THIN and smaller <= _THIN**2


def _is_batch_of_windows(op: OpSummary) -> bool:
    """It sums over several axes, and both operands have rows of their own and a batch in common."""
    if op.kind != "Contract" or len(op.fold_shape) < 3:
        return False
    lhs, rhs = (len(shape) - len(op.fold_shape) for shape in op.operand_shapes[:2])
    return max(lhs, rhs) < len(op.shape) < lhs + rhs - 1


class Iree(Receiver):
    """IREE fuses elementwise ops into their neighbours."""

    margin = 0.0
    """It gains from tidying that costs us the same, such as the loss of a unit dim."""

    def passes(self, op: OpSummary) -> float:
        """Rows sum as fast in f64. In f32, -O3 may fuse two sums into what it cannot compile."""
        shape = op.shape + op.fold_shape
        is_sum = op.kind == "Reduce" and "addf" in op.scalar_ops
        is_sum |= op.kind == "Contract" and op.operand_shapes[:2] == (shape, shape)
        is_fused = op.dtype.name == "f32" and math.prod(op.fold_shape) <= _IREE_STACK_FLOATS
        return _FUSED_SUM_PASSES if is_sum and is_fused else super().passes(op)


class Xla(Receiver):
    """XLA fuses elementwise ops with each other, and calls a library for products."""

    def prices(self, finalists: Sequence[Candidate]) -> dict[Candidate, float]:
        """It keeps images channels-last, but transposes them where a batch axis comes or goes."""
        prices = super().prices(finalists)
        for candidate in prices:
            for op in candidate.whole_plan.work.tensor_ops:
                if op.kind == "Contract" and len(op.shape) == len(op.fold_shape) == 3:
                    prices[candidate] += self.thin_seconds * math.prod(op.shape)
        return prices


class OnnxRuntime(Receiver):
    """ONNX Runtime runs each op by itself, but for a few patterns."""

    def passes(self, op: OpSummary) -> float:
        if op.kind.endswith("Contract") or op.kind in _VIEWS:
            return 0
        return max(1, len(op.scalar_ops))

    def prices(self, finalists: Sequence[Candidate]) -> dict[Candidate, float]:
        """By the ops that are written, since a rewrite may break up a softmax or a norm."""
        try:
            written = {candidate: onnx_ops(candidate.program) for candidate in finalists}
        except Error:  # The writer says why, if ONNX is wanted.
            return super().prices(finalists)
        if any(op.kind in ("Loop", "If") for ops in written.values() for op in ops):
            return super().prices(finalists)
        return {candidate: sum(map(self._seconds, ops)) for candidate, ops in written.items()}

    def _seconds(self, op: OpSummary) -> float:
        count = math.prod(op.shape)
        read = count if op.kind in ("Gather", "Slice") else sum(map(math.prod, op.operand_shapes))
        moved = (count + read) * op.dtype.bytes * _ONNX_PASSES.get(op.kind, 1)
        flops = 2.0 * count * math.prod(op.fold_shape) * bool(op.fold_shape)
        if not op.dtype.is_float:  # Only bytes have a fast kernel.
            flops *= 0.3 if op.dtype.bytes == 1 else 25
        arithmetic = flops / self.profile.contraction_flops_per_second
        return self.op_seconds + arithmetic + moved / self.stored_bytes_per_second
