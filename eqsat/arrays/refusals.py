"""What the tracer cannot follow, reported at the user's line with what to write instead."""

from __future__ import annotations

import dis
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from eqsat.support.errors import Error


class Refused(Error):
    """Code that cannot be traced. `at_users_line` adds the place."""


class Placed(Error):
    """A `cause` with the user's line."""

    cause: BaseException


class PlainArray(Refused):
    """A traced value has met a plain array, as an index or as what is written."""


class NoSuchAttribute(Refused, AttributeError):
    """`hasattr` needs an AttributeError."""


BRANCH = (
    "a branch on a traced value cannot be followed, since its data is not known yet. Write "
    "np.where(condition, a, b) or eqsat.cond for `if`, and & or | for `and` or `or`"
)
PLAIN_WRITE = (
    "a traced value cannot be written into a plain numpy array. Make the array from a traced one, "
    "as in np.zeros_like(x), np.zeros(shape, like=x) or x.copy()"
)
PLAIN_LOOKUP = (
    "this list or plain array cannot be indexed by a traced value. Pass the table as an argument, "
    "or write np.asarray(table, like=index)[index]"
)
TO_ARRAY = (
    "a traced value cannot become a plain array, as code outside numpy needs. Call that code "
    "outside the jit function"
)
TO_NUMBER = (
    "a traced value cannot become a Python number, since its data is not known yet. Keep it an "
    "array: write x.astype(int) for int(x) and np.sqrt for math.sqrt, or convert it after the call"
)
DATA_SHAPE = (
    "the shape of this result depends on data. Keep the shape with np.where(mask, x, 0), or "
    "reduce with np.sum(x, where=mask)"
)


def _users_frame() -> FrameType | None:
    return next((f for f, _ in traceback.walk_stack(sys._getframe()) if is_users(f)), None)


def users_line() -> str:
    frame = _users_frame()
    return f"line {frame.f_lineno}" if frame else "the call"


def conversion(otherwise: str) -> Refused:
    """numpy converts a value to store it or index by it, so ask what the user's code was doing."""
    frame = _users_frame()
    doing = dis.opname[frame.f_code.co_code[frame.f_lasti]] if frame else ""
    if doing in ("STORE_SUBSCR", "STORE_SLICE"):
        return PlainArray(PLAIN_WRITE)
    is_lookup = doing in ("BINARY_SUBSCR", "BINARY_SLICE")
    return PlainArray(PLAIN_LOOKUP) if is_lookup else Refused(otherwise)


@contextmanager
def at_users_line() -> Iterator[None]:
    """Report the tracer's errors where the user's code caused them. The user's own pass through."""
    try:
        yield
    except (Error, ValueError, TypeError, IndexError, OverflowError) as error:
        frames = [
            (f, n) for f, n in traceback.walk_tb(error.__traceback__) if _package(f) != "numpy"
        ]
        users = [(frame, line) for frame, line in frames if is_users(frame)]
        # numpy wraps what a conversion raises.
        cause = error.__cause__ if isinstance(error.__cause__, Refused) else error
        if not users or (is_users(frames[-1][0]) and not isinstance(cause, Refused)):
            raise
        file, line = users[-1][0].f_code.co_filename, users[-1][1]
        text = f"{file}:{line}: {cause}\n    {linecache.getline(file, line).strip()}"
        placed = Placed(text.rstrip())
        placed.cause = cause
        raise placed.with_traceback(error.__traceback__) from None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_users(frame: FrameType) -> bool:
    return _package(frame) not in ("eqsat", "numpy", "contextlib")
