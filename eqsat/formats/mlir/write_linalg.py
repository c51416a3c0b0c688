"""Writes linalg ops, folding movement back into indexing maps and gathers into bodies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from eqsat.formats.mlir import syntax
from eqsat.formats.mlir.block import Block, Value
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Axes, omit, pick
from eqsat.ir.compute import Contract, Generic, Reduce, typed_op
from eqsat.ir.convolutions import find_convolution
from eqsat.ir.index_limits import is_tangled
from eqsat.ir.movement import Broadcast, Gather, Reshape, Slice, Transpose, View, Window
from eqsat.ir.scalar import Body
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Fill, Iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType

_NAMED = {"ac,cb->ab": "matmul", "abd,adc->abc": "batch_matmul", "ab,b->a": "matvec"}


def operands_written_apart(x: Tensor, single_use: Callable[[Tensor], bool]) -> list[Tensor]:
    """The tensors that the linalg op for `x` takes as values."""
    found: list[Tensor] = []
    pending = [(y, x) for y in _inputs(x)]
    if isinstance(x, Gather):
        found.append(x.table)
    seen = set()
    while pending:
        y, user = edge = pending.pop()
        if edge in seen:
            continue
        seen.add(edge)
        if not _absorbed(y, user, single_use):
            found.append(y)
        elif isinstance(y, Gather):
            found.append(y.table)
            pending += [(i, y) for i in y.indices]
        else:
            pending += [(z, y) for z in y.operands]
    return found[::-1] + list(
        x.inits if isinstance(x, Reduce) else [x.init] if isinstance(x, Contract) else []
    )


def _inputs(x: Tensor) -> Sequence[Tensor]:
    match x:
        case Reduce():
            return x.xs
        case Contract():
            return x.lhs, x.rhs
        case Gather():
            return x.indices
    return x.operands


def _factors(x: Contract) -> list[tuple[Tensor, Axes]]:
    """The one with the result's columns is second, or IREE's product takes five times as long."""
    sides = [(x.lhs, x.einsum.lhs), (x.rhs, x.einsum.rhs)]
    is_reversed = x.rank > 1 and x.rank - 1 not in x.einsum.rhs
    return sides[::-1] if is_reversed and not find_convolution(x) else sides


def is_subsample(x: Tensor) -> bool:
    """Whether it takes every few elements. A product reads a copy of it twenty times as fast."""
    if not isinstance(x, Window | Slice):
        return False
    index = x.source_index(sizes.positions(x.shape))
    steps = [[step for atoms, step in sizes.terms(i) if atoms] for i in index]
    return all(len(own) <= 1 for own in steps) and any(own[0] > 1 for own in steps[-1:] if own)


def _absorbed(x: Tensor, user: Tensor, single_use: Callable[[Tensor], bool]) -> bool:
    if x.dtype is DType.index and x.rank and isinstance(x, Generic | View | Iota):
        return True  # IREE cannot pass a tensor of indices from one kernel to another.
    if isinstance(user, Contract) and is_subsample(x):
        return False
    if isinstance(x, Broadcast | Transpose | Window | Iota):
        return not isinstance(user, Window) or isinstance(x, Broadcast | Transpose)
    if isinstance(x, Reshape):
        # Below a broadcast, a map can spell dropped unit dims as constant zeros.
        return isinstance(user, Broadcast) and x.shape == tuple(n for n in x.x.shape if n != 1)
    if isinstance(x, Fill):
        return not isinstance(user, Contract)
    if (x.caption, user.caption) == ("subf", "exp"):
        return single_use(x)  # Apart, they become IREE's own softmax, which -O3 fails to compile.
    is_index = isinstance(x, Generic) and isinstance(user, Gather)
    return (is_index or (isinstance(x, Gather) and isinstance(user, Generic))) and single_use(x)


class LinalgWriter:
    """Writes one op. `values` has every tensor of `operands_written_apart`.

    Those that are in `scalars` are captured by the body, and are no operands.
    """

    def __init__(
        self,
        block: Block,
        values: Callable[[Tensor], Value],
        scalars: Mapping[Tensor, str],
        single_use: Callable[[Tensor], bool],
    ) -> None:
        self.outer, self.values, self.scalars, self.single_use = block, values, scalars, single_use
        self.elements: dict[tuple[Tensor, Shape], str] = {}
        self.body = block.nested()
        self.ins: dict[tuple[Value, Shape], Value] = {}

    def empty(self, of: TensorType) -> Value:
        dynamic = ", ".join(self.outer.size(n) for n in of.shape if not isinstance(n, int))
        text = syntax.tensor_type(of.shape, of.dtype)
        return Value(self.outer.emit(f"tensor.empty({dynamic}) : {text}"), text)

    def write(self, x: Tensor) -> Value:
        shape = x.xs[0].shape if isinstance(x, Reduce) else (*x.shape, *(x.fold_shape or ()))
        # Unit loops keep their variables, since a map must mention each loop.
        loops = tuple(sizes.loop(f"d{k}", n).expr for k, n in enumerate(shape))
        self.body.symbols = {f"d{k}": f"linalg.index {k} : index" for k in range(len(shape))}
        if isinstance(x, Contract):
            reduced, inits, result = x.einsum.summed, [x.init], 0
            args = [self.element(y, pick(loops, labels), x) for y, labels in _factors(x)]
            a, b, total = (scalar.arg(k, x.dtype) for k in range(3))
            product = scalar.apply(typed_op("mul", x.dtype), a, b)
            body = Body((x.dtype,) * 3, (scalar.apply(typed_op("add", x.dtype), total, product),))
        elif isinstance(x, Reduce):
            reduced, inits, result, body = x.axes, list(x.inits), x.result, x.body
            args = [self.element(y, loops, x) for y in x.xs]
        else:
            reduced, inits, result = (), [], 0
            args, body = [self.inlined(x, loops)], Body((x.dtype,), (scalar.arg(0, x.dtype),))
        outs = [self.values(init) for init in inits] or [self.empty(x.type)]
        kept = omit(loops, reduced)
        if isinstance(x, Contract) and (named := self.named_contraction(x, loops, outs[0])):
            return named
        for axis in reduced:
            if not any(loops[axis] in index for _, index in self.ins):
                carrier = self.empty(TensorType((shape[axis],), x.dtype))
                self.ins[carrier, (loops[axis],)] = Value(self.body.fresh(), str(x.dtype))
        accumulators = [Value(self.body.fresh(), str(r.dtype)) for r in body.results]
        yielded = self.call(body, args + [a.name for a in accumulators])
        maps = [index for _, index in self.ins] + [kept] * len(outs)
        kinds = ('"reduction"' if k in reduced else '"parallel"' for k in range(len(loops)))
        name = self.outer.fresh()
        self.outer.lines.append(
            f"{name}:{len(outs)} = linalg.generic {{"
            f"indexing_maps = {syntax.listed(syntax.affine_map(len(loops), m) for m in maps)}, "
            f"iterator_types = {syntax.listed(kinds)}}} "
            f"{self.operands(outs)} {{\n"
            f"^bb0({', '.join(map(str, [*self.ins.values(), *accumulators]))}):\n{self.body}\n"
            f"linalg.yield {', '.join(yielded)} : {', '.join(a.type for a in accumulators)}\n"
            f"}} -> ({', '.join(out.type for out in outs)})"
        )
        return Value(f"{name}#{result}", outs[result].type)

    def named_contraction(self, x: Contract, loops: Shape, out: Value) -> Value | None:
        name = _NAMED.get(repr(x.einsum))
        plain = [pick(loops, x.einsum.lhs), pick(loops, x.einsum.rhs)]
        if x.dtype is DType.index:  # The named ops refuse it.
            return None
        if not name or self.body.lines or [index for _, index in self.ins] != plain:
            return None
        operands = self.operands([out])
        return Value(self.outer.emit(f"linalg.{name} {operands} -> {out.type}"), out.type)

    def operands(self, outs: Sequence[Value]) -> str:
        ins = [value for value, _ in self.ins]
        return f"{syntax.operands('ins', ins)} {syntax.operands('outs', outs)}"

    def call(self, body: Body, args: Sequence[str]) -> list[str]:
        leaves = {scalar.arg(k, t): name for k, (t, name) in enumerate(zip(body.inputs, args))}
        return self.body.scalars(body.results, leaves)

    def element(self, x: Tensor, index: Shape, user: Tensor) -> str:
        if _absorbed(x, user, self.single_use):
            if (x, index) not in self.elements:
                self.elements[x, index] = self.inlined(x, index)
            return self.elements[x, index]
        if x in self.scalars:
            return self.scalars[x]
        if not all(map(syntax.is_map_expression, index)) or not self.verifies(x, index):
            return self.extract(self.values(x), [self.body.size(i) for i in index])
        key = (self.values(x), index)
        return self.ins.setdefault(key, Value(self.body.fresh(), str(x.dtype))).name

    @staticmethod
    def verifies(x: Tensor, index: Shape) -> bool:
        """linalg takes a bare loop to run over the whole axis."""
        atoms = zip(map(sizes.as_atom, index), x.shape)
        return all(atom.extent == n for atom, n in atoms if isinstance(atom, sizes.Symbol))

    def inlined(self, x: Tensor, index: Shape) -> str:
        match x:
            case Fill():
                return self.body.constant(x.value)
            case Iota():
                return self.body.size(x.mapping.at(index)[0])
            case View():
                return self.element(x.x, self.untangled(x.source_index(index), x.x.shape), x)
            case Gather():
                return self.extract(
                    self.values(x.table), [self.element(i, index, x) for i in x.indices]
                )
        assert isinstance(x, Generic)
        return self.call(x.body, [self.element(y, index, x) for y in x.xs])[0]

    def untangled(self, index: Shape, shape: Shape) -> Shape:
        """An index that has grown long, as names for its values."""
        if not is_tangled(index):
            return index
        names = {f"at{len(self.body.symbols) + k}": self.body.size(i) for k, i in enumerate(index)}
        self.body.symbols |= names
        return tuple(sizes.loop(name, n).expr for name, n in zip(names, shape))

    def extract(self, table: Value, index: Sequence[str]) -> str:
        return self.body.emit(f"tensor.extract {table.name}{syntax.listed(index)} : {table.type}")
