"""Lets JAX source call the functions of the host, through `jax.pure_callback`."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eqsat.ir.primitives import ProgramError
from eqsat.ir.tensor import Sizes, Tensor, concrete
from eqsat.ir.types import Array, DType
from eqsat.support.errors import Error


class HostCalls:
    """Arrays cross as bytes, since JAX narrows 64-bit types on the thread that calls back."""

    def __init__(self, ops: Sequence[Tensor], name: str) -> None:
        self._ops, self._name = ops, name
        self._lock = threading.RLock()
        self._raised: list[BaseException] = []

    def traced(self, number: int, sizes: Sizes, *operands: Any) -> Any:
        """Under a transformation, only JAX can tell the caller of a failure."""
        return self._call(self._ops[number], sizes, operands, None)

    def on_data(self, number: int, sizes: Sizes, *operands: Any) -> Any:
        return self._call(self._ops[number], sizes, operands, self._raised)

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Around a run that uses `on_data` and waits for its results."""
        with self._lock:
            self._raised.clear()
            yield
            for error in self._raised:
                is_own = isinstance(error, ProgramError)
                raise Error(f"@{self._name} failed: {error}") if is_own else error

    @staticmethod
    def _call(
        op: Tensor, sizes: Sizes, operands: Sequence[Any], raised: list[BaseException] | None
    ) -> Any:
        shape, types = concrete(op.shape, sizes), [(x.shape, x.dtype) for x in operands]
        count = math.prod(shape) * op.dtype.bytes
        if not count:
            return jnp.zeros(shape, op.dtype.numpy)

        def callback(*data: Any) -> Array:
            arrays = (np.asarray(x).view(t).reshape(s) for x, (s, t) in zip(data, types))
            try:
                return np.ascontiguousarray(op.called(sizes, *arrays)).reshape(-1).view(np.uint8)
            except BaseException as error:
                if raised is None:
                    raise
                raised.append(error)
                return np.zeros(count, np.uint8)

        wanted = jax.ShapeDtypeStruct((count,), np.uint8)
        given = jax.pure_callback(
            callback, wanted, *map(_bytes, operands), vmap_method="sequential"
        )
        if op.dtype is DType.i1:
            return given.reshape(shape) != 0
        split = given.reshape(shape + (op.dtype.bytes,) * (op.dtype.bytes > 1))
        return jax.lax.bitcast_convert_type(split, op.dtype.numpy)


def _bytes(x: Any) -> Any:
    x = jnp.ravel(x)
    return (
        x.astype(np.uint8) if x.dtype == bool else jax.lax.bitcast_convert_type(x, np.uint8).ravel()
    )
