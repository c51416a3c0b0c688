"""Turns conditions on sizes into Python code, since every call at new sizes tests them all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from eqsat.ir import sizes
from eqsat.ir.sizes import Size

_FORMS = {"floordiv": "{} // {}", "mod": "{} % {}", "min": "min({}, {})", "max": "max({}, {})"}


def conjunction(conditions: Iterable[Size]) -> Callable[[Mapping[str, int]], bool]:
    """A test that none is 0. It gives False where a divisor is."""
    names: dict[object, str] = {}
    lines = ["def passes(values):"]

    def name(atom: object, text: str) -> None:
        if atom not in names:
            names[atom] = f"n{len(names)}"
            lines.append(f"{names[atom]} = {text}")

    def spelled(size: Size) -> str:
        terms = ("*".join([str(c), *map(names.__getitem__, of)]) for of, c in sizes.terms(size))
        return f"({' + '.join(terms) or 0})"

    for condition in conditions:
        for symbol in sizes.symbols(condition):
            name(symbol, f"values[{symbol.name!r}]")
        for call in sizes.calls(condition):
            if call.kind in ("floordiv", "mod"):
                lines.append(f"if not {spelled(call.right)}: return False")
            name(call, _FORMS[call.kind].format(spelled(call.left), spelled(call.right)))
        lines.append(f"if not {spelled(condition)}: return False")
    scope: dict[str, Any] = {}
    exec("\n    ".join([*lines, "return True"]), scope)
    passes: Callable[[Mapping[str, int]], bool] = scope["passes"]
    return passes
