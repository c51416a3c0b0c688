"""How near `eqsat rules discover` brings formulas to their expert forms, without the algebra.

    python benchmarks/discovery.py [NAME...] [--time-limit S] [--skip-rules LIST] [--keep FOLDER]

A formula is reached if its rules pass the checker, and it then costs at most 1.5 times what the
expert form does, with the default rules or with none. The status is 1 if fewer than 8 of the 14
in formulas.py are reached. With `--skip-rules none` it shows what the default rules still lack.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import formulas
import numpy as np

import eqsat
from eqsat.checking import check_rule
from eqsat.rewrite.library import select_rules

SKIPPED, NEAR, TARGET = "algebra,structure", 1.5, 8
N, K = 1024, 32
Case = tuple[Any, Any, list[Any], str]


def _causal_linear_attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.T * np.tri(len(q), dtype=q.dtype)) @ v


OTHERS: dict[str, tuple[Any, Any, list[tuple[int, ...]], str]] = {
    "trace_of_three": (
        lambda a, b, c: np.trace(a @ b @ c),
        lambda a, b, c: (a * (b @ c).T).sum(),
        [(N, K), (K, N), (N, N)],
        "fast",
    ),
    "linear_attention": (
        lambda q, k, v: q @ k.T @ v,
        lambda q, k, v: q @ (k.T @ v),
        [(N, K)] * 3,
        "fast",
    ),
    "batched_chain": (
        lambda a, b, c: a @ b @ c,
        lambda a, b, c: a @ (b @ c),
        [(4, 512, K), (4, K, 512), (4, 512, 8)],
        "fast",
    ),
    "bilinear_form": (
        lambda x, a, b, y: x @ (a @ b) @ y,
        lambda x, a, b, y: (x @ a) @ (b @ y),
        [(N,), (N, N), (N, N), (N,)],
        "fast",
    ),
    "outer_times_vector": (
        lambda x, y, v: (np.outer(x, y) + np.eye(len(x), dtype=x.dtype)) @ v,
        lambda x, y, v: x * (y @ v) + v,
        [(N,)] * 3,
        "fast",
    ),
    "scaled_both_sides": (
        lambda d, a, e: np.diag(d) @ a @ np.diag(e),
        lambda d, a, e: d[:, None] * a * e,
        [(N,), (N, N), (N,)],
        "fast",
    ),
    "suffix_sums": (
        lambda x: x @ np.tri(x.shape[1], dtype=x.dtype),
        lambda x: np.cumsum(x[:, ::-1], 1)[:, ::-1],
        [(256, 2048)],
        "fast",
    ),
    "causal_linear_attention": (
        _causal_linear_attention,
        lambda q, k, v: np.einsum("id,ide->ie", q, np.cumsum(k[:, :, None] * v[:, None], 0)),
        [(4096, 4)] * 3,
        "fast",
    ),
    "best_pair": (
        lambda x, y: (x[:, None] + y).max(1),
        lambda x, y: x + y.max(),
        [(4096,), (4096,)],
        "fast",
    ),
    "pairwise_quotients": (
        lambda x, y: (x[:, None] / y).sum(0),
        lambda x, y: x.sum() / y,
        [(4096,), (4096,)],
        "fast",
    ),
    "total_distance": (
        lambda a, b: ((a[:, None] - b) ** 2).sum(),
        lambda a, b: len(b) * (a * a).sum() + len(a) * (b * b).sum() - 2 * a.sum(0) @ b.sum(0),
        [(N, K), (N, K)],
        "real",
    ),
    "gram_of_projection": (
        lambda x, w: (x @ w).T @ (x @ w),
        lambda x, w: w.T @ (x.T @ x) @ w,
        [(4096, K), (K, 512)],
        "real",
    ),
    "sum_of_exp_differences": (
        lambda x, y: np.exp(x[:, None] - y).sum(),
        lambda x, y: np.exp(x).sum() * np.exp(-y).sum(),
        [(2048,), (2048,)],
        "real",
    ),
    "pairwise_cubes": (
        lambda x, y: ((x[:, None] - y) ** 3).mean(1),
        lambda x, y: x**3 - 3 * x**2 * y.mean() + 3 * x * (y**2).mean() - (y**3).mean(),
        [(4096,), (2048,)],
        "real",
    ),
}
"""More of the same kinds: as written, the expert form, the shapes and the numerics."""


def cases() -> dict[str, Case]:
    rng = np.random.default_rng(0)
    known = {
        name: (plain, formulas.EXPERT[name], draw(rng), formulas.NUMERICS[name])
        for name, (plain, draw) in formulas.FUNCTIONS.items()
    }
    return known | {
        name: (plain, expert, [rng.uniform(0.1, 1, s).astype("f4") for s in shapes], numerics)
        for name, (plain, expert, shapes, numerics) in OTHERS.items()
    }


def measure(name: str, case: Case, folder: Path, limit: float, skipped: str) -> bool:
    plain, expert, args, numerics = case
    source, found = folder / f"{name}.mlir", folder / f"{name}.py"
    source.write_text(eqsat.jit(plain, rules="none").optimize(*args).egraph.program.to_mlir())
    options = ["--skip-rules", skipped, "--numerics", numerics, "--time-limit", str(limit)]
    command = [sys.executable, "-m", "eqsat", "rules", "discover", source, "-o", found, *options]
    started = time.monotonic()
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    seconds, rules, program = time.monotonic() - started, select_rules(found), eqsat.load(source)
    before, after = (
        eqsat.optimize(program, select_rules("default", more, skipped), numerics)
        for more in ([], rules)
    )
    np.testing.assert_allclose(after.compile()(*args), plain(*args), 2e-3, 1e-4)
    experts = (eqsat.jit(expert, rules=r, numerics=numerics) for r in ("default", "none"))
    best = min(function.optimize(*args).report.after.cost for function in experts)
    ratios = [result.report.after.cost / best for result in (before, after)]
    is_reached = bool(rules) and ratios[1] <= NEAR and all(check_rule(r).passed for r in rules)
    levels, proved = ", ".join(r.numerics for r in rules), found.read_text().count("Proof: proved")
    cells = [f"`{name}`", *(f"{ratio:.2f}" for ratio in ratios), levels, proved, f"{seconds:.0f}"]
    print("|", " | ".join(map(str, [*cells, "yes" if is_reached else "no"])), "|", flush=True)
    return is_reached


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", metavar="NAME", nargs="*")
    parser.add_argument("--time-limit", metavar="S", type=float, default=60)
    parser.add_argument("--skip-rules", metavar="LIST", default=SKIPPED)
    parser.add_argument("--keep", metavar="FOLDER", help="leave the programs and rules there")
    options, every = parser.parse_args(), cases()
    if unknown := set(options.names) - every.keys():
        parser.error(f"there is no formula {unknown.pop()}. They are: {', '.join(every)}")
    print("| Formula | Before | After | Rules | Proved | Seconds | Reached |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(options.keep or scratch)).mkdir(parents=True, exist_ok=True)
        names = options.names or list(every)
        settings = folder, options.time_limit, options.skip_rules
        reached = {name for name in names if measure(name, every[name], *settings)}
    print(f"{len(reached)} of {len(names)} reached")
    is_target = not options.names and options.skip_rules == SKIPPED
    return int(is_target and len(reached & formulas.FUNCTIONS.keys()) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
