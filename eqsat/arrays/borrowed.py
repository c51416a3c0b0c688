"""A traced view of a plain array, as `np.asarray(buffer, like=x)` gives."""

from __future__ import annotations

import dis
import sys
import traceback
from types import FrameType
from typing import Any

import numpy as np

from eqsat.arrays.memory import Memory
from eqsat.arrays.operands import holds_traced, lift
from eqsat.arrays.refusals import is_users
from eqsat.arrays.tables import refuse_write
from eqsat.arrays.traced import Traced
from eqsat.ir.tensor import Tensor


def borrow(x: Any, dtype: Any = None) -> Traced:
    """Like `lift`, for a function that gives a view of its operand."""
    if holds_traced(x):
        return lift(x)
    array = np.asanyarray(x, dtype)
    view = lift(array)
    view.memory = _Borrowed(view.tensor, array)
    view.is_scalar, view.contiguous = False, array.flags.c_contiguous
    return view


class _Borrowed(Memory):
    """It follows writes to the plain array, which cannot follow writes to it."""

    def __init__(self, tensor: Tensor, array: Any) -> None:
        super().__init__(tensor)
        self._array, self._bytes = array, array.tobytes()

    def refresh(self) -> None:
        if self._array is not None and self._array.tobytes() != self._bytes:
            self._bytes = self._array.tobytes()
            self._replace(lift(self._array).tensor)

    def before_write(self) -> None:
        if self._array is None:
            return
        if not self._array.flags.writeable or self._is_in_other_hands():
            refuse_write(
                self._array,
                "this is a view of a plain array that is still in use, which a traced value cannot "
                "be written into. Make a copy with np.array(a, like=x), and use only that",
            )
        self._array = None

    def _is_in_other_hands(self) -> bool:
        """Whether anything refers to its memory but this, and locals that are not read again."""
        frames = [f for f, _ in traceback.walk_stack(sys._getframe()) if is_users(f)]
        array = self._array
        while isinstance(array, np.ndarray):
            spent = sum([_spent_references(frame, id(array)) for frame in frames])
            # One is from this object or the view before, one from `array`, and one from the call.
            if sys.getrefcount(array) > 3 + spent:
                return True
            array = array.base
        return array is not None


def _spent_references(frame: FrameType, address: int) -> int:
    variables, code = frame.f_locals, frame.f_code
    names = {name for name in code.co_varnames if id(variables.get(name)) == address}
    if not names:
        return 0
    instructions, start = list(dis.get_instructions(code)), frame.f_lasti
    for i in reversed(instructions):
        if i.opcode in dis.hasjrel and i.argval < start <= i.offset:  # A loop may come round again.
            start = i.argval
    names -= {i.argval for i in instructions if i.offset >= start and "LOAD_FAST" in i.opname}
    # Each is in the frame, and in the dict that `f_locals` has just filled.
    return len(names - set(code.co_cellvars)) * (2 if isinstance(variables, dict) else 1)
