"""What a running frame is about to do, and which of its variables it will read again."""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_APPENDS = {"LIST_APPEND", "SET_ADD", "MAP_ADD"}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class LoopStatement(NamedTuple):
    site: tuple[CodeType, int]
    live: frozenset[str]
    """The variables that may be read after a trip, before they are assigned."""
    read_first: frozenset[str]
    """Those of them whose value before a trip matters."""
    used: frozenset[str]
    """The variables that a trip mentions."""
    repeats_if: bool = True
    """The truth of the test, for which a `while` goes on."""


class Listing:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
        self._offsets = [op.offset for op in self.ops]
        self._cells = frozenset([*code.co_cellvars, *code.co_freevars])

    def position(self, frame: FrameType) -> int:
        return bisect.bisect_right(self._offsets, frame.f_lasti) - 1

    def leads_to_attribute(self, k: int) -> bool:
        return self.ops[k + 1].opname in _ATTRIBUTES

    def is_called(self, k: int) -> bool:
        """Whether the name or the attribute that is loaded at `k` is at once called."""
        if self.leads_to_attribute(k):
            return False
        if self.ops[k].opname == "LOAD_METHOD" or "NULL" in self.ops[k].argrepr:
            return True
        if sys.version_info >= (3, 13):
            return self.ops[k + 1].opname == "PUSH_NULL"
        while self.ops[k].opname in _ATTRIBUTES:
            k -= 1
        return "NULL" in self.ops[k].argrepr or self.ops[k - 1].opname == "PUSH_NULL"

    def for_statement(self, k: int) -> LoopStatement | None:
        """The one that takes its iterator at `k`, unless its trips also yield or build a value."""
        if [op.opname for op in self.ops[k : k + 2]] != ["GET_ITER", "FOR_ITER"]:
            return None
        body = range(k + 1, self._target(k + 1))
        for at in (at for at in body if self.ops[at].opname in _APPENDS):
            if sum(j > k for _, j in self.sites_around(at)) < (self.ops[at].arg or 0):
                return None
        return self._statement(k + 2, body, self._live[k + 1])

    def while_statement(self, k: int) -> LoopStatement | None:
        """The one whose test is at `k`. Python has the test both before the body and after it."""
        k += self.ops[k].opname == "TO_BOOL"
        for last in reversed(self._tests) if k in self._tests else ():
            start = max((arm for arm in self._arms(last) if arm <= last), default=None)
            if start is not None and self.ops[last].positions == self.ops[k].positions:
                if start not in self._arms(k) or self.ops[start].opname == "FOR_ITER":
                    return None
                jumps_if = self.ops[k].opname.endswith("TRUE")
                repeats_if = jumps_if == (self._arms(k)[1] == start)
                live = self._live[k] | self._live[last]
                found = self._statement(start, range(len(self.ops)), live)
                return found and found._replace(repeats_if=repeats_if)
        return None

    def sites_around(self, k: int) -> set[tuple[CodeType, int]]:
        """Those of the `for` loops that `k` is in."""
        loops = (j for j in range(k) if self.ops[j].opname == "FOR_ITER")
        return {(self.code, j + 1) for j in loops if k < self._target(j)}

    def _statement(self, start: int, body: range, live: frozenset[str]) -> LoopStatement | None:
        if self.code.co_flags & _SUSPENDS or not self.code.co_flags & inspect.CO_OPTIMIZED:
            return None
        used = self._cells.union(name for k in body for _, name in self._accesses(k))
        return LoopStatement((self.code, start), live, self._live[start], used)

    @functools.cached_property
    def _tests(self) -> list[int]:
        names = [op.opname for op in self.ops]
        return [k for k, x in enumerate(names) if "POP_JUMP" in x and x.endswith(("TRUE", "FALSE"))]

    def _arms(self, k: int) -> tuple[int, int]:
        """Where a test leads if it does not jump, and if it does."""
        return self._past_jumps(k + 1), self._past_jumps(self._target(k))

    def _past_jumps(self, k: int) -> int:
        return self._target(k) if self.ops[k].opname == "JUMP_BACKWARD" else k

    def _target(self, k: int) -> int:
        return bisect.bisect_left(self._offsets, self.ops[k].argval)

    def _accesses(self, k: int) -> Iterator[tuple[bool, str]]:
        """In order, whether it reads or assigns each variable."""
        op = self.ops[k]
        if op.opcode in dis.haslocal or op.opcode in dis.hasfree:
            names = op.argval if isinstance(op.argval, tuple) else [op.argval]
            verbs = [word for word in op.opname.split("_") if word in ("LOAD", "STORE")]
            if op.opname != "LOAD_FAST_AND_CLEAR":  # A comprehension puts the value back.
                yield from ((verb != "STORE", x) for verb, x in zip(verbs or ["LOAD"], names))
        elif op.opname.startswith(("CALL", "RETURN")):  # A closure may read its cells.
            yield from ((True, name) for name in self._cells)

    def _successors(self, k: int) -> list[int]:
        op = self.ops[k]
        falls = op.opname not in _ENDS and not (
            op.opname.startswith("JUMP") and "_IF_" not in op.opname
        )
        return [k + 1] * falls + ([self._target(k)] if op.opcode in dis.hasjrel else [])

    @functools.cached_property
    def _live(self) -> list[frozenset[str]]:
        """Before each instruction."""
        after = [self._successors(k) for k in range(len(self.ops))]
        for entry in dis.Bytecode(self.code).exception_entries:  # type: ignore[attr-defined]
            first, stop, handler = (bisect.bisect_left(self._offsets, at) for at in entry[:3])
            for k in range(first, stop):
                after[k].append(handler)
        live, before = [frozenset[str]()] * (len(self.ops) + 1), None
        while live != before:
            before = list(live)
            for k in reversed(range(len(self.ops))):
                names = frozenset().union(*(live[j] for j in after[k]))
                for reads, name in reversed(list(self._accesses(k))):
                    names = names | {name} if reads else names - {name}
                live[k] = names
        return live


listing_of = functools.lru_cache(1024)(Listing)


def standing(frame: FrameType) -> tuple[Listing, int]:
    listing = listing_of(frame.f_code)
    return listing, listing.position(frame)
