"""The long mode: `python -m tests.differential --count 20000 --jobs 8`.

Each program comes from its number alone. A failure is cut down to the first value that shows it.
"""

import argparse
import faulthandler
import gc
import os
import re
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from random import Random

from .algebra import steps as algebra
from .algebra.checks import check_formula
from .builder import PROFILES
from .checks import check
from .exported import RUNNERS
from .programs import build


def failure(case, number, options):
    faulthandler.dump_traceback_later(options.hang, exit=True)
    try:
        if options.profile == "algebra":
            taken = check_formula(case, Random(number), options.share)
        else:
            peers = options.jax, options.iree
            taken = check(case, Random(number), *peers, options.share, options.to)
        assert taken <= 1, f"optimizing took {taken:.0%} of its time limit"
    except Exception as error:
        return "".join(traceback.format_exception(error, limit=-3))
    finally:
        faulthandler.cancel_dump_traceback_later()
    return None


def report_formula(number, options):
    """Whether the formula failed."""
    formula, results = algebra.build(Random(number))
    whole = formula.case(results)
    if options.count == 1:
        print(whole.case.text, flush=True)
    if not (found := failure(whole, number, options)):
        return False
    needed, shown = formula.needed_by(results), whole
    for value in (x for x in formula.values if x.code and x in needed):
        if again := failure(smaller := formula.case([value]), number, options):
            shown, found = smaller, again
            break
    print(f"FAILED algebra {number}\n{shown.case.text}{found}", flush=True)
    return True


def report(number, options):
    """Whether the program failed."""
    if options.profile == "algebra":
        return report_formula(number, options)
    builder, results = build(Random(number), PROFILES[options.profile])
    if not (found := failure(case := builder.case(results), number, options)):
        return False
    needed = builder.needed_by(results)
    for value in (x for x in builder.values if x.name.partition("#")[0] in needed):
        if again := failure(smaller := builder.case([value]), number, options):
            case, found = smaller, again
            break
    text = re.sub(r'"0x(\w{64})\w+"', r'"0x\1..."', case.text)
    arguments = [x.tolist() if x.size < 7 else x.shape for x in case.arguments]
    print(f"FAILED {options.profile} {number}\n{text}arguments: {arguments}\n{found}", flush=True)
    return True


def work(options, numbers, ran, failed, slowest):
    faulthandler.enable()
    gc.set_threshold(100_000)  # The collector would take a tenth of the time.
    for number in numbers[ran.value :]:
        if time.time() > options.deadline:
            return
        if options.verbose:
            print(f"program {number}", flush=True)
        started = time.monotonic()
        ran.value += 1
        failed.value += report(number, options)
        slowest[:] = max(slowest[:], [time.monotonic() - started, number])


def run(options, numbers):
    """How many programs ran and failed, and the slowest. A worker that dies is replaced."""
    context = get_context("spawn")
    ran, failed, slowest = context.Value("i"), context.Value("i"), context.Array("d", 2)
    while True:
        worker = context.Process(target=work, args=(options, numbers, ran, failed, slowest))
        before = ran.value
        worker.start()
        worker.join()
        if not worker.exitcode:
            return ran.value, failed.value, slowest[:]
        assert ran.value > before, "a worker could not start"
        failed.value += 1
        print(f"FAILED {options.profile} {numbers[ran.value - 1]}: it crashed or hung", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("--profile", choices=[*PROFILES, "algebra"], default="small")
    parser.add_argument("--first", type=int, default=0, help="the first program's number")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early")
    parser.add_argument("--hang", type=float, default=60, help="the most seconds for one program")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--share", type=float, default=0.3, help="how many also run unchecked, and under fast"
    )
    parser.add_argument("--jax", action="store_true", help="try the JAX back end too")
    parser.add_argument("--iree", action="store_true", help="run the written MLIR in IREE too")
    parser.add_argument(
        "--to", action="append", choices=RUNNERS, default=[], help="run it in that format too"
    )
    parser.add_argument("--verbose", action="store_true", help="name each program as it starts")
    options = parser.parse_args()
    if options.profile == "algebra" and (options.jax or options.iree or options.to):
        parser.error("the algebra profile has no --jax, --iree or --to")
    options.deadline = time.time() + options.seconds
    numbers = range(options.first, options.first + options.count)
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
        os.environ["EQSAT_CACHE_DIR"] = cache
        shares = [numbers[k :: options.jobs] for k in range(options.jobs)]
        ran, failed, slowest = zip(*pool.map(partial(run, options), shares))
    print(
        f"{sum(ran)} {options.profile} programs ran, and {sum(failed)} failed.",
        "The slowest took {:.1f} s: number {:.0f}".format(*max(slowest)),
    )
    return int(any(failed))
