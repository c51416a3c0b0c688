"""Lowers StableHLO, TOSA and torch ops to linalg on tensors, with IREE's input pipelines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from iree.compiler.tools.binaries import find_tool

from eqsat.formats.mlir import bindings, complex_parts, passes, stablehlo_repairs
from eqsat.formats.mlir.stablehlo_hiding import Hidden, hide
from eqsat.support.errors import Error

_TORCH = "torch-backend-to-linalg-on-tensors-backend-pipeline"
_STABLEHLO = "iree-stablehlo-input-transformation-pipeline"
_PIPELINES = {
    "stablehlo": _STABLEHLO,
    "chlo": _STABLEHLO,
    "vhlo": _STABLEHLO,
    "tosa": "iree-tosa-input-transformation-pipeline",
    "torch": f"torch-onnx-to-torch-backend-pipeline,{_TORCH}",
}


class Lowered(NamedTuple):
    module: Any
    former_types: dict[str, Any]
    """The type that each function had, since the pipelines drop the signedness of integers."""
    hidden: Hidden
    is_to_be_split: bool = False


def may_prepare(root: Any, op_names: Counter[str]) -> bool:
    """Whether `lower` would do anything else with `prepares`."""
    return any(name.startswith(("stablehlo.", "chlo.")) for name in op_names) or _has_complex(root)


def _has_complex(root: Any) -> bool:
    def types(op: Any) -> Iterator[Any]:
        yield from (x.type for x in op.results)
        if op.name == "func.func":
            yield op.attributes["function_type"]

    found = {of for op in bindings.descendants(root) for of in types(op)}
    return any(map(complex_parts.is_complex, found))


def lower(
    modules: Sequence[Any], op_names: Counter[str], source: str, *, prepares: bool
) -> Lowered:
    """The outermost of these nested modules, with the innermost lowered.

    `prepares` hides the ops that we read ourselves, and splits complex numbers. Such a module
    cannot be written back, so all of it must then be understood.
    """
    dialects = {name.partition(".")[0] for name in op_names}
    pipelines = {_PIPELINES[d]: d for d in _PIPELINES if d in dialects}
    if splits := prepares and _has_complex(modules[-1]):
        pipelines["inline,linalg-generalize-named-ops,convert-complex-to-standard"] = "complex"
    if not pipelines:
        return Lowered(modules[0], {}, {})
    signatures = {
        op.attributes["sym_name"].value: op.attributes["function_type"].value
        for op in modules[-1].regions[0].blocks[0].operations
        if op.operation.name == "func.func"
    }
    hidden: Hidden = {}
    if _STABLEHLO in pipelines:
        hidden = hide(modules[-1]) if prepares else {}
        stablehlo_repairs.repair(modules[-1])
    nested = "builtin.module(" * len(modules) + ",".join(pipelines) + ")" * len(modules)
    try:
        lowered = passes.run(
            find_tool("iree-opt"), modules[0], nested, op_names.total(), "--emit-bytecode"
        )
    except passes.Failed as failure:
        problems = "\n".join(_describe(where, said, source) for where, said in failure.args)
        if not failure.args[0][0]:
            problems += f", on one of: {', '.join(_lowered_ops(modules[-1]))}"
        names = " and ".join(pipelines.values())
        raise Error(f"{problems}\n(while lowering {names} to linalg)") from None
    module = bindings.parse_module(lowered, source)
    return Lowered(module, signatures, hidden, splits)


def _lowered_ops(module: Any) -> list[str]:
    ops = (op for op in bindings.descendants(module) if op.name.partition(".")[0] in _PIPELINES)
    names = {op.attributes["name"].value if op.name == "torch.operator" else op.name for op in ops}
    return sorted(name for name in names if "constant" not in name.lower())


def _describe(where: str, said: str, source: str) -> str:
    said = said.partition(": %")[0]  # The op as it then stood means nothing to its author.
    if named := re.match(r'loc\(.*?"(.*?)".*?\): (.*)', said):
        return f"{source}: {named[1]}: {named[2][:2000]}"
    position = re.fullmatch(r"-(:[1-9]\d*:\d+)", where)
    return f"{source}{position[1] if position else ''}: {said[:2000]}"
