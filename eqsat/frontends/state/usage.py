"""Which variables, attributes and items a function's bytecode reads, and where their values go.

A read is taken to bear on the result unless it is seen to end in `print` or in a write. An
instruction that is not modelled here reads all that is on the stack, which errs on the safe side.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal, NamedTuple


class Step(NamedTuple):
    kind: Literal["attribute", "item", "computed item"]
    key: Hashable


class Path(NamedTuple):
    """Such as `config.rates["first"]`. A local may hold any object that the code has met."""

    scope: Literal["global", "cell", "module", "local"]
    name: str
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> Path:
        return self._replace(steps=(*self.steps, step))

    @property
    def parent(self) -> Path:
        return self._replace(steps=self.steps[:-1])

    @property
    def names(self) -> list[str]:
        return [self.name, *(str(step.key) for step in self.steps if step.kind == "attribute")]


class Write(NamedTuple):
    """An assignment, or a call whose result is dropped. It matters where its `name` is read."""

    name: str
    sources: frozenset[Path]
    own: frozenset[Path]
    """The reads of what is being updated, as in `calls += 1`."""
    target: Path
    """The variable or attribute that is assigned, or else the object that is changed."""
    action: Path | None = None
    """What is read if that object turns out to do more than keep what it is given."""


@dataclass
class Usage:
    reads: set[Path] = field(default_factory=set)
    writes: set[Write] = field(default_factory=set)


class _Value(NamedTuple):
    """What the stack holds: the thing at `path`, or a literal, or something computed."""

    sources: frozenset[Path] = frozenset()
    path: Path | None = None
    literal: tuple[Any, ...] = ()

    @property
    def paths(self) -> frozenset[Path]:
        return self.sources | {self.path} if self.path else self.sources


UNKNOWN = Path("local", "")
NO_ARGUMENTS = Step("attribute", "()")
"""Follows the path of what is called with no arguments, or with None."""

_PURE = {"len", "str", "repr", "int", "float", "round", "type", "format", "join", "strftime"}
_PURE |= {"time", "perf_counter", "monotonic", "now"}
_GIVING_NONE = {"append", "appendleft", "extend", "debug", "info", "warn", "warning"}
_RECORDING = _GIVING_NONE | {"add", "update", "put", "write", "error", "log"}
_IGNORED = {"NOP", "RESUME", "PUSH_NULL", "PRECALL", "KW_NAMES", "EXTENDED_ARG"}


@functools.lru_cache(maxsize=4096)
def usage_of(code: CodeType) -> Usage:
    """It covers the functions, classes and comprehensions that are defined inside."""
    usage = Usage()
    _Reader(usage, frozenset(code.co_freevars)).read(code)
    return usage


def _all_paths(values: Iterable[_Value]) -> frozenset[Path]:
    return frozenset().union(*(value.paths for value in values))


class _Reader:
    def __init__(self, usage: Usage, cells: frozenset[str]) -> None:
        self._usage, self._cells = usage, cells
        self._stack: list[_Value] = []

    def read(self, code: CodeType) -> None:
        instructions = list(dis.get_instructions(code))
        for instruction, following in zip(instructions, [*instructions[1:], instructions[-1]]):
            if instruction.is_jump_target:
                self._flush()
            if instruction.opname == "CALL":
                self._call(instruction.argval, is_dropped=following.opname == "POP_TOP")
            elif instruction.opname not in _IGNORED:
                self._step(instruction)
        self._flush()
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                _Reader(self._usage, self._cells & set(inner.co_freevars)).read(inner)

    def _step(self, instruction: dis.Instruction) -> None:
        argument, push = instruction.argval, self._stack.append
        match instruction.opname:
            case "LOAD_CONST":
                push(_Value(literal=(argument,)))
            case "LOAD_GLOBAL" | "LOAD_NAME" | "LOAD_DEREF" | "LOAD_FAST" | "LOAD_FAST_CHECK":
                push(_Value(path=self._variable(instruction)))
            case "STORE_GLOBAL" | "STORE_DEREF" | "STORE_FAST":
                self._assign(self._variable(instruction), *self._pop(1))
            case "LOAD_ATTR" | "LOAD_METHOD":
                push(_attribute(self._pop(1)[0], argument))
            case "STORE_ATTR":
                value, owner = self._pop(2)
                self._usage.reads |= owner.sources
                self._assign((owner.path or UNKNOWN).then(Step("attribute", argument)), value)
            case "BINARY_SUBSCR":
                push(_item(*self._pop(2)))
            case "STORE_SUBSCR":
                value, owner, key = self._pop(3)
                item = _item(owner, key)
                own = value.paths & {item.path}
                self._change(owner, (value.paths - own) | key.paths, own, owner.path)
            case "BINARY_OP" if instruction.argrepr.endswith("="):
                left, right = self._pop(2)
                self._change(left, right.paths, left.paths, left.path)
                push(left)
            case "BINARY_OP":
                self._combine(2)
            case "BUILD_STRING" | "BUILD_TUPLE" | "BUILD_LIST" | "BUILD_MAP" | "FORMAT_VALUE":
                self._combine(1 - dis.stack_effect(instruction.opcode, instruction.arg))
            case "BUILD_CONST_KEY_MAP":
                self._combine(argument + 1)
            case "COPY":
                values = self._pop(argument)
                self._stack += [*values, values[0]]
            case "SWAP":
                first, *between, last = self._pop(argument)
                self._stack += [last, *between, first]
            case "POP_TOP":
                self._usage.reads |= self._pop(1)[0].paths
            case _:
                self._usage.reads.update(self._named_by(instruction))
                self._flush()

    def _named_by(self, instruction: dis.Instruction) -> Iterable[Path]:
        """What an instruction reads that is not on the stack."""
        name = instruction.argval
        match instruction.opname:
            case "IMPORT_NAME":
                dots = "." * self._pop(2)[0].literal[0]
                return [Path("module", dots + part) for part in (name, name.partition(".")[0])]
            case "IMPORT_FROM" | "LOAD_SUPER_ATTR" | "DELETE_ATTR":
                return [UNKNOWN.then(Step("attribute", name))]
            case "MATCH_CLASS":
                return [UNKNOWN.then(Step("attribute", "__dict__"))]
            case "LOAD_CLASSDEREF" | "LOAD_FROM_DICT_OR_DEREF" | "LOAD_FROM_DICT_OR_GLOBALS":
                return [self._variable(instruction)]
        return []

    def _call(self, count: int, *, is_dropped: bool) -> None:
        callee, *arguments = self._pop(count + 1)
        path, result = callee.path or UNKNOWN, _Value()
        last, given = path.names[-1], _all_paths(arguments)
        named = arguments[1].literal if count > 1 else ()
        if path == Path("global", "print"):
            self._usage.reads.add(path)
        elif path in (Path("global", "getattr"), Path("global", "hasattr")) and named:
            found = _attribute(arguments[0], str(*named))
            result = found._replace(sources=found.sources | _all_paths(arguments[2:]))
        elif is_dropped and path == Path("global", "next") and count == 1:
            self._change(arguments[0], frozenset(), frozenset(), arguments[0].path)
        elif callee.path and (is_dropped or (path.steps and last in _GIVING_NONE)):
            receiver = callee._replace(path=path.parent if path.steps else path)
            if last in _RECORDING:
                self._change(receiver, given, frozenset(), path)
            else:
                self._usage.reads |= given
                self._change(receiver, frozenset(), frozenset([path]), path)
        elif last == "get" and path.steps and count:
            self._usage.reads.add(UNKNOWN.then(path.steps[-1]))
            found = _item(callee._replace(path=path.parent), arguments[0])
            result = found._replace(sources=found.sources | _all_paths(arguments[1:]))
        elif last in _PURE:
            result = _Value(callee.paths | given)
        else:
            self._usage.reads |= callee.paths | given
            if callee.path and all(argument.literal == (None,) for argument in arguments):
                self._usage.reads.add(path.then(NO_ARGUMENTS))
        self._stack.append(result)

    def _variable(self, instruction: dis.Instruction) -> Path:
        name = instruction.argval
        if instruction.opcode in dis.hasname:
            return Path("global", name)
        return Path("cell" if name in self._cells else "local", name)

    def _assign(self, place: Path, value: _Value) -> None:
        own = value.paths & {place}
        self._usage.writes.add(Write(place.names[-1], value.paths - own, own, place))

    def _change(
        self, target: _Value, sources: frozenset[Path], own: frozenset[Path], action: Path | None
    ) -> None:
        path = target.path or UNKNOWN
        write = Write(path.names[-1], sources | target.sources, own, path, action or UNKNOWN)
        self._usage.writes.add(write)

    def _combine(self, count: int) -> None:
        self._stack.append(_Value(_all_paths(self._pop(count))))

    def _pop(self, count: int) -> list[_Value]:
        return [self._stack.pop() if self._stack else _Value() for _ in range(count)][::-1]

    def _flush(self) -> None:
        self._usage.reads |= _all_paths(self._pop(len(self._stack)))


def _attribute(owner: _Value, name: str) -> _Value:
    return _Value(owner.sources, (owner.path or UNKNOWN).then(Step("attribute", name)))


def _item(owner: _Value, key: _Value) -> _Value:
    is_plain = key.literal and type(key.literal[0]) in (str, int)
    step = Step("item", *key.literal) if is_plain else Step("computed item", key.path or object())
    return _Value(owner.sources | key.paths, (owner.path or UNKNOWN).then(step))
