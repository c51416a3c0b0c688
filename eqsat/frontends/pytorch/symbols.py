"""PyTorch's symbolic integers, as sizes of the IR and as nodes that compute them in a call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from eqsat.arrays import deciding
from eqsat.arrays.refusals import Refused
from eqsat.ir import sizes
from eqsat.ir.sizes import Shape, Size, Symbol

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Sizes:
    """The sizes of one program. Symbols are named in order, so that like graphs read alike."""

    def __init__(self, environment: Any, sources: Sources) -> None:
        self._environment, self._sources = environment, sources
        self.symbols: dict[Any, Symbol] = {}

    def shape(self, ns: Sequence[Any]) -> Shape:
        return tuple(map(self.size, ns))

    def size(self, n: Any) -> Size:
        return self._read(n.node.expr) if isinstance(n, torch.SymInt) else int(n)

    def _read(self, expression: Any) -> Size:
        if expression.is_Integer:
            return int(expression)
        if not expression.is_integer or not expression.free_symbols <= self._sources.keys():
            raise Refused(f"it has the size {expression}")
        is_whole = all(part.is_integer for part in expression.args)
        found = self._spelled(expression) if is_whole else None
        # What we cannot spell, such as a length scaled by a float, is computed before each call.
        return self._symbol(expression).expr if found is None else found

    def _spelled(self, expression: Any) -> Size | None:
        parts = [self._read(part) for part in expression.args]
        if expression.is_Add or expression.is_Mul:
            return sizes.total(parts) if expression.is_Add else sizes.product(parts)
        if isinstance(expression, functions.Min | sympy.Min):
            return reduce(deciding.least, parts)
        if isinstance(expression, functions.Max | sympy.Max):
            return reduce(deciding.greatest, parts)
        is_power = isinstance(expression, sympy.Pow | functions.PowByNatural)
        if is_power and isinstance(parts[1], int) and parts[1] >= 0:
            return sizes.product([parts[0]] * parts[1])
        if isinstance(expression, functions.FloorDiv) and deciding.proves(parts[1]):
            return parts[0] // parts[1]
        is_remainder = isinstance(expression, functions.Mod | functions.PythonMod | sympy.Mod)
        if is_remainder and deciding.proves(parts[1]):
            return parts[0] % parts[1]
        return None

    def _symbol(self, theirs: Any) -> Symbol:
        if theirs not in self.symbols:
            signed = not self._environment.bound_sympy(theirs).lower >= 0
            self.symbols[theirs] = sizes.symbol(f"main/size{len(self.symbols)}", signed=signed)
        return self.symbols[theirs]

    def facts(self) -> Iterator[Size]:
        """Sizes that are at least 0 in every call, since PyTorch guards the graph with them."""
        if self._environment is None:
            return
        for theirs in self._sources:
            low = self._environment.var_to_range[theirs].lower
            if low.is_Integer:
                yield self._read(theirs - low)
        for guard in self._environment.guards:
            relation = self._environment.replace(guard.expr)
            if isinstance(relation, sympy.Le | sympy.Lt | sympy.Ge | sympy.Gt):
                is_strict = isinstance(relation, sympy.Lt | sympy.Gt)
                with suppress(Refused):
                    yield self._read(relation.gts - relation.lts) - is_strict


class Sources(dict[Any, tuple[Node, Callable[[Any], Any]]]):
    """For each of PyTorch's symbols, a node that PyTorch has in a call, and how to get it there."""

    def add(self, node: Node) -> None:
        like = node.meta.get("val")
        found: list[tuple[Any, Callable[[Any], Any]]] = [(like, lambda x: x)]
        if torch.is_tensor(like) and like.layout is torch.strided:
            found += [(n, lambda x, k=k: x.size(k)) for k, n in enumerate(like.shape)]
            found += [(n, lambda x, k=k: x.stride(k)) for k, n in enumerate(like.stride())]
            found.append((like.storage_offset(), lambda x: x.storage_offset()))
        for n, get in found:
            if isinstance(n, torch.SymInt) and n.node.expr.is_Symbol:
                self.setdefault(n.node.expr, (node, get))

    def computed(self, expression: Any, graph: Any, copy_of: Callable[[Node], Node]) -> Any:
        """A node of `graph` with the expression's value, or that value if it is fixed."""
        if expression.is_Integer:
            return int(expression)
        tracer, used = torch.fx.proxy.GraphAppendingTracer(graph), list(expression.free_symbols)
        places = map(self.__getitem__, used)
        given = tuple(get(torch.fx.Proxy(copy_of(node), tracer)).node for node, get in places)
        if expression.is_Symbol:
            return given[0]
        code = f"lambda {', '.join(map(str, used))}: {PythonPrinter().doprint(expression)}"
        return graph.call_function(_evaluated, (code, *given))


def _evaluated(code: str, *values: int) -> Any:
    return _function(code)(*values)


@cache
def _function(code: str) -> Any:
    return eval(code, dict(SYMPY_INTERP))  # PyTorch runs its guards so too.
