"""Runs the node tests of the `onnx` package, in processes that may crash or hang.

    python -m tests.onnx_nodes [PATTERN] [--reference] [--as-given] [--save OUTCOMES.json]

The tests that count are those on real types which ONNX Runtime passes. A test passes its axes and
shapes as inputs, where real models have constants, so those are made initializers. The status is 1
where one is wrong, crashes or hangs, or fewer than 97% run.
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
LEAST_SHARE = 0.97
UNREAL = re.compile("STRING|COMPLEX|FLOAT[468]|INT[24]$")
STRUCTURAL = {
    *("axes", "axis", "shape", "sizes", "size", "scales", "starts", "ends", "steps", "split"),
    *("pads", "repeats", "depth", "TopK.K", "image_shape", "block_shape", "output_shape"),
    *("dft_length", "frame_step", "frame_length", "ConstantOfShape", "MelWeightMatrix"),
}
"""What ONNX's schemas call the inputs that give axes and shapes, and the ops with only such."""


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    expected: list
    rtol: float
    atol: float


def cases(pattern="", *, as_given=False):
    with warnings.catch_warnings(action="ignore"):
        tests = {test.name: test for test in collect_testcases(None)}
    for name, test in tests.items():
        graph = test.model.graph
        if re.search(pattern, name) and all(map(_is_real, [*graph.input, *graph.output])):
            inputs, expected = ([_as_array(x) for x in xs] for xs in test.data_sets[0])
            case = Case(name, test.model, inputs, expected, test.rtol, test.atol)
            unexpanded = tests.get(name.partition("_expanded")[0], test).model.graph
            yield case if as_given else _bound(case, set(_structural(unexpanded)))


def _is_real(port):
    """Sequences, optionals and maps are no tensors at all."""
    code = port.type.tensor_type.elem_type
    return code and not UNREAL.search(onnx.TensorProto.DataType.Name(code))


def _as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def _structural(graph):
    for node in graph.node:
        if onnx.defs.has(node.op_type, node.domain):
            formals = onnx.defs.get_schema(node.op_type, node.domain).inputs
            for name, formal in zip(node.input, formals):
                if STRUCTURAL & {formal.name, node.op_type, f"{node.op_type}.{formal.name}"}:
                    yield name


def _bound(case, names):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)  # Before that, an initializer had to be an input.
    inputs = []
    for port, x in zip(case.model.graph.input, case.inputs):
        if port.name in names:
            model.graph.input.remove(port)
            model.graph.initializer.append(onnx.numpy_helper.from_array(x, port.name))
        else:
            inputs.append(x)
    return case._replace(model=model, inputs=inputs)


def check(case, results):
    assert len(results) == len(case.expected), f"{len(results)} results"
    for actual, expected in zip(results, case.expected):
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


def counts(case):
    """Whether ONNX Runtime passes it, in this process."""
    try:
        return in_onnx_runtime(case)[0] == "right"
    except Exception:  # Its errors share no other base class.
        return False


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
    parser.add_argument("--as-given", action="store_true", help="leave axes and shapes as inputs")
    parser.add_argument("--save", type=Path, help="write each test's outcome here")
    args = parser.parse_args()
    todo = list(cases(args.pattern, as_given=args.as_given))
    peer = outcomes(in_onnx_runtime, todo, args.jobs)
    ours = outcomes(partial(in_eqsat, reference=args.reference), todo, args.jobs)
    if args.save:
        args.save.write_text(json.dumps(ours, indent=1))

    counted = [name for name in ours if peer[name][0] == "right"]
    others = [name for name in ours if peer[name][0] != "right"]
    print(f"{'':30}", *(f"{outcome:>8}" for outcome in OUTCOMES))
    for label, names in ("ONNX Runtime passes", counted), ("ONNX Runtime does not", others):
        tally = Counter(ours[name][0] for name in names)
        print(f"{label:24}{len(names):6}", *(f"{tally[outcome]:8}" for outcome in OUTCOMES))
        for name in names:
            if ours[name][0] != "right":
                print(f"  {name}: {ours[name][0]}: {ours[name][1][:200]}")
    found = [ours[name][0] for name in counted]
    is_sound = bool(found) and set(found) <= {"right", "refused"}
    return int(not is_sound or found.count("right") < LEAST_SHARE * len(found))


if __name__ == "__main__":
    sys.exit(main())
