"""Calls one program on tensors. It compiles when first called, for each set of frozen weights."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch

from eqsat.frontends.options import Options
from eqsat.frontends.pytorch.tensors import to_numpy, to_torch
from eqsat.ir.attributes import inverse
from eqsat.ir.program import Program
from eqsat.runtime.pool import team

Order = tuple[int, ...]
_OPENMP = ctypes.cast(
    getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0), ctypes.c_void_p
).value
"""PyTorch's own threads, where its build has them from OpenMP."""


class Interface(NamedTuple):
    """A program sees each tensor with its axes in the order that they have in memory."""

    inputs: tuple[Order | None, ...]
    """None for a number."""
    results: tuple[Order, ...]
    updated: tuple[int, ...]
    """The inputs whose new values follow the results."""
    frozen: frozenset[int]


class _Compiled(NamedTuple):
    run: Callable[..., Any]
    passed: list[int]
    states: dict[int, Any]
    """The `_state` in which each weight was frozen."""


class Part:
    __name__ = "program"
    """What PyTorch's printed graphs call it."""

    def __init__(self, program: Program, interface: Interface, options: Options) -> None:
        self._program, self._interface, self._options = program, interface, options
        self._frozen = sorted(interface.frozen)
        self._inward = [_conversion(order) for order in interface.inputs]
        self._outward = [inverse(order) for order in interface.results]
        self._compiled: dict[Hashable, _Compiled] = {}
        self._held: dict[int, Any] = {}
        """Frozen parameters are known by their addresses, which must not be reused."""
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> list[Any]:
        with self._lock:
            run, passed, _ = self._find(args)
        arrays = {k: self._inward[k](args[k]) for k in passed}
        token = team.set(_OPENMP)
        try:
            results = run(*arrays.values())
        finally:
            team.reset(token)
        results = results if isinstance(results, tuple) else (results,)
        for k, new in zip(self._interface.updated, results[len(self._outward) :]):
            if not np.may_share_memory(new, arrays[k]):
                arrays[k][...] = new
        return [to_torch(_own(x).transpose(order)) for x, order in zip(results, self._outward)]

    def _find(self, args: Sequence[Any]) -> _Compiled:
        # PyTorch reuses a graph for every module of one class, whatever its weights.
        weights = (args[k] for k in self._frozen)
        key = tuple(
            (x.data_ptr(), x.shape, x.stride()) if _is_parameter(x) else x.shape for x in weights
        )
        if key not in self._compiled:
            self._compiled[key] = self._compile(args)
        compiled = self._compiled[key]
        if changed := {k for k, state in compiled.states.items() if _state(args[k]) != state}:
            self._frozen = [k for k in self._frozen if k not in changed]
            self._compiled.clear()
            return self._find(args)
        return compiled

    def _compile(self, args: Sequence[Any]) -> _Compiled:
        states = {k: _state(args[k]) for k in self._frozen}
        frozen = {k: args[k] if _is_parameter(args[k]) else args[k].clone() for k in states}
        self._held |= {x.data_ptr(): x.detach() for x in frozen.values() if _is_parameter(x)}
        weights = {k: self._inward[k](x) for k, x in frozen.items()}
        result = self._options.optimize(self._program.bind(weights) if weights else self._program)
        passed = [k for k in range(len(args)) if k not in states]
        updated = enumerate(self._interface.updated, len(self._outward))
        run = self._options.compile(result, {passed.index(k): n for n, k in updated})
        return _Compiled(run, passed, states)


_parts: WeakValueDictionary[Hashable, Part] = WeakValueDictionary()
"""PyTorch traces a function again for each thread that was waiting for its first call."""


def part_for(program: Program, interface: Interface, options: Options) -> Part:
    main = program.entry
    key = (main.inputs, main.outputs, main.parameters, main.roots, main.checks, interface, options)
    return _parts.setdefault(key, Part(program, interface, options))


def _conversion(order: Order | None) -> Callable[[Any], Any]:
    if order is None:
        return lambda number: number
    return to_numpy if order == tuple(sorted(order)) else lambda x: to_numpy(x).transpose(order)


def _own(result: Any) -> Any:
    """A back end may give arrays of its own kind, which cannot be written to."""
    return result if type(result) is np.ndarray else np.array(result)


def _is_parameter(x: Any) -> bool:
    return isinstance(x, torch.nn.Parameter)


def _state(x: Any) -> Any:
    """What changes when a weight does.

    PyTorch counts most writes, but not batch norm's, those through `.data`, or those to a tensor
    made in inference mode. Buffers are written in all these ways, so their bytes are compared.
    """
    if _is_parameter(x):
        return None if x.is_inference() else x._version
    return to_numpy(x).tobytes()
