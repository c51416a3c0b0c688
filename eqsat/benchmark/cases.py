"""What is timed: programs and numpy functions, with their arguments and their right results."""

from __future__ import annotations

import hashlib
import json
import pickle
import runpy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

import eqsat
from eqsat.checking.compare import as_tuple
from eqsat.formats.arguments import draw_inputs, read_inputs
from eqsat.ir.types import Array
from eqsat.support.disk_cache import cached
from eqsat.support.errors import Error, import_extra
from eqsat.support.files import has_suffix, read_bytes

TWIN_TABLES = ("NUMPY", "JAX", "TORCH")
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


def run_file(path: Path) -> dict[str, Any]:
    try:
        return runpy.run_path(str(path))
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

    def twins(name: str) -> dict[str, Path]:
        return {t: path for path, names in tables for t in TWIN_TABLES if name in names.get(t, ())}

    for path in files:
        if not path.is_file():
            raise Error(f"cannot read {path}: there is no such file")
        if not has_suffix(path, ".py"):
            yield path.stem, partial(_program_case, path, twins(path.stem), inputs)
            continue
        functions = run_file(path).get("FUNCTIONS")
        if not isinstance(functions, dict):
            raise Error(f"{path} must define FUNCTIONS, a dict of name: (function, make_args)")
        for name, entry in functions.items():
            yield name, partial(_function_case, name, path, entry, twins(name))


def _function_case(name: str, path: Path, entry: Any, twins: dict[str, Path]) -> Case:
    try:
        function, make_args = entry
        args = list(make_args(np.random.default_rng(0)))
        expected = as_tuple(function(*args))
    except Exception as error:
        raise Error(f"{path}: {name} fails in numpy: {type(error).__name__}: {error}") from None
    return Case(name, "function", path, args, len(args), expected, None, twins)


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
