"""Turns what users write after `--prefer` into the names of rules that can be forced."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from eqsat.rewrite.egraph import EGraph
from eqsat.rewrite.library import select_rules
from eqsat.rewrite.rule import Rule
from eqsat.support.errors import Error

Preferred = str | Rule | Iterable[str | Rule] | None


def preferred_names(
    prefer: Preferred, running: Collection[str], numerics: str, selected: Sequence[Rule] = ()
) -> list[str]:
    """Raises unless each is among the rules that run."""
    items = prefer if isinstance(prefer, Iterable) and not isinstance(prefer, str) else [prefer]
    names: list[str] = []
    for item in (item for item in items if item is not None):
        if not isinstance(item, str | Rule):
            raise Error(f"prefer takes a rule, its name, or a list of them, not {item!r}")
        names += [item.name] if isinstance(item, Rule) else map(str.strip, item.split(","))
    for name in (name for name in names if name not in running):
        known = {rule.name: rule for rule in (*select_rules(), *selected)}
        if name not in known:
            close = get_close_matches(name, {*known, *running}, 3)
            hint = f" Did you mean {' or '.join(close)}?" * bool(close)
            raise Error(f"cannot prefer {name!r}: no rule in use has that name.{hint}")
        if not known[name].runs_under(numerics):
            raise Error(f"cannot prefer {name}: it needs --numerics {known[name].levels[0]}")
        raise Error(f"cannot prefer {name}: it is not in use. --add-rules {name} adds it")
    return list(dict.fromkeys(names))


def require_firings(names: Iterable[str], egraph: EGraph) -> None:
    for name in names:
        if egraph.statistics[name].is_raw:
            raise Error(f"cannot prefer {name}: it is raw egglog, whose uses are not recorded")
        if not any(firing.rule == name for firing in egraph.firings):
            raise Error(
                f"cannot prefer {name}: it never fired. `eqsat explain --why-not {name}` tells why"
            )
