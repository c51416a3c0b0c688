"""What cost models are told about a kernel or an op."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar_ops import OPS
from eqsat.planner.nest import Buffer, Nest, fold_terms, points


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
    flops = weighted = contraction = written = 0
    read: dict[Buffer, int] = {}
    for nest in nests:
        times = dict.fromkeys(nest.scalars, nest.points)
        for fold in nest.folds:
            steps = nest.points * points(fold.detail.loops)
            times.update(dict.fromkeys(scalar.walk(fold_terms(fold)), steps))
            if fold.detail.combiner == "dot":
                contraction += 2 * steps
            elif fold.detail.combiner:
                flops, weighted = flops + steps, weighted + steps * OPS[fold.detail.combiner].work
        for s, count in times.items():
            if s.op in OPS:
                flops, weighted = flops + count, weighted + count * OPS[s.op].work
            elif s.op == "load" and s.detail.buffer not in local:
                touched = min(count, points(sizes.loops(s.detail.address)))
                read[s.detail.buffer] = read.get(s.detail.buffer, 0) + touched
        if nest.store.buffer not in local:
            written += nest.points * nest.store.buffer.dtype.bytes
    moved = sum(min(n, sizes.estimate(b.size)) * b.dtype.bytes for b, n in read.items())
    return Work(1, 0, flops, weighted, contraction, moved, written)
