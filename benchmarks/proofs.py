"""Proves the built-in rules, and prints how many hold, in what time, and why the rest are unknown.

    python benchmarks/proofs.py            # all of them
    python benchmarks/proofs.py --update   # only those that have changed

Either writes rules/proofs.json and docs/rule-reference.md. The status is 1 if a rule is refuted.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from eqsat.proving import prove_rules
from eqsat.proving.record import FILE_NAME, entry, recorded
from eqsat.rewrite.library import select_rules

ROOT = Path(__file__).parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--update", action="store_true")
    keeps, rules = parser.parse_args().update, select_rules("default")
    proofs = {rule: proof for rule in rules if keeps and (proof := recorded(rule))}
    wanted, started = [rule for rule in rules if rule not in proofs], time.monotonic()
    for rule, proof in zip(wanted, prove_rules(wanted)):
        print(f"{proof.verdict:<8} {rule.name}", file=sys.stderr)
        proofs[rule] = proof
    seconds = time.monotonic() - started

    lines = ",\n".join(json.dumps(entry(proofs[rule], rule)) for rule in rules)
    (ROOT / "rules" / FILE_NAME).write_text(f"[\n{lines}\n]\n")
    command = [sys.executable, "-m", "eqsat", "rules", "list", "--markdown"]
    (ROOT / "docs" / "rule-reference.md").write_bytes(subprocess.check_output(command))

    reasons = defaultdict(list)
    for proof in (proofs[rule] for rule in rules if proofs[rule].verdict != "proved"):
        reasons[proof.scope.partition(";")[0]].append(f"`{proof.name}`")
    proved = len(rules) - sum(map(len, reasons.values()))
    print(f"{proved} of {len(rules)} are proved. The {len(wanted)} tried took {seconds:.0f} s.\n")
    print("| Why the rest are not | Rules |\n|---|---|")
    for reason, names in sorted(reasons.items()):
        print(f"| {reason[0].upper()}{reason[1:]} | {', '.join(names)} |")
    return int(any(proof.verdict == "refuted" for proof in proofs.values()))


if __name__ == "__main__":
    sys.exit(main())
