"""Checks that `checkify` can see, and that `jax.export` can serialize.

JAX's own `debug_check` has an effect, which has no serial form. This primitive has none, and turns
into that check only under `checkify`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.checkify import checkify_jaxpr, error_checks
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from eqsat.ir.primitives import ProgramError


def require_all(ok: Any, message: str) -> None:
    _REQUIRE.bind(jnp.all(ok), message=message)


def require_now(ok: Any, message: str) -> None:
    """Where values are at hand a check raises at once. Elsewhere it is left to `raising`."""
    if isinstance(ok, jax.core.Tracer):
        require_all(ok, message)
    elif not np.all(ok):
        raise ProgramError(message)


def raising(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        failure, results = checkify.checkify(lambda: function(*args))()
        if reason := verdict(failure):
            raise ProgramError(reason)
        return results

    return call


def verdict(failure: Any) -> str:
    """The message of the check that failed under `checkify`, if one did."""
    return str(failure.get() or "").removesuffix(" (`check` failed)")


def _discharged(*args: Any, message: str) -> Any:
    *context, error, enabled, ok = args  # Later versions of JAX pass a context first.
    text = message.replace("{", "{{").replace("}", "}}")
    check = jax.make_jaxpr(lambda holds: checkify.debug_check(holds, text))(ok)
    return checkify_jaxpr(*context, check, enabled, error, ok)


def _batched(args: Any, axes: Any, *, message: str) -> Any:
    require_all(args[0], message)
    return [], []


_REQUIRE = Primitive("eqsat_require")
_REQUIRE.multiple_results = True
_REQUIRE.def_impl(lambda ok, message: [])
_REQUIRE.def_abstract_eval(lambda ok, message: [])
mlir.register_lowering(_REQUIRE, lambda context, ok, message: [])
batching.primitive_batchers[_REQUIRE] = _batched
error_checks[_REQUIRE] = _discharged
