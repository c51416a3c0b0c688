"""Optimize a program, run it, and print a summary."""

from __future__ import annotations

import argparse
import io
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import eqsat
from eqsat.cli import common, streams
from eqsat.support.files import has_suffix
from eqsat.support.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    add = parser.add_argument
    add("--inputs", metavar="IN.npz|SPEC.json", help="arrays arg0, arg1...; default: seeded ones")
    add("-o", "--output", metavar="OUT.npz", help="save the results as out0, out1...")
    add("--backend", metavar="NAME", default="native", help="a back end's name or .py file")
    add("--threads", metavar="N", type=int, help="default: every CPU that the process may use")
    add("--check", action="store_true", help="test what is assumed, and compare with the reference")
    add("--check-bounds", action="store_true", help="test each load and store of native code")
    add("--tolerance", metavar="T", type=float, help="for --check, as a share of the largest value")


def run(options: argparse.Namespace) -> int:
    if has_suffix(options.file, ".eqsat"):
        return _run_saved(options)
    from eqsat.backends.registry import find_backend
    from eqsat.checking.blame import blame
    from eqsat.checking.compare import as_tuple, compare
    from eqsat.ir.binding import false_assumption
    from eqsat.support.quantities import quantity

    if options.tolerance is not None and not options.tolerance >= 0:
        raise eqsat.Error(f"--tolerance must be 0 or more, not {options.tolerance}")
    backend = find_backend(options.backend)
    output = common.optional_output(options.output, "NPZ")
    say = partial(print, file=streams.for_report(output))
    program = common.load(options)
    args = _arguments(program, options.inputs)
    if options.check and (fault := false_assumption(program.entry, args)):
        say(f"An assumption is false: {fault}")
        return 1
    result = common.optimize(program, options)
    function = result.compile(backend, threads=options.threads, check_bounds=options.check_bounds)
    started = time.perf_counter()
    try:
        outputs = as_tuple(function(*args))
    except eqsat.Error as error:
        if not options.check:
            raise
        eqsat.evaluate(program, *args)  # Where this fails too, the input is at fault.
        say(f"The result fails where the reference does not: {error}")
        say(blame(result, args, options.tolerance))
        return 1
    seconds = quantity(time.perf_counter() - started, "s")
    _show(
        outputs, output, f"{result.report}\n\nThe first call took {seconds} on {options.backend}."
    )
    if not options.check:
        return 0
    expected = as_tuple(eqsat.evaluate(program, *args))
    comparisons = [compare(a, b, options.tolerance) for a, b in zip(outputs, expected)]
    for k, (agrees, description, _) in enumerate(comparisons):
        say(f"out{k} {'agrees with' if agrees else 'DIFFERS from'} the reference: {description}")
    if all(comparison.agrees for comparison in comparisons):
        return 0
    say(blame(result, args, options.tolerance))
    return 1


def _run_saved(options: argparse.Namespace) -> int:
    from eqsat.checking.compare import as_tuple
    from eqsat.support.quantities import quantity

    add_arguments(parser := argparse.ArgumentParser())
    for name, default in vars(parser.parse_args(["-"])).items():
        if name not in ("file", "inputs", "output", "threads") and vars(options)[name] != default:
            flag = "--" + name.replace("_", "-")
            raise eqsat.Error(f"{options.file} is compiled already, so {flag} does not apply")
    output = common.optional_output(options.output, "NPZ")
    function = eqsat.load_compiled(options.file, threads=options.threads)
    args = _arguments(eqsat.Program((function.function,)), options.inputs)
    started = time.perf_counter()
    outputs = as_tuple(function(*args))
    _show(outputs, output, f"The first call took {quantity(time.perf_counter() - started, 's')}.")
    return 0


def _arguments(program: eqsat.Program, inputs: str | None) -> list[Any]:
    from eqsat.formats.arguments import draw_inputs, read_inputs

    return draw_inputs(program.entry) if inputs is None else read_inputs(inputs, program)


def _show(outputs: Sequence[Any], output: Output | None, heading: str) -> None:
    import numpy as np

    if output:
        archive = io.BytesIO()
        np.savez(archive, **{f"out{k}": x for k, x in enumerate(outputs)})
        output.write(archive.getvalue())
    print(heading, file=(report := streams.for_report(output)))
    for k, x in enumerate(outputs):
        wide = x.astype(np.float32 if x.dtype.kind == "V" else x.dtype)
        spread = f", from {float(wide.min()):.6g} to {float(wide.max()):.6g}" if x.size else ""
        print(f"out{k}: {x.dtype}{list(x.shape)}{spread}", file=report)
