"""Keeps what was chosen for a large program on disk, so that a second start need not search."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from eqsat.ir.program import Program
from eqsat.ir.sources import Constant, Data
from eqsat.ir.tensor import Tensor, listing, walk
from eqsat.optimizer.report import Report
from eqsat.rewrite.egraph import EGraph, Firing
from eqsat.rewrite.library import rule_sets
from eqsat.rewrite.rule import Rule
from eqsat.schedule.target import Target
from eqsat.support import plugins
from eqsat.support.disk_cache import cached

SMALLEST = 100
"""A program of fewer ops is optimized about as fast as it would be looked up."""


class Choice(NamedTuple):
    egraph: EGraph
    roots: tuple[Tensor, ...]
    report: Report
    derivation: tuple[Firing, ...]


class _NotKept(Exception):
    pass


def may_remember(rules: Iterable[Rule], cost: object, extractor: object) -> bool:
    """Only for installed plug-ins: nothing tells what a user's file or object depends on."""
    rules = set(rules)
    return (
        isinstance(cost, str)
        and isinstance(extractor, str)
        and cost in plugins.installed("costs")
        and extractor in plugins.installed("extractors")
        and (not rules or rules <= {rule for found in rule_sets().values() for rule in found})
    )


def recall(program: Program, options: object, search: Callable[[], Choice | None]) -> Choice | None:
    """The stored choice. If there is none, calls `search`, stores what it gives, and gives None."""
    order = walk(program.roots)
    constants = list(dict.fromkeys(x.data for x in order if isinstance(x, Constant)))
    # Rules may look at the elements of a constant, and a large one's name says nothing of them.
    elements = [xxh3_128_hexdigest(data.flat.view("u1").data) for data in constants]
    key = ["choice", listing(program.roots), *elements, repr(options), *_environment()]
    borrowed: list[Any] = [program, *constants]
    searched = False

    def build() -> bytes:
        nonlocal searched
        searched = True
        if (choice := search()) is None:
            raise _NotKept
        # Pickling would plan the program op by op, which few callers ask for.
        choice = choice._replace(report=replace(choice.report, _op_by_op=None))
        try:
            # With their operands written before them, tensors do not nest deeply.
            return _dumps((order, walk(choice.roots), program.roots, choice), borrowed)
        except (RecursionError, pickle.PicklingError, TypeError):
            raise _NotKept from None

    try:
        entry = cached(key, build)
    except _NotKept:
        return None
    if not searched:
        *_, given, choice = _Loader(entry, borrowed).load()
        # Equal tensors are one object, so this is exact even if two programs were to list alike.
        if given == program.roots:
            return Choice(*choice)
        search()
    return None


def _environment() -> list[str]:
    """What else the choice depends on. A file's size and time stand for its text, as in a .pyc."""
    points = [p for g in ("rules", "costs", "extractors") for p in plugins.installed(g).values()]
    packages = {"eqsat", *(point.module.partition(".")[0] for point in points)}
    found = [repr(Target.host()), sys.version, version("egglog")]
    for name in sorted(packages.intersection(sys.modules)):
        module = Path(sys.modules[name].__file__ or name)
        files = module.parent.rglob("*") if module.stem == "__init__" else [module]
        for path in sorted(path for path in files if path.suffix in (".py", ".toml")):
            status = path.stat()
            found.append(f"{path} {status.st_size} {status.st_mtime_ns}")
    return found


def _borrow(number: int) -> Any:
    """In a pickle, stands for an object that the loader has already. `_Loader` replaces it."""
    raise pickle.UnpicklingError(f"object {number} was not stored")


def _dumps(value: object, borrowed: list[Any]) -> bytes:
    numbers, file = {item: k for k, item in enumerate(borrowed)}, io.BytesIO()

    def reduce(item: Any) -> Any:
        return (_borrow, (numbers[item],)) if item in numbers else item.__reduce_ex__(5)

    pickler = pickle.Pickler(file, 5)
    pickler.dispatch_table = {Program: reduce, Data: reduce}
    pickler.dump(value)
    return file.getvalue()


class _Loader(pickle.Unpickler):
    def __init__(self, entry: bytes, borrowed: list[Any]) -> None:
        super().__init__(io.BytesIO(entry))
        self.borrowed = borrowed

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.borrowed.__getitem__ if found is _borrow else found
