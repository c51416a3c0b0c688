"""The back ends that come with eqsat. Each loads its machinery when it is used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.backends.protocol import Backend, Job
from eqsat.ir.calling import close, reference
from eqsat.ir.expansion import require_lowerings
from eqsat.support.errors import import_extra


class Native(Backend):
    language = "llvm"

    def compile(self, job: Job) -> Callable[..., Any]:
        from eqsat.backends.native.assembly import native_function

        return native_function(job)

    def source(self, job: Job) -> str:
        from eqsat.backends.native.module import Module

        # Kernels hold no weights, so they print even where those are missing and nothing can run.
        require_lowerings(close(job.program).results)
        return Module(job.plan).text


class Numpy(Backend):
    def compile(self, job: Job) -> Callable[..., Any]:
        from eqsat.backends.numpy_function import numpy_function

        return numpy_function(job.unenclosed)

    def source(self, job: Job) -> str:
        from eqsat.backends.source.numpy_writer import NumpyWriter
        from eqsat.backends.source.standalone import standalone_module

        return standalone_module(NumpyWriter(job.unenclosed))


class Jax(Backend):
    def compile(self, job: Job) -> Callable[..., Any]:
        computation = job.unenclosed
        import_extra("jax", "jax")
        from eqsat.backends.jax_function import JaxFunction

        return JaxFunction(computation)

    def source(self, job: Job) -> str:
        from eqsat.backends.source.jax_writer import JaxWriter
        from eqsat.backends.source.standalone import standalone_module

        return standalone_module(JaxWriter(job.unenclosed))


class Reference(Backend):
    def compile(self, job: Job) -> Callable[..., Any]:
        return reference(job.program)
