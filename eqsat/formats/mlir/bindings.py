"""Small conversions from MLIR's Python bindings: modules, types, attributes and places."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from iree.compiler import ir
from iree.compiler._mlir_libs import _mlir, _mlirDialectsLinalg

from eqsat.formats.mlir import limits, syntax
from eqsat.ir import scalar, sizes
from eqsat.ir.program import STAND_IN, Port
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Size
from eqsat.ir.types import DType, TensorType
from eqsat.support.errors import Error
from eqsat.support.errors import Unsupported as Unsupported
from eqsat.support.lifetime import Lock

DYNAMIC = -(1 << 63)

_ELEMENT = r"(?P<sign>[su](?=i\d))?(?P<dtype>\w+)"
_TYPE = re.compile(rf"(?P<tensor>tensor<(?P<dims>(?:(?:\d+|\?)x)*))?{_ELEMENT}(?(tensor)>)")
_STRUCTURAL = {"sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs"}
_STRUCTURAL |= {"type", "initial_value", "value", "is_mutable", "tied_operands"}
_RENAMED = {
    "func": "func.func",
    "linalg.init_tensor": "tensor.empty",
    "linalg.pad_tensor": "tensor.pad",
    "linalg.tensor_collapse_shape": "tensor.collapse_shape",
    "linalg.tensor_expand_shape": "tensor.expand_shape",
    "linalg.indexed_generic": "linalg.generic with linalg.index",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "tensor.pack": "linalg.pack",
    "tensor.unpack": "linalg.unpack",
    "dim": "tensor.dim",
    "subtensor": "tensor.extract_slice",
}
_searching = Lock()


@contextmanager
def without_op_classes() -> Iterator[None]:
    """The bindings would import a class for each op, which takes longer than reading a model."""
    with _searching:
        packages, _mlir.globals.dialect_search_modules = _mlir.globals.dialect_search_modules, []
        try:
            yield
        finally:
            _mlir.globals.dialect_search_modules = packages


def new_context() -> Any:
    context = ir.Context(load_on_create_dialects=[])  # The parser loads those that it meets.
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    return context


def parse_module(text: str | bytes, source: str) -> Any:
    try:
        return ir.Module.parse(text, new_context())
    except ir.MLIRError as error:
        raise Error(describe(error, source)) from None
    except RuntimeError:  # The bindings could not decode the parser's message.
        raise Error(f"{source}: it is not valid MLIR, and has bytes that are not UTF-8") from None


def describe(error: Any, source: str) -> str:
    """An `MLIRError` in the terms of the user's file."""
    found = error.error_diagnostics[:5]
    problems = [f"{place(d.location, source)}: {d.message[:2000]}{_hint(d.message)}" for d in found]
    return "\n".join(problems) or f"{source}: {error}"


def _hint(message: str) -> str:
    if "output_shape" in message and "expected" in message:
        return ". MLIR from before 2024 has no `output_shape [...]` after the axis groups: add it"
    unknown = re.search(r"custom op '(?:std\.)?([\w.]+)' is unknown", message)
    if not unknown:
        return ""
    with ir.Context() as context:
        moved = (f"{dialect}.{unknown[1]}" for dialect in ("arith", "math", "cf"))
        name = _RENAMED.get(unknown[1]) or next(filter(context.is_registered_operation, moved), "")
    return name and f". This looks like older MLIR, as from before 2022: the op is now {name}"


def descendants(root: Any) -> Iterator[Any]:
    """Every op inside `root`, in no fixed order."""
    pending = [root]
    while pending:
        for block in (block for region in pending.pop().regions for block in region.blocks):
            for view in block.operations:
                yield (op := view.operation)
                if len(op.regions):
                    pending.append(op)


def position(location: Any) -> tuple[int, int] | None:
    """The line and column in the text that was parsed."""
    found = re.search(r'"-":(\d+):(\d+)', str(location))
    return (int(found[1]), int(found[2])) if found and found[1] != "0" else None


def place(location: Any, source: str) -> str:
    return ":".join(map(str, [source, *(position(location) or ())]))


def is_used(value: Any) -> bool:
    return any(True for _ in value.uses)


def text_of(op: Any) -> str:
    """An op that uses no outside value, as text that stands alone."""
    return str(op.get_asm(use_local_scope=True, assume_verified=True))


def symbol_name(op: Any) -> str:
    return str(op.attributes["sym_name"].value) if "sym_name" in op.attributes else ""


def visibility(op: Any) -> str:
    stated = "sym_visibility" in op.attributes
    return str(op.attributes["sym_visibility"].value) if stated else "public"


def attributes(op: Any) -> list[Any]:
    return [op.attributes[k] for k in range(len(op.attributes))]


def spell(named_attributes: Iterable[Any]) -> str:
    return ", ".join(f"{syntax.quoted(a.name)} = {a.attr}" for a in named_attributes)


def other_attributes(op: Any) -> str:
    """The attributes of a function or global that mean nothing to us, as text to write back."""
    return spell(a for a in attributes(op) if a.name not in _STRUCTURAL)


def any_port(mlir_type: Any, name: str = "?") -> Port:
    """A declared type. Its dynamic dims become symbols that are named after `name`."""
    return _port(str(mlir_type), name)


@lru_cache(4096)
def _port(text: str, name: str) -> Port:
    found = _TYPE.fullmatch(text)
    dims = (found["dims"] or "").split("x")[:-1] if found else []
    if not found or found["dtype"] not in DType.__members__ or len(dims) > limits.RANK:
        return Port(STAND_IN, foreign=text)
    if found["sign"] and found["dtype"] == "i1":
        return Port(STAND_IN, foreign=text)
    shape = tuple(
        sizes.symbol(f"{name}.shape[{axis}]").expr if n == "?" else int(n)
        for axis, n in enumerate(dims)
    )
    of = TensorType(shape, DType[found["dtype"]])
    return Port(of, not found["tensor"], found["sign"] == "u", signed=found["sign"] == "s")


def port(mlir_type: Any) -> Port:
    """A declared type that the IR has."""
    found = any_port(mlir_type)
    if found.foreign:
        raise Unsupported(f"the type {found.foreign} is not supported")
    return found


def require_known_types(op: Any) -> None:
    for value in (*op.operands, *op.results):
        port(value.type)


def literal(attribute: Any, dtype: DType) -> Scalar:
    text = str(attribute)
    if dtype.is_float and text.startswith("0x"):  # NaN and infinity, with their exact bits
        return scalar.node("const", (), dtype, int(text.split()[0], 16))
    return scalar.const(attribute.value, dtype)


def affine(expression: Any, dims: Sequence[Size], symbols: Sequence[Size] = ()) -> Size:
    return fold_affine(expression, dims, symbols, int, _AFFINE_SIZES)  # type: ignore[no-any-return]


def fold_affine(
    expression: Any,
    dims: Sequence[Any],
    symbols: Sequence[Any],
    number: Callable[[int], Any],
    ops: dict[str, Callable[[Any, Any], Any]],
) -> Any:
    """Evaluate an affine expression with `ops`, keyed by Add, Mul, Mod, FloorDiv and CeilDiv."""
    kind = type(expression).__name__.removeprefix("Affine").removesuffix("Expr")
    if kind in ("Dim", "Symbol"):
        return (dims if kind == "Dim" else symbols)[expression.position]
    if kind == "Constant":
        return number(expression.value)
    sides = (expression.lhs, expression.rhs)
    return ops[kind](*(fold_affine(side, dims, symbols, number, ops) for side in sides))


_AFFINE_SIZES: dict[str, Callable[[Any, Any], Any]] = {
    "Add": lambda a, b: a + b,
    "Mul": lambda a, b: a * b,
    "Mod": lambda a, b: a % b if b != 0 else 0,
    "FloorDiv": lambda a, b: a // b if b != 0 else 0,
    "CeilDiv": lambda a, b: sizes.ceildiv(a, b) if b != 0 else 0,
}


def indexing_maps(op: Any) -> Any:
    """`dialects.linalg` exports the same function, and takes a tenth of a second to import."""
    return _mlirDialectsLinalg.get_indexing_maps(op)
