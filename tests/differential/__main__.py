"""The long mode: `python -m tests.differential --count 20000 --jobs 8`.

Each program comes from its number alone. A failure is cut down to the first value that shows it.
"""

import argparse
import faulthandler
import os
import re
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import takewhile
from random import Random

from .builder import PROFILES
from .checks import check
from .programs import build


def failure(case, number, options):
    try:
        check(case, Random(number), options.jax, options.iree)
    except Exception as error:
        return "".join(traceback.format_exception(error, limit=-3))
    return None


def run(options, numbers):
    """How many programs ran, and how many failed."""
    deadline, ran, failed = time.monotonic() + options.seconds, 0, 0
    for number in takewhile(lambda _: time.monotonic() < deadline, numbers):
        if options.verbose:
            print(f"program {number}", flush=True)
        builder, results = build(Random(number), PROFILES[options.profile])
        ran += 1
        if not (found := failure(case := builder.case(results), number, options)):
            continue
        failed += 1
        needed = builder.needed_by(results)
        for value in (x for x in builder.values if x.name.partition("#")[0] in needed):
            if again := failure(smaller := builder.case([value]), number, options):
                case, found = smaller, again
                break
        text = re.sub(r'"0x(\w{64})\w+"', r'"0x\1..."', case.text)
        arguments = [x.tolist() if x.size < 7 else x.shape for x in case.arguments]
        print(
            f"FAILED {options.profile} {number}\n{text}arguments: {arguments}\n{found}", flush=True
        )
    return ran, failed


def main():
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("--profile", choices=PROFILES, default="small")
    parser.add_argument("--first", type=int, default=0, help="the first program's number")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--jax", action="store_true", help="try the JAX back end too")
    parser.add_argument("--iree", action="store_true", help="run the written MLIR in IREE too")
    parser.add_argument("--verbose", action="store_true", help="name each program as it starts")
    options = parser.parse_args()
    faulthandler.enable()
    numbers = range(options.first, options.first + options.count)
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(options.jobs) as pool:
        os.environ["EQSAT_CACHE_DIR"] = cache
        shares = [numbers[k :: options.jobs] for k in range(options.jobs)]
        ran, failed = map(sum, zip(*pool.map(partial(run, options), shares)))
    print(f"{ran} {options.profile} programs ran, and {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
