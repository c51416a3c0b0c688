"""What the reader knows while it reads one function."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from eqsat.formats.mlir.bindings import DYNAMIC, Unsupported
from eqsat.formats.mlir.constants import Constants
from eqsat.formats.mlir.data_bounds import upper_bound
from eqsat.formats.mlir.guards import Guards
from eqsat.formats.size_tracer import SizeTracer
from eqsat.ir import dynamic, sizes
from eqsat.ir.attributes import Box
from eqsat.ir.compute import element, generic
from eqsat.ir.movement import Slice
from eqsat.ir.program import Check
from eqsat.ir.scalar import apply, convert
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


@dataclass
class Scope:
    source: str
    function: str
    constants: Constants
    globals: dict[str, Tensor]
    """What a load of each global gives at this point."""
    place: str = ""
    """The file, line and column of the op being read."""
    tensors: dict[Any, Tensor] = field(default_factory=dict)
    """Each MLIR value so far. A scalar is a rank-0 tensor."""
    sizes: dict[Any, Size] = field(default_factory=dict)
    """The integer scalars that depend only on sizes."""
    size_scalars: dict[Tensor, Size] = field(default_factory=dict)
    """The same, by their rank-0 tensors."""
    checks: dict[tuple[Size, bool], Check] = field(default_factory=dict)
    equalities: dict[Symbol, Size] = field(default_factory=dict)
    """Symbols that turn out to be other sizes. The function is read again with them replaced."""
    effects: list[Tensor] = field(default_factory=list)
    stores: dict[str, Tensor] = field(default_factory=dict)
    lines: dict[Tensor, int] = field(default_factory=dict)
    late_symbols: set[Symbol] = field(default_factory=set)
    """The sizes that opaque ops and loops define, and so are unknown when the function starts."""
    in_opaque_loop: bool = False
    may_be_skipped: bool = False
    """The op being read is in an opaque loop that may not run at all."""
    guards: Guards = field(default_factory=Guards)
    depth: int = 0
    """How many loops and branches that can run are around the op being read."""
    unbounded: set[Symbol] = field(default_factory=set)
    """The counts that come from data, and their counters. No shape may grow with one."""
    sizes_from_data: bool = True
    """Whether they are read. No op that is kept as text can use a tensor of such a size."""
    mappings: dict[str, str] = field(default_factory=dict)
    opaque_count: int = 0

    def new_key(self) -> str:
        self.opaque_count += 1
        return f"{self.function}/op{self.opaque_count}"

    def alias(self, new: Iterable[Any], old: Iterable[Any]) -> None:
        """Make MLIR values stand for others."""
        tables: tuple[dict[Any, Any], ...] = (self.tensors, self.sizes)
        pairs = list(zip(new, old))
        for table in tables:
            known = {a: table[b] for a, b in pairs if b in table}
            for a, _ in pairs:
                table.pop(a, None)
            table.update(known)

    def can_check(self, *facts: Size) -> bool:
        return not self.in_opaque_loop and all(
            self.late_symbols.isdisjoint(sizes.symbols(n)) for n in facts
        )

    def holds_on_entry(self, *facts: Size) -> bool:
        """Whether what the op being read needs of these sizes is needed of every call."""
        is_early = all(sizes.symbols(n).isdisjoint(self.guards.ranges) for n in facts)
        return is_early and self.guards.always_runs and self.can_check(*facts)

    def knows_equal(self, a: Size, b: Size) -> bool:
        condition = sizes.truth_equal(a, b)
        return a == b or self.guards.proves(condition) or (condition, False) in self.checks

    def known_size(self, value: Any) -> Size | None:
        """An integer or a literal as a size, where it is one with no further check."""
        if isinstance(value, int) or value in self.sizes:
            return value if isinstance(value, int) else self.sizes[value]
        return self._exact(self.tensors[value])

    def upper_bound(self, x: Tensor) -> Size | None:
        return upper_bound(x, self._exact)

    def _exact(self, x: Tensor) -> Size | None:
        tracer = SizeTracer(self.size_scalars)
        try:
            size = tracer.element(x, ())
        except Unsupported:
            return None
        return size if all(map(self.guards.proves, tracer.assumptions)) else None

    def size(self, value: Any, most: Size | None = None) -> Size:
        """`most` is a limit that the op being read sets on it."""
        x = self.tensors[value]
        try:
            size = self.sizes[value] if value in self.sizes else self.size_in(x, ())
        except Unsupported:
            if not self.sizes_from_data or self.in_opaque_loop:
                raise
            return self._from_data(x, most)
        if most is None or self.unbounded.isdisjoint(sizes.symbols(size)):
            return size
        self.require_nonnegative([most - size], "the slice is out of bounds")
        return sizes.minimum(size, most)

    def _from_data(self, x: Tensor, most: Size | None) -> Size:
        stated = self.upper_bound(x)
        if (most := stated if most is None else most) is None:
            raise Unsupported("a size that depends on data and has no upper bound is not supported")
        most = sizes.maximum(most if stated is None else sizes.minimum(most, stated), 0)
        value = convert(element(x), DType.index)
        fits = apply("cmpi.ule", value, dynamic.size_element(most, ()))
        value = apply("assert", fits, value, detail="a size is negative or out of bounds")
        highest = sizes.interval(most)[1]
        symbol = sizes.symbol(self.new_key(), most=int(highest) if highest < 1 << 62 else None)
        self.guards.bind(symbol, generic(value, ()))
        self.guards.limit(symbol, most + 1)
        self.size_scalars[x] = sizes.minimum(symbol.expr, most)
        return self.size_scalars[x]

    def size_in(self, x: Tensor, index: Shape) -> Size:
        """An element of `x` that is used as a size."""
        tracer = SizeTracer(self.size_scalars)
        size = tracer.element(x, index)
        open_questions = [n for n in tracer.assumptions if n != 1]
        if open_questions and (0 in open_questions or not self.can_check(*open_questions)):
            raise Unsupported("the arithmetic on this size may overflow or go negative")
        for condition in open_questions:
            message = "the arithmetic on a size overflows or goes negative, or a divisor is below 1"
            self.require(condition, message)
        return size

    def mixed(self, static: Iterable[int], dynamic: Iterable[Any], most: Shape = ()) -> Shape:
        """MLIR's list of static sizes with its gaps filled from `dynamic`, which is consumed."""
        values = iter(dynamic)
        return tuple(
            self.size(next(values), most[k] if most else None) if n == DYNAMIC else n
            for k, n in enumerate(static)
        )

    def require(self, condition: Size, message: str, *, explicit: bool = False) -> None:
        if self.can_check(condition) and not self.guards.proves(condition):
            check = Check(condition, message, self.place, explicit)
            if self.holds_on_entry(condition):
                self.checks.setdefault((condition, explicit), check)
            else:
                self.guards.check(check)

    def require_equal(self, a: Size, b: Size) -> None:
        if a != b:
            self.require(sizes.truth_equal(a, b), "the sizes of this op's operands do not agree")
        if a == b or not self.holds_on_entry(a, b):
            return
        a, b = (sizes.substitute(n, self.equalities) for n in (a, b))
        if not sizes.calls(a - b):
            for old, new in sorted([(a, b), (b, a)], key=str, reverse=True):
                atom = sizes.as_atom(old)
                if isinstance(atom, Symbol) and atom not in sizes.symbols(new):
                    solved = {
                        s: sizes.substitute(n, {atom: new}) for s, n in self.equalities.items()
                    }
                    self.equalities = solved | {atom: new}
                    return

    def require_nonnegative(self, ns: Iterable[Size], message: str = "a size is negative") -> None:
        for n in ns:
            if not sizes.at_most(0, sizes.substitute(n, self.guards.ranges)):
                self.require(sizes.truth_at_most(0, n), message)

    def require_rising(self, box: Box) -> None:
        strides = (span.step - 1 for span in box)
        self.require_nonnegative(strides, "a stride is 0, or is dynamic and negative")

    def require_inside(self, box: Box, shape: Shape) -> None:
        self.require_rising(box)
        for span, extent in zip(box, shape):
            margins = span.start, span.size, extent - span.end
            self.require_nonnegative(margins, "the slice is out of bounds")

    def coerce(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        """`x` with a shape that is spelled another way but must be equal at run time."""
        for have, want in zip(x.shape, shape):
            self.require_equal(have, want)
        return Slice(x, Box.whole(shape))
