"""Checks that `checkify` can see, and that `jax.export` can serialize.

JAX's own `debug_check` has an effect, which has no serial form. This primitive has none, and turns
into that check only under `checkify`.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax._src.checkify import checkify_jaxpr, error_checks
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir


def require_all(ok: Any, message: str) -> None:
    _REQUIRE.bind(jnp.all(ok), message=message)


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
