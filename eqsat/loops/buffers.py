"""Buffers, and accesses to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from eqsat.ir import sizes
from eqsat.ir.interning import Interned
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.sources import Empty
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType

Role = Literal["argument", "constant", "result", "temporary"]


@dataclass(frozen=True, eq=False, repr=False)
class Buffer:
    """Memory for a tensor. `buffer` makes one, and equal ones are the same object."""

    name: str
    """The value that it holds, as in `%7`, or one that it serves, as in `%7.parts0`."""
    role: Role
    tensor: Tensor
    layout: Size | None
    """An element's address, in terms of `sizes.positions` of the tensor. None is row-major."""

    def __repr__(self) -> str:
        return self.name

    @property
    def owner(self) -> str:
        """The value whose choices made this buffer."""
        return self.name.partition(".")[0]

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @cached_property
    def size(self) -> Size:
        return self.tensor.type.size

    def at(self, index: Shape, guards: Shape = ()) -> Access:
        if self.layout is None:
            return Access(self, sizes.linearize(index, self.tensor.shape), guards)
        variables = (sizes.loop(f"d{k}", n) for k, n in enumerate(self.tensor.shape))
        address = sizes.substitute(self.layout, dict(zip(variables, index)))
        return Access(self, sizes.recombine(address), guards)


class Access(NamedTuple):
    buffer: Buffer
    address: Size
    guards: Shape = ()
    """A load happens only where each of these is at least 0."""


_buffers = Interned[Buffer]()


def buffer(name: str, role: Role, tensor: Tensor, layout: Size | None = None) -> Buffer:
    key = (name, role, tensor, layout)
    return _buffers.get(key) or _buffers.add(key, Buffer(*key))


def temporary(name: str, loops: Sequence[Symbol], dtype: DType) -> Access:
    """A buffer with an element for each point of these loops, at the current point."""
    held = Empty(TensorType(tuple(v.extent for v in loops), dtype))
    return buffer(name, "temporary", held).at(tuple(v.expr for v in loops))
