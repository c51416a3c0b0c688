"""`torch.compile(model, backend="eqsat")`, for inference on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import config as inductor_config

from eqsat.frontends import torch_draws, torch_graphs
from eqsat.frontends.options import Options
from eqsat.frontends.torch_outputs import Outputs
from eqsat.frontends.torch_programs import Programs
from eqsat.frontends.torch_retracing import keep_eager_behaviour, retrace
from eqsat.frontends.torch_strides import correct_strides
from eqsat.frontends.torch_symbols import Symbols
from eqsat.support.errors import Error

_programs: WeakValueDictionary[Hashable, Programs] = WeakValueDictionary()
"""PyTorch traces a function again for each thread that was waiting for its first call."""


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
        keep_eager_behaviour(module)
    except Error as error:
        return _raising(error)
    freeze = (options or {}).get("freeze", False)

    def programs_of(graph: Any) -> Programs:
        inputs = torch._guards.TracingContext.get().fw_metadata
        weights = set(inputs.static_input_indices) - set(inputs.mutated_inp_runtime_indices)
        frozen = frozenset(weights if freeze else ())
        key = (_Same(options), frozen, torch_graphs.fingerprint(graph))
        return _programs.setdefault(key, Programs(graph, checked, frozen))

    def compile_graph(graph: Any, _: Any) -> Callable[..., Any]:
        try:
            return _Graph(graph, programs_of)
        except Error as error:
            boxed: Callable[..., Any] = make_boxed_func(_raising(error))
            return boxed

    compiler = aot_autograd(fw_compiler=compile_graph)
    with inductor_config.patch(fallback_random=True):  # It keeps the draws that nothing uses.
        compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled


class _Same:
    """A key that equals another only for the very same object."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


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
    """One of PyTorch's functional graphs: its random draws, then a program, then views."""

    _boxed_call = True

    def __init__(self, module: Any, programs_of: Callable[[Any], Programs]) -> None:
        graph = module.graph
        correct_strides(graph)
        self._symbols = Symbols([node.meta["val"] for node in graph.find_nodes(op="placeholder")])
        self._draws = list(filter(torch_draws.is_random, graph.nodes))
        self._outputs = Outputs(graph)
        traced, self._checks = retrace(module, self._draws, self._outputs.sources)
        self._programs = programs_of(traced) if self._outputs.sources or self._checks else None

    def __call__(self, args: list[Any]) -> list[Any]:
        resolve = self._symbols.resolver(args)
        drawn = [torch_draws.draw(node, resolve) for node in self._draws]
        results = self._programs([*args, *drawn]) if self._programs else []
        for held, message in zip(results[len(self._outputs.sources) :], self._checks):
            if not held:
                raise Error(message)
        return self._outputs.assemble(results, args, resolve)
