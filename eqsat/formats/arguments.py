"""Arguments for a program: read from a file, drawn from a spec, or drawn from its signature."""

from __future__ import annotations

import io
import json
import math
import sys
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.program import Function, Program
from eqsat.ir.sources import Parameter
from eqsat.ir.types import Array, DType
from eqsat.support.errors import Error
from eqsat.support.files import has_suffix, read_bytes, read_json


def read_inputs(path: str, program: Program) -> list[Array]:
    """The arguments in an `.npz` archive, or those that a `.json` spec describes."""
    if has_suffix(path, ".json"):
        return _read_spec(path)
    data, ports = read_bytes(path), program.entry.inputs
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    except (ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"{path}: cannot read it as an archive from np.savez: {error}") from None
    found = []
    names = program.input_names
    for k, (port, name) in enumerate(zip(ports, names)):
        spellings = [name, *(n for n in (f"arg{k}", f"arr_{k}") if n not in names)]
        array = next((arrays[n] for n in spellings if n in arrays), None)
        if array is None:
            wanted = " or ".join(spellings[:-1] or spellings)
            raise Error(
                f"{path} has no array called {wanted}. It has: {', '.join(arrays) or 'none'}"
            )
        is_raw_bf16 = port.type.dtype is DType.bf16 and array.dtype == "V2"
        found.append(array.view(port.numpy) if is_raw_bf16 else array)
    if {f"arg{len(ports)}", f"arr_{len(ports)}"} & set(arrays).difference(names):
        raise Error(
            f"{path} has more arrays than the {len(ports)} that @{program.entry.name} takes"
        )
    return found


def _read_spec(path: str) -> list[Array]:
    spec = read_json(path)
    try:
        if not isinstance(spec, dict) or not isinstance(spec.get("args"), list):
            raise Error('a spec is an object with a list called "args"')
        return draw_from_spec(spec["args"])
    except Error as error:
        raise Error(f"{path}: {error}") from None


def draw_from_spec(args: Sequence[Mapping[str, Any]]) -> list[Array]:
    rng, drawn = np.random.default_rng(0), []
    for k, arg in enumerate(args):
        if not isinstance(arg, Mapping):
            raise Error(f"arg{k} must be an object with a shape, a dtype and a fill")
        try:
            value = _draw(rng, _shape(arg["shape"]), arg["fill"])
            # numpy knows this name only once ml_dtypes has been loaded.
            dtype = DType.bf16.numpy if arg["dtype"] == "bfloat16" else arg["dtype"]
            drawn.append(np.asarray(value).astype(dtype))
        except KeyError as error:
            raise Error(f"arg{k} has no {error}") from None
        except (ValueError, TypeError, OverflowError, MemoryError) as error:
            raise Error(f"cannot draw arg{k}: {error}") from None
    return drawn


def _shape(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple) or any(type(n) is not int or n < 0 for n in shape):
        raise ValueError(f"a shape is a list of integers, such as [2, 3], not {json.dumps(shape)}")
    return tuple(shape)


def _draw(rng: np.random.Generator, shape: tuple[int, ...], fill: Any) -> Any:
    match fill:
        case {"normal": int() | float() as spread, **rest} if set(rest) <= {"mean"}:
            mean = fill.get("mean", 0.0)
            if isinstance(mean, int | float) and math.isfinite(mean + spread):
                return rng.normal(mean, spread, shape)
        case {"uniform": [low, high], **rest} if not rest:
            return rng.uniform(low, high, shape)
        case {"integers": [low, high], **rest} if not rest:
            return rng.integers(low, high, shape)
        case {"ones": True, **rest} if not rest:
            return np.ones(shape)
    raise ValueError(
        'a fill is normal, uniform, integers or ones, as in {"normal": 0.5, "mean": 0}, '
        f'{{"uniform": [0, 1]}} or {{"ones": true}}. It cannot be {json.dumps(fill)}'
    )


def draw_inputs(function: Function) -> list[Array]:
    """Seeded arguments. Integers are 0 or 1, which are valid as indices and as masks."""
    rng, values, drawn = np.random.default_rng(0), _workable_sizes(function), []
    for port, parameter in zip(function.inputs, function.parameters):
        assert isinstance(parameter, Parameter)
        shape = [sizes.evaluate(n, values) for n in port.shape]
        if 8 * math.prod(shape) > sys.maxsize:
            raise Error(f"an argument of type {port} needs more memory than there is")
        if parameter.name in values:
            drawn.append(np.asarray(values[parameter.name], port.numpy))
        else:
            value = (
                rng.normal(size=shape) if port.type.dtype.is_float else rng.integers(0, 2, shape)
            )
            value = value + 1j * rng.normal(size=shape) if port.complex else value
            array, assumed = np.asarray(value).astype(port.numpy), parameter.assumed
            drawn.append(assumed.fitted(array, parameter.dtype) if assumed else array)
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
