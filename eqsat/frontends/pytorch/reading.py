"""Reads the nodes of an ATen graph as traced arrays, and makes a program of them."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import torch
from torch.fx import Node
from torch.utils._python_dispatch import _disable_current_modes

from eqsat.arrays.attempts import active_trace
from eqsat.arrays.numbers import Real, number
from eqsat.arrays.operands import lift
from eqsat.arrays.reading import Reading
from eqsat.arrays.refusals import Refused
from eqsat.arrays.shapes import respelled
from eqsat.arrays.traced import Traced
from eqsat.frontends.pytorch.decompositions import decomposed
from eqsat.frontends.pytorch.layouts import memory_order
from eqsat.frontends.pytorch.ops import Like, reader_of
from eqsat.frontends.pytorch.symbols import Sizes, Sources
from eqsat.frontends.pytorch.tensors import NUMPY_TYPES, foreign, to_numpy
from eqsat.ir import sizes
from eqsat.ir.attributes import inverse, pick
from eqsat.ir.function import Check
from eqsat.ir.movement import Reshape, Transpose
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import DType, TensorType

_DEEPEST = 8
"""Of decompositions within decompositions. Some of PyTorch's lead back to their own op."""
_ON_FLOATS: dict[Any, Any] = {torch.sym_float: lambda n: n * 1.0}
_ON_FLOATS |= {op: op for op in (operator.add, operator.sub, operator.mul, operator.truediv)}


class _Reading(Reading):
    def need(self, causes: Iterable[Hashable], otherwise: Refused) -> NoReturn:
        """The array builder's own advice is for users of `jit`."""
        raise Refused("it depends on the value of a symbolic size")


class Input(NamedTuple):
    source: Any
    """A node, or an expression in PyTorch's symbols."""
    order: tuple[int, ...] | None
    """The order in which a tensor's axes are passed. None for a number."""


class Reader:
    """Whatever it is asked for and has not read becomes an input of the program."""

    def __init__(self, sources: Sources) -> None:
        self._sizes = Sizes(torch._guards.TracingContext.get().fake_mode.shape_env, sources)
        self._attempt = _Reading()
        self._values: dict[Node, Any] = {}
        self._parameters: dict[Input, Tensor] = {}
        self._effects: list[Tensor] = []
        with self._tracing():
            self._attempt.guards += list(self._sizes.facts())

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        token = active_trace.set(self._attempt)
        try:
            yield
        finally:
            active_trace.reset(token)

    def read(self, node: Node) -> None:
        with self._tracing():
            self._read(node, 0)

    def _read(self, node: Node, depth: int) -> None:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._value)
        if node.target is operator.getitem:
            self._values[node] = args[0][args[1]]
            return
        like = self._like(node.meta.get("val"))
        if isinstance(like, Like) and 0 in like.dims:
            self._values[node] = like.filled(0)
            return
        if isinstance(like, list):
            used = {item.args[1] for item in node.users if item.users}
            like = [x and x._replace(is_used=k in used) for k, x in enumerate(like)]
        reader = reader_of(node.target)
        result = reader(like, *args, **kwargs) if reader else NotImplemented
        if result is NotImplemented:
            result = self._inlined(node, depth + 1)
        if like is None and result is not None:
            self._effects.append(result.tensor)
        self._values[node] = _fitted(result, like)

    def _inlined(self, node: Node, depth: int) -> Any:
        if depth > _DEEPEST or (graph := decomposed(node)) is None:
            raise Refused(f"it needs {node.target}" if depth > 1 else "")
        for inner, outer in zip(graph.find_nodes(op="placeholder"), node.all_input_nodes):
            self._values[inner] = self._value(outer)
        for inner in graph.nodes:
            if inner.op == "call_function" and not is_number(inner):
                self._read(inner, depth)
        return torch.fx.node.map_arg(graph.output_node().args[0], self._value)

    def _like(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._like(item) for item in value]
        if value is None:
            return None
        if problem := foreign(value) if torch.is_tensor(value) else "it gives no tensor":
            raise Refused(problem)
        return Like(self._sizes.shape(value.shape), NUMPY_TYPES[value.dtype])

    def _value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._given(node)
        return self._values[node]

    def _given(self, node: Node) -> Any:
        if node.op == "get_attr":
            held = operator.attrgetter(node.target)(node.graph.owning_module)
            self._like(held)
            with _disable_current_modes():
                return lift(to_numpy(held))
        value = node.meta["val"]
        if isinstance(value, torch.SymInt):
            return number(self._sizes.size(value))
        if isinstance(value, int | float):
            return value
        if (
            isinstance(value, torch.SymFloat)
            and node.target in _ON_FLOATS
            and "is_inner" in node.meta
        ):
            return _ON_FLOATS[node.target](*torch.fx.node.map_arg(node.args, self._value))
        name = f"main/arg{len(self._parameters)}"
        if isinstance(value, torch.SymFloat) and "is_inner" not in node.meta:
            real = Parameter(name, TensorType((), DType.f64))
            self._parameters[Input(node, None)] = real
            return Real(real, ())
        like, order = self._like(value), memory_order(value)
        x = Parameter(name, TensorType(pick(like.dims, order), DType.of(like.dtype)))
        self._parameters[Input(node, order)] = x
        return Traced(Transpose(x, inverse(order)), like.dtype)

    def program(
        self, results: Sequence[tuple[Node, tuple[int, ...]]], homes: Sequence[Node]
    ) -> tuple[Program, list[Input]]:
        """It gives each node's value with its axes in the given order. It takes `homes` anyway."""
        with self._tracing():
            for node in homes:
                self._value(node)
            values = [self._value(node).transpose(order) for node, order in results]
            roots = tuple(x.tensor for x in values)
        checks = tuple(x for x in self._attempt.scope.events if isinstance(x, Check))
        given = list(self._parameters.values())
        used = {s for x in walk([*roots, *self._effects, *given]) for s in x.symbols}
        used |= {s for check in checks for s in sizes.symbols(check.condition)}
        inputs, ports = list(self._parameters), []
        for k, ((node, order), x) in enumerate(self._parameters.items()):
            declared = list(x.shape)
            for axis, n in enumerate(x.shape):
                if (atom := sizes.as_atom(n)) in used:
                    used.remove(atom)
                elif not isinstance(n, int):
                    declared[axis] = sizes.symbol(f"main/arg{k}.{axis}").expr
            unsigned = order is not None and self._values[node].dtype.kind == "u"
            ports.append(Port(TensorType(tuple(declared), x.dtype), unsigned=unsigned))
        for theirs, symbol in self._sizes.symbols.items():
            if symbol in used:  # It is the length of no axis.
                inputs.append(Input(theirs, None))
                given.append(Parameter(symbol.name, TensorType((), DType.index)))
                ports.append(Port(given[-1].type, scalar=True))
        outputs = tuple(Port(x.type, unsigned=y.dtype.kind == "u") for x, y in zip(roots, values))
        effects = tuple(self._effects)
        main = Function("main", tuple(ports), outputs, tuple(given), roots, checks, effects)
        return Program((main,), source="<torch.compile>"), inputs


def is_number(node: Node) -> bool:
    numbers = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
    return isinstance(node.meta.get("val"), numbers)


def _fitted(x: Any, like: Any) -> Any:
    """A result with the dtype, the unit axes and the spelling of sizes that PyTorch gives it."""
    if like is None or x is None:
        return None
    if not isinstance(like, Like):
        return [_fitted(*pair) for pair in zip(x, like, strict=True)]
    if 0 in like.dims:
        return like.filled(0)
    x = lift(x)
    tensor = (x if x.dtype == like.dtype else x.astype(like.dtype)).tensor
    if tensor.shape != like.dims:
        ours, theirs = (tuple(n for n in dims if n != 1) for dims in (tensor.shape, like.dims))
        problem = f"its shape {like.dims} was read as {tensor.shape}"
        if len(ours) != len(theirs):
            raise Refused(problem)
        tensor = Reshape(respelled(Reshape(tensor, ours), theirs, problem), like.dims)
    return Traced(tensor, like.dtype)
