"""Reads scalar ops, both inside the bodies of tensor ops and between them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.compound_ops import COMPOUND_OPS
from eqsat.formats.mlir.read_sizes import op_as_size
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import dynamic, scalar, sizes
from eqsat.ir.attributes import IndexMap, pick
from eqsat.ir.compute import element, generic
from eqsat.ir.movement import Broadcast, Gather, Reshape, Window, place
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import FLOAT_PREDICATES, INTEGER_PREDICATES, OPS
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Empty, Fill, Iota, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType

_MOST_UNROLLED = 64


def read_through(x: Tensor, index: Shape, shape: Shape) -> Tensor:
    """`x[index]` at each position of `shape`, as the plainest movement ops that say so."""
    if 0 in shape:
        return Empty(TensorType(shape, x.dtype))
    position = sizes.positions(shape)
    used = [axis for axis, p in enumerate(position) if any(_mentions(i, p) for i in index)]
    axes = [position.index(i) for i in index if i != 0 and i in position]
    extents = tuple(n for n, i in zip(x.shape, index) if i != 0 or n != 1)
    if len(set(axes)) == len(axes) and extents == pick(shape, axes):
        return place(Reshape(x, extents), axes, shape)
    compact = pick(shape, used)
    spread = [
        0 if a not in used else sizes.positions(compact)[used.index(a)] for a in range(len(shape))
    ]
    mapping = IndexMap(compact, IndexMap(shape, index).at(spread))
    return place(Window(x, mapping), used, shape)


def _mentions(index: Size, position: Size) -> bool:
    return not sizes.symbols(index).isdisjoint(sizes.symbols(position))


def scalar_op(op: Any, args: Sequence[Scalar]) -> list[Scalar]:
    """The results of an `arith` or `math` op on scalars, or on the elements of tensors."""
    dialect, _, name = op.name.partition(".")
    if dialect not in ("arith", "math", "tensor", "builtin") or not args or not op.results:
        raise Unsupported("")
    dtype = bindings.port(op.results[0].type).type.dtype
    if name in ("cmpf", "cmpi"):
        predicates = FLOAT_PREDICATES if name == "cmpf" else INTEGER_PREDICATES
        name += "." + list(predicates)[op.attributes["predicate"].value]
    if name in ("bitcast", "unrealized_conversion_cast") and [a.dtype for a in args] == [dtype]:
        before, after = (bindings.port(v.type) for v in (op.operands[0], op.results[0]))
        if len(op.results) == 1 and (before.type, before.scalar) == (after.type, after.scalar):
            return [args[0]]  # Only the signedness changes.
    if "roundingmode" in op.attributes and op.attributes["roundingmode"].value != 0:
        raise Unsupported(f"{op.name} with a rounding mode is not supported")
    if name in COMPOUND_OPS:
        return COMPOUND_OPS[name](dtype, *args)
    if name not in OPS:
        raise Unsupported("")
    return [scalar.apply(name, *args, to=dtype)]


class ScalarReader:
    """Turns scalar ops into expressions over the elements of tensors of one `shape`.

    Beside each integer it keeps, where there is one, the same value as a `Size`.
    """

    def __init__(self, scope: Scope, shape: Shape, position: Shape = ()) -> None:
        self.scope, self.shape, self.position = scope, shape, position
        self.values: dict[Any, Scalar] = {}
        self.sizes: ChainMap[Any, Size] = ChainMap({}, scope.sizes)
        self.asserts: list[tuple[Scalar, str]] = []
        self.reached = scalar.const(1, DType.i1)
        """Whether the op being read runs. Both sides of an `scf.if` are computed."""

    def __getitem__(self, value: Any) -> Scalar:
        if value not in self.values:
            captured = self.scope.tensors[value]
            if isinstance(captured, Fill):
                return captured.value
            if isinstance(captured, Iota):
                return element(size_tensor(captured.mapping.index[0], self.shape))
            return element(place(captured, (), self.shape))
        return self.values[value]

    def define_size(self, value: Any, size: Size) -> None:
        self.sizes[value] = size
        self.values[value] = dynamic.size_element(size, self.shape)

    def read_block(self, block: Any) -> list[Scalar]:
        """The values that the block yields."""
        return [self._guarded(value) for value in self._yielded(block)]

    def _yielded(self, block: Any) -> list[Scalar]:
        *ops, terminator = (view.operation for view in block.operations)
        for op in ops:
            try:
                bindings.require_known_types(op)
                for value in op.results:  # An unrolled loop reads its ops again.
                    self.sizes.maps[0].pop(value, None)
                self.read(op)
            except Unsupported as error:
                raise Unsupported(str(error) or f"it has {op.name} in its body") from None
        return [self[value] for value in terminator.operands]

    def read(self, op: Any) -> None:
        name, operands = op.name, list(op.operands)
        if name == "cf.assert":
            condition = self._where_reached(self[operands[0]], 1)
            self.asserts.append((condition, op.attributes["msg"].value))
        elif name in ("scf.if", "scf.for") and all(
            bindings.port(v.type).scalar for v in op.results
        ):
            read = self._branches if name == "scf.if" else self._unrolled
            self.values.update(zip(op.results, read(op, operands)))
        elif name == "linalg.index":
            self.define_size(op.result, self.position[op.attributes["dim"].value])
        elif name == "tensor.dim":
            axis = self.sizes.get(operands[1])
            shape = self.scope.tensors[operands[0]].shape
            if not isinstance(axis, int) or axis not in range(len(shape)):
                raise Unsupported("tensor.dim needs a constant axis within the rank")
            self.define_size(op.result, shape[axis])
        elif name == "tensor.rank":
            self.define_size(op.result, self.scope.tensors[operands[0]].rank)
        elif name == "tensor.extract":
            self.values[op.result] = self._extract(self.scope.tensors[operands[0]], operands[1:])
        elif name in ("affine.apply", "affine.min", "affine.max"):
            self._affine(op, operands)
        elif name == "arith.constant" and (port := bindings.port(op.result.type)).scalar:
            self._define(op.result, bindings.literal(op.attributes["value"], port.type.dtype))
        elif name == "arith.constant":
            table = self.scope.constants.read(op.attributes["value"], port.type, self.scope.place)
            self.scope.tensors[op.result] = table
        elif op.regions or not all(bindings.port(x.type).scalar for x in [*operands, *op.results]):
            raise Unsupported("")
        else:
            self._arithmetic(op, operands)

    def _define(self, result: Any, value: Scalar) -> None:
        self.values[result] = value
        if value.op == "const" and not value.dtype.is_float:
            self.sizes[result] = int(value.value)

    def _arithmetic(self, op: Any, operands: list[Any]) -> None:
        args, definition = [self[x] for x in operands], OPS.get(op.name.partition(".")[2])
        if definition and definition.may_fail and len(args) == 2:
            args[1] = self._where_reached(args[1], 1)
        values = scalar_op(op, args)
        for result, value in zip(op.results, values):
            self._define(result, value)
        if len(values) == 1 and values[0].op != "const" and all(x in self.sizes for x in operands):
            dtype = values[0].dtype
            if (size := op_as_size(op, dtype, [self.sizes[x] for x in operands])) is None:
                return
            if dtype.bits in (1, 64):
                fits = sizes.fits_in_64_bits(size)
            else:  # Such as the arithmetic on a loop's counter.
                fits = not self.shape and max(map(abs, sizes.interval(size))) < 1 << dtype.bits - 1
            if fits and not dtype.is_float:
                self.sizes[op.result] = size

    @property
    def _always_runs(self) -> bool:
        return self.reached is scalar.const(1, DType.i1)

    def _where_reached(self, value: Scalar, harmless: int) -> Scalar:
        return scalar.apply("select", self.reached, value, scalar.const(harmless, value.dtype))

    def _branches(self, op: Any, operands: list[Any]) -> list[Scalar]:
        condition, reached = self[operands[0]], self.reached
        opposite = scalar.apply("xori", condition, scalar.const(1, DType.i1))
        sides = []
        for region, taken in zip(op.regions, (condition, opposite)):
            self.reached = scalar.apply("select", reached, taken, scalar.const(0, DType.i1))
            sides.append(self._yielded(region.blocks[0]) if len(region.blocks) else [])
        self.reached = reached
        return [scalar.apply("select", condition, a, b) for a, b in zip(*sides)]

    def _unrolled(self, op: Any, operands: list[Any]) -> list[Scalar]:
        bounds = [n for value in operands[:3] if isinstance(n := self.sizes.get(value), int)]
        block = op.regions[0].blocks[0]
        is_plain = len(bounds) == 3 and bounds[2] > 0 and "unsignedCmp" not in op.attributes
        is_flat = all(inner.name != "scf.for" for inner in bindings.descendants(op))
        if not is_plain or not is_flat or bounds[1] - bounds[0] > _MOST_UNROLLED * bounds[2]:
            raise Unsupported("it has an scf.for that is not short and of constant length")
        carried, (counter, *arguments) = [self[value] for value in operands[3:]], block.arguments
        for k in range(*bounds):
            self._define(counter, scalar.const(k, self[operands[0]].dtype))
            self.values.update(zip(arguments, carried))
            carried = self._yielded(block)
        return carried

    def _guarded(self, value: Scalar) -> Scalar:
        for condition, message in self.asserts:
            value = scalar.apply("assert", condition, value, detail=message)
        return value

    def _affine(self, op: Any, operands: list[Any]) -> None:
        mapping, kind = op.attributes["map"].value, op.name.removeprefix("affine.")
        count = mapping.n_dims
        if all(x in self.sizes for x in operands):
            known = [self.sizes[x] for x in operands]
            results = [bindings.affine(e, known[:count], known[count:]) for e in mapping.results]
            if not self.shape and self._always_runs:
                self._require_positive_divisors(results)
            self.define_size(
                op.result, reduce(sizes.minimum if kind == "min" else sizes.maximum, results)
            )
            return
        args = [self[x] for x in operands]
        values = [
            bindings.fold_affine(e, args[:count], args[count:], _index, _AFFINE_SCALARS)
            for e in mapping.results
        ]
        self.values[op.result] = reduce(lambda a, b: scalar.apply(kind + "si", a, b), values)

    def _require_positive_divisors(self, results: list[Size]) -> None:
        for call in (call for size in results for call in sizes.calls(size)):
            # A divisor that is a tensor's size is 0 only where the tensor is empty.
            if call.kind in ("floordiv", "mod") and not sizes.at_most(0, call.right):
                self.scope.require(sizes.truth_at_most(1, call.right), "a divisor is below 1")

    def _extract(self, table: Tensor, indices: list[Any]) -> Scalar:
        if all(i in self.sizes for i in indices):
            index = tuple(self.sizes[i] for i in indices)
            if all(map(sizes.within, index, table.shape)):
                return element(read_through(table, index, self.shape))
        values = [self._where_reached(self[i], 0) for i in indices]
        if any(s.op == "accumulator" for s in scalar.walk(values)):
            raise Unsupported("an index that depends on an accumulator is not supported")
        if not self._always_runs and not sizes.at_most(1, table.type.size):
            can_read = self._where_reached(dynamic.is_nonzero(table.type.size, self.shape), 1)
            self.asserts.append((can_read, "index out of bounds"))
            table = dynamic.never_empty(table)
        # The asserts so far guard the index, so that their message comes before ours.
        values[0], self.asserts = self._guarded(values[0]), []
        return element(Gather(table, tuple(self._compact(value) for value in values)))

    def _compact(self, value: Scalar) -> Tensor:
        """`value` as a tensor that is computed only along the axes on which it varies."""
        leaves = [s.detail for s in scalar.walk([value]) if s.op == "element"]
        position = sizes.positions(self.shape)
        axes: set[int] = set()
        for x in leaves:
            if isinstance(x, Iota):
                axes |= {a for a, p in enumerate(position) if _mentions(x.mapping.index[0], p)}
            else:
                axes |= set(x.spread.source_axes if isinstance(x, Broadcast) else range(x.rank))
        kept = sorted(axes)
        shape = pick(self.shape, kept)
        if value.op == "element" or shape == self.shape or not leaves:
            return generic(value, self.shape)
        inner = dict(zip(kept, sizes.positions(shape)))

        def shrink(leaf: Scalar) -> Scalar:
            x = leaf.detail
            if isinstance(x, Iota):
                index = x.mapping.at([inner.get(a, 0) for a in range(x.rank)])
                return element(Iota(IndexMap(shape, index)))
            return element(place(x.x, [kept.index(a) for a in x.spread.source_axes], shape))

        return place(generic(scalar.replace_leaves([value], shrink)[0], shape), kept, self.shape)


def _index(value: int) -> Scalar:
    return scalar.const(value, DType.index)


def _floor_mod(a: Scalar, b: Scalar) -> Scalar:
    return scalar.apply("subi", a, scalar.apply("muli", scalar.apply("floordivsi", a, b), b))


_AFFINE_SCALARS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": lambda a, b: scalar.apply("addi", a, b),
    "Mul": lambda a, b: scalar.apply("muli", a, b),
    "Mod": _floor_mod,
    "FloorDiv": lambda a, b: scalar.apply("floordivsi", a, b),
    "CeilDiv": lambda a, b: scalar.apply("ceildivsi", a, b),
}
