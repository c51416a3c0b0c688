"""The compiled programs of one graph: for each set of frozen weights, and of sizes if need be."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch

from eqsat.frontends import torch_graphs
from eqsat.frontends.options import Options
from eqsat.frontends.torch_unsigned import as_carrier
from eqsat.ir import sizes
from eqsat.ir.calling import close, require_runnable
from eqsat.ir.program import Program
from eqsat.ir.types import Array
from eqsat.support.errors import Error


class _Compiled(NamedTuple):
    run: Callable[[Sequence[Any]], list[Any]]
    states: dict[int, Any]
    """The `_state` in which each weight was frozen."""


class Programs:
    """Calls a graph. It compiles when first called, once however many threads call."""

    def __init__(self, module: Any, options: Options, frozen: Collection[int]) -> None:
        self._module, self._options, self._frozen = module, options, sorted(frozen)
        self._compiled: dict[Hashable, _Compiled] = {}
        self._held: dict[int, Any] = {}
        """Frozen parameters are known by their addresses, which must not be reused."""
        self._lock = threading.Lock()

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        with self._lock:
            compiled = self._find(args)
        return compiled.run(args)

    def _find(self, args: Sequence[Any]) -> _Compiled:
        # PyTorch has checked the sizes, so a program that rejects them was lowered wrongly.
        if self._for_any_size and not _accepts(self._for_any_size[0], args):
            self._for_any_size = None
        # PyTorch reuses a graph for every module of one class, whatever its weights.
        weights = (args[k] for k in self._frozen)
        key: tuple[Hashable, ...] = tuple(
            (x.data_ptr(), x.shape, x.stride()) if _is_parameter(x) else x.shape for x in weights
        )
        if self._for_any_size is None:
            key += tuple(x.shape if torch.is_tensor(x) else x for x in args)
        if key not in self._compiled:
            self._compiled[key] = self._compile(args)
        compiled = self._compiled[key]
        if changed := {k for k, state in compiled.states.items() if _state(args[k]) != state}:
            self._frozen = [k for k in self._frozen if k not in changed]
            self._compiled.clear()
            return self._find(args)
        return compiled

    @cached_property
    def _for_any_size(self) -> tuple[Program, list[Any]] | None:
        """None where the graph cannot be lowered with symbolic sizes, and is compiled for each."""
        module = torch_graphs.at_any_size(self._module)
        if module is None:
            return None
        try:
            program, returned = torch_graphs.read_graph(module)
            require_runnable(close(program))
        except Error:
            return None  # If its sizes were not the cause, the next attempt raises this again.
        return program, returned

    def _compile(self, args: Sequence[Any]) -> _Compiled:
        program, returned = self._for_any_size or torch_graphs.read_graph(
            torch_graphs.at_these_sizes(self._module, [as_carrier(x) for x in args])
        )
        tensors = [k for k, x in enumerate(args) if torch.is_tensor(x)]
        states = {k: _state(args[k]) for k in self._frozen}
        frozen = {k: args[k] if _is_parameter(args[k]) else args[k].clone() for k in states}
        self._held |= {x.data_ptr(): x.detach() for x in frozen.values() if _is_parameter(x)}
        weights = {tensors.index(k): _to_numpy(x) for k, x in frozen.items()}
        run = self._options.compile(self._options.optimize(program.bind(weights)))
        passed = [k for k in tensors if k not in states]

        def call(args: Sequence[Any]) -> list[Any]:
            results = run(*[_to_numpy(args[k]) for k in passed])
            arrays = iter(results if isinstance(results, tuple) else [results])
            return [
                _to_torch(next(arrays), x) if isinstance(x, torch.fx.Node) else x for x in returned
            ]

        return _Compiled(call, states)


def _is_parameter(x: Any) -> bool:
    return isinstance(x, torch.nn.Parameter)


def _state(x: Any) -> Any:
    """What changes when a weight does.

    PyTorch counts most writes, but not batch norm's, those through `.data`, or those to a tensor
    made in inference mode. Buffers are written in all these ways, so their bytes are compared.
    """
    if _is_parameter(x):
        return None if x.is_inference() else x._version
    return _to_numpy(x).tobytes()


def _accepts(program: Program, args: Sequence[Any]) -> bool:
    function = program.entry
    if not function.checks:
        return True
    values = {
        symbol.name: given
        for port, x in zip(function.inputs, filter(torch.is_tensor, args))
        for n, given in zip(port.type.shape, x.shape)
        for symbol in sizes.symbols(n)
    }
    return all(sizes.evaluate(check.condition, values) for check in function.checks)


def _to_numpy(x: Any) -> Any:
    if x.dtype is torch.bfloat16:
        return x.view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return as_carrier(x).numpy(force=True)


def _to_torch(array: Array, node: Any) -> Any:
    like = node.meta["val"]
    if not torch.is_tensor(like):
        return array.item()
    if like.dtype is torch.bfloat16:
        return torch.as_tensor(array.view(np.int16)).view(like.dtype)
    return torch.as_tensor(array)
