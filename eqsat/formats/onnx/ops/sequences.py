"""Sequences and optionals, which exist only while a model is read.

A sequence is a list, and an optional is its value or None.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays.numbers import number
from eqsat.arrays.operands import lift
from eqsat.formats.onnx.ops.indexing import gather
from eqsat.formats.onnx.ops.movement import pieces, reshaped
from eqsat.formats.onnx.registry import MustUnroll, op
from eqsat.formats.onnx.sizing import integers, sizes_of
from eqsat.ir.attributes import replaced
from eqsat.support.errors import Error


@dataclass(frozen=True, eq=False)
class Stacked:
    """The rows of one tensor, which may be of a dynamic number."""

    rows: Any


@dataclass(frozen=True, eq=False)
class Appended:
    """What one trip of a loop adds to a sequence, whose earlier items it cannot see."""

    items: tuple[Any, ...] = ()


def _items(sequence: Any) -> list[Any]:
    if type(sequence) is Appended:
        raise MustUnroll("a trip reads the sequence that the loop builds")
    if type(sequence) is Stacked:
        if not isinstance(count := sequence.rows.dims[0], int):
            raise Error("it needs a sequence of a fixed length")
        return [sequence.rows[k] for k in range(count)]
    if not isinstance(sequence, list):
        raise Error("it takes a sequence")
    return list(sequence)


def _place(position: Any, count: int, spare: int = 0) -> int:
    [at] = integers(position, "position")
    if not -count <= at < count + spare:
        raise Error(f"there is no position {at} in a sequence of {count}")
    return at + count if at < 0 else at


op("SequenceEmpty")(lambda *, dtype=0: [])
op("SequenceConstruct")(lambda *xs: list(xs))
op("Optional")(lambda x=None, *, type=None: x)
op("OptionalHasElement")(lambda x=None: lift(x is not None))


@op("OptionalGetElement")
def _optional_get_element(x: Any = None) -> Any:
    if x is None:
        raise Error("the optional is empty")
    return x


@op("SequenceLength")
def _length(sequence: Any) -> Any:
    is_stacked = type(sequence) is Stacked
    return lift(number(sequence.rows.dims[0] if is_stacked else len(_items(sequence))))


@op("SequenceAt")
def _at(sequence: Any, position: Any) -> Any:
    if type(sequence) is Stacked:
        return gather(sequence.rows, position.reshape(()))
    items = _items(sequence)
    return items[_place(position, len(items))]


@op("SequenceInsert")
def _insert(sequence: Any, x: Any, position: Any = None) -> Any:
    if type(sequence) is Appended and position is None:
        return Appended((*sequence.items, x))
    items = _items(sequence)
    items.insert(len(items) if position is None else _place(position, len(items), 1), x)
    return items


@op("SequenceErase")
def _erase(sequence: Any, position: Any = -1) -> Any:
    items = _items(sequence)
    del items[_place(position, len(items))]
    return items


@op("SequenceMap")
def _map(first: Any, *others: Any, body: Callable[..., list[Any]]) -> Any:
    items = _items(first)
    columns = (
        [x] * len(items) if isinstance(x, np.ndarray | np.generic) else _items(x) for x in others
    )
    return tuple(map(list, zip(*(body(*row) for row in zip(items, *columns, strict=True)))))


@op("SplitToSequence")
def _split(x: Any, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    if split is None:
        rows = np.moveaxis(x, axis, 0)
        return Stacked(np.expand_dims(rows, axis + 1) if keepdims else rows)
    if split.ndim:
        return pieces(x, axis, sizes_of(split))
    [each], n = integers(split, "split"), x.dims[axis]
    if not isinstance(n, int):
        raise Error("the number of pieces of a dynamic axis is not known")
    return pieces(x, axis, tuple(min(each, n - start) for start in range(0, n, each)))


@op("ConcatFromSequence")
def _concat(sequence: Any, *, axis: int, new_axis: int = 0) -> Any:
    if type(sequence) is not Stacked:
        return (np.stack if new_axis else np.concatenate)(_items(sequence), axis)
    count, *shape = sequence.rows.dims
    axis = normalize_axis_index(axis, len(shape) + new_axis)
    stack = np.moveaxis(sequence.rows, 0, axis)
    return stack if new_axis else reshaped(stack, replaced(shape, axis, count * shape[axis]))
