"""Runs a numpy function once, on traced arrays, to learn its program and its effects."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eqsat.arrays.attempts import MOST_OPS, Attempt, LeftEarly
from eqsat.arrays.boundary import Output, entering, leaving
from eqsat.arrays.dispatch import StandIn
from eqsat.arrays.numbers import Number, Real
from eqsat.arrays.operands import lift
from eqsat.arrays.refusals import Refused, at_users_line
from eqsat.arrays.rows import Place, gathered
from eqsat.arrays.scopes import merged
from eqsat.arrays.traced import Traced
from eqsat.frontends.cloning import cloned
from eqsat.frontends.dynamic import DynamicShapes, Extents
from eqsat.frontends.nesting import containers, flatten, rebuild
from eqsat.frontends.signature import Signature, is_array
from eqsat.frontends.state.holders import Holder, container
from eqsat.frontends.state.stores import Store
from eqsat.frontends.state.watch import Reads, Slot, Watch
from eqsat.ir.control import Trimmed, free_names
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array, DType, TensorType


class WriteLost(Exception):
    """The function's only effect is one that `jit` would drop."""


class Request(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    named: dict[str, Any]
    objects: Sequence[Any]
    """Those of the signature."""
    inplace: bool = False
    dynamic: bool = False
    fullgraph: bool = False
    varying: Collection[int] = ()
    """The floats among the arguments that have changed from call to call."""
    carried: Sequence[Slot] = ()
    """The state that has."""


class _Argument(NamedTuple):
    """The caller's own array."""

    position: int


class _PythonNumber(NamedTuple):
    position: int


class _Effect(NamedTuple):
    target: Holder | int
    """Some state, or the position of a list or dict among those in the arguments."""
    store: Store
    values: Any
    """An outline."""


@dataclass(frozen=True)
class Trace:
    program: Program
    """From the arrays in the arguments and in `inputs`, to those that are returned or stored."""
    returns: Any
    """An outline of what the function returns."""
    effects: tuple[_Effect, ...]
    places: tuple[Place, ...]
    """Where each output is among the program's results, unless they are the same."""
    updates: dict[int, int]
    """For each array that is written in place, the output that holds its new value."""
    written: tuple[int, ...]
    """The arrays that the function assigns to."""
    unreturned: tuple[int, ...]
    """Those of them that are arguments, and whose new value the caller does not get."""
    inputs: tuple[Slot, ...]
    """The state that is passed to the program after the arguments."""
    inputs_key: Hashable
    reads: Reads
    floats: tuple[int, ...]
    """Those of the arguments' floats, and then of the state's, that are passed last."""
    extents: Extents
    may_give_up: bool
    takes_complex: bool

    @property
    def donated(self) -> dict[int, int]:
        """For each array that is written in place, the program's result."""
        return {k: self.places[n][0] if self.places else n for k, n in self.updates.items()}

    @property
    def is_plain(self) -> bool:
        """Whether calling the program is all that calling the function takes."""
        gives_one = self.returns == flatten(None, lambda _: Output(0, False))
        gives_one = gives_one and type(self.returns[2]) is Output
        takes_more = self.inputs or self.floats or self.may_give_up or self.takes_complex
        return gives_one and not (self.written or self.effects or takes_more)

    def finish(self, call: Signature, outputs: Sequence[Array]) -> Any:
        """Make the function's writes, and give what it returns."""
        if self.places:
            outputs = [outputs[n] if k is None else outputs[n][k, ...] for n, k in self.places]

        def leaf(x: Any) -> Any:
            if isinstance(x, _Argument):
                return call.given[x.position]
            if isinstance(x, _PythonNumber):
                return outputs[x.position].item()
            return x.value(outputs) if isinstance(x, Output) else x

        for k, position in self.updates.items():
            if outputs[position] is not call.arrays[k]:
                call.arrays[k][...] = outputs[position]
        for target, store, values in self.effects:
            holder = container(call.containers[target]) if isinstance(target, int) else target
            store.apply(holder, rebuild(values, leaf))
        return rebuild(self.returns, leaf)


class Tracer:
    def __init__(self, request: Request, attempt: Attempt, watch: Watch) -> None:
        self._request, self._attempt, self._watch = request, attempt, watch
        self._shapes = DynamicShapes(attempt)
        self._inputs: list[Traced] = []
        self._ports: list[Port] = []
        self._outputs: list[Traced] = []
        self._floats: dict[int, Real | None] = {}
        self._given: dict[int, tuple[int, Any, Any]] = {}
        """By the `id` of its stand-in: each input's position, its value, and that stand-in."""

    def run(self) -> Trace:
        request, attempt, place = self._request, self._attempt, place_of(self._request.function)
        outline = flatten((tuple(request.args), request.named), self._argument)
        args, named = rebuild(outline, lambda x: x)
        count = len(self._inputs)
        given = [container(x) for x in containers((*args, *named.values()))]
        slots = [slot for slot in self._watch.find(request.carried) if self._is_input(slot)]
        held = [holder.before[key] for holder, key in slots]
        lent = [self._lent(slot) for slot in slots]
        floats = {k: x.tensor for k, x in self._floats.items() if x is not None}
        parameters = (*(x.tensor for x in self._inputs), *floats.values())
        value = self._call(lambda: cloned(request.function)(*args, **named), dict(zip(slots, lent)))

        returns = flatten(value, self._returned)
        # A list or dict that is returned is the function's own copy, as a written array is.
        returned = set(map(id, containers(value)))
        stores: dict[Holder | int, tuple[Store, list[Any]]] = {
            k: Store.of(holder, changes)
            for k, holder in enumerate(given)
            if id(holder.owner) not in returned and (changes := holder.changes())
        }
        self._leave_logs_of_scalars()
        stores.update(self._watch.stores.items())
        effects = tuple(
            _Effect(target, store, flatten(values, self._stored))
            for target, (store, values) in stores.items()
        )
        written = tuple(k for k, x in enumerate(self._inputs) if x.memory.last_write is not None)
        kept = 0 if request.inplace else count
        updates = {k: self._output(self._inputs[k]).position for k in written if k >= kept}
        results = tuple(x.tensor for x in self._outputs)
        unreturned = self._unreturned([k for k in written if k < kept], results)
        kinds = [k if k in updates.values() else x.dtype.str for k, x in enumerate(self._outputs)]
        fewer, places = gathered(results, kinds)
        results = self._closed([x for x, _ in fewer])
        inputs = (*self._ports, *(Port(x.type) for x in floats.values()))
        outputs = tuple(
            Port(x.type, unsigned=self._outputs[k].dtype.kind == "u")
            for x, (_, k) in zip(results, fewer)
        )
        main = Function("main", inputs, outputs, parameters, results, self._shapes.checks(place))
        return Trace(
            Program((main,), source=place),
            returns,
            effects,
            tuple(places) if len(places) > len(fewer) else (),
            updates,
            written,
            unreturned,
            tuple(slots),
            Signature.of_state(held),
            self._watch.reads(slots),
            tuple(floats),
            self._shapes.extents(),
            attempt.may_give_up,
            any(np.iscomplexobj(x) for _, x, _ in self._given.values()),
        )

    def _closed(self, results: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The results, inside what binds the sizes that were taken from data."""
        attempt = self._attempt
        parts = [x.operands if isinstance(x, Trimmed) else (x,) for x in results]
        new = iter(flat := merged([(attempt.scope, [x for xs in parts for x in xs])]))
        if not {name for x in flat for name in free_names(x)} <= {s.name for s in attempt.examples}:
            raise Refused("a value that was made in a loop is kept where the loop cannot carry it")
        if len(walk(flat)) > MOST_OPS:
            attempt.roll_short_loops()
            attempt.pass_budget(f"{MOST_OPS:,} ops")
        return tuple(
            x.with_operands([next(new) for _ in x.operands])
            if isinstance(x, Trimmed)
            else next(new)
            for x in results
        )

    def _call(self, function: Callable[[], Any], lent: dict[Slot, Any]) -> Any:
        """Whatever happens, no traced value stays in the caller's objects."""
        outlines = {slot: flatten(value, id) for slot, value in lent.items()}
        try:
            for (holder, key), value in lent.items():
                holder.set(key, value)
            with at_users_line():
                value = function()
            self._attempt.spend()
            if self._attempt.scope.parent:
                self._attempt.end(LeftEarly(self._attempt.scope.site))
            if any(cell.cell_contents is not x for cell, x in self._attempt.borrowed_cells):
                raise Refused("it rebinds a function or a table that a closure uses")
            return value
        finally:
            for (holder, key), outline in outlines.items():
                if flatten(holder.get(key, None), id) == outline:
                    holder.set(key, holder.before[key])
            self._watch.take_back()

    def _leave_logs_of_scalars(self) -> None:
        """To log a scalar argument is a side effect of the trace alone, as for a Python number."""
        for holder, (store, values) in list(self._watch.stores.items()):
            known = rebuild(flatten(values, lambda x: self._scalar(x)), lambda x: x)
            if store.how == "append" and not self._watch.hides_traced(known):
                store.apply(holder, known)
                del self._watch.stores[holder]

    def _scalar(self, x: Any) -> Any:
        _, value, _ = self._given.get(id(x), (0, x, x))
        return x if type(value) is np.ndarray else value

    def _argument(self, x: Any) -> Any:
        if type(x) is float:
            return self._float(x, ("float", k := len(self._floats)), k in self._request.varying)
        return self._input(x, self._request.dynamic) if is_array(x) else x

    def _is_input(self, slot: Slot) -> bool:
        if type(slot.holder.before[slot.key]) is not float:
            return _holds_only_arrays(slot)
        choices = self._attempt.choices
        return choices.speculates and (id(slot.holder.owner), slot.key) not in choices.known

    def _lent(self, slot: Slot) -> Any:
        if type(value := slot.holder.before[slot.key]) is float:
            return self._float(value, (id(slot.holder.owner), slot.key), True)
        outline = flatten(value, lambda x: self._input(x, False) if is_array(x) else x)
        return rebuild(outline, lambda x: x)

    def _float(self, x: float, cause: Hashable, varies: bool) -> Any:
        k, choices = len(self._floats), self._attempt.choices
        self._floats[k] = None
        if not varies or not choices.speculates or cause in choices.known:
            return x
        self._attempt.is_speculative = True
        self._floats[k] = made = Real(
            Parameter(f"main/float{k}", TensorType((), DType.f64)), [cause]
        )
        self._given[id(made)] = -1, x, made
        return made

    def _input(self, x: Any, is_dynamic: bool) -> Any:
        k, shapes = len(self._inputs), self._shapes
        own = shapes.add(k, x.shape) if is_dynamic and self._attempt.choices.speculates else x.shape
        shape = tuple(map(shapes.spelled, own))
        made, stored = entering(x, shape, lambda kind: Parameter(f"main/arg{k}", kind))
        declared = (*own, *stored.dims[x.ndim :])
        self._ports.append(
            Port(TensorType(declared, stored.tensor.dtype), unsigned=x.dtype.kind == "u")
        )
        self._inputs.append(stored)
        self._given[id(made)] = k, x, made
        return made

    def _output(self, x: Any) -> Output:
        return leaving(x, self._outputs)

    def _returned(self, x: Any) -> Any:
        position, given, _ = self._given.get(id(x), (0, None, None))
        if self._request.inplace and isinstance(given, np.ndarray):
            return _Argument(position)
        if isinstance(x, Number):
            return _PythonNumber(self._output(lift(x)).position)
        if isinstance(x, StandIn) or is_array(x):
            return self._output(x)
        if not isinstance(x, int | float | complex | str | np.dtype | None):
            raise Refused(
                f"it returns a {type(x).__name__}. Return arrays, or tuples, lists or dicts of them"
            )
        return x

    def _stored(self, x: Any) -> Any:
        if isinstance(x, StandIn | Number) or (is_array(x) and x.dtype.kind in "biufc"):
            return self._returned(x)
        if self._watch.hides_traced(x):
            raise Refused(
                f"it stores a {type(x).__name__} that holds a traced array. Store arrays, or "
                "tuples, lists or dicts of them"
            )
        return x

    def _unreturned(self, written: Sequence[int], results: Sequence[Tensor]) -> tuple[int, ...]:
        """Writes go to a private copy of an argument, so one that no result reads would be lost."""
        used = set(walk(results))
        for k in written:
            if self._inputs[k].memory.last_write not in used:
                raise WriteLost(
                    f"it writes to array argument {k} and no result uses what it wrote, but the "
                    "caller's arrays do not change. Return the array, or give jit inplace=True"
                )
        sizes = {(x.memory.last_write, x.tensor.type.size) for x in self._outputs}
        return tuple(
            k
            for k in written
            if (last := self._inputs[k].memory.last_write) not in results
            and (last, self._inputs[k].tensor.type.size) not in sizes
        )


def place_of(function: Callable[..., Any]) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}: {code.co_name}" if code else repr(function)


def _holds_only_arrays(slot: Slot) -> bool:
    with suppress(Refused):
        signature = Signature([slot.holder.before[slot.key]])
        return bool(signature.arrays) and all(isinstance(x, type) for x in signature.objects)
    return False
