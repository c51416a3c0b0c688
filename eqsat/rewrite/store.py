"""An egglog e-graph, with its tables, heads and apply rules declared as they are needed."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from tempfile import NamedTemporaryFile
from typing import Any

from eqsat.ir.tensor import Tensor
from eqsat.rewrite.bindings import bindings
from eqsat.rewrite.queries import RESERVED, Query, Table, head_of
from eqsat.rewrite.rule import RawRule
from eqsat.support.errors import Error
from eqsat.support.lifetime import immortal

_PRELUDE = """(sort Tensor)
(constructor Input (i64) Tensor)
(relation Label (String String))
(relation Equal (Tensor Tensor))
(ruleset apply)
(ruleset merge)
(rule ((Equal a b))
  ((union a b))
  :ruleset merge)"""
_COMMANDS_AT_ONCE = 50  # egglog 13 parses long texts in quadratic time.
_FACTS_FOR_A_FILE = 30
_NOWHERE = bindings.RustSpan(__name__, 0, 0)
_IMPORTED_BY = os.getpid()


class Store:
    def __init__(self, raw: Sequence[RawRule] = ()) -> None:
        self.egglog, self.raw = bindings.EGraph(), raw
        if os.getpid() != _IMPORTED_BY and version("egglog").startswith("13."):
            immortal(self.egglog)  # Freeing it would wait for threads that a forked child lacks.
        self.source: list[str] = []
        """The declarations and rules so far, as egglog."""
        self._pending: list[str] = []
        self._facts: dict[str, list[Sequence[int | str]]] = defaultdict(list)
        self.tables: dict[Table, str] = {}
        """Each with its name in egglog."""
        self.relations: set[str] = set()
        self.heads: list[Tensor] = []
        self.head_names: dict[Tensor, str] = {}
        self.inputs: dict[Tensor, int] = {}
        """The head of each tensor that was loaded, operands first."""
        self.forms: dict[str, str] = {}
        self.owners: dict[str, str] = {}
        """For the name under which egglog reports a rule, that of the rule that it is part of."""
        self.raw_commands = {rule: self._parse_raw(rule) for rule in raw}
        self.declared_by_raw = {
            name for found in self.raw_commands.values() for c in found for name in _declared(c)
        }
        self.declare(_PRELUDE)
        self._apply, self._merge = (
            self.parse(f"(run-schedule (run {ruleset}))") for ruleset in ("apply", "merge")
        )

    def close(self) -> None:
        """Free the e-graph now. The collector might do it on another thread, which egglog bans."""
        del self.egglog

    def load(self, order: list[Tensor]) -> None:
        # egglog compiles each command, and a flat fact three times as fast as a nested union.
        # So the program goes in as facts, and a rule for each table builds its rows.
        number = {x: k for k, x in enumerate(order)}
        self.inputs = {x: int(self.head(x)) for x in order}
        self._pending.append("(ruleset eqsat_load)")
        self._pending += map(_loader, self.tables, self.tables.values())
        for x, head in self.inputs.items():
            operands = (number[y] for y in x.operands)
            self.tell(f"eqsat_{self.tables[Table.of(x)]}", number[x], str(head), *operands)
        self.run("eqsat_load")
        for rule in self.raw:
            self.load_raw(rule)
        self.flush()

    def load_raw(self, rule: RawRule) -> None:
        for table in self.tables_of(rule).values():
            self.table(table)
        self.flush()
        self.source.append(rule.source)
        commands = self.raw_commands[rule]
        self.owners |= {name: rule.name for c in commands for name in _reported_names(c)}
        with _blamed_on(rule):
            self.egglog.run_program(*commands)

    def tables_of(self, rule: RawRule) -> dict[str, Table]:
        """Those that a raw rule names. What one declares is its own, though an op has that name."""
        return {name: t for name, t in rule.tables.items() if name not in self.declared_by_raw}

    def _parse_raw(self, rule: RawRule) -> list[Any]:
        with _blamed_on(rule):
            return self.parse(rule.source)

    def apply(self) -> None:
        """Build the results of the matches whose recipes are released."""
        self.flush()
        self.egglog.run_program(*self._apply)

    def merge(self) -> None:
        """Union each result with what it was made of."""
        self.egglog.run_program(*self._merge)

    def size(self) -> int:
        """How many e-nodes there are."""
        [output] = self.execute("(print-size)")
        names = set(self.tables.values())
        return sum(rows for name, rows in output.sizes if name in names)

    def form(self, query: Query, heads: int, actions: list[str]) -> str:
        """The relation that feeds the apply rule with these actions."""
        body = "\n   ".join(actions)
        key = self.matched(query) + body
        if key not in self.forms:
            name = self.forms[key] = f"Form{len(self.forms)}"
            arguments = "".join(f" h{k}" for k in range(heads))
            self.declare(f"(relation {name} (String{' String' * heads}))")
            facts = f"({name} recipe{arguments}) {self.matched(query)}"
            self.declare(f"(rule ({facts})\n  ({body})\n  :ruleset apply)")
        return self.forms[key]

    def matched(self, query: Query) -> str:
        """The fact that records a match: its recipe, its holes and its roots."""
        columns = [*range(query.holes), *query.roots]
        name = f"Matched{len(columns)}"
        if name not in self.relations:
            self.relations.add(name)
            self.declare(f"(relation {name} (String{' Tensor' * len(columns)}))")
        return f"({name} recipe{''.join(f' x{c}' for c in columns)})"

    def head(self, x: Tensor) -> str:
        head = head_of(x)
        if head not in self.head_names:
            self.table(Table.of(x))
            name = self.head_names[head] = str(len(self.heads))
            self.heads.append(head)
            if self.raw:
                self._pending.append(f'(Label "{name}" "{label_of(head)}")')
        return self.head_names[head]

    def table(self, table: Table) -> str:
        """Its name, which is its op's unless that is taken."""
        if table not in self.tables:
            name = table.name
            is_claimed = any(rule.tables.get(name, table) != table for rule in self.raw)
            is_claimed |= name in self.declared_by_raw
            if is_claimed or RESERVED.fullmatch(name) or name in self.tables.values():
                name = f"Op-{len(self.tables)}"
            self.tables[table] = name
            self.declare(f"(constructor {name} (String{' Tensor' * table.arity}) Tensor)")
        return self.tables[table]

    def declare(self, text: str) -> None:
        self.source.append(text)
        self._pending.append(text)

    def tell(self, relation: str, *row: int | str) -> None:
        """Add a fact at the next flush. Its strings hold words and single spaces alone."""
        self._facts[relation].append(row)

    def run(self, ruleset: str) -> None:
        self.flush()
        self.execute(f"(run-schedule (run {ruleset}))")

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        facts, self._facts = self._facts, defaultdict(list)
        self._execute_all(pending)
        for relation, rows in facts.items():
            if len(rows) < _FACTS_FOR_A_FILE or not self._read_from_file(relation, rows):
                spelled = (
                    " ".join([f'"{x}"' if type(x) is str else f"{x}" for x in r]) for r in rows
                )
                self._execute_all([f"({relation} {row})" for row in spelled])

    def _read_from_file(self, relation: str, rows: Sequence[Sequence[int | str]]) -> bool:
        """Which is twenty times as fast as commands. False if no file can be written."""
        with suppress(OSError), NamedTemporaryFile("w") as file:
            file.writelines(["\t".join(map(str, row)) + "\n" for row in rows])
            file.flush()
            self.egglog.run_program(bindings.Input(_NOWHERE, relation, file.name))
            return True
        return False

    def _execute_all(self, commands: Sequence[str]) -> None:
        for start in range(0, len(commands), _COMMANDS_AT_ONCE):
            self.execute("\n".join(commands[start : start + _COMMANDS_AT_ONCE]))

    def parse(self, text: str) -> list[Any]:
        return self.egglog.parse_program(text)

    def execute(self, text: str) -> list[Any]:
        return self.egglog.run_program(*self.parse(text))


def label_of(x: Tensor) -> str:
    """What the relation `Label` says of its head."""
    return re.sub(r'["\\\n]', "_", x.label.partition(" ")[2])


@contextmanager
def _blamed_on(rule: RawRule) -> Iterator[None]:
    try:
        yield
    except bindings.EggSmolError as error:
        raise Error(f"{rule.place}: rule {rule.name}: {error}") from None


def _declared(command: Any) -> list[str]:
    if isinstance(command, bindings.Datatype):
        return [command.name, *(variant.name for variant in command.variants)]
    kinds = bindings.Relation, bindings.FunctionCommand, bindings.Constructor
    return [command.name] if isinstance(command, kinds) else []


def _reported_names(command: Any) -> list[str]:
    """A rule with no name goes by its text."""
    if isinstance(command, bindings.RuleCommand):
        return [command.rule.name or str(command)]
    if isinstance(command, bindings.RewriteCommand | bindings.BiRewriteCommand):
        return [(command.rewrite.name or str(command)) + way for way in ("", "=>", "<=")]
    return []


def _loader(table: Table, name: str) -> str:
    numbers = [f"k{k}" for k in range(table.arity)]
    given, operands = f"eqsat_{name}", "".join(f" (Input {k})" for k in numbers)
    return (
        f"(relation {given} (i64 String{' i64' * table.arity}))\n"
        f"(rule (({given} k head {' '.join(numbers)}))"
        f" ((union (Input k) ({name} head{operands}))) :ruleset eqsat_load)"
    )
