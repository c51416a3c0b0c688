"""The numpy back end."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from eqsat.backends.source.library import load, with_library
from eqsat.backends.source.numpy_writer import NumpyWriter
from eqsat.ir.calling import Computation, Executable
from eqsat.ir.tensor import Sizes
from eqsat.ir.types import Array


def numpy_function(computation: Computation) -> Executable:
    writer = NumpyWriter(computation, makes_calls=True)
    run = load(with_library(writer, writer.source))["run"]
    symbols, constants = writer.symbols, list(writer.constants.values())

    def host(number: int, sizes: Sizes, *operands: Array) -> Array:
        return writer.calls[number].called(sizes, *operands)

    if writer.calls:
        run = partial(run, host)

    def body(sizes: Sizes, arrays: Sequence[Array]) -> Sequence[Array]:
        results: list[Array] = run(*(sizes[name] for name in symbols), *arrays, *constants)
        return results

    return Executable(computation, body)
