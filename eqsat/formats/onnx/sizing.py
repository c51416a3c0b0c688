"""What an op needs to know of its operands while it is read: constants, and sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from eqsat.arrays import deciding
from eqsat.arrays.attempts import attempt
from eqsat.arrays.inequalities import LARGEST
from eqsat.arrays.numbers import number, size_of
from eqsat.arrays.operands import INT64, lift, tensor_of
from eqsat.arrays.reading import Reading
from eqsat.arrays.traced import Traced
from eqsat.formats.size_tracer import SizeTracer
from eqsat.ir import control, sizes
from eqsat.ir.compute import cast
from eqsat.ir.function import Check, Measure
from eqsat.ir.graph import postorder
from eqsat.ir.interpreter import compute
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Constant, Fill, fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array, DType
from eqsat.support.errors import Error, Unsupported

_LONGEST_SHAPE = 128


class ModelReading(Reading):
    def __init__(self, sides: dict[str, bool]) -> None:
        super().__init__()
        self.sides = sides
        """By its place, the one branch that is read of an `If` whose branches differ in rank."""
        self.place = ""
        """The node that is being read."""
        self.measures: dict[Tensor, Measure] = {}
        self.conditions: tuple[Tensor, ...] = ()
        """What holds where the present graph runs."""
        self.counters: tuple[Size, ...] = ()
        """Those of the loops around it."""
        self.made: list[Tensor] = []
        """What the nodes so far have given, in the present graph and those around it."""
        self.draws = 0
        """How many random ops there are so far."""
        self.unrounded: dict[int, tuple[Traced, Traced]] = {}
        """By its id, a result in f16, and the same in f32."""
        self.fixed: dict[Tensor, bool] = {}
        self.shapes: dict[Shape, Any] = {}
        """As arrays. Exporters ask for the same few hundreds of times."""
        self.tracer = SizeTracer({})

    @contextmanager
    def within(
        self, condition: Tensor | None = None, counter: Size | None = None
    ) -> Iterator[None]:
        """An arm or a loop's body, which keeps its checks and what follows from them."""
        scope = self.scope
        outer = scope.events, scope.facts, self.conditions, self.counters, self.tracer
        scope.events, self.tracer, count = [], SizeTracer({}), len(self.made)
        self.conditions += () if condition is None else (condition,)
        self.counters += () if counter is None else (counter,)
        try:
            yield
        finally:
            scope.events, scope.facts, self.conditions, self.counters, self.tracer = outer
            del self.made[count:]

    def measured(self, value: Tensor, signed: bool = False, most: int | None = None) -> Size:
        for condition in reversed(self.conditions):
            [value] = control.branch(condition, self.guarded([value]), [fill(0, DType.index)])
        if value not in self.measures:
            last = max((measure.stage for measure in self.measures.values()), default=0)
            open_names = {m.symbol.name for m in self.measures.values() if m.stage == last}
            # A checked size may be what makes the value safe to compute.
            checked = (sizes.symbols(c.condition) for c in self.scope.events if type(c) is Check)
            used = control.free_names(value).union(s.name for found in checked for s in found)
            symbol = sizes.symbol(f"size{len(self.measures)}", signed=signed, most=most)
            stage = last + (not open_names.isdisjoint(used))
            self.measures[value] = Measure(symbol, value, stage, self.place)
        size = self.measures[value].symbol.expr
        if not signed:
            deciding.require(size, "a size is negative")
        return size

    def guarded(self, values: Sequence[Tensor]) -> tuple[Tensor, ...]:
        checks = [event for event in self.scope.events if type(event) is Check]
        return control.let([], [], values, checks)


def reading() -> ModelReading:
    found = attempt()
    assert isinstance(found, ModelReading)
    return found


def known(x: Any) -> Array | None:
    """The elements of an array that is the same in every call, or of an attribute."""
    if not isinstance(x, Traced):
        return np.asarray(x)
    tensor, fixed = x.tensor, reading().fixed
    if isinstance(tensor, Constant | Fill) and tensor.type.is_static:
        return tensor.evaluate({}).view(x.dtype)
    for y in postorder([tensor], lambda y: () if y in fixed else y.operands):
        if y not in fixed:
            fixed[y] = y.is_fixed and not y.symbols and all(fixed[z] for z in y.operands)
    return np.array(compute([tensor])[0]).view(x.dtype) if fixed[tensor] else None


def constant_of(x: Any, what: str) -> Array:
    if (found := known(tidied(x))) is None:
        raise Error(f"its {what} must be constant, and not depend on an input")
    return found


def integers(x: Any, what: str = "axes") -> tuple[int, ...]:
    """Nothing, where the operand is left out."""
    if x is None or (isinstance(x, Traced) and 0 in x.dims):
        return ()
    return tuple(map(int, constant_of(x, what).flat))


def traced_size(x: Traced, at: Shape) -> Size | None:
    """An element, where it follows from the sizes of tensors alone."""
    now = reading()
    try:
        size = now.tracer.element(tensor_of(x, INT64) if x.dtype.kind == "u" else x.tensor, at)
    except Unsupported:
        now.tracer = SizeTracer({})  # What it assumed on the way need not hold.
        return None
    needs, now.tracer.assumptions = now.tracer.assumptions, []
    problem = "a size overflows its type, or is divided by zero"
    now.scope.events += [Check(truth, problem) for truth in dict.fromkeys(needs) if truth != 1]
    return size


def traced_sizes(x: Any) -> list[Size | None]:
    """Each element, or None where it depends on data."""
    if (array := known(x)) is not None:
        return [int(n) for n in array.flat]
    if not x.tensor.type.is_static or x.size > _LONGEST_SHAPE:
        raise Error(f"it takes a few sizes, so an operand of shape {x.dims} cannot be read")
    return [traced_size(x, at) for at in np.ndindex(x.shape)]


def sizes_of(x: Any, *, signed: bool = False) -> Shape:
    """The elements of an operand or an attribute. Unless `signed`, they must not be negative."""
    found = tuple(
        from_data(x.reshape(-1)[k], signed=signed) if n is None else n
        for k, n in enumerate(traced_sizes(x))
    )
    for n in () if signed else found:
        deciding.require(n, f"the sizes {found} must not be negative")
    return found


def one_size(x: Any, *, signed: bool = False) -> Size:
    return sizes_of(x.reshape(()) if isinstance(x, Traced) else x, signed=signed)[0]


def from_data(x: Any, *, signed: bool = False) -> Size:
    """A new size, with the value of a scalar. Outside loops it may end a stage of the call."""
    x = x.astype(INT64)
    if reading().counters:
        return size_of(x)
    x = x.clip(-LARGEST, LARGEST - 1) if signed else x  # Slices end at the largest integer.
    return reading().measured(cast(x.tensor, DType.index), signed)


def truth_of(test: Any) -> Size:
    """A boolean scalar as a size that is 0 or 1."""
    if (truth := traced_sizes(test)[0]) is not None:
        return truth
    if reading().counters:
        return sizes.clamp(from_data(test), 0, 1)
    return reading().measured(cast(test.astype(INT64).tensor, DType.index), most=1)


def as_array(shape: Sequence[Size]) -> Any:
    if all(type(n) is int for n in shape):
        return lift(np.array(shape, INT64))
    if (key := tuple(shape)) not in (made := reading().shapes):
        made[key] = np.concatenate([lift(number(n)).reshape(1) for n in shape])
    return made[key]


def tidied(x: Any) -> Any:
    """`x`, as a constant if it is integers that come from static parts of shapes."""
    is_small = isinstance(x, Traced) and x.tensor.type.is_static and x.size <= _LONGEST_SHAPE
    if is_small and x.dtype.kind in "ib":
        found = []
        for at in np.ndindex(x.shape):
            if type(n := traced_size(x, at)) is not int:
                return x
            found.append(n)
        return lift(np.array(found, x.dtype).reshape(x.shape))
    return x
