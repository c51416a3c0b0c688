"""`If`, `Loop` and `Scan`, as the IR's branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count as naturals
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays import deciding
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import BOOL, INT64, lift
from eqsat.arrays.scopes import merged
from eqsat.arrays.shapes import require_same, respelled
from eqsat.arrays.traced import Traced
from eqsat.formats.onnx.ops.movement import part, reshaped
from eqsat.formats.onnx.ops.sequences import Appended, Stacked
from eqsat.formats.onnx.registry import MustUnroll, Node, op
from eqsat.formats.onnx.sizing import from_data, known, one_size, reading, tidied, truth_of
from eqsat.formats.size_tracer import chosen
from eqsat.ir import control, sizes
from eqsat.ir.attributes import Box, Span, omit
from eqsat.ir.movement import Insert, Reshape, Slice
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Empty
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import TensorType
from eqsat.support.errors import Error

Graph = Callable[..., list[Any]]
Step = Callable[[Size, list[Any]], Sequence[Any]]
"""From the trip's number and the carried values to the next ones, and then rows to stack."""

_MOST_UNROLLED = 1000


@op("If")
def _if(condition: Any, *, then_branch: Graph, else_branch: Graph) -> Any:
    test = condition.reshape(())
    if (value := known(tidied(test))) is not None:
        return tuple((then_branch if value else else_branch)())
    now, arms, events = reading(), [], []
    for graph, holds in (then_branch, test), (else_branch, ~test):
        with now.within(condition=holds.tensor):
            arms.append(graph())
            events.append(now.scope.events)
    if any(not isinstance(x, Traced) for arm in arms for x in arm):
        raise Error("a sequence or an optional can leave it only if its condition is constant")
    for a, b in zip(*arms, strict=True):
        if a.dtype != b.dtype:
            raise Error(f"its branches give {a.dtype} and {b.dtype}")
        if a.ndim != b.ndim:
            side = now.sides.setdefault(now.place, True)
            problem = f"its branches give shapes {a.dims} and {b.dims}, and a rank cannot vary. "
            problem += f"It was read for the {'first' if side else 'second'}"
            require_same(truth_of(test), int(side), problem)
            return tuple((then_branch if side else else_branch)())
    shapes = [x.dims for x in arms[0]]
    if shapes != [x.dims for x in arms[1]]:
        test = lift(number(truth := truth_of(test))) != 0
        shapes = [tuple(map(partial(chosen, truth), a.dims, b.dims)) for a, b in zip(*arms)]
    results = []
    for arm, own in zip(arms, events):
        with now.within():
            now.scope.events = own
            results.append(merged([(now.scope, list(map(_as_shape, arm, shapes)))]))
    tensors = control.branch(test.tensor, *results)
    return tuple(Traced(tensor, x.dtype) for tensor, x in zip(tensors, arms[0]))


def _as_shape(x: Any, shape: Shape) -> Tensor:
    """`x`, whose shape is `shape` wherever its arm runs."""
    if x.dims != shape and 0 in x.dims:
        return Empty(TensorType(shape, x.tensor.dtype))
    return Slice(x.tensor, Box.whole(shape))


def looped(
    count: Size | None,
    inits: Sequence[Any],
    step: Step,
    tests: bool = False,
    ahead: Sequence[Any] = (),
) -> list[Any]:
    """The last carried values, then the stacks. With `tests`, it ends once the first is false.

    What earlier nodes gave is computed before it and not on each trip, and so is what is `ahead`.
    """
    now, name = reading(), reading().scope.new_name()
    counter, starts = control.counter(name, count), [x.tensor for x in inits]
    trip = counter.expr
    with now.within(counter=trip):
        now.scope.facts += () if count is None else (count - 1 - trip,)
        carried = [Traced(x, y.dtype) for x, y in zip(control.carried(name, starts), inits)]
        made = step(trip, carried)
        nexts = list(map(_carried_on, made, inits))
        for row in made[len(inits) :]:
            assert count is not None
            dims = tuple(sizes.substitute(n, {counter: 0}) for n in row.dims)
            tensor = respelled(row.tensor, dims, "the rows that it stacks differ in shape")
            starts.append(Empty(TensorType((count, *dims), tensor.dtype)))
            box, stack = Box([Span(trip, 1), *Box.whole(dims)]), control.carried(name, starts)[-1]
            nexts.append(Insert(Reshape(tensor, box.shape), stack, box))
        nexts = merged([(now.scope, nexts)])
    test, given = carried[0].tensor if tests else None, [*now.made, *(x.tensor for x in ahead)]
    finals = control.loop(name, count, starts, nexts, test, given=given)
    return [Traced(tensor, x.dtype) for tensor, x in zip(finals, made)]


def _carried_on(new: Any, old: Any) -> Tensor:
    if not isinstance(new, Traced):
        raise MustUnroll("a trip makes a sequence of a tensor")
    problem = f"a trip turns {old.dtype}{list(old.dims)} into {new.dtype}{list(new.dims)}"
    differs = any(
        deciding.proves(s * (a - b) - 1) for a, b in zip(new.dims, old.dims) for s in (1, -1)
    )
    if differs or (new.dtype, new.ndim) != (old.dtype, old.ndim):
        raise MustUnroll(problem)
    return respelled(new.tensor, old.dims, problem)


@op("Loop")
def _loop(most: Any = None, condition: Any = None, *inits: Any, body: Graph) -> Any:
    if most is None and condition is None:
        raise Error("it has no count and no condition, so it would never end")
    try:
        return _rolled(most, condition, inits, body)
    except Error as error:
        if not isinstance(cause := error.__cause__ or error, MustUnroll):
            raise
    return _unrolled(most, condition, list(inits), body, str(cause))


def _rolled(most: Any, condition: Any, inits: Sequence[Any], body: Graph) -> tuple[Any, ...]:
    """A sequence that starts empty, and to which each trip appends, is a stack too."""
    if not all(isinstance(x, Traced) or x == [] for x in inits):
        raise MustUnroll("it carries a sequence or an optional")
    tensors = [k for k, x in enumerate(inits) if isinstance(x, Traced)]
    first = lift(True) if condition is None else condition.reshape(())

    def trip(number_: Size, carried: Sequence[Any]) -> list[Any]:
        values = [Appended() for _ in inits]
        given = dict(zip(tensors, carried))
        goes_on, *made = body(
            lift(number(number_)), lift(True), *(given.get(k, x) for k, x in enumerate(values))
        )
        grown = omit(made[: len(inits)], tensors)
        if any(type(x) is not Appended or len(x.items) != 1 for x in grown):
            raise MustUnroll("a trip does not append one tensor to a sequence")
        rows = [*(x.items[0] for x in grown), *made[len(inits) :]]
        return [goes_on.reshape(()), *(made[k] for k in tensors), *rows]

    starts, shapes = [inits[k] for k in tensors], list[Any]()

    def tested(number_: Size, carried: list[Any]) -> list[Any]:
        shapes[:] = goes_on, *made = trip(number_, carried[2:])
        done = lift(number(number_ + 1))
        goes_on = lift(True) if condition is None else goes_on
        return [goes_on & is_under(done), done, *made[: len(tensors)]]

    def is_under(done: Any) -> Any:
        return lift(True) if most is None else done < most.reshape(())

    _, trips, *finals = looped(None, [first & is_under(lift(0)), lift(0), *starts], tested, True)
    is_counted = most is not None and (condition is None or known(first) == known(shapes[0]) == 1)
    if is_counted or len(shapes) > 1 + len(tensors):
        # Where a test ends it, the loop runs once just to count how many rows its stacks need.
        count = one_size(most, signed=True) if is_counted else from_data(trips)
        finals = looped(
            deciding.greatest(count, 0), starts, lambda k, carried: trip(k, carried)[1:]
        )
    kept, stacks = iter(finals[: len(tensors)]), iter(finals[len(tensors) :])
    lasts = [next(kept) if k in tensors else Stacked(next(stacks)) for k in range(len(inits))]
    return *lasts, *stacks


def _unrolled(most: Any, condition: Any, values: list[Any], body: Graph, why: str) -> Any:
    stacks, goes_on = list[list[Any]](), condition
    for trip in naturals():
        tests = [] if most is None else [lift(trip) < most]
        answers = [known(tidied(x)) for x in tests + [goes_on] * (condition is not None)]
        if any(answer is not None and not answer for answer in answers):
            break
        if any(answer is None for answer in answers) or trip == _MOST_UNROLLED:
            raise Error(f"{why}, so it needs a constant count of at most {_MOST_UNROLLED:,} trips")
        goes_on, *made = body(lift(np.array(trip, INT64)), lift(np.array(1, BOOL)), *values)
        values, stacks = made[: len(values)], [*stacks, made[len(values) :]]
    return *values, *(np.stack(rows) for rows in zip(*stacks))


@op("Scan")
def _scan(
    *inputs: Any,
    body: Graph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    node: Node,
    **layout: Sequence[int],
) -> Any:
    if node.version >= 9:
        return tuple(_scanned(inputs, body, num_scan_inputs, **layout))
    if inputs[0] is not None:
        raise Error("before opset 9, it is read only without sequence_lens")

    def of_batch(k: Size, _: list[Any]) -> list[Any]:
        own = [row_of(x, 0, k) for x in inputs[1:]]
        return _scanned(own, body, num_scan_inputs, scan_input_directions=directions)

    return tuple(looped(inputs[1].dims[0], [], of_batch))


def row_of(x: Any, axis: int, at: Size) -> Any:
    return reshaped(part(x, axis, at, 1), omit(x.dims, [axis]))


def _scanned(
    inputs: Sequence[Any],
    body: Graph,
    count: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Any]:
    states, zeros = inputs[:-count], [0] * count
    ranks = [x.ndim for x in inputs[-count:]]
    axes = list(map(normalize_axis_index, scan_input_axes or zeros, ranks))
    scanned = list(zip(inputs[-count:], axes, scan_input_directions or zeros, strict=True))
    length = inputs[-count].dims[axes[0]]
    for x, axis, _ in scanned:
        require_same(x.dims[axis], length, "its inputs differ in length")

    def step(k: Size, carried: list[Any]) -> list[Any]:
        rows = (row_of(x, axis, length - 1 - k if back else k) for x, axis, back in scanned)
        return body(*carried, *rows)

    results = looped(length, states, step)
    for k, stack in enumerate(results[len(states) :]):
        if scan_output_directions and scan_output_directions[k]:
            stack = part(stack, 0, length - 1, length, -1)
        axis = scan_output_axes[k] if scan_output_axes else 0
        results[len(states) + k] = np.moveaxis(stack, 0, axis)
    return results
