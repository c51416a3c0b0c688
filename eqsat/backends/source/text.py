"""Values, sizes and scalar expressions as Python source.

Text from the user's file, such as a name or an assert's message, appears only through `repr`.
"""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, Span
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import numpy_name
from eqsat.ir.sizes import Call, Size, Symbol
from eqsat.ir.types import Array, DType

_LONGEST_SIZE = 80


def tuple_of(items: Iterable[str]) -> str:
    items = list(items)
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def function(header: str, lines: Iterable[str]) -> str:
    return f"def {header}:\n" + "".join(f"    {line}\n" for line in lines)


def literal(value: Scalar) -> str:
    kind = numpy_name(value.dtype)
    if not value.dtype.is_float:
        return f"{kind}({value.value.item()})"
    number = float(value.value)
    if number != number:
        return f"np.uint{value.dtype.bits}({value.detail:#x}).view({kind})"
    return f"{kind}({str(number).replace('inf', 'np.inf')})"


def array(value: Array) -> str:
    data, kind = base64.b64encode(value.tobytes()).decode(), numpy_name(DType.of(value.dtype))
    return f'np.frombuffer(base64.b64decode("{data}"), {kind}).reshape({value.shape})'


def scalars(
    results: Sequence[Scalar], args: Sequence[str], spell: Callable[[Scalar, list[str]], str]
) -> tuple[list[str], list[str]]:
    """Statements, which reuse the names of dead values, and an expression for each result."""
    steps = [s for s in scalar.walk(results) if s.args]
    uses = Counter([*results, *(a for s in steps for a in s.args)])
    names: dict[Scalar, str] = {}
    lines: list[str] = []

    def name(s: Scalar) -> str:
        return names[s] if s.args else literal(s) if s.op == "const" else args[s.detail]

    for step in steps:
        text = spell(step, [name(a) for a in step.args])
        if step is steps[-1] and len(results) == 1:
            return lines, [text]
        uses.subtract(step.args)
        names = {s: n for s, n in names.items() if uses[s]}
        taken = set(names.values())
        names[step] = next(f"t{k}" for k in range(len(taken) + 1) if f"t{k}" not in taken)
        lines.append(f"{names[step]} = {text}")
    return lines, [name(result) for result in results]


def _is_static_loop(symbol: Symbol) -> bool:
    return isinstance(symbol.stop, int)


class SizeNames:
    """Spells sizes, and gives each dynamic one that it meets a variable: `n0`, `n1`…"""

    def __init__(self, are_staged: bool = False) -> None:
        self.are_staged = are_staged
        """The sizes that bodies bind are JAX's traced values, and not ints."""
        self._bound: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        self.definitions: list[str] = []
        """Statements that name the long sizes, `s0`, `s1`…, in terms of the variables."""
        self._named: dict[Call, str] = {}

    @contextmanager
    def binding(self, names: Sequence[str]) -> Iterator[list[str]]:
        """Inside a body. It gives the variables of the symbols that the body binds."""
        outer = self._bound
        depth = len(outer) and 1 + max(int(variable[1:]) for variable in outer.values())
        own = {name: f"i{depth + k}" for k, name in enumerate(names)}
        self._bound = outer | own
        yield list(own.values())
        self._bound = outer

    def is_bound(self, *found: Size) -> bool:
        return any(s.name in self._bound for size in found for s in sizes.symbols(size))

    def is_staged(self, *found: Size) -> bool:
        return self.are_staged and self.is_bound(*found)

    def module_for(self, *found: Size) -> str:
        """The array module for indices. With static sizes alone, they are computed as it traces."""
        used = (s for size in found for s in sizes.symbols(size))
        return "jnp" if self.are_staged and not all(map(_is_static_loop, used)) else "np"

    def size(self, size: Size) -> str:
        parts = (
            " * ".join([str(c)] * (c != 1 or not atoms) + [self._atom(a) for a in atoms])
            for atoms, c in sizes.terms(size)
        )
        return " + ".join(parts) or "0"

    def shape(self, shape: Iterable[Size]) -> str:
        return tuple_of(map(self.size, shape))

    def slices(self, box: Box, within: Sequence[Size]) -> str:
        def one(span: Span, extent: Size) -> str:
            if span == Span(0, extent):
                return ":"
            step = "" if span.step == 1 else f":{self.size(span.step)}"
            return f"{self.size(span.start)}:{self.size(span.at(span.size))}{step}"

        return ", ".join(map(one, box, within)) or "..."

    def _atom(self, atom: Symbol | Call) -> str:
        if isinstance(atom, Symbol):
            if atom.stop is not None:
                return atom.name
            return self._bound.get(atom.name) or self.variables.setdefault(
                atom.name, f"n{len(self.variables)}"
            )
        if atom in self._named:
            return self._named[atom]
        text = self._call(atom)
        if len(text) <= _LONGEST_SIZE or sizes.loops(atom.expr) or self.is_bound(atom.expr):
            return text
        name = self._named[atom] = f"s{len(self._named)}"
        self.definitions.append(f"{name} = {text}")
        return name

    def _call(self, atom: Call) -> str:
        left, right = self.size(atom.left), self.size(atom.right)
        is_array = self.is_staged(atom.expr) or sizes.loops(atom.expr)
        xp = self.module_for(atom.expr) if is_array else ""
        if atom.kind in ("min", "max"):
            return f"{self._extreme(xp, atom.kind)}({left}, {right})"
        if not isinstance(atom.right, int):  # Only the index of an empty tensor is divided by zero.
            right = f"{self._extreme(xp, 'max')}({right}, 1)"
        return f"(({left}) {'//' if atom.kind == 'floordiv' else '%'} {right})"

    def _extreme(self, xp: str, kind: str) -> str:
        if xp:
            return f"{xp}.{kind}imum"
        return f"jax.core.{kind}_dim" if self.are_staged else kind  # They may be symbolic.
