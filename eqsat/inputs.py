"""Arguments for a program: read from a file, drawn from a spec, or drawn from its signature."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from eqsat.errors import Error
from eqsat.files import read_bytes
from eqsat.ir import sizes
from eqsat.ir.program import Function, Program
from eqsat.ir.sources import Parameter
from eqsat.ir.types import Array, DType


def read_inputs(path: str, program: Program) -> list[Array]:
    data, ports = read_bytes(path), program.entry.inputs
    try:
        if path.lower().endswith(".json"):
            return draw_from_spec(json.loads(data)["args"])
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as archive:
            arrays = dict(archive)
    except KeyError as error:
        raise Error(f"{path}: the spec has no {error}") from None
    except (ValueError, TypeError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"{path}: cannot read it as an .npz archive or a .json spec: {error}") from None
    found = []
    for k, port in enumerate(ports):
        array = arrays.get(f"arg{k}", arrays.get(f"arr_{k}"))
        if array is None:
            raise Error(f"{path} has no array called arg{k}. It has: {', '.join(arrays) or 'none'}")
        is_raw_bf16 = port.type.dtype is DType.bf16 and array.dtype == "V2"
        found.append(array.view(port.numpy) if is_raw_bf16 else array)
    if {f"arg{len(ports)}", f"arr_{len(ports)}"} & set(arrays):
        raise Error(
            f"{path} has more arrays than the {len(ports)} that @{program.entry.name} takes"
        )
    return found


def draw_from_spec(args: Sequence[Mapping[str, Any]]) -> list[Array]:
    rng = np.random.default_rng(0)

    def draw(shape: list[int], fill: Mapping[str, Any]) -> Any:
        if "normal" in fill:
            return rng.normal(fill.get("mean", 0.0), fill["normal"], shape)
        if "uniform" in fill:
            return rng.uniform(fill["uniform"][0], fill["uniform"][1], shape)
        if "integers" in fill:
            return rng.integers(fill["integers"][0], fill["integers"][1], shape)
        if "ones" in fill:
            return np.ones(shape)
        raise ValueError(f"a fill is normal, uniform, integers or ones, not {fill}")

    return [np.asarray(draw(arg["shape"], arg["fill"])).astype(arg["dtype"]) for arg in args]


def draw_inputs(function: Function) -> list[Array]:
    """Seeded arguments. Integers are 0 or 1, which are valid as indices and as masks."""
    rng, values, drawn = np.random.default_rng(0), _workable_sizes(function), []
    for port, parameter in zip(function.inputs, function.parameters):
        assert isinstance(parameter, Parameter)
        shape = [sizes.evaluate(n, values) for n in port.type.shape]
        if parameter.name in values:
            drawn.append(np.asarray(values[parameter.name], port.numpy))
        else:
            value = (
                rng.normal(size=shape) if port.type.dtype.is_float else rng.integers(0, 2, shape)
            )
            drawn.append(np.asarray(value).astype(port.numpy))
    return drawn


def _workable_sizes(function: Function) -> dict[str, int]:
    """Small dynamic sizes that pass the function's checks, found by changing one at a time."""
    names = [s.name for port in function.inputs for n in port.type.shape for s in sizes.symbols(n)]
    pairs = zip(function.inputs, function.parameters)
    names += [
        x.attributes[0] for port, x in pairs if port.scalar and port.type.dtype is DType.index
    ]
    names += [s.name for c in function.checks for s in sorted(sizes.symbols(c.condition), key=str)]
    stated = (
        n for x in (*function.parameters, *function.results) for n in x.shape if isinstance(n, int)
    )
    options = sorted({1, 2, 4, 16, 64, 256, *stated})

    def failing(values: Mapping[str, int]) -> int:
        return sum(not sizes.evaluate(check.condition, values) for check in function.checks)

    values = dict.fromkeys(names, 8)
    while failing(values):
        better = min(
            (values | {name: n} for name, n in product(names, options)), key=failing, default=values
        )
        if failing(better) >= failing(values):
            raise Error(
                f"cannot guess sizes that @{function.name} accepts. Give them with --inputs"
            )
        values = better
    return values
