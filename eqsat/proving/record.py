"""Verdicts as JSON, and those that are kept beside a folder's rules."""

from __future__ import annotations

import hashlib
import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from eqsat.ir.tensor import walk
from eqsat.proving.prover import Proof
from eqsat.proving.reach import Reach
from eqsat.rewrite.patterns import describe
from eqsat.rewrite.rule import Rule
from eqsat.support.errors import Error
from eqsat.support.files import read_json

FILE_NAME, _VERSION = "proofs.json", 1
_KEYS = ("name", "set", "verdict", "scope")


def entry(proof: Proof, rule: Rule | None) -> dict[str, Any]:
    found = {key: getattr(proof, key) for key in _KEYS}
    found |= {"script": proof.script} if proof.script else {}
    return found | {"digest": rule and digest(rule), "version": _VERSION}


def digest(rule: Rule) -> str:
    """It changes with the rule's patterns and with any of its own code that it can reach."""
    texts = [rule.needs]
    for case in rule.spelled_cases:
        reach = Reach(rule, case)
        texts += [describe(case.patterns), *sorted(map(_source, reach.functions))]
        texts += sorted({repr(x) for x in reach.things if type(x) in (int, float)})
    texts += [f"{type(x).__name__}{x.attributes}" for pair in rule.equations() for x in walk(pair)]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        return ""


def recorded(rule: Rule) -> Proof | None:
    """Its verdict in the file beside it, unless it has changed since."""
    for case in rule.spelled_cases[:1]:
        path = Path(case.place.rpartition(":")[0]).with_name(FILE_NAME)
        if path.is_file() and (found := _read(path).get((rule.name, digest(rule)))):
            return replace(found, set=rule.set)
    return None


def _read(path: Path) -> dict[tuple[str, str], Proof]:
    try:
        return {
            (e["name"], e["digest"]): Proof(**{k: e[k] for k in _KEYS}, script=e.get("script"))
            for e in read_json(path)
            if e["version"] == _VERSION
        }
    except (TypeError, KeyError):
        raise Error(f"{path}: it is not what `eqsat rules prove --json` writes") from None
