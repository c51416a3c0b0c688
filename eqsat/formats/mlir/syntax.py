"""How MLIR spells types, literals, strings and affine maps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from eqsat.ir import sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Call, Shape, Size, Symbol
from eqsat.ir.sources import Constant, Empty, Fill, Unavailable
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

BUFFER_VIEW = "!hal.buffer_view"
UNINITIALIZED = "#util.uninitialized"


def tensor_type(shape: Shape, dtype: object) -> str:
    return f"tensor<{''.join(f'{n}x' if isinstance(n, int) else '?x' for n in shape)}{dtype}>"


def listed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def typed(values: Sequence[tuple[str, str]]) -> str:
    """Names, and then their types."""
    return " : ".join(", ".join(column) for column in zip(*values))


def operands(keyword: str, values: Sequence[tuple[str, str]]) -> str:
    return f"{keyword}({typed(values)})" if values else ""


def quoted(text: str) -> str:
    safe = (
        chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:02X}" for b in text.encode()
    )
    return f'"{"".join(safe)}"'


def literal(value: Scalar, *, unsigned: bool = False) -> str:
    if value.dtype is DType.i1:
        return "true" if value.detail else "false"
    if value.dtype.is_float:
        return f"0x{value.detail:0{value.dtype.bits // 4}X}"
    return str(value.detail if unsigned else value.value)


def elements(x: Tensor, *, unsigned: bool = False) -> str:
    """The attribute that holds a constant's elements, without its type."""
    if isinstance(x, Fill):
        return f"dense<{literal(x.value, unsigned=unsigned)}>"
    if isinstance(x, Empty):
        return "dense<>" if x.type.size == 0 else UNINITIALIZED
    if isinstance(x, Unavailable):
        return x.attribute
    assert isinstance(x, Constant)
    if x.dtype is DType.i1:
        return f"dense<{str(x.array.tolist()).lower()}>"
    return f'dense<"0x{x.data.flat.tobytes().hex()}">'


def is_map_expression(size: Size) -> bool:
    """Whether it may stand in an indexing map: a constant, or a sum of multiples of loops.

    linalg also takes offsets, reversals and divisions there, but its tiling gets them wrong.
    """
    return isinstance(size, int) or all(
        scale > 0 and len(atoms) == 1 and _is_linalg_loop(atoms[0]) for atoms, scale in size.terms
    )


def _is_linalg_loop(atom: Symbol | Call) -> bool:
    return isinstance(atom, Symbol) and atom.stop is not None and atom.name.startswith("d")


def affine_map(rank: int, results: Sequence[Size]) -> str:
    dims = ", ".join(f"d{k}" for k in range(rank))
    return f"affine_map<({dims}) -> ({', '.join(map(_affine, results))})>"


def _affine(size: Size) -> str:
    parts = [" * ".join([*map(str, atoms), str(scale)]) for atoms, scale in sizes.terms(size)]
    return " + ".join(parts) or "0"
