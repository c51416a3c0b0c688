"""`torch.compile(model, backend="eqsat")`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as autograd_config
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config as inductor_config

from eqsat.frontends.options import Options
from eqsat.frontends.pytorch.assembly import Assembly
from eqsat.frontends.pytorch.caches import expect_other_lengths
from eqsat.frontends.pytorch.dynamo import keep_eager_behaviour
from eqsat.frontends.pytorch.stages import Stages
from eqsat.frontends.pytorch.strides import correct_strides
from eqsat.support.errors import Error


class EagerWarning(UserWarning):
    """An op runs in PyTorch, between the compiled parts of its graph."""


class _Given(Options):
    def __init__(self, given: Mapping[str, Any] | None) -> None:
        options = {"threads": torch.get_num_threads(), **(given or {})}
        super().__init__(options, "torch.compile with eqsat", own=["freeze"])
        self.given = given
        """It is held, since its `id` is a key."""


_options: WeakValueDictionary[tuple[int, int], _Given] = WeakValueDictionary()
"""All the graphs of one `torch.compile` share these, and so their like programs."""


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """It takes the options of `optimize` and `compile`, and `freeze`, which binds the weights."""
    try:
        checked = _options.setdefault((id(options), torch.get_num_threads()), _Given(options))
    except Error as error:
        return partial(_fail, str(error))
    if mode is not None:
        warnings.warn(f"eqsat ignores mode={mode!r}. It takes options={{...}}", stacklevel=1)
    expect_other_lengths(module)
    keep_eager_behaviour(module)
    compiler = aot_autograd(
        fw_compiler=partial(_compile, checked, checked.own.get("freeze", False)),
        bw_compiler=partial(_compile, checked, False),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    with (
        inductor_config.patch(fallback_random=True),  # It keeps the draws that nothing uses.
        # Decompositions may guard on sizes, which only counts before the forward graph is done.
        autograd_config.patch(force_non_lazy_backward_lowering=True),
    ):
        compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled


def _fail(message: str, *_: Any) -> Any:
    """PyTorch wraps what a back end raises while it compiles, so errors wait for the call."""
    raise Error(message)


def _compile(options: _Given, freezes: bool, module: Any, _: Any) -> Any:
    inputs = module.graph.find_nodes(op="placeholder")
    known = torch._guards.TracingContext.get().fw_metadata
    weights = {inputs[k] for k in known.static_input_indices} if freezes else set()
    correct_strides(module.graph)
    stages = Stages(module.graph)
    for op, reason in stages.lacking.items():
        message = f"eqsat leaves {op} to eager PyTorch" + (f": {reason}" if reason else "")
        warnings.warn(message, EagerWarning, stacklevel=1)
    if freezes:
        weights -= {inputs[k] for k in known.mutated_inp_runtime_indices}
        weights -= {node.args[0] for node in stages.writes}
    return make_boxed_func(Assembly(stages, options, weights).function(module))
