"""A compiled plan as plain data: all that a call needs, and nothing of how it was found.

Saved programs hold these records by their fields' names. A new field needs a default, and any
other change needs a new version of the format.
"""

from __future__ import annotations

from typing import NamedTuple

from eqsat.ir.sizes import Size
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array, TensorType
from eqsat.loops.arena import Needs
from eqsat.loops.kernel import Cut


class Hosted(NamedTuple):
    """An op that Python computes, between arrays of the frame."""

    op: Tensor
    """Its operands are stand-ins."""
    arrays: tuple[int, ...]
    """The slot of each operand, and then of the result."""
    sizes: tuple[tuple[str, int], ...]
    """A loop around it changes some of these from trip to trip, so they are read from slots."""


class Launch(NamedTuple):
    code: str | Hosted
    """The name of a kernel's function."""
    slots: tuple[int, ...]
    grid: int
    step: int
    """Its place among the `Needs`."""


class Frame(NamedTuple):
    """What a call's frame holds, besides arguments and results. Each entry starts with its slot."""

    length: int
    constants: tuple[tuple[int, Array], ...]
    temporaries: tuple[tuple[int, int], ...]
    """With its piece of the `Needs`."""
    sizes: tuple[tuple[int, str], ...]
    blocks: tuple[tuple[int, int, int], ...]
    """The steps that a thread takes at once of a grid's cut."""
    launches: tuple[tuple[int, Launch], ...]
    """Those that the code of a loop or a branch makes."""


class Binary(NamedTuple):
    objects: tuple[bytes, ...]
    machine: str
    """LLVM's triple."""
    features: tuple[str, ...]
    """The extensions of the instruction set that the objects may use."""
    parameters: tuple[tuple[int, TensorType], ...]
    results: tuple[tuple[int, TensorType], ...]
    """Each with its slot. A result that has an argument's slot is made in its memory."""
    integers: tuple[tuple[int, str], ...]
    """The arguments that may be sizes, by position."""
    launches: tuple[Launch, ...]
    grids: tuple[tuple[Cut, ...], ...]
    frame: Frame
    needs: Needs
    counters: tuple[tuple[str, Size | None], ...]
    """Each loop's, with its count of trips, outer loops first."""
    exact_sizes: tuple[Size, ...]
    """What must not wrap."""
    failures: tuple[str, ...]
    """The message for each code that a kernel may fail with, from 1."""
