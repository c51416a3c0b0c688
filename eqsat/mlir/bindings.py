"""Small conversions from MLIR's Python bindings: modules, types, attributes and places."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from iree.compiler import ir

from eqsat.errors import Error
from eqsat.ir import scalar, sizes
from eqsat.ir.program import Port
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Fill, Unavailable, constant
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType

DYNAMIC = -(1 << 63)


class Unsupported(Error):
    """Valid MLIR that has no meaning in the IR."""


def new_context() -> Any:
    context = ir.Context()
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    return context


def parse_module(text: str | bytes, source: str) -> Any:
    try:
        return ir.Module.parse(text, new_context())
    except ir.MLIRError as error:
        raise Error(describe(error, source)) from None


def describe(error: Any, source: str) -> str:
    problems = [f"{place(d.location, source)}: {d.message}" for d in error.error_diagnostics]
    return "\n".join(problems) or f"{source}: {error}"


def op_names(root: Any) -> list[str]:
    names: list[str] = []

    def note(op: Any) -> Any:
        names.append(op.name)
        return ir.WalkResult.ADVANCE

    root.walk(note)
    return names


def position(location: Any) -> tuple[int, int] | None:
    found = re.search(r'":(\d+):(\d+)', str(location))
    return (int(found[1]), int(found[2])) if found else None


def place(location: Any, source: str) -> str:
    return ":".join(map(str, [source, *(position(location) or ())]))


def element_type(mlir_type: Any) -> DType:
    name = str(mlir_type).removeprefix("u").removeprefix("s")
    if name not in DType.__members__:
        raise Unsupported(f"the type {mlir_type} is not supported")
    return DType[name]


def port(mlir_type: Any, name: str = "?") -> Port:
    """A declared type. Its dynamic dims become symbols that are named after `name`."""
    if not isinstance(mlir_type, ir.RankedTensorType):
        return Port(TensorType((), element_type(mlir_type)), True, str(mlir_type)[0] == "u")
    if mlir_type.encoding is not None:
        raise Unsupported(f"the encoding of {mlir_type} is not supported")
    shape = tuple(
        sizes.symbol(f"{name}.shape[{axis}]").expr if n == DYNAMIC else n
        for axis, n in enumerate(mlir_type.shape)
    )
    element = mlir_type.element_type
    return Port(TensorType(shape, element_type(element)), False, str(element)[0] == "u")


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


class Constants:
    """Reads a module's tensor constants, `dense_resource` blobs included."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._read: dict[Any, Tensor] = {}

    @cached_property
    def _blobs(self) -> dict[str, str]:
        # The bindings give no access to a blob's bytes, so take them from the printed module.
        text = self._module.operation.get_asm(assume_verified=True)
        return dict(re.findall(r'^ +(.+?): "0x(\w*)"', text[text.rfind("{-#") :], re.MULTILINE))

    def read(self, attribute: Any, declared: TensorType, where: str) -> Tensor:
        if attribute not in self._read:
            self._read[attribute] = self._decode(attribute, declared, where)
        return self._read[attribute]

    def _decode(self, attribute: Any, declared: TensorType, where: str) -> Tensor:
        dtype, name = declared.dtype, f"constant{len(self._read)}"
        if isinstance(attribute, ir.FloatAttr | ir.IntegerAttr | ir.BoolAttr):
            return Fill(literal(attribute, dtype), ())
        if isinstance(attribute, ir.DenseElementsAttr):
            if attribute.is_splat:
                return Fill(literal(attribute.get_splat_value(), dtype), declared.shape)
            if dtype is not DType.bf16:
                return constant(np.array(attribute).view(dtype.numpy), dtype, name)
            flat = self._bf16_elements(str(attribute))
        else:
            text = str(attribute).rpartition(" : ")[0]
            blob = text.startswith("dense_resource<") and self._blobs.get(text[15:-1])
            if not blob:
                return Unavailable(text, declared, where)
            flat = np.frombuffer(bytes.fromhex(blob[8:]), np.uint8)  # after the 4-byte alignment
        if flat.nbytes != declared.estimated_bytes * (declared.size != 0):
            raise Error(f"{where}: the blob has {flat.nbytes} bytes, which is no {declared}")
        return constant(flat.view(dtype.numpy).reshape(declared.shape), dtype, name)

    @staticmethod
    def _bf16_elements(text: str) -> Any:
        """The bindings have no buffer format for bf16."""
        inner = text[len("dense<") : text.index(">")]
        if inner.startswith('"'):
            return np.frombuffer(bytes.fromhex(inner[3:-1]), np.uint16)
        words = re.findall(r"[^\[\], ]+", inner)
        bits = [
            int(w, 16) if "x" in w else scalar.const(float(w), DType.bf16).detail for w in words
        ]
        return np.array(bits, np.uint16)
