"""What cost models are told about a kernel or an op."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from eqsat.ir.types import DType


class OpSummary(NamedTuple):
    """One tensor op, with dynamic sizes taken as 128."""

    kind: str
    """The name of its class."""
    dtype: DType
    shape: tuple[int, ...]
    fold_shape: tuple[int, ...]
    """The extents that each element is reduced over."""
    operand_shapes: tuple[tuple[int, ...], ...]
    scalar_ops: tuple[str, ...]
    """The steps of its body, if it has one."""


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
    gathered: int = 0
    """The same, less those that a transpose turns in registers, and counted each time they run."""
    math_flops: int = 0
    """The part of `weighted_flops` that is divisions and math functions, whose steps must wait."""
    idle_lanes: int = 0
    """The weighted flops and accesses that lanes could have done while unused or repeating work."""
    idle_contraction_flops: int = 0
    """The same for contractions, with the unused rows of tiles and the waits of small ones."""
    contraction_loads: int = 0
    """Elements that tiles bring into registers. A larger tile takes fewer for the same flops."""
    packed: int = 0
    """Elements that products copy into panels at run time, counted for each time."""
    reread_bytes: int = 0
    """What each block of a product's rows reads again of the factor that they share."""
    strided_bytes: int = 0
    """Bytes that are read or written in runs too short for the prefetcher."""
    local_bytes: int = 0
    """Bytes that are written to a block's scratch or read from it."""
    block_bytes: int = 0
    """The size of that scratch."""
    runs: int = 0
    """How often an innermost loop starts, which counts where rows are short."""
    cells: int = 0
    """How many parts could run side by side. It is 0 where no grid is known yet."""
    tensor_ops: tuple[OpSummary, ...] = field(default=(), compare=False, repr=False)
    """The ops that are computed, operands first."""

    def __add__(self, other: Work) -> Work:
        return Work(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def total_flops(self) -> int:
        return self.flops + self.contraction_flops
