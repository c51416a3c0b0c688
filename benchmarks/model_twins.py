"""Twins of the whole models: the very modules and functions that they were exported from.

`export_models.py` builds those. It lies beside the models, which are too large for the repository.
"""

import runpy
from functools import partial
from pathlib import Path

EXPORTER = Path(__file__).resolve().parents[2] / "shared/programs/models/export_models.py"
MODELS = runpy.run_path(str(EXPORTER))["MODELS"] if EXPORTER.exists() else {}


def torch_twin(build, *weights):
    import torch

    module, _, call, *_ = build()
    # The order in which the exporter made them arguments.
    state = list(module.parameters())
    state += [value for name, value in module.named_buffers() if ".running_" in name]
    for held, weight in zip(state, weights):
        held.data = weight

    class Twin(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.module = module

        def forward(self, *inputs):
            return call(self.module, *inputs) if call else self.module(*inputs)

    return Twin()


def jax_twin(build, *args):
    function, _ = build()
    return function(*args)


def twins(route_name, twin):
    return {
        name: partial(twin, build)
        for name, (route, build) in MODELS.items()
        if route.__name__ == route_name
    }


TORCH = twins("via_torch", torch_twin)
JAX = twins("via_jax", jax_twin)
