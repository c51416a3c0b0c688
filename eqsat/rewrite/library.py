"""Turns what users write after `--rules` into rules."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from eqsat.rewrite.rule import Rule
from eqsat.support import plugins
from eqsat.support.errors import Error
from eqsat.support.files import has_suffix, is_file, split_around_files

Rules: TypeAlias = "str | os.PathLike[str] | Rule | ModuleType | Iterable[Rules]"


@cache
def rule_sets() -> dict[str, list[Rule]]:
    """The installed sets. A set holds the rules that its module defines or imports."""
    loaded = {name: plugins.load("rules", name) for name in sorted(plugins.installed("rules"))}
    sets = {name: list(_expand(found)) for name, found in loaded.items()}
    for name, rules in sets.items():
        for rule in rules:
            defined_here = rule.cases and rule.cases[0].function.__module__ == getattr(
                loaded[name], "__name__", None
            )
            if defined_here or not rule.set:
                rule.set = name
    return sets


def select_rules(rules: Rules = "default", add: Rules = (), skip: Rules = ()) -> list[Rule]:
    """Resolve sets, rule names, `.py` files, modules and rules, alone or in lists.

    A user's rule takes the place of a built-in one of its name, since a release may add any name.
    """
    chosen: dict[str, Rule] = {}
    for rule in sorted(_current([*_expand(rules), *_expand(add)]), key=_is_built_in):
        other = chosen.setdefault(rule.name, rule)
        is_same = [c.place for c in other.cases] == [c.place for c in rule.cases]
        if not is_same and _is_built_in(other) == _is_built_in(rule):
            raise Error(f"two rules are called {rule.name}: in {other.set} and in {rule.set}")
    skipped = {rule.name for rule in _current(find_rules(skip, chosen))}
    return [rule for name, rule in sorted(chosen.items()) if name not in skipped]


def find_rules(rules: Rules, in_use: Mapping[str, Rule]) -> list[Rule]:
    """Resolve a list that may also name the rules in use, such as those from a file."""
    return list(_expand(rules, in_use))


def rule_files(rules: Rules) -> list[str]:
    """The files that `rules` names."""
    if isinstance(rules, str | os.PathLike):
        names = _names(rules) if isinstance(rules, str) else [os.fspath(rules)]
        return [name for name in names if has_suffix(name, ".py")]
    items: Iterable[Rules] = () if isinstance(rules, Rule | ModuleType) else rules
    return [name for item in items for name in rule_files(item)]


def _is_built_in(rule: Rule) -> bool:
    modules = (case.function.__module__ or "" for case in rule.spelled_cases)
    return rule.is_retired or any(name.startswith("eqsat_rules.") for name in modules)


def _current(rules: Iterable[Rule]) -> list[Rule]:
    return [new for rule in rules for new in (rule.successors if rule.is_retired else [rule])]


def _names(text: str) -> list[str]:
    def is_rule_file(name: str) -> bool:
        return has_suffix(name, ".py") and is_file(name)

    def trimmed(name: str) -> str:
        return name if is_rule_file(name) else name.strip()

    pieces = split_around_files(text.split(","), ",", lambda name: is_rule_file(trimmed(name)))
    return list(filter(None, map(trimmed, pieces)))


def _expand(rules: Any, extra: Mapping[str, Rule] | None = None) -> Iterator[Rule]:
    if isinstance(rules, Rule):
        yield rules
    elif isinstance(rules, ModuleType):
        yield from _rules_in(vars(rules))
    elif isinstance(rules, os.PathLike):
        yield from _named(os.fspath(rules), {}, os.fspath(rules))
    elif isinstance(rules, str):
        for name in _names(rules):
            yield from _named(name, extra or {}, rules)
    elif isinstance(rules, Iterable):
        for item in rules:
            yield from _expand(item, extra)
    else:
        raise Error(f"{rules!r} is not a rule, a rule's name, or a list of them")


def _rules_in(names: Mapping[str, Any]) -> list[Rule]:
    return list(dict.fromkeys(value for value in names.values() if isinstance(value, Rule)))


def _named(name: str, extra: Mapping[str, Rule], written: str) -> list[Rule]:
    if name == "none":
        return []
    sets = rule_sets()
    if has_suffix(name, ".py"):
        found = _rules_in(names := plugins.run_file(name))
        if not found and names.get("__all__") != []:
            raise Error(f"{name}: the file defines no rules")
        for rule in found:
            rule.set = rule.set or Path(name).stem
        return found
    installed = sorted(
        (r for rules in sets.values() for r in rules), key=_is_built_in, reverse=True
    )
    every = {rule.name: rule for rule in installed}
    if name == "default":
        return list(every.values())
    every |= extra
    if name in sets or name in every:
        return sets[name] if name in sets else [every[name]]
    close = get_close_matches(name, [*sets, *every], 3)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"The sets are: {', '.join(sets)}"
    if is_file(name):
        hint = "The name of a file of rules must end in .py"
    nor = f", and no file {written!r}" * (has_suffix(written, ".py") and not is_file(written))
    raise Error(f"there is no rule or rule set called {name!r}{nor}. {hint}")
