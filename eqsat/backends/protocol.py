"""What a back end is given, and what it must define."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from eqsat.ir.calling import Computation, Executable, close, require_runnable
from eqsat.ir.expansion import require_lowerings
from eqsat.ir.primitives import ProgramError
from eqsat.ir.program import Program
from eqsat.ir.regions import enclosed
from eqsat.ir.tensor import Sizes, concrete
from eqsat.ir.types import Array
from eqsat.loops.plan import Plan
from eqsat.support.errors import Error
from eqsat.support.plugins import blamed_on
from eqsat.support.threads import thread_count


@dataclass(frozen=True, eq=False)
class Job:
    """An optimized program to make runnable, with the caller's options."""

    program: Program
    plan: Plan
    threads: int | None = None
    check_bounds: bool = False

    def __post_init__(self) -> None:
        thread_count(self.threads)

    @cached_property
    def computation(self) -> Computation:
        """The entry function as a pure function. Raises the error that names what cannot run.

        A loop or a branch in it is one op, which can `evaluate` its own bodies.
        """
        return replace(self.unenclosed, results=tuple(enclosed(self.unenclosed.results)))

    @cached_property
    def unenclosed(self) -> Computation:
        if measures := self.program.entry.measures:
            raise Error(
                f"{self.program.source}: {measures[0].place} takes a size from data, so the "
                "program runs in stages, and is not one function"
            )
        computation = close(self.program)
        require_runnable(computation)
        require_lowerings(computation.results)
        return computation

    def function(
        self, body: Callable[[Sizes, Sequence[Array]], Sequence[Any]]
    ) -> Callable[..., Any]:
        """`body` under the calling convention: arguments and results checked, and results copied.

        It takes each dynamic size by name and an array for each of `computation.parameters`, and
        gives one for each of `computation.results`. It raises `ProgramError` if the program fails.
        """
        computation = self.computation

        def checked(sizes: Sizes, arrays: Sequence[Array]) -> list[Array]:
            with blamed_on(body, unless=(ProgramError, MemoryError)):
                results = [np.array(x, order="C") for x in body(sizes, arrays)]
                given = [f"{x.dtype}{list(x.shape)}" for x in results]
                wanted = [
                    f"{x.dtype.numpy}{list(concrete(x.shape, sizes))}" for x in computation.results
                ]
                if given != wanted:
                    raise Error(f"it must give [{', '.join(wanted)}], not [{', '.join(given)}]")
            return results

        return Executable(computation, checked)


class Backend:
    """A way to run programs, to print them as source, or both."""

    language: str = ""
    """A second name for `--emit`, where the source is not named as the back end is."""

    def compile(self, job: Job) -> Callable[..., Any]:
        """A function from arguments to one array, or to a tuple where there are several results."""
        raise Error(f"the back end {type(self).__name__} must define compile(self, job) to run")

    def source(self, job: Job) -> str:
        """What `eqsat plan --emit` prints."""
        raise Error(f"the back end {type(self).__name__} has no source(self, job) to emit")
