"""Reads the loops and branches of the scf dialect."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

from eqsat.formats.mlir import bindings, limits
from eqsat.formats.mlir.bindings import DYNAMIC, Unsupported
from eqsat.formats.mlir.guards import Guards
from eqsat.formats.mlir.read_tensor import insert_slice
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import control, sizes
from eqsat.ir.attributes import Box
from eqsat.ir.compute import cast, element, elementwise, generic
from eqsat.ir.movement import Slice
from eqsat.ir.scalar import apply, const, convert
from eqsat.ir.scalar_ops import INTEGER_PREDICATES
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Fill, fill, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

CONTROL_OPS = ("scf.for", "scf.forall", "scf.if", "scf.index_switch", "scf.while")
_NO_STEP = "a loop's step is below 1"
_PASSED = fill(1, DType.i1)
"""The asserts of a body leave it as one more result, so that they run. This is it for none."""

Arm = Callable[[], Sequence[Tensor]]
Trip = Callable[[Sequence[Tensor]], list[Tensor]]


class _Range(NamedTuple):
    """Each is an MLIR value or a literal."""

    start: Any
    stop: Any
    step: Any
    is_unsigned: bool = False


class ControlReader:
    """Raises `Unsupported` where a body holds an op that cannot run."""

    def __init__(self, scope: Scope, read_ops: Callable[..., Any]) -> None:
        self.scope, self.read_ops = scope, read_ops

    def read(self, op: Any) -> None:
        scope = self.scope
        bindings.require_known_types(op)
        *results, passed = getattr(self, "_" + op.name.removeprefix("scf."))(op)
        if passed is not _PASSED:
            scope.effects.append(passed)
        self._define(op.results, results)

    def _define(self, values: Sequence[Any], xs: Sequence[Tensor]) -> None:
        for value, x in zip(values, xs):
            self.scope.tensors[value] = x
            self.scope.sizes.pop(value, None)

    def _tensors(self, values: Sequence[Any]) -> list[Tensor]:
        return [self.scope.tensors[value] for value in values]

    def _given(self, op: Any) -> list[Tensor]:
        """What its regions use from before it."""
        ops = [op.operation, *bindings.descendants(op.operation)]
        blocks = (block for x in ops for region in x.regions for block in region.blocks)
        own = {*(v for x in ops for v in x.results), *(v for b in blocks for v in b.arguments)}
        used = (value for x in ops for value in x.operands if value not in own)
        return [self.scope.tensors[value] for value in used if value in self.scope.tensors]

    def _yielded(self, block: Any) -> list[Tensor]:
        return self._tensors(self.read_ops(block).operands)

    @contextmanager
    def _body(self, *, surely_runs: bool) -> Iterator[Guards]:
        scope = self.scope
        if scope.depth >= limits.BODY_DEPTH:
            raise Unsupported(f"bodies nest deeper than the limit of {limits.BODY_DEPTH}")
        outer = scope.guards, scope.effects, scope.size_scalars, scope.depth, scope.place
        scope.guards = Guards(surely_runs and outer[0].always_runs, dict(outer[0].ranges))
        scope.effects, scope.size_scalars, scope.depth = [], dict(outer[2]), outer[3] + 1
        try:
            yield scope.guards
        finally:
            scope.guards, scope.effects, scope.size_scalars, scope.depth, scope.place = outer

    def _passed(self, *earlier: Tensor) -> Tensor:
        """A value that needs every assert of the body so far."""
        flags = [*earlier, *self.scope.effects] or [_PASSED]
        return reduce(lambda a, b: elementwise("andi", a, b), flags)

    def _shaped_like(self, xs: Sequence[Tensor], models: Sequence[Tensor]) -> list[Tensor]:
        for x, model in zip(xs, models):
            if not all(map(self.scope.knows_equal, x.shape, model.shape)):
                raise Unsupported("its results may not have the same shape every time")
        return [Slice(x, Box.whole(model.shape)) for x, model in zip(xs, models)]

    def _if(self, op: Any) -> Sequence[Tensor]:
        then, otherwise = (partial(self._arm, region) for region in op.regions)
        return self._branch(self.scope.tensors[op.operands[0]], then, otherwise)

    def _index_switch(self, op: Any) -> Sequence[Tensor]:
        default, *regions = op.regions
        chosen, otherwise = self.scope.tensors[op.operands[0]], self._arm(default)

        def among(cases: list[tuple[int, Any]]) -> Sequence[Tensor]:
            if (half := len(cases) // 2) > 0:
                sides = (partial(among, side) for side in (cases[:half], cases[half:]))
                return self._branch(elementwise("cmpi.slt", chosen, cases[half][0]), *sides)
            test = elementwise("cmpi.eq", chosen, cases[0][0])
            return self._branch(test, partial(self._arm, cases[0][1]), otherwise.copy)

        return among(sorted(zip(op.attributes["cases"], regions))) if regions else otherwise

    def _branch(self, test: Tensor, then: Arm, otherwise: Arm) -> Sequence[Tensor]:
        if isinstance(test, Fill):
            return then() if test.value.detail else otherwise()
        thens = then()
        return control.branch(test, thens, self._shaped_like(otherwise(), thens))

    def _arm(self, region: Any) -> list[Tensor]:
        with self._body(surely_runs=False) as guards:
            results = self._yielded(region.blocks[0]) if len(region.blocks) else []
            return guards.around([*results, self._passed()])

    def _for(self, op: Any) -> Sequence[Tensor]:
        start, stop, step, *inits = op.operands
        block = op.regions[0].blocks[0]
        variable, *arguments = block.arguments

        def trip(carried: Sequence[Tensor]) -> list[Tensor]:
            self._define(arguments, carried)
            return self._yielded(block)

        steps = _Range(start, stop, step, "unsignedCmp" in op.attributes)
        return self._counted(variable, steps, self._tensors(inits), trip)

    def _forall(self, op: Any) -> Sequence[Tensor]:
        values, block = iter(op.operands), op.regions[0].blocks[0]
        starts, stops, steps = (
            [next(values) if n == DYNAMIC else n for n in op.attributes[f"static{part}"]]
            for part in ("LowerBound", "UpperBound", "Step")
        )
        variables, shared = list(block.arguments)[: len(steps)], list(block.arguments)[len(steps) :]
        mappings = list(op.attributes["mapping"]) if "mapping" in op.attributes else []

        def trip(carried: Sequence[Tensor], axis: int = 0) -> list[Tensor]:
            if axis < len(variables):
                *results, passed = self._counted(
                    variables[axis],
                    _Range(starts[axis], stops[axis], steps[axis]),
                    carried,
                    lambda inner: trip(inner, axis + 1),
                    mapping=str(mappings[axis]) if axis < len(mappings) else "",
                )
                self.scope.effects += [passed] * (passed is not _PASSED)
                return results
            self._define(shared, carried)
            written = dict(zip(shared, carried))
            for insert in self.read_ops(block).regions[0].blocks[0].operations:
                if insert.operation.name != "tensor.parallel_insert_slice":
                    raise Unsupported(f"it has {insert.operation.name} in its body")
                dest = insert.operands[1]
                written[dest] = insert_slice(self.scope, insert.operation, written[dest])
            return list(written.values())

        return [*trip(self._tensors(list(values))), _PASSED]

    def _while(self, op: Any) -> Sequence[Tensor]:
        scope, inits = self.scope, self._tensors(op.operands)
        before, after = (region.blocks[0] for region in op.regions)
        if counted := _counting(op):
            return self._counting_while(op, *counted)
        name, given = scope.new_key(), self._given(op)
        *carried, earlier = control.carried(name, [*inits, _PASSED])

        def tested(xs: Sequence[Tensor]) -> list[Tensor]:
            self._define(before.arguments, xs)
            return self._yielded(before)

        with self._body(surely_runs=True) as guards:
            test = tested(carried)[0]
            [test] = guards.around([self._passed(test)])
        with self._body(surely_runs=False) as guards:
            self._define(after.arguments, tested(carried)[1:])
            nexts = self._shaped_like(self._yielded(after), inits)
            nexts = guards.around([*nexts, self._passed(earlier)])
        *last, passed = control.loop(name, None, [*inits, _PASSED], nexts, test, given=given)
        with self._body(surely_runs=True) as guards:
            return [*guards.around(tested(last)[1:]), passed]

    def _counting_while(self, op: Any, position: int, stop: Any) -> Sequence[Tensor]:
        block, start = op.regions[1].blocks[0], op.operands[position]
        variable = block.arguments[position]
        others = [argument for argument in block.arguments if argument != variable]

        def trip(carried: Sequence[Tensor]) -> list[Tensor]:
            self._define(others, carried)
            return [x for k, x in enumerate(self._yielded(block)) if k != position]

        inits = [x for k, x in enumerate(self._tensors(op.operands)) if k != position]
        results = list(self._counted(variable, _Range(start, stop, 1), inits, trip))
        results.insert(position, elementwise("maxsi", *self._tensors([start, stop])))
        return results

    def _counted(
        self,
        variable: Any,
        steps: _Range,
        inits: Sequence[Tensor],
        trip: Trip,
        mapping: str | None = None,
    ) -> Sequence[Tensor]:
        """A parallel loop has a `mapping`, which may be empty."""
        scope, name = self.scope, self.scope.new_key()
        inits, around = [*inits, _PASSED], Guards()
        start, stop, step = map(scope.known_size, steps[:3])
        if steps.is_unsigned and not all(
            n is not None and sizes.at_most(0, n) for n in (start, stop, step)
        ):
            start = step = None
        if start is None or stop is None or step is None:
            last = scope.upper_bound(self._index(steps.stop, steps.is_unsigned))
            span = math.inf if start is None or last is None else sizes.interval(last - start)[1]
            trips = sizes.symbol(
                f"{name}.trips", most=max(0, int(span)) if span < 1 << 62 else None
            )
            around.bind(trips, self._trips(steps))
            if trips.most is None:
                scope.unbounded.add(trips)
            count: Size = trips.expr
        else:
            is_sound = sizes.maximum(sizes.truth_at_most(1, step), sizes.truth_at_most(stop, start))
            scope.require(is_sound, _NO_STEP)
            count = sizes.ceildiv(stop - start, sizes.maximum(step, 1))
        if sizes.at_most(count, 0):
            return inits
        counter = control.counter(name, count)
        if not scope.unbounded.isdisjoint(sizes.symbols(count)):
            scope.unbounded.add(counter)
        with self._body(surely_runs=sizes.at_most(1, count)) as guards:
            guards.limit(counter, count)
            dtype = bindings.port(variable.type).type.dtype
            if start is None or step is None:
                first, stride = (self._index(n, steps.is_unsigned) for n in steps[0:3:2])
                self._define(
                    [variable], [cast(first + size_tensor(counter.expr, ()) * stride, dtype)]
                )
            else:
                scope.sizes[variable] = size = start + counter.expr * step
                scope.tensors[variable] = cast(size_tensor(size, ()), dtype)
                scope.size_scalars[scope.tensors[variable]] = size
            *carried, earlier = control.carried(name, inits)
            nexts = self._shaped_like(trip(carried), carried)
            nexts = guards.around([*nexts, self._passed(earlier)])
        if mapping:
            scope.mappings[name] = mapping
        is_parallel = mapping is not None and nexts[-1] is earlier
        given = self._given(variable.owner.owner)
        return around.around(control.loop(name, count, inits, nexts, None, is_parallel, given))

    def _index(self, value: Any, is_unsigned: bool) -> Tensor:
        if isinstance(value, int):
            return size_tensor(value, ())
        x = self.scope.tensors[value]
        inner = x.value if isinstance(x, Fill) else element(x)
        return generic(convert(inner, DType.index, unsigned=is_unsigned), ())

    def _trips(self, steps: _Range) -> Tensor:
        indices = (self._index(n, steps.is_unsigned) for n in steps[:3])
        start, stop, step = (x.value if isinstance(x, Fill) else element(x) for x in indices)
        zero, one, sign = const(0, DType.index), const(1, DType.index), "su"[steps.is_unsigned]
        runs = apply(f"cmpi.{sign}lt", start, stop)
        trips = apply("select", runs, apply("subi", stop, start), zero)
        if step is not one:
            if step.op != "const" or step.value < 1:
                step = apply("select", runs, step, one)
                step = apply("assert", apply(f"cmpi.{sign}gt", step, zero), step, detail=_NO_STEP)
            trips = apply("ceildivui", trips, step)
        # More trips than an index holds would take centuries.
        return generic(apply("minui", trips, const((1 << 63) - 1, DType.index)), ())


def _counting(op: Any) -> tuple[int, Any] | None:
    """Where an `scf.while` counts up by 1: which of its values does, and to what."""
    before, after = (region.blocks[0] for region in op.regions)
    *ops, condition = (view.operation for view in before.operations)
    arguments = list(before.arguments)
    if [x.name for x in ops] != ["arith.cmpi"]:
        return None
    counter, stop = ops[0].operands
    is_plain = list(condition.operands) == [ops[0].result, *arguments] and stop not in arguments
    predicate = list(INTEGER_PREDICATES)[ops[0].attributes["predicate"].value]
    if not is_plain or predicate != "slt" or counter not in arguments or str(stop.type) == "i1":
        return None
    position = arguments.index(counter)
    total = _definition(list(after.operations)[-1].operands[position], "arith.addi")
    if total is None or total.operands[0] != after.arguments[position]:
        return None
    step = _definition(total.operands[1], "arith.constant")
    return (position, stop) if step is not None and step.attributes["value"].value == 1 else None


def _definition(value: Any, name: str) -> Any:
    op = getattr(value.owner, "operation", None)
    return op if op is not None and op.name == name else None
