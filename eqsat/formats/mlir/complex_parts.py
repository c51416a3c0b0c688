"""Rewrites lowered MLIR so that each complex value is two real ones.

An op that only moves elements is done twice. One that passes values on, such as a loop, a call or a
linalg op, passes both parts. Only a function's signature keeps them together, along a last axis.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bindings import DYNAMIC, Unsupported

COMPLEX = re.compile(r"complex<(f32|f64)>")
_PASSING = (
    "scf.for",
    "scf.if",
    "scf.index_switch",
    "scf.while",
    "scf.condition",
    "scf.yield",
    "linalg.yield",
)
_MOVING = ("arith.select", "util.optimization_barrier")


def split(module: Any, own_callees: Container[str]) -> None:
    """Raises `Unsupported` for any other op on complex numbers, or call of another function."""
    for function in module.regions[0].blocks[0].operations:
        if function.operation.name == "func.func" and len(function.regions[0].blocks):
            with function.location:
                _Splitter(own_callees).function(function.operation)


def is_complex(of: Any) -> bool:
    return COMPLEX.search(str(of)) is not None


def part_type(of: Any) -> Any:
    return ir.Type.parse(COMPLEX.sub(r"\1", str(of)), of.context)


def part_types(types: Iterable[Any]) -> list[Any]:
    return [part for of in types for part in ([part_type(of)] * 2 if is_complex(of) else [of])]


def _joined_type(of: Any) -> Any:
    if not isinstance(of, ir.RankedTensorType):
        raise Unsupported("a complex argument or result must be a tensor")
    return ir.RankedTensorType.get([*of.shape, 2], part_type(of.element_type))


class _Splitter:
    def __init__(self, own_callees: Container[str]) -> None:
        self.own = own_callees
        self.parts: dict[Any, list[Any]] = {}
        self.spent: list[Any] = []

    def function(self, op: Any) -> None:
        if len(op.regions[0].blocks) > 1:
            raise Unsupported("it has branches")
        block = op.regions[0].blocks[0]
        *ops, ending = (view.operation for view in block.operations)
        with ir.InsertionPoint.at_block_begin(block):
            for argument in block.arguments:
                if is_complex(argument.type):
                    argument.set_type(_joined_type(argument.type))
                    self.parts[argument] = _taken_apart(argument)
        declared = op.attributes["function_type"].value.results
        for inner in ops:
            self.op(inner)
        with ir.InsertionPoint(ending):
            for k, (value, of) in enumerate(zip(ending.operands, declared)):
                if is_complex(of):
                    ending.operands[k] = _put_together(self.parts[value], _joined_type(of))
        types = ([x.type for x in xs] for xs in (block.arguments, ending.operands))
        op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
        for old in reversed(self.spent):
            old.erase()

    def flat(self, values: Iterable[Any]) -> list[Any]:
        return [part for value in values for part in self.parts.get(value, [value])]

    def take(self, old: Iterable[Any], new: Iterable[Any]) -> None:
        made = iter(new)
        for value in old:
            if is_complex(value.type):
                self.parts[value] = [next(made), next(made)]
            else:
                value.replace_all_uses_with(next(made))

    def op(self, op: Any) -> None:
        gives = any(is_complex(x.type) for x in op.results)
        if not gives and not any(x in self.parts for x in op.operands):
            for block in (block for region in op.regions for block in region.blocks):
                for view in list(block.operations):
                    self.op(view.operation)
            return
        self.spent.append(op)  # Before the ops in it, which may use its arguments.
        with op.location, ir.InsertionPoint(op):
            self.take(op.results, self.results(op, gives))

    def results(self, op: Any, gives: bool) -> Sequence[Any]:
        name = op.name
        if name in ("complex.create", "complex.re", "complex.im"):
            parts = self.flat(op.operands)
            return parts if gives else [parts[name == "complex.im"]]
        if name in ("complex.constant", "arith.constant"):
            return _constants(op)
        if name in _PASSING or (name == "func.call" and op.attributes["callee"].value in self.own):
            return self.passing(op, name, {a.name: a.attr for a in bindings.attributes(op)})
        if name.startswith("linalg.") and (maps := bindings.indexing_maps(op)) is not None:
            return self.passing(op, "linalg.generic", self.generic_attributes(op, list(maps)))
        if name in _MOVING or (name.startswith("tensor.") and len(op.results) == 1):
            return [self.one_part(op, k) for k in range(1 + gives)]
        raise Unsupported(f"{name} on complex numbers")

    def one_part(self, op: Any, k: int) -> Any:
        copy = op.clone().operation
        for inner in (copy, *bindings.descendants(copy)):
            if inner is not copy and any(is_complex(x.type) for x in inner.results):
                raise Unsupported(f"{op.name} that computes complex numbers")
            for position, value in enumerate(inner.operands):
                inner.operands[position] = self.parts.get(value, [value] * 2)[k]
        copy.result.set_type(part_type(copy.result.type))
        return copy.result

    def passing(self, op: Any, name: str, attributes: dict[str, Any]) -> Sequence[Any]:
        types = part_types(x.type for x in op.results)
        new = ir.Operation.create(
            name, types, self.flat(op.operands), attributes, regions=len(op.regions)
        )
        for before, after in zip(op.regions, new.regions):
            for old in before.blocks:
                block = ir.Block.create_at_start(after, part_types(x.type for x in old.arguments))
                self.take(old.arguments, block.arguments)
                ops = [view.operation for view in old.operations]
                for inner in ops:
                    block.append(inner)
                for inner in ops:
                    self.op(inner)
        return list(new.results)

    def generic_attributes(self, op: Any, maps: list[Any]) -> dict[str, Any]:
        counts = [len(self.flat([x])) for x in op.operands]
        outs = sum(counts[len(counts) - len(op.results) :])
        kept = {str(e) for e in maps[-1].value.results}
        kinds = (
            "parallel" if f"d{k}" in kept else "reduction" for k in range(maps[0].value.n_dims)
        )
        listed = ", ".join(f"#linalg.iterator_type<{kind}>" for kind in kinds)
        return {
            "indexing_maps": ir.ArrayAttr.get([m for m, n in zip(maps, counts) for _ in range(n)]),
            "iterator_types": ir.Attribute.parse(f"[{listed}]"),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([sum(counts) - outs, outs]),
        }


def _constants(op: Any) -> list[Any]:
    """The bindings cannot hold a complex tensor's attribute, so this reads its text."""
    of, text = part_type(op.result.type), bindings.text_of(op)
    if op.name == "complex.constant":
        values = list(op.attributes["value"])
    elif "dense<" not in text:
        raise Unsupported("a complex constant that is not spelled out")
    elif (inner := text.partition("dense<")[2].partition(">")[0]).startswith('"'):
        pairs = np.frombuffer(bytes.fromhex(inner[3:-1]), f"f{of.element_type.width // 8}")
        spelled = (f'"0x{pairs[k::2].tobytes().hex()}"' for k in (0, 1))
        values = [ir.Attribute.parse(f"dense<{part}> : {of}") for part in spelled]
    else:
        spelled = (re.sub(r"\(([^,]+),([^)]+)\)", rf"\{k}", inner) for k in (1, 2))
        values = [ir.Attribute.parse(f"dense<{part}> : {of}") for part in spelled]
    return [ir.Operation.create("arith.constant", [of], [], {"value": x}).result for x in values]


def _slicing(name: str, result: Any, operands: list[Any], like: Any, k: int) -> Any:
    """A slice op on part `k` of pairs, whose other sizes are those of `like`."""
    rank = result.rank - (name == "tensor.insert_slice")
    shape, dims = like.type.shape[:rank], _dynamic_sizes(like)
    lists = {"offsets": [0] * rank + [k], "sizes": [*shape, 1], "strides": [1] * (rank + 1)}
    attributes = {f"static_{key}": ir.DenseI64ArrayAttr.get(ns) for key, ns in lists.items()}
    segments = [*[1] * len(operands), 0, len(dims), 0]
    attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(segments)
    return ir.Operation.create(name, [result], [*operands, *dims], attributes).result


def _dynamic_sizes(x: Any) -> list[Any]:
    index, found = ir.IndexType.get(), []
    for axis in (axis for axis, n in enumerate(x.type.shape) if n == DYNAMIC):
        value = {"value": ir.IntegerAttr.get(index, axis)}
        at = ir.Operation.create("arith.constant", [index], [], value).result
        found.append(ir.Operation.create("tensor.dim", [index], [x, at]).result)
    return found


def _taken_apart(pairs: Any) -> list[Any]:
    of = ir.RankedTensorType.get(pairs.type.shape[:-1], pairs.type.element_type)
    return [_slicing("tensor.extract_slice", of, [pairs], pairs, k) for k in (0, 1)]


def _put_together(parts: list[Any], of: Any) -> Any:
    pairs = ir.Operation.create("tensor.empty", [of], _dynamic_sizes(parts[0])).result
    for k, part in enumerate(parts):
        pairs = _slicing("tensor.insert_slice", of, [part, pairs], part, k)
    return pairs
