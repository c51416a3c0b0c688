"""Compares what eqsat gives for a case with the case's own answer."""

import ctypes
import math
import mmap
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np

import eqsat
from eqsat.checking.compare import as_tuple
from eqsat.extraction.candidate import lower_entry
from eqsat.ir.arguments import argument_sizes
from eqsat.ir.calling import reference
from eqsat.ir.control import Control
from eqsat.ir.interpreter import compute
from eqsat.ir.movement import Insert, Slice
from eqsat.ir.sources import Global, Parameter
from eqsat.ir.tensor import concrete
from eqsat.rewrite.library import select_rules
from tests.schedule.random_schedules import rescheduled
from tests.targets import vectors_of

from .exported import RUNNERS
from .flattening import flattened, marks, without_unknown_ops
from .in_iree import run_in_iree
from .scalars import FLOATS, info, real, ulp

EXTRACTORS = ["auto", "greedy", "ilp", "tree"]
COSTS = ["roofline"] * 3 + ["ops", "flops", "bytes", "kernels", "memory"]
LIMITS = {"node_limit": 2000, "time_limit": 10}
EXTRACTION_SECONDS = 2
LARGEST_NODE = 1 << 23
"""An e-node of more elements is not evaluated: a rule may propose one that fits no memory."""


@contextmanager
def stage(name):
    try:
        yield
    except Exception as error:
        error.add_note(f"in: {name}")
        raise


def identical(a, b):
    """Where two arrays have the same bits, or are both NaN."""
    return (a.view(f"u{a.itemsize}") == b.view(f"u{b.itemsize}")) | ((a != a) & (b != b))


def assert_agrees(results, case, loosely=False):
    for k, (actual, wanted) in enumerate(zip(as_tuple(results), case.results, strict=True)):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.array.dtype), f"result {k}"
        with np.errstate(all="ignore"):
            right = identical(actual, wanted.array)
            if wanted.dtype in FLOATS and (loosely or not wanted.is_exact):
                expected = real(wanted.array)
                allowed = wanted.slack + wanted.ulps * ulp(expected, wanted.dtype)
                if loosely:
                    allowed += 64 * float(info(wanted.dtype).eps) * abs(expected).max(initial=1)
                right |= abs(real(actual) - expected) <= allowed
        if not right.all():
            at = tuple(np.argwhere(~right)[0].tolist())
            raise AssertionError(
                f"result {k} differs in {np.count_nonzero(~right)} of {right.size} places. "
                f"At {at} it is {actual[at]}, not {wanted.array[at]}"
            )


def fenced(array, at_end):
    """A read-only copy next to a page that cannot be read, so that a stray access faults."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    start = page + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    copy.flags.writeable = False
    for offset, size, access in [(0, room + 2 * page, 0), (page, room, mmap.PROT_READ)]:
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert not size or ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(size), access) == 0
    return copy


def check(case, random, jax=False, iree=False, share=0.3, exports=()):
    """Run one case through the reader, a choice of rules and extractors, and the back ends.

    `share` is the chance of each of two more compilations: unchecked, and under `fast`. A third,
    under a random schedule, has twice that.
    Gives the share of their time limits that saturation and extraction took together.
    """
    with stage("reference"):
        program = eqsat.parse(case.text)
        kept = kept_marks(program, case)
        assert_runs(reference(eqsat.parse(flattened(case.text)) if kept else program), case)
    every = [rule.name for rule in select_rules("default")]
    bits = random.getrandbits(len(every))
    subset = [name for k, name in enumerate(every) if bits >> k & 1]
    rules = random.choice(["default", "default", subset, "none"])
    with stage(f"saturation with {rules if isinstance(rules, str) else 'some rules'}"):
        egraph = eqsat.saturate(program, rules, **LIMITS)
    if not kept:
        with stage("e-classes"):
            assert_boxes_fit(egraph, case.arguments)
            assert_classes_agree(egraph, case.arguments, partial(allowance, case))
    return check_extraction(program, egraph, case, random, jax, iree, share, exports)


def kept_marks(program, case):
    """Those of the ops that cannot run. A loop or branch is one only for what its body holds."""
    kept = marks(program.to_mlir()) if marks(case.text) else []
    unknown = (line for line in _lines_that_run(case.text) if '"acme.same"' in line)
    assert set(marks("\n".join(unknown))) <= set(kept), "an unknown op is lost"
    return kept


def _lines_that_run(text):
    """From the last, without the bodies of loops of no trips, which may be dropped."""
    dead_beyond = None
    for line in reversed(text.splitlines()):
        indent = len(line) - len(line.lstrip())
        if dead_beyond is None or indent <= dead_beyond:
            dead_beyond = indent if line.lstrip()[:1] == "}" and "trips = 0}" in line else None
            yield line


def check_extraction(program, egraph, case, random, jax=False, iree=False, share=0.3, exports=()):
    kept = kept_marks(program, case)
    extractor, cost = random.choice(EXTRACTORS), random.choice(COSTS)
    width = random.choice([128, 256, 256, 512, 512])
    with stage(f"extraction by {extractor} under {cost}"), vectors_of(width):
        result = eqsat.extract(
            egraph, cost, extractor, time_limit=EXTRACTION_SECONDS, fallback=random.random() < 0.5
        )
    with stage("round trip"):
        written = result.program.to_mlir()
        assert marks(written) == kept, "an opaque op is lost, repeated or out of order"
        assert_runs(reference(eqsat.parse(flattened(written) if kept else written)), case)
    if iree and case.is_real:
        with stage("IREE"):
            assert_iree_agrees(written, case)
    for form in exports if case.is_real else ():
        with stage(f"as {form}"):
            if (results := RUNNERS[form](result.program, case.arguments)) is not None:
                assert_agrees(results, case, loosely=True)
    if not kept:
        check_back_ends(program, result, case, random, jax, share)
    seconds = egraph.seconds + result.report.extraction_seconds
    return seconds / (LIMITS["time_limit"] + EXTRACTION_SECONDS)


def check_back_ends(program, result, case, random, jax, share):
    with stage("reference, after extraction"):
        assert_agrees(eqsat.evaluate(result.program, *case.arguments), case)
    with stage("numpy"):
        assert_runs(result.compile("numpy"), case)
    with stage(f"native with {(width := result.plan.vector_bits)}-bit vectors"):
        threads = random.choice([1, 2, 3])
        # The checks change the code, so some programs also try the code that users run.
        for check_bounds in [True, False] if random.random() < share else [True]:
            run = result.compile("native", threads=threads, check_bounds=check_bounds)
            for at_end, call in [(True, case), (False, case.second_call)]:
                assert_agrees(run(*(fenced(x, at_end) for x in case.arguments)), call)
    if any(kernel.flow for kernel in result.plan.kernels) and random.random() < share:
        with stage("native, where a launch is cheap"):  # So that small bodies use threads too.
            target = replace(result.schedule.target, launch_ops=random.choice([1, 16]))
            plan = lower_entry(result.program, eqsat.Schedule(target=target)).plan
            run = replace(result, plan=plan).compile(threads=3, check_bounds=random.random() < 0.5)
            assert_agrees(run(*(fenced(x, True) for x in case.arguments)), case)
    if random.random() < share / 2:
        donated = [k for k in range(len(case.arguments)) if random.random() < 0.7]
        with stage(f"native with {donated} donated"):
            run = result.compile(threads=threads, donate=donated)
            given = [
                np.array(x) if k in donated else fenced(x, True)
                for k, x in enumerate(case.arguments)
            ]
            assert_agrees(run(*given), case)
    if case.is_real and random.random() < share:
        with stage("fast numerics"):
            fast = eqsat.optimize(program, numerics="fast", **LIMITS)
            assert_agrees(fast.compile(check_bounds=True)(*case.arguments), case, loosely=True)
    if case.is_real and jax:
        import jax

        with stage("jax"), jax.enable_x64():
            assert_agrees(result.compile("jax")(*case.arguments), case, loosely=True)
    if random.random() < 2 * share:
        with stage(f"a random schedule for {width}-bit vectors"), vectors_of(width):
            other = rescheduled(result, random)
        with stage(f"native under {other.schedule}"):
            run = other.compile(threads=threads, check_bounds=True)
            assert_agrees(run(*(fenced(x, True) for x in case.arguments)), case)


def assert_runs(run, case):
    assert_agrees(run(*case.arguments), case)
    if any(x.later is not None for x in case.results):
        assert_agrees(run(*case.arguments), case.second_call)


def assert_iree_agrees(written, case):
    """IREE has faults of its own, so it judges only where it gets the input right."""

    def attempt(text):
        assert_agrees(run_in_iree(without_unknown_ops(text), case.arguments), case, loosely=True)

    try:
        attempt(case.text)
    except Exception:
        return
    attempt(written)


def sizes_of(function, arguments):
    sizes = {}
    for port, parameter, array in zip(function.inputs, function.parameters, arguments):
        sizes |= argument_sizes(port, parameter, np.asarray(array))
    return sizes


def is_sized(x, sizes):
    """False for an op of a function other than the entry point, whose sizes are unknown."""
    return all(symbol.name in sizes for y in (x, *x.operands) for symbol in y.symbols)


def assert_boxes_fit(egraph, arguments):
    """Every slice and insert is in bounds on each axis, even where another axis is empty."""
    sizes = sizes_of(egraph.program.entry, arguments)
    makers = {node: firing.rule for firing in egraph.firings for node in firing.made}
    for node in (node for nodes in egraph.classes for node in nodes):
        if isinstance(x := node.head, Slice | Insert) and is_sized(x, sizes):
            for span, extent in zip(x.box, concrete(x.operands[-1].shape, sizes)):
                start, size, step = concrete(span, sizes)
                is_inside = start + (size - 1) * step < extent or (not size and span.step != 1)
                assert min(start, size, step - 1) >= 0 and is_inside, f"{x} by {makers.get(node)}"


def node_evaluator(egraph, arguments):
    """A function from an e-node and the values of the classes to its value, or to None."""
    program = egraph.program
    function, sizes = program.entry, sizes_of(program.entry, arguments)
    given = {x: array.view(x.dtype.numpy) for x, array in zip(function.parameters, arguments)}
    starts = {g.name: g.initial for g in program.globals}
    starts |= dict(s for f in program.functions if f.kind == "util.initializer" for s in f.stores)
    held = dict(zip(starts, compute(list(starts.values()))))

    def evaluate(node, values):
        if isinstance(node.head, Global):
            return held[node.head.name].reshape(node.head.shape)
        if node.head in given:
            return given[node.head]
        operands = [values[k] for k in node.children]
        is_a_callees = isinstance(node.head, Parameter | Control) or not is_sized(node.head, sizes)
        if is_a_callees or any(x is None for x in operands):
            return None
        if math.prod(concrete(node.head.shape, sizes)) > LARGEST_NODE:
            return None
        with np.errstate(all="ignore"):
            return np.asarray(node.head.evaluate(sizes, *operands))

    return evaluate


def allowance(case, eclass, value):
    if all(x.is_exact for x in case.results):
        return None
    scale = np.nan_to_num(abs(real(value)), posinf=0).max(initial=0)
    return max(x.slack for x in case.results) + 8 * scale * float(ml_dtypes.finfo(value.dtype).eps)


def assert_classes_agree(egraph, arguments, allowed):
    """Every e-node, run on the values of its children's classes, gives its own class's value.

    `allowed(eclass, value)` is how far floats may differ, or None if they must have the same bits.
    """
    evaluate, values = node_evaluator(egraph, arguments), []
    for nodes in egraph.classes:
        values.append(evaluate(nodes[0], values))
    makers = {node: firing.rule for firing in egraph.firings for node in firing.made}
    for first, nodes in zip(values, egraph.classes):
        for node in nodes[1:]:
            if first is None or (other := evaluate(node, values)) is None:
                continue
            assert (other.shape, other.dtype) == (first.shape, first.dtype), makers.get(node)
            with np.errstate(all="ignore"):
                right = identical(first, other)
                if first.dtype.kind in "fV" and (most := allowed(node.eclass, first)) is not None:
                    right |= abs(real(first) - real(other)) <= most
                    # Beyond `strict`, nothing is promised of what is made from a NaN.
                    operands = (values[k] for x in (nodes[0], node) for k in x.children)
                    if egraph.numerics != "strict" and any((x != x).any() for x in operands):
                        right |= (first != first) | (other != other)
            assert right.all(), (
                f"{node.head} by {makers.get(node)} differs from "
                f"{nodes[0].head} by {makers.get(nodes[0])}: "
                f"{other[~right][0]} is not {first[~right][0]}"
            )
