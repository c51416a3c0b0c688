"""The terms in which an op says how one of its elements is computed in loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.sizes import Shape, Size


class Read(NamedTuple):
    """The element of one operand that an element of an op needs."""

    at: Shape | None
    """None where data gives the index, through `Loops.look_up`."""
    where: Sequence[Size] = ()
    """It is read only where each of these is at least 0. Elsewhere its value is unspecified."""
    each_step: bool = False
    """It is read at each step of the op's fold, and not once."""


class Loops(Protocol):
    """Builds the parts of an element that scalar ops cannot. A fold runs over `fold_shape`."""

    @property
    def at(self) -> Shape:
        """The element's position, and then the step of the fold."""

    def index(self, size: Size) -> Scalar:
        """The value of a size or a position, as an `index`."""

    def holds(self, conditions: Iterable[Size]) -> Scalar:
        """Whether each condition is at least 0."""

    def call(self, body: Body, *args: Scalar) -> list[Scalar]:
        """The results of a body. It fails only where the element is needed."""

    def look_up(self, table: Scalar, shape: Shape, indices: Sequence[Scalar]) -> Scalar:
        """An element of an operand whose `Read` has no index. The indices are checked."""

    def fold(self, combiner: str, start: Scalar, term: Scalar) -> Scalar:
        """`start` and every step's term, combined in any order by a scalar op."""

    def dot(self, start: Scalar, left: Scalar, right: Scalar) -> Scalar:
        """`start` plus the sum of every step's product."""

    def fold_in_order(
        self, body: Body, terms: Sequence[Scalar], starts: Sequence[Scalar], result: int = 0
    ) -> Scalar:
        """An accumulator, after `body` has run on each step's terms and then the accumulators."""
