"""Standard output and standard error, which may be full, closed, or no longer read."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from eqsat.support.errors import Error
from eqsat.support.output import Output


class _Descriptor(io.RawIOBase):
    """Drops whatever follows a failed write, so that the failure is told only once."""

    def __init__(self, number: int, holds_results: bool) -> None:
        self.number, self.holds_results, self.has_failed = number, holds_results, False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.number

    def isatty(self) -> bool:
        return os.isatty(self.number)

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.has_failed else os.write(self.number, data)
        except OSError as error:
            self.has_failed = True
            # A reader that has seen enough changes neither the files written nor the status.
            if self.holds_results and not isinstance(error, BrokenPipeError):
                raise Error(f"cannot write to standard output: {error.strerror}") from None
            return len(data)


def _guarded(stream: Any, original: Any, holds_results: bool) -> Any:
    if stream is not original:  # Our caller has put its own there.
        return stream
    if stream is None:
        return io.TextIOWrapper(io.BufferedWriter(_Descriptor(-1, holds_results)))
    stream.flush()
    return io.TextIOWrapper(
        io.BufferedWriter(_Descriptor(stream.fileno(), holds_results)),
        stream.encoding,
        "backslashreplace" if stream.errors == "strict" else stream.errors,
        line_buffering=stream.line_buffering or stream.write_through,
    )


@contextmanager
def guarded() -> Iterator[None]:
    """Inside this, a result that cannot be written is an `Error`, and a message is dropped."""
    results = _guarded(sys.stdout, sys.__stdout__, holds_results=True)
    messages = _guarded(sys.stderr, sys.__stderr__, holds_results=False)
    with redirect_stdout(results), redirect_stderr(messages):
        try:
            yield
        finally:
            with suppress(Error):
                results.flush()
            messages.flush()


def for_report(*outputs: Output | None) -> TextIO:
    """Where to print for people: standard output, unless a file is going there."""
    given = [output for output in outputs if output]
    places = ["-" if output.is_standard else os.path.realpath(output.path) for output in given]
    if len(set(places)) < len(places) and places[0] != os.devnull:
        raise Error(f"two outputs cannot both go to {given[0].path}")
    return sys.stderr if "-" in places else sys.stdout
