"""ONNX ops as an interned DAG, which knows every value's type and shape but holds no weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.attributes import pick, replaced
from eqsat.ir.interning import Interned
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Tensor

Type = np.dtype[Any]
BOOL, I32, I64, F32, F64 = map(np.dtype, ("bool", "int32", "int64", "float32", "float64"))

_PREDICATES = {"Equal", "Less", "LessOrEqual", "IsNaN", "IsInf"}
_LACKING = {
    **dict.fromkeys(["Max", "Min", "Pad", "ReduceMax", "ReduceMin"], ("int16", "uint16")),
    **dict.fromkeys(["ReduceSum", "ReduceProd", "CumSum", "MatMul"], ("int8", "int16")),
    "Where": ("bool", "int16", "uint16", "uint64"),
}
"""The types for which ONNX Runtime has no kernel. Besides, next to none takes bf16."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Besides ONNX's ops there are `Input`, `Literal`, `Weight` and `Result`."""

    op: str
    inputs: tuple[Node, ...]
    attributes: dict[str, Any]
    dtype: Type
    dims: Shape
    is_fixed: bool
    """It is the same in every call."""

    __match_args__ = ("op", "inputs")

    def __repr__(self) -> str:
        return f"<{self.op}: {self.dtype}{list(self.dims)}>"

    @property
    def needs(self) -> tuple[Node, ...]:
        """Its inputs, and what its subgraphs take from the graph around them."""
        return (*self.inputs, *self.attributes.get("ahead", ()))

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def count(self) -> int:
        """The usual number of elements."""
        return sizes.estimate(sizes.product(self.dims))

    @property
    def number(self) -> Any:
        """The value of a literal of one element, or else None."""
        is_one = self.op == "Literal" and self.attributes["array"].size == 1
        return self.attributes["array"].item() if is_one else None


class Subgraph(NamedTuple):
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]


_interned: Interned[Node] = Interned()


def node(op: str, inputs: Sequence[Node], dtype: Type, dims: Shape, **attributes: Any) -> Node:
    inputs, dims = tuple(inputs), tuple(dims)
    key = op, inputs, dtype, dims, tuple(attributes.items())
    has_body = any(isinstance(value, Subgraph) for value in attributes.values())
    is_fixed = op != "Input" and not has_body and all(x.is_fixed for x in inputs)
    found = _interned.get(key)
    return found or _interned.add(key, Node(op, inputs, attributes, dtype, dims, is_fixed))


def given(dtype: Type, dims: Shape) -> Node:
    """An input of a graph, which is like no other."""
    return Node("Input", (), {}, dtype, dims, False)


def weight(x: Tensor) -> Node:
    """A tensor that is computed as the file is written."""
    return node("Weight", (), x.dtype.numpy, x.shape, tensor=x)


def literal(value: Any, dtype: Type = I64) -> Node:
    with np.errstate(all="ignore"):
        array = np.asarray(value).astype(dtype)
    key = dtype, array.shape, array.tobytes()
    found = _interned.get(key)
    return found or _interned.add(
        key, Node("Literal", (), {"array": array}, dtype, array.shape, True)
    )


def is_float(dtype: Type) -> bool:
    return dtype.kind not in "biu"


def cast(x: Node, to: Type) -> Node:
    if x.op == "Cast" and x.dtype == F32 and to == I32 and x.inputs[0].dtype.itemsize == 1:
        x = x.inputs[0]
    if x.op == "Cast" and _holds(x.dtype, source := x.inputs[0].dtype):
        is_same_bits = source.itemsize == x.dtype.itemsize
        if not is_same_bits or (to.kind in "iu" and to.itemsize <= source.itemsize):
            x = x.inputs[0]
    if x.dtype == to:
        return x
    if x.op == "Literal":
        return literal(x.attributes["array"], to)
    return node("Cast", [x], to, x.dims, to=to)


def _holds(wide: Type, narrow: Type) -> bool:
    """Whether a cast loses no bits, and between widths no sign either."""
    if wide.kind in "iu" and narrow.kind in "iu" and wide.itemsize == narrow.itemsize:
        return True
    return is_float(wide) == is_float(narrow) and np.can_cast(narrow, wide)


def computed_in(op: str, dtype: Type) -> Type:
    if dtype.name == "bfloat16":
        return F32
    if dtype.name in _LACKING.get(op, ()):
        return I64 if dtype.itemsize == 8 else I32
    return dtype


def applied(op: str, xs: Sequence[Node], dims: Shape, *others: Node, **attributes: Any) -> Node:
    """An op on `xs`, which have the result's type, and then on `others`, such as axes."""
    dtype = computed_in(op, xs[0].dtype)
    inputs = [*(cast(x, dtype) for x in xs), *others]
    return cast(node(op, inputs, dtype, dims, **attributes), xs[0].dtype)


def pointwise(op: str, *operands: Node | float, **attributes: Any) -> Node:
    """An op that broadcasts. A number takes the type of the last node."""
    given_type = [x.dtype for x in operands if isinstance(x, Node)][-1]
    dtype = computed_in(op, given_type)
    xs = [x if isinstance(x, Node) else literal(x, given_type) for x in operands]
    xs = [x if op == "Where" and k == 0 else cast(x, dtype) for k, x in enumerate(xs)]
    dims = broadcast_dims([x.dims for x in xs])
    if op in _PREDICATES:
        return node(op, xs, BOOL, dims, **attributes)
    return cast(node(op, xs, dtype, dims, **attributes), given_type)


def broadcast_dims(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
    return tuple(next((n for n in column if n != 1), 1) for column in columns)


def transposed(x: Node, order: Sequence[int]) -> Node:
    if x.op == "Transpose":
        x, order = x.inputs[0], pick(x.attributes["perm"], order)
    if list(order) == sorted(order):
        return x
    return node("Transpose", [x], x.dtype, pick(x.dims, order), perm=tuple(order))


def reduced(op: str, x: Node, axes: Sequence[int]) -> Node:
    """The axes are kept, with a length of 1."""
    counts = x.op == "Cast" and x.inputs[0].dtype == BOOL and x.dtype.itemsize >= 4
    if op == "ReduceSum" and not is_float(x.dtype) and not counts:
        return reduce(_wrapping_sum, axes, x)
    dims = tuple(1 if axis in axes else n for axis, n in enumerate(x.dims))
    return applied(op, [x], dims, literal(sorted(axes))) if axes else x


def _wrapping_sum(x: Node, axis: int) -> Node:
    """ONNX Runtime's ReduceSum saturates, and rounds an i64. Its running sums are exact."""
    zero = literal([int(k == x.rank + axis) for k in range(2 * x.rank)])
    longer = applied("Pad", [x], replaced(x.dims, axis, x.dims[axis] + 1), zero)
    sums = applied("CumSum", [longer], longer.dims, literal(axis))
    return node("Gather", [sums, literal([-1])], x.dtype, replaced(x.dims, axis, 1), axis=axis)


def result(x: Node, position: int, dtype: Type, dims: Shape) -> Node:
    """One output of an op with several, whose `outputs` attribute counts them."""
    return node("Result", [x], dtype, dims, position=position)


def loop(
    count: Node, starts: Node, inits: Sequence[Node], body: Subgraph, outer: Sequence[Node]
) -> Node:
    """`outer` is what the body reads that must be computed once, ahead of it."""
    options = {"body": body, "outputs": len(body.outputs) - 1, "ahead": tuple(outer)}
    return node("Loop", [count, starts, *inits], BOOL, (), **options)
