"""What cost models are told about a kernel or an op."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.nest import Buffer, Nest, fold_terms, loops_of, points
from eqsat.schedule.layout import is_weight, product_along


@dataclass(frozen=True)
class Work:
    """An amount of work. Dynamic sizes count as 128."""

    launches: int = 0
    ops: int = 0
    """Tensor ops."""
    flops: int = 0
    """Scalar ops outside contractions."""
    weighted_flops: int = 0
    """The same, with each op counted as the vector instructions that it takes."""
    contraction_flops: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    constant_bytes: int = 0
    """The part of `bytes_read` that is weights, which no recent kernel has left in the cache."""
    result_bytes: int = 0
    """The part of `bytes_written` that is results, for which each call takes new memory."""
    contraction_outputs: int = 0
    """The sums that contractions start and finish, which is most of the work of a shallow one."""
    accesses: int = 0
    """Elements loaded or stored outside the steps of a matrix product, cached or not."""
    scattered: int = 0
    """The accesses that go one element at a time: strided, gathered, or in an in-order fold."""

    def __add__(self, other: Work) -> Work:
        return Work(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def total_flops(self) -> int:
        return self.flops + self.contraction_flops


def kernel_work(nests: Sequence[Nest], local: Collection[Buffer]) -> Work:
    """The work of nests that run as one kernel. `local` buffers never leave the cache."""
    total: Counter[str] = Counter(launches=1)
    read: Counter[Buffer] = Counter()
    for nest in nests:
        _count_nest(nest, total, read)
        if (buffer := nest.store.buffer) not in local:
            total["bytes_written"] += nest.points * buffer.dtype.bytes
            total["result_bytes"] += nest.points * buffer.dtype.bytes * (buffer.role == "result")
    for buffer, count in read.items():
        if buffer not in local:
            size = min(count, sizes.estimate(buffer.size)) * buffer.dtype.bytes
            total["bytes_read"] += size
            total["constant_bytes"] += size * (buffer.role == "constant")
    return Work(**total)


def _count_nest(nest: Nest, total: Counter[str], read: Counter[Buffer]) -> None:
    def count_op(op: str, count: int) -> None:
        total["flops"] += count
        total["weighted_flops"] += count * OPS[op].work

    def count_access(address: Size, count: int, lanes: Sequence[Symbol]) -> None:
        total["accesses"] += count
        if not any(sizes.stride(address, loop) in (0, 1) for loop in lanes):
            total["scattered"] += count

    vector = [loop for loop in nest.loops if loop.name == nest.vector]
    product = product_along(nest, nest.vector)
    times = dict.fromkeys(nest.scalars, nest.points)
    fold_of: dict[Scalar, Scalar] = {}
    for fold in nest.folds:
        steps, terms = nest.points * points(fold.detail.loops), scalar.walk(fold_terms(fold))
        times.update(dict.fromkeys(terms, steps))
        fold_of.update(dict.fromkeys(terms, fold))
        if fold.detail.combiner == "dot":
            total["contraction_flops"] += 2 * steps
            total["contraction_outputs"] += nest.points
        elif fold.detail.combiner:
            count_op(fold.detail.combiner, steps)
    if product:
        # The factor across the lanes is computed once into a panel, and the other once a vector.
        rows = max(1, points(product.rows))
        times.update({s: times[s] // 8 for s in scalar.walk([product.scalars])})
        times.update({s: times[s] // rows for s in scalar.walk([product.vectors])})
    count_access(nest.store.address, nest.points, vector)
    for s, count in times.items():
        if s.op in OPS:
            count_op(s.op, count)
        elif s.op == "load":
            touched = points(sizes.loops(s.detail.address)) if not s.args else count
            read[s.detail.buffer] += touched
            inside = fold_of.get(s)
            lanes = vector or (inside.detail.loops if inside and inside.detail.combiner else ())
            lanes = [v for v in lanes if not any(v in loops_of(index) for index in s.args)]
            in_product = product and inside is product.fold
            if not (product and in_product and (s is product.scalars or is_weight(s))):
                count_access(s.detail.address, count, lanes)
