"""What is timed: programs and numpy functions, with their arguments and their right results."""

from __future__ import annotations

import hashlib
import json
import math
import pickle
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np

import eqsat
from eqsat.checking.compare import as_tuple
from eqsat.formats.arguments import draw_inputs, read_inputs
from eqsat.ir.types import Array
from eqsat.rewrite.numerics import LEVEL_NAMES, LEVELS
from eqsat.support.disk_cache import cached
from eqsat.support.errors import Error, import_extra
from eqsat.support.files import has_suffix, read_bytes

TWIN_TABLES = ("NUMPY", "JAX", "TORCH")
_OPTIONAL_TABLES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "EXPERT": ("a function", lambda form: callable(form)),
    "NUMERICS": (LEVEL_NAMES, lambda level: isinstance(level, str) and level in LEVELS),
    "F64_TOLERANCES": (
        "a number, 0 or more",
        lambda share: isinstance(share, Real) and 0 <= float(share) < math.inf,
    ),
}
"""What a file may define beside FUNCTIONS, with what each entry must be and a test of that."""
_FRAMEWORK_TOLERANCE = 5e-4
"""For a whole model's results as a framework gave them, which carry its own rounding errors."""


@dataclass(frozen=True)
class Case:
    name: str
    kind: Literal["mlir", "onnx", "function"]
    path: Path
    args: list[Any]
    weights_from: int
    expected: tuple[Array, ...]
    tolerance: float | None
    twins: dict[str, Path]
    """For each table of twins that has this case, the file that defines it."""
    digest: str = ""
    """Names the program and its arguments in the peers' cache."""
    entry: str | None = None
    scalars: tuple[int, ...] = ()
    """The positions of the arguments that are bare numbers, and not tensors."""
    numerics: str | None = None
    """The level at which the case is meant to be judged, if it has one."""
    has_expert: bool = False
    is_against_f64: bool = False

    @property
    def sources(self) -> set[str]:
        """What contestants may ask of a case: its kind, its twins, its level or an expert form."""
        found = {self.kind, *self.twins, self.numerics, "EXPERT" if self.has_expert else None}
        return set(filter(None, found))

    @property
    def inputs(self) -> list[Any]:
        return self.args[: self.weights_from]

    @property
    def weights(self) -> list[Any]:
        return self.args[self.weights_from :]

    def twin(self, table: str) -> Any:
        return run_file(self.twins[table])[table][self.name]

    def function(self) -> Any:
        return run_file(self.path)["FUNCTIONS"][self.name][0]

    def importable_function(self) -> Any:
        """The function in a module of its own, for tracers that import it to read its globals."""
        name = f"case_{self.digest}"
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(run_file(self.path, name))
        return module.FUNCTIONS[self.name][0]

    def expert(self) -> Any:
        return run_file(self.path)["EXPERT"][self.name]


def run_file(path: Path, module_name: str | None = None) -> dict[str, Any]:
    try:
        return runpy.run_path(str(path), run_name=module_name)
    except OSError as error:
        raise Error(f"cannot read {error.filename or path}: {error.strerror}") from None
    except Exception as error:
        raise Error(f"{path} failed: {type(error).__name__}: {error}") from None


def find_cases(
    files: Sequence[Path], twin_files: Sequence[Path], inputs: Path | None = None
) -> Iterator[tuple[str, Callable[[], Case]]]:
    """Each case's name, and a call that builds it, so that one at a time is in memory."""
    tables = [(path, run_file(path)) for path in twin_files]
    for path, names in tables:
        if not any(table in names for table in TWIN_TABLES):
            raise Error(f"{path} has no twins: it defines none of {', '.join(TWIN_TABLES)}")

    def twins(name: str, *own: tuple[Path, dict[str, Any]]) -> dict[str, Path]:
        found = (*own, *tables)
        return {t: path for path, names in found for t in TWIN_TABLES if name in names.get(t, ())}

    for path in files:
        if not path.is_file():
            raise Error(f"cannot read {path}: there is no such file")
        if not has_suffix(path, ".py"):
            yield path.stem, partial(_program_case, path, twins(path.stem), inputs)
            continue
        _check_tables(path, defined := run_file(path))
        own = path, {t: defined[t] for t in TWIN_TABLES if isinstance(defined.get(t), dict)}
        for name in defined["FUNCTIONS"]:
            yield name, partial(_function_case, name, path, defined, twins(name, own))


def _check_tables(path: Path, defined: dict[str, Any]) -> None:
    if not isinstance(defined.get("FUNCTIONS"), dict):
        raise Error(f"{path} must define FUNCTIONS, a dict of name: (function, make_args)")
    for table, (wanted, fits) in _OPTIONAL_TABLES.items():
        if not isinstance(entries := defined.get(table, {}), dict):
            raise Error(f"{path}: {table} must be a dict, with names of FUNCTIONS as its keys")
        for name, value in entries.items():
            if name not in defined["FUNCTIONS"]:
                raise Error(f"{path}: {table} has {name!r}, which is not in FUNCTIONS")
            if not fits(value):
                raise Error(f"{path}: {table}[{name!r}] must be {wanted}, not {value!r}")


def _function_case(name: str, path: Path, defined: dict[str, Any], twins: dict[str, Path]) -> Case:
    tolerance = defined.get("F64_TOLERANCES", {}).get(name)
    has_expert = name in defined.get("EXPERT", ())
    try:
        function, make_args = defined["FUNCTIONS"][name]
        args = list(make_args(np.random.default_rng(0)))
        expected = as_tuple(function(*args))
        if tolerance is not None:
            wide = as_tuple(function(*map(_widened, args)))
            expected = tuple(x.astype(like.dtype) for x, like in zip(wide, expected))
    except Exception as error:
        raise Error(f"{path}: {name} fails in numpy: {type(error).__name__}: {error}") from None
    return Case(
        name,
        "function",
        path,
        args,
        len(args),
        expected,
        tolerance,
        twins,
        hashlib.sha256(read_bytes(path) + str(name).encode()).hexdigest(),
        numerics=defined.get("NUMERICS", {}).get(name, "strict" if has_expert else None),
        has_expert=has_expert,
        is_against_f64=tolerance is not None,
    )


def _widened(x: Any) -> Any:
    """An argument with its floats as f64, those in its lists, tuples and dicts too."""
    if isinstance(x, dict):
        return {key: _widened(item) for key, item in x.items()}
    if type(x) in (list, tuple):
        return type(x)(map(_widened, x))
    is_float = isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "f"
    return x.astype(np.float64) if is_float else x


def _program_case(path: Path, twins: dict[str, Path], inputs: Path | None) -> Case:
    program, spec = eqsat.load(path), path.with_suffix(".json")
    inputs = inputs or (spec if spec.exists() else None)
    args = read_inputs(str(inputs), program) if inputs else draw_inputs(program.entry)
    source = read_bytes(inputs) if inputs else b""
    is_spec = inputs is not None and has_suffix(inputs, ".json")
    weights_from = json.loads(source).get("weights_from", len(args)) if is_spec else len(args)
    if not isinstance(weights_from, int) or not 0 <= weights_from <= len(args):
        raise Error(f"{inputs}: weights_from must be from 0 to {len(args)}, not {weights_from!r}")
    digest = hashlib.sha256(read_bytes(path) + source).hexdigest()
    is_onnx, stored = has_suffix(path, ".onnx"), path.with_suffix(".expected.npy")
    tolerance: float | None = _FRAMEWORK_TOLERANCE
    expected: tuple[Array, ...]
    if inputs == spec and stored.exists():
        expected = (_load_array(stored),)
    elif is_onnx:
        expected = _unoptimized_onnx(path, args)
    else:
        expected, tolerance = _reference(program, args, digest), None
    return Case(
        path.stem,
        "onnx" if is_onnx else "mlir",
        path,
        args,
        weights_from,
        expected,
        tolerance,
        twins,
        digest,
        None if is_onnx else program.entry.name,
        tuple(k for k, port in enumerate(program.entry.inputs) if port.scalar),
    )


def _reference(program: eqsat.Program, args: Sequence[Array], digest: str) -> tuple[Array, ...]:
    """Cached, because interpreting a large program takes longer than the rest of its race."""
    data = cached(["reference", digest], lambda: pickle.dumps(eqsat.evaluate(program, *args)))
    return as_tuple(pickle.loads(data))


def _load_array(path: Path) -> Array:
    try:
        return np.asarray(np.load(path))
    except (OSError, ValueError, EOFError) as error:
        raise Error(f"cannot read {path} as an array: {error}") from None


def _unoptimized_onnx(path: Path, args: Sequence[Array]) -> tuple[Array, ...]:
    ort = import_extra("onnxruntime", "bench")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return tuple(session.run(None, {i.name: x for i, x in zip(session.get_inputs(), args)}))
    except Exception as error:
        raise Error(f"{path}: ONNX Runtime cannot give the expected results: {error}") from None
