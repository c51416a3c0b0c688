"""Runs the node tests of the `onnx` package, in processes that may crash or hang.

    python -m tests.onnx_nodes [PATTERN] [--reference] [--save NOW.json] [--since BEFORE.json]

A test passes its shapes, axes and scales as inputs, where real models have constants. So each also
runs as NAME/bound, with all inputs but the first made initializers. The status is 1 where a test
crashes, hangs, or was right in BEFORE.json and no longer is; or is wrong, unless ONNX Runtime's
answer misses it too.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

import eqsat

OUTCOMES = ("right", "refused", "wrong", "crashed", "hung")
CPU_SECONDS = 30
MEMORY_BYTES = 8 << 30


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    expected: list
    rtol: float
    atol: float


def cases(pattern=""):
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    for test in tests:
        inputs, expected = ([_as_array(x) for x in xs] for xs in test.data_sets[0])
        case = Case(test.name, test.model, inputs, expected, test.rtol, test.atol)
        can_bind = len(inputs) > 1 and all(isinstance(x, np.ndarray) for x in inputs[1:])
        if re.search(pattern, case.name):
            yield case
        if can_bind and re.search(pattern, f"{case.name}/bound"):
            yield _bound(case)


def _as_array(x):
    if isinstance(x, onnx.TensorProto):
        return onnx.numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


def _bound(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)  # Before that, an initializer had to be an input.
    for port, x in zip(model.graph.input[1:], case.inputs[1:]):
        model.graph.initializer.append(onnx.numpy_helper.from_array(x, port.name))
    del model.graph.input[1:]
    return case._replace(name=f"{case.name}/bound", model=model, inputs=case.inputs[:1])


def check(case, results):
    assert len(results) == len(case.expected), f"{len(results)} results"
    for actual, expected in zip(results, case.expected):
        if isinstance(expected, list):
            check(case._replace(expected=[_as_array(x) for x in expected]), actual)
            continue
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (
            f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
        )
        if case.name.startswith("test_bernoulli"):  # No seed fixes its draws.
            assert np.isin(actual, (0, 1)).all()
            continue
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(actual, expected)
            continue
        # The package's own runner allows bfloat16 as much.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)


def in_eqsat(case, *, reference=False):
    """The outcome, and what was said."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, path := Path(folder, "model.onnx"))
        try:
            program = eqsat.load(path)
            if reference:
                results = eqsat.evaluate(program, *case.inputs)
            else:
                results = eqsat.optimize(program).compile(threads=1)(*case.inputs)
        except eqsat.Error as error:
            return "refused", str(error).replace(str(path), "model.onnx")
    return judged(case, results if isinstance(results, tuple) else [results])


def judged(case, results):
    try:
        check(case, results)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "right", ""


def in_onnx_runtime(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
    feed = {port.name: x for port, x in zip(case.model.graph.input, case.inputs)}
    return judged(case, session.run(None, feed))


def _work(run, todo, answers):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    for case in todo:
        # Each signal ends the process, even from inside native code.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(10 * CPU_SECONDS)
        try:
            answers.send(run(case))
        except Exception as error:
            answers.send(("crashed", repr(error)))


def outcomes(run, todo, jobs):
    """What `run` gives for each case, from workers that are replaced when they die."""
    context, workers, found = multiprocessing.get_context("fork"), {}, {}

    def start(share):
        if share:
            answers, sender = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(run, share, sender), daemon=True)
            process.start()
            sender.close()
            workers[answers] = process, share

    for k in range(jobs):
        start(todo[k::jobs])
    while workers:
        for answers in wait(list(workers)):
            process, share = workers[answers]
            try:
                answer = answers.recv()
                found[share.pop(0).name] = answer
            except EOFError:
                process.join()
                del workers[answers]
                if share:
                    is_late = -process.exitcode in (signal.SIGPROF, signal.SIGALRM)
                    outcome = "hung" if is_late else "crashed"
                    found[share[0].name] = outcome, f"exit status {process.exitcode}"
                    start(share[1:])
    return {case.name: found[case.name] for case in todo}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--reference", action="store_true", help="interpret, which is quicker")
    parser.add_argument("--save", type=Path, help="write each test's outcome here")
    parser.add_argument("--since", type=Path, help="what --save wrote on an earlier tree")
    args = parser.parse_args()
    before = json.loads(args.since.read_text()) if args.since else {}
    todo = list(cases(args.pattern))
    peer = outcomes(in_onnx_runtime, todo, args.jobs)
    ours = outcomes(partial(in_eqsat, reference=args.reference), todo, args.jobs)
    if args.save:
        args.save.write_text(json.dumps(ours, indent=1))

    failures = 0
    for name, (outcome, said) in ours.items():
        is_lost = outcome != "right" and before.get(name, [""])[0] == "right"
        if is_lost or outcome not in ("right", "refused"):
            is_shared = outcome == peer[name][0] == "wrong"
            failures += is_lost or not is_shared
            note = ", but was right" if is_lost else ", as is ONNX Runtime" * is_shared
            print(f"{name}: {outcome}{note}: {said[:200]}")
    print(f"{'':40}", *(f"{outcome:>8}" for outcome in OUTCOMES))
    for is_bound in False, True:
        names = [name for name in ours if name.endswith("/bound") == is_bound]
        passed = [name for name in names if peer[name][0] == "right"]
        title = "with constants" if is_bound else "as given"
        for label, chosen in (title, names), ("  those that ONNX Runtime passes", passed):
            counts = Counter(ours[name][0] for name in chosen)
            print(f"{label:34}{len(chosen):6}", *(f"{counts[outcome]:8}" for outcome in OUTCOMES))
    return int(failures > 0 or not todo)


if __name__ == "__main__":
    sys.exit(main())
