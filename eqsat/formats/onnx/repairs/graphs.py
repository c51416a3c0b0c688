"""Reads the nodes of an ONNX graph, and builds the nodes that replace one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import combinations, count
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from eqsat.ir.types import Array
from eqsat.support.errors import Error

Value = str | Array
"""An operand: a name in the graph, or a constant."""


class Values:
    """What is known of the values in a model, those of its subgraphs included."""

    def __init__(self, model: Any) -> None:
        self.opset = next((o.version for o in model.opset_import if o.domain in DOMAINS), 0)
        self.types: dict[str, Any] = {}
        self._initializers: dict[str, Any] = {}
        self.producers: dict[str, Any] = {}
        for graph in graphs(model.graph):
            for info in (*graph.input, *graph.value_info, *graph.output):
                self.types[info.name] = info.type
            for x in graph.initializer:
                self.types[x.name] = helper.make_tensor_type_proto(x.data_type, x.dims)
                self._initializers[x.name] = x
            self.producers |= {name: node for node in graph.node for name in node.output if name}
        self._known: dict[str, Array | None] = {}
        self._numbers = count()

    def new_name(self) -> str:
        names = (f"eqsat.{k}" for k in self._numbers)
        return next(n for n in names if n not in self.types and n not in self.producers)

    def constant(self, name: str) -> Array | None:
        """The value, where it depends on no input. Exporters compute even a Pad's widths."""
        if name not in self._known:
            self._known[name] = self._evaluate(name)
        return self._known[name]

    def _evaluate(self, name: str) -> Array | None:
        if name in self._initializers:
            return np.asarray(numpy_helper.to_array(self._initializers[name]))
        node = self.producers.get(name)
        if node is not None and node.op_type == "Shape":
            return _fixed_sizes(Node(node, self))
        if node is None or node.op_type not in _FOLDED:
            return None
        feed = {x: self.constant(x) for x in node.input if x}
        if any(x is None for x in feed.values()):
            return None
        from onnx.reference import ReferenceEvaluator

        evaluator = ReferenceEvaluator(node, opsets={node.domain: self.opset})
        return np.asarray(evaluator.run([name], feed)[0])


DOMAINS = ("", "ai.onnx")
_FOLDED = {"Add", "Cast", "Concat", "Constant", "ConstantOfShape", "Gather", "Identity", "Mul"}
_FOLDED |= {"Div", "Reshape", "Slice", "Squeeze", "Sub", "Transpose", "Unsqueeze"}


def _fixed_sizes(shape: Node) -> Array | None:
    if not shape.has_rank(shape.inputs[0]):
        return None
    sizes = shape.shape(shape.inputs[0])[shape.attribute("start") : shape.attribute("end")]
    return None if None in sizes else np.array(sizes, np.int64)


def graphs(graph: Any) -> Iterator[Any]:
    """The subgraphs, innermost first, and then `graph`."""
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from graphs(attribute.g)
    yield graph


class Node:
    """One node. `node.Add(x, y)` and the like build its replacement, and name the result."""

    def __init__(self, proto: Any, values: Values) -> None:
        self.proto, self.values = proto, values
        self.op: str = proto.op_type
        self.inputs: list[str] = list(proto.input)
        self.outputs: list[str] = list(proto.output)
        self.built: list[Any] = []

    def __getattr__(self, op: str) -> Callable[..., str]:
        return partial(self.build, op)

    def build(self, op: str, *inputs: Value, **attributes: Any) -> str:
        result = self.values.new_name()
        self.emit(op, inputs, [result], **attributes)
        return result

    def emit(self, op: str, inputs: Sequence[Value], outputs: Sequence[str], **named: Any) -> None:
        names = [
            x if isinstance(x, str) else self.Constant(value=numpy_helper.from_array(np.asarray(x)))
            for x in inputs
        ]
        self.built.append(helper.make_node(op, names, outputs, self.proto.name, **named))

    def again(self, *inputs: Value, **attributes: Any) -> list[str]:
        """The same op on other operands."""
        results = [name and self.values.new_name() for name in self.outputs]
        self.emit(self.op, inputs, results)
        kept = (a for a in self.proto.attribute if a.name not in attributes)
        self.built[-1].attribute.extend(kept)
        changed = (helper.make_attribute(k, v) for k, v in attributes.items() if v is not None)
        self.built[-1].attribute.extend(changed)
        return results

    def input(self, position: int) -> str:
        """Its name, which is empty for one that is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def producer(self, name: str) -> Node | None:
        found = self.values.producers.get(name)
        return None if found is None else Node(found, self.values)

    def attribute(self, name: str, default: Any = None) -> Any:
        found = (helper.get_attribute_value(a) for a in self.proto.attribute if a.name == name)
        value = next(found, default)
        return value.decode() if isinstance(value, bytes) else value

    def dtype(self, name: str) -> np.dtype[Any]:
        """It is `object` for a value that is no tensor, or whose type is unknown."""
        code = name in self.values.types and self.values.types[name].tensor_type.elem_type
        return np.dtype(helper.tensor_dtype_to_np_dtype(code) if code else object)

    def is_float(self, name: str) -> bool:
        return "float" in self.dtype(name).name

    def shape(self, name: str) -> list[int | None]:
        if not self.has_rank(name):
            raise self.refusal(f"the rank of {name!r} is unknown")
        dims = self.values.types[name].tensor_type.shape.dim
        return [n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else None for n in dims]

    def has_rank(self, name: str) -> bool:
        return name in self.values.types and self.values.types[name].tensor_type.HasField("shape")

    def constant(self, position: int, what: str) -> Array:
        value = self.values.constant(self.inputs[position])
        if value is None:
            raise self.refusal(f"its {what} must be constant")
        return value

    def cast(self, x: Value, dtype: Any) -> str:
        dtype = np.dtype(dtype)
        if dtype.name in ("int16", "uint16", "uint32", "uint64"):
            # IREE has no cast to these types, but a sum takes the type of its first term.
            result = self.build("Add", np.zeros((), dtype), self.cast(x, np.int64))
        else:
            result = self.build("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))
        return self.declare(result, x, dtype) if isinstance(x, str) else result

    def declare(self, name: str, like: str, dtype: Any = None) -> str:
        """Give a new value the type of another, or its shape and this dtype."""
        if like in self.values.types:
            self.values.types[name] = declared = deepcopy(self.values.types[like])
            if dtype is not None:
                declared.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return name

    def number(self, value: float, like: str) -> Array:
        return np.array(value, self.dtype(like))

    def length(self, x: str, axis: int) -> str:
        return self.build("Gather", self.build("Shape", x), np.array(axis, np.int64))

    def reduced_axes(self) -> list[int]:
        """Those of a reduction. Where they are an input, its shapes may leave only one choice."""
        if not self.input(1) or self.shape(self.inputs[1]) == [0]:
            return list(self.attribute("axes", []))
        if self.values.constant(self.inputs[1]) is None:
            before, after = self.shape(self.inputs[0]), self.shape(self.outputs[0])
            kept = [1] * self.attribute("keepdims", 1)
            choices = [
                list(axes)
                for axes in combinations(range(len(before)), self.shape(self.inputs[1])[0] or 0)
                if after == [m for k, n in enumerate(before) for m in (kept if k in axes else [n])]
            ]
            if len(choices) == 1 and None not in before:
                return choices[0]
        return list(map(int, self.constant(1, "axes")))

    def reduce(self, op: str, x: Value, axes: Sequence[int] = (), keepdims: int = 0) -> str:
        if not axes:
            return self.build(op, x, keepdims=keepdims)
        if self.values.opset < 18 and op != "ReduceSum":
            return self.build(op, x, axes=axes, keepdims=keepdims)
        return self.build(op, x, integers(*axes), keepdims=keepdims)

    def refusal(self, cause: str) -> Error:
        return Error(f"{self.proto.name}: {cause}")


Repair = Callable[[Node], Sequence[str] | None]
"""It gives a value for each output, or None where the node is right as it is."""


def integers(*values: int) -> Array:
    return np.array(values, np.int64)
