"""Verdicts as JSON, and those that are kept beside a folder's rules."""

from __future__ import annotations

import hashlib
import inspect
import json
from functools import cache
from pathlib import Path
from typing import Any

from eqsat.proving.prover import Proof
from eqsat.proving.reach import Reach
from eqsat.rewrite.patterns import describe
from eqsat.rewrite.rule import Rule
from eqsat.support.errors import Error

FILE_NAME, _VERSION = "proofs.json", 1


def entry(proof: Proof, rule: Rule | None) -> dict[str, Any]:
    found = {key: getattr(proof, key) for key in ("name", "set", "verdict", "scope", "paths")}
    found |= {"counterexample": proof.script} if proof.script else {}
    return found | {"digest": rule and digest(rule), "version": _VERSION}


def digest(rule: Rule) -> str:
    """It changes with the rule's patterns and with any of its own code that it can reach."""
    texts = [rule.needs]
    for case in rule.spelled_cases:
        reach = Reach(rule, case)
        texts += [describe(case.patterns), *sorted(map(_source, reach.functions))]
        texts += sorted(repr(x) for x in reach.things if type(x) in (int, float))
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        return ""


def recorded(rule: Rule) -> dict[str, Any] | None:
    """Its entry in the file beside it, unless it has changed since."""
    places = (Path(case.place.rpartition(":")[0]).with_name(FILE_NAME) for case in rule.spelled_cases[:1])
    found = next((_read(path).get(rule.name) for path in places if path.is_file()), None)
    return found if found and found["digest"] == digest(rule) else None


@cache
def _read(path: Path) -> dict[str, Any]:
    try:
        return {e["name"]: e for e in json.loads(path.read_bytes()) if e["version"] == _VERSION}
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise Error(f"{path}: it is not what `eqsat rules prove --json` writes: {error}") from None
