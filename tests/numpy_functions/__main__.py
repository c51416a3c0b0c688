"""The long mode: `python -m tests.numpy_functions --count 10000 --jobs 2`.

Each function comes from its number alone. It is traced, and run by the reference interpreter or,
for a share of them, optimized and run as native code.
"""

import argparse
import faulthandler
import os
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random

from . import loops
from .checks import build, check


def run(options, numbers):
    counts = Counter()
    for number in numbers:
        compiled = Random(f"share {number}").random() < options.native
        if options.loops:
            source = loops.source_of(number)
            verdict, why = loops.check(number, compiled, options.dynamic)
        else:
            draft = build(number)
            source = f"{draft.source}arguments: {draft.values}"
            verdict, why = check(draft, compiled)
        counts.update([verdict, *["compiled"] * compiled])
        if verdict == "wrong":
            print(f"WRONG {number}\n{source}\n{why}\n", flush=True)
        elif verdict == "refused" and options.verbose:
            print(f"refused {number}: {why}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser("python -m tests.numpy_functions", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first function's number")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--native", type=float, default=0.05, help="the share that is compiled")
    parser.add_argument("--loops", action="store_true", help="draw loops, branches and aliases")
    parser.add_argument("--dynamic", action="store_true", help="with --loops: at two sizes")
    parser.add_argument("--verbose", action="store_true", help="give the reason for each refusal")
    options = parser.parse_args()
    faulthandler.enable()
    numbers = range(options.first, options.first + options.count)
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(options.jobs) as pool:
        os.environ["EQSAT_CACHE_DIR"] = cache
        shares = [numbers[k :: options.jobs] for k in range(options.jobs)]
        counts = sum(pool.map(partial(run, options), shares), Counter())
    print(
        f"{options.count} functions, {counts['compiled']} of them as native code: "
        f"{counts['equal']} equal, {counts['refused']} refused, {counts['wrong']} wrong"
    )
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
