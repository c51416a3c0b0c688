"""The definitions that generated source calls, as text, so that it needs nothing of eqsat."""

from __future__ import annotations

import ast
from functools import cache
from importlib.resources import files
from typing import Any

from eqsat.backends.source.writer import Writer
from eqsat.ir import primitives
from eqsat.ir.graph import postorder

_STANDARD = ("base64", "functools", "math")


def with_library(writer: Writer, code: str) -> str:
    """`code`, after the imports and the definitions that it needs."""
    shared = _definitions("eqsat.ir", "primitives") | _definitions(__package__, "common_runtime")
    own = {name: writer.adapted(text) for name, text in shared.items()}
    for module in ("routines", "linalg_routines"):
        own |= _definitions("eqsat.ir", module)
    own |= _definitions(__package__, writer.runtime)
    used = postorder(
        (name for name in _names(code) if name in own),
        lambda name: (other for other in _names(own[name]) if other in own),
    )
    parts = [*(own[name] for name in used), code]
    names = {name for part in parts for name in _names(part)}
    imports = [
        "from __future__ import annotations\n",
        *(f"import {module}" for module in _STANDARD if module in names),
        *["from collections.abc import Callable"] * ("Callable" in names),
        "from typing import Any\n",
        *(line for line in writer.imports if line.split()[-1] in names),
        *["import ml_dtypes"] * ("ml_dtypes" in names),
        "import numpy as np\n",
    ]
    return "\n\n".join(["\n".join(imports), *parts])


def load(source: str, **replacements: Any) -> dict[str, Any]:
    """Run generated source, and give what it defines, with some of that replaced."""
    scope: dict[str, Any] = {}
    exec(compile(source, "<eqsat>", "exec"), scope)
    scope["ProgramError"] = primitives.ProgramError  # The one that callers catch, not its copy.
    scope.update({name: new for name, new in replacements.items() if name in scope})
    return scope


@cache
def _definitions(package: str, module: str) -> dict[str, str]:
    """The module is read and not imported, so JAX source can be written without JAX."""
    source = files(package).joinpath(f"{module}.py").read_text("utf-8")
    lines = source.splitlines(keepends=True)
    return {
        node.name: "".join(lines[node.lineno - 1 - len(node.decorator_list) : node.end_lineno])
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def _names(code: str) -> list[str]:
    return [node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)]
