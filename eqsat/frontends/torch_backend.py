"""`torch.compile(model, backend="eqsat")`, for inference on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import ml_dtypes
import torch
from torch._dynamo.backends.common import aot_autograd

from eqsat.errors import Error
from eqsat.frontends import torch_graphs
from eqsat.frontends.options import Options
from eqsat.frontends.torch_decompositions import decompositions
from eqsat.ir import sizes
from eqsat.ir.calling import close, require_runnable
from eqsat.ir.program import Program
from eqsat.ir.types import Array


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """It takes the options of `optimize` and `compile`, and `freeze`, which binds the weights."""
    try:
        checked = Options(options or {}, "torch.compile with eqsat", own=["freeze"])
        _require_supported(example_inputs, mode)
    except Error as error:
        return _raising(error)
    freeze = (options or {}).get("freeze", False)

    def compile_graph(graph: Any, _: Any) -> _Graph:
        inputs = torch._guards.TracingContext.get().fw_metadata
        weights = set(inputs.static_input_indices) - set(inputs.mutated_inp_runtime_indices)
        return _Graph(graph, checked, sorted(weights) if freeze else [])

    compiler = aot_autograd(fw_compiler=compile_graph, decompositions=decompositions())
    compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled


def _require_supported(inputs: Sequence[Any], mode: str | None) -> None:
    if mode is not None:
        raise Error(f"eqsat has no mode {mode!r}. Give torch.compile options={{...}} instead")
    for x in filter(torch.is_tensor, inputs):
        if x.requires_grad and torch.is_grad_enabled():
            raise Error(
                "this call needs gradients, but eqsat compiles only for inference. Call the model "
                "under torch.no_grad() or torch.inference_mode()"
            )
        if x.device.type != "cpu":
            raise Error(f"eqsat runs PyTorch models on the CPU, but a tensor is on {x.device}")


def _raising(error: Error) -> Callable[..., Any]:
    """PyTorch wraps what a back end raises while it compiles, so errors wait for the call."""

    def fail(*_: Any) -> Any:
        raise Error(str(error))

    return fail


class _Graph:
    """One of PyTorch's graphs, compiled when it is first called."""

    _boxed_call = True

    def __init__(self, module: Any, options: Options, frozen: Sequence[int]) -> None:
        self._module, self._options, self._frozen = module, options, frozen
        self._compiled: dict[Hashable, Callable[[list[Any]], list[Any]]] = {}
        self._held: list[Any] = []
        """Frozen weights are known by their addresses, which must not be reused."""

    def __call__(self, args: list[Any]) -> list[Any]:
        # PyTorch has checked the sizes, so a program that rejects them was lowered wrongly.
        if self._for_any_size and not _accepts(self._for_any_size[0], args):
            self._for_any_size = None
        # PyTorch reuses a graph for every module of one class, whatever its weights.
        key: list[Hashable] = [
            (args[k].data_ptr(), args[k].shape, args[k].stride()) for k in self._frozen
        ]
        if self._for_any_size is None:
            key += [x.shape if torch.is_tensor(x) else x for x in args]
        if tuple(key) not in self._compiled:
            self._compiled[tuple(key)] = self._compile(args)
        return self._compiled[tuple(key)](args)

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

    def _compile(self, args: list[Any]) -> Callable[[list[Any]], list[Any]]:
        program, returned = self._for_any_size or torch_graphs.read_graph(
            torch_graphs.at_these_sizes(self._module, args)
        )
        tensors = [k for k, x in enumerate(args) if torch.is_tensor(x)]
        weights = {tensors.index(k): _to_numpy(args[k]) for k in self._frozen}
        run = self._options.compile(self._options.optimize(program.bind(weights)))
        self._held.append(weights)
        passed = [k for k in tensors if k not in self._frozen]

        def call(args: list[Any]) -> list[Any]:
            results = run(*[_to_numpy(args[k]) for k in passed])
            arrays = iter(results if isinstance(results, tuple) else [results])
            return [
                _to_torch(next(arrays), x) if isinstance(x, torch.fx.Node) else x for x in returned
            ]

        return call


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
    return x.numpy(force=True)


def _to_torch(array: Array, node: Any) -> Any:
    like = node.meta["val"]
    if not torch.is_tensor(like):
        return array.item()
    if like.dtype is torch.bfloat16:
        return torch.as_tensor(array.view("int16")).view(like.dtype)
    return torch.as_tensor(array).view(like.dtype)
