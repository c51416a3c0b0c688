"""The checked mode, in which each load and store first tests that it is inside its buffer."""

from __future__ import annotations

from eqsat.backends.native.builder import Builder, Value, i64

OUT_OF_BOUNDS = "a kernel went outside its buffer, which is a fault in eqsat"


def size_of(base: Value) -> Value:
    """The argument that gives the bytes behind a pointer argument."""
    return Value(f"{base.name}.bytes", "i64")


def contained(b: Builder, base: Value, pointer: Value, width: int, lanes: int) -> Value:
    """For each lane, whether its `width` bytes lie in the buffer at `base`."""
    start = b.binary("sub", *(b.cast("ptrtoint", p, "i64") for p in (pointer, base)))
    if pointer.lanes < lanes:
        start = b.binary("add", start, b.binary("mul", b.counting(i64(0), lanes), i64(width)))
    return b.binary("icmp ult", start, b.length(i64(width - 1), size_of(base)))
