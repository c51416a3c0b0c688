"""The JAX back end."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from eqsat.backends.jax_checks import raising, require_all, require_now, verdict
from eqsat.backends.jax_host_calls import HostCalls
from eqsat.backends.source.jax_runtime import op_by_op, with_64_bits
from eqsat.backends.source.jax_writer import JaxWriter
from eqsat.backends.source.library import load, with_library
from eqsat.ir import primitives, sizes
from eqsat.ir.arguments import argument_sizes, as_argument, in_order
from eqsat.ir.calling import Computation
from eqsat.support.errors import Error

_MOST_BYTES = 1 << 48
"""No machine has more, and XLA aborts the process where a size overflows."""
_AWAITED_BYTES = 1 << 28
"""JAX reports a failed allocation only when a result is read, so a call this large waits."""
_TRACING = "reduce_in_order", "scan_in_order", "scatter_rows"
"""The routines that trace their steps, even where all else runs op by op."""
_rounding_jit = partial(jax.jit, compiler_options={"xla_allow_excess_precision": False})
"""It rounds every 16-bit value. Only an outermost `jit` may have options."""


def loaded(writer: JaxWriter) -> dict[str, Any]:
    """What the source defines."""
    return load(with_library(writer, writer.source), require_all=require_all)


class JaxFunction:
    """A program as a function of JAX or numpy arrays, which JAX's transformations can trace.

    Called on data, it raises where the program fails. Under a transformation it cannot.
    """

    def __init__(self, computation: Computation) -> None:
        writer = JaxWriter(computation, makes_calls=True)
        scope = loaded(writer)
        self._function = function = computation.function
        self.__name__ = function.name
        self._run, self._may_fail = scope["run"], "require_all" in scope
        self._computation, self._is_staged = computation, writer.sizes.are_staged
        if not self._is_staged and self._may_fail:
            scope["require_all"] = require_now
            scope |= {name: raising(scope[name]) for name in _TRACING if name in scope}
            self._may_fail = False
        self._symbols, self._needs_64_bits = writer.symbols, writer.needs_64_bits
        checked = (s.name for check in function.checks for s in sizes.symbols(check.condition))
        self._needed = {*writer.symbols, *checked}
        self._state = computation.initial_state()
        with self._within_memory(), jax.enable_x64(True), jax.ensure_compile_time_eval():
            self._constants = [jax.device_put(x) for x in writer.constants.values()]
        self._host = HostCalls(writer.calls, function.name) if writer.calls else None
        # JAX finds its compiled code by the identity of the function.
        self._at_sizes = lru_cache(256)(partial(partial, self._run))
        self._checked = lru_cache(256)(checkify.checkify)
        made = set(writer.order) - set(computation.parameters)
        byte_counts = {sizes.product(x.shape) * x.dtype.bytes for x in made}

        @lru_cache(256)
        def largest(known: tuple[int, ...]) -> int:
            values = dict(zip(self._symbols, known))
            return max((int(sizes.evaluate(n, values)) for n in byte_counts), default=0)

        self._largest = largest

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        function = self._function
        args = in_order(function, args, named)
        values: dict[str, int] = {}
        arrays = [self._argument(k, x, values) for k, x in enumerate(args)]
        fixed = {name for name, n in values.items() if isinstance(n, int)}
        if is_static := len(fixed) == len(values):
            function.check_sizes(values)
        else:  # What symbolic sizes decide is known only once they have values.
            due = (
                c
                for c in function.checks
                if all(s.name in fixed for s in sizes.symbols(c.condition))
            )
            replace(function, checks=tuple(due)).check_sizes(values)
        arrays += [*self._state.values(), *self._constants]
        known = tuple(values[name] for name in self._symbols)
        with self._within_memory():
            if is_static and self._largest(known) > _MOST_BYTES:
                raise MemoryError(f"{self._largest(known):,} bytes")
            if any(isinstance(x, jax.core.Tracer) for x in args):
                results = self._traced(known, arrays)
            else:
                results = self._on_data(known, arrays)
        results = self._computation.trimmed(results)
        with jax.enable_x64(True):
            outputs = [
                p.outward(x) if p.is_viewed else x for x, p in zip(results, function.outputs)
            ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @contextmanager
    def _within_memory(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
            said = re.search("RESOURCE_EXHAUSTED|Out of memory", str(error))
            if not said and not isinstance(error, MemoryError):
                raise
            raise Error(f"@{self.__name__} needs more memory than there is: {error}") from None

    def _argument(self, k: int, x: Any, values: dict[str, int]) -> Any:
        function = self._function
        port, parameter = function.inputs[k], function.parameters[k]
        label = function.label_of(k)
        if not isinstance(x, jax.Array):
            x = as_argument(x, port, label)
            values |= argument_sizes(port, parameter, x)
            return x
        if port.type.dtype.bits == 64 and x.dtype.itemsize < 8 and not jax.config.jax_enable_x64:
            raise Error(
                f"{label} must be {port}, but it has dtype {x.dtype}: JAX narrows 64-bit arrays "
                'unless you call jax.config.update("jax_enable_x64", True)'
            )
        is_data = port.scalar and not isinstance(x, jax.core.Tracer)
        shape = [n if isinstance(n, int) else 0 for n in x.shape]
        like = np.asarray(x) if is_data else np.broadcast_to(np.zeros((), x.dtype), shape)
        found = argument_sizes(port, parameter, as_argument(like, port, label))
        found |= {s.name: n for own, n in zip(port.shape, x.shape) for s in sizes.symbols(own)}
        if port.scalar and not is_data and self._needed & set(found):
            raise Error(f"{label} sets a size, so JAX cannot trace it. Name it in static_argnums")
        values |= found
        with jax.enable_x64(True):
            return port.inward(x.astype(port.numpy))

    def _traced(self, known: tuple[int, ...], arrays: list[Any]) -> Any:
        function = self._function
        if self._computation.trims or not self._is_staged:
            raise Error(
                f"JAX cannot transform @{function.name}, since its shapes change as it runs"
            )
        if self._state:
            raise Error(f"JAX cannot transform @{function.name}, since it has mutable globals")
        if not jax.config.jax_enable_x64 and any(p.type.dtype.bits == 64 for p in function.outputs):
            raise Error(
                f"@{function.name} has a 64-bit result, which JAX would narrow. "
                'Call jax.config.update("jax_enable_x64", True)'
            )
        run = self._at_sizes(*([self._host.traced] if self._host else []), *known)
        return with_64_bits(run)(*arrays) if self._needs_64_bits else jax.jit(run)(*arrays)

    def _on_data(self, known: tuple[int, ...], arrays: list[Any]) -> Any:
        function, host = self._function, self._host
        run = self._at_sizes(*([host.on_data] if host else []), *known)
        with jax.enable_x64(True), jax.core.eval_context():
            with host.raising() if host else nullcontext():
                stage = _rounding_jit if self._is_staged else op_by_op
                try:
                    results = stage(self._checked(run) if self._may_fail else run)(*arrays)
                except primitives.ProgramError as error:
                    raise Error(f"@{function.name} failed: {error}") from None
                if host or self._largest(known) > _AWAITED_BYTES:
                    jax.block_until_ready(results)
            if self._may_fail:
                failure, results = results
                if reason := verdict(failure):
                    raise Error(f"@{function.name} failed: {reason}")
        for (name, _), value in zip(function.stores, results[len(function.outputs) :]):
            if name in self._state:
                self._state[name] = value
        return results
