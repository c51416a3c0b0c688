"""Runs MLIR with IREE, as an independent judge of what eqsat writes."""

import numpy as np
import pytest
from iree.compiler import compile_str

FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--mlir-disable-threading",
]


def compile_with_iree(text, *flags):
    """`@main` as a function that gives a list of arrays."""
    runtime = pytest.importorskip("iree.runtime")
    context = runtime.SystemContext(config=runtime.Config("local-sync"))
    binary = compile_str(text, extra_args=[*FLAGS, *flags])
    module = runtime.VmModule.copy_buffer(context.instance, binary)
    context.add_vm_module(module)

    def call(*args):
        results = context.modules[module.name]["main"](*args)
        results = results if isinstance(results, tuple | list) else [results]
        return [np.array(x.to_host()) for x in results]

    return call
