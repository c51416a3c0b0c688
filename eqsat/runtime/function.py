"""What the native back end gives: a function that can be called, saved and sent elsewhere."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from eqsat.ir.arguments import in_order
from eqsat.ir.calling import Body, Executable
from eqsat.ir.primitives import ProgramError
from eqsat.runtime import saved_file
from eqsat.runtime.driver import NativeBody
from eqsat.runtime.signature import Signature
from eqsat.support.errors import Error
from eqsat.support.threads import thread_count


class NativeFunction(Executable):
    def __init__(self, signature: Signature, body: Body) -> None:
        super().__init__(signature.outline(), body)
        is_plain = not (signature.state or signature.trimmed) and not any(
            port.is_viewed for port in (*signature.inputs, *signature.outputs)
        )
        self._direct = body if is_plain and isinstance(body, NativeBody) else None
        self._count = len(signature.outputs)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if named:
            args = in_order(self.function, args, named)
        # Checking arguments in Python would be most of a small call. Arguments like the last
        # call's need no more than the runtime's own check.
        if body := self._direct:
            try:
                if (results := body.run(None, args)) is not None:
                    return results[0] if self._count == 1 else tuple(results[: self._count])
            except (ProgramError, MemoryError) as error:  # The general path says what went wrong.
                if body.donated and isinstance(error, ProgramError):  # It cannot run again.
                    raise Error(f"@{self.function.name} failed: {error}") from None
        return super().__call__(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeFunction, tuple(self._asdict().values())

    def _asdict(self) -> dict[str, Any]:
        return {"signature": Signature.of(self.function, self.state), "body": self.body}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store its machine code, weights and signature, for `eqsat.load_compiled`."""
        saved_file.write(path, self)


def load_compiled(path: str | os.PathLike[str], *, threads: int | None = None) -> NativeFunction:
    """The function that `save` or `eqsat compile` stored. Such a file is code, so trust its source.

    `threads` defaults to the CPUs that the process may use.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a file, not {type(path).__name__}")
    body = partial(NativeBody, threads=thread_count(threads))
    found: NativeFunction = saved_file.read(path, {"NativeBody": body})
    return found
