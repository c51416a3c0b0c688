"""What a call's frame holds for its kernels: addresses and numbers."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from eqsat.backends.native.panels import Panels
from eqsat.ir.sizes import Symbol
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Kernel


class Packed(NamedTuple):
    """A constant buffer, laid out as these panels."""

    panels: Panels
    source: Buffer


class Block(NamedTuple):
    """How many steps of a kernel's `number`-th cut a thread takes at once, which varies by call."""

    kernel: Kernel
    number: int


class Launched(NamedTuple):
    """The address of what tells the runtime how to launch a kernel of a body."""

    kernel: Kernel


Slot: TypeAlias = Buffer | Packed | Symbol | Block | Launched
