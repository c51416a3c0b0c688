"""What cost models are told about a kernel or an op."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from eqsat.ir.types import DType
from eqsat.support.errors import Error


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
    hoisted: int = 0
    """The accesses that are the same all along the innermost loop, and so can leave it."""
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
    """What is read again: by each block of a product's rows, or by each step of an outer loop."""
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
    spared_flops: int = 0
    """The part of `contraction_flops` that narrow types spare, by doing several at a time."""
    tensor_ops: tuple[OpSummary, ...] = field(default=(), compare=False, repr=False)
    """The ops that are computed, operands first."""

    def __add__(self, other: Work) -> Work:
        total, own = object.__new__(Work), vars(self)  # A frozen class's `__init__` is slow.
        vars(total).update(zip(own, map(operator.add, own.values(), vars(other).values())))
        return total

    def times(self, count: float) -> Work:
        *counts, _ = vars(self).values()
        return replace(Work(*(round(n * count) for n in counts)), tensor_ops=self.tensor_ops)

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written

    @property
    def total_flops(self) -> int:
        return self.flops + self.contraction_flops

    def to_json(self) -> dict[str, Any]:
        """The counts that are not 0, and the ops."""
        ops = [op._asdict() | {"dtype": op.dtype.name} for op in self.tensor_ops]
        return {key: count for key, count in vars(self).items() if count} | {"tensor_ops": ops}

    @staticmethod
    def from_json(data: object) -> Work:
        if not isinstance(data, dict) or not isinstance(ops := data.get("tensor_ops", []), list):
            raise Error("a kernel's work must be an object of counts, with a list of `tensor_ops`")
        counts = {key: count for key, count in data.items() if key != "tensor_ops"}
        for key, count in counts.items():
            if key not in Work.__dataclass_fields__:
                raise Error(f"a kernel's work has no count called {key!r}")
            if type(count) is not int or count < 0:
                raise Error(f"`{key}` must be a whole number of 0 or more, not {count!r}")
        return Work(**counts, tensor_ops=tuple(map(_op_from_json, ops)))


def _op_from_json(data: Any) -> OpSummary:
    try:
        op = OpSummary(**data)
        shapes = (op.shape, op.fold_shape, *op.operand_shapes)
        shape, fold_shape, *operands = (tuple(map(_extent, shape)) for shape in shapes)
        dtype, steps = DType[data["dtype"]], tuple(map(str, op.scalar_ops))
    except (TypeError, KeyError, ValueError):
        raise Error(
            f"an op needs a valid {', '.join(OpSummary._fields)}, unlike {data!r}"
        ) from None
    return OpSummary(str(op.kind), dtype, shape, fold_shape, tuple(operands), steps)


def _extent(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(value)
    return value
