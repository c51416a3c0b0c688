"""Runs `stablehlo/testdata` of openxla/stablehlo, optimized and on the native back end.

    python benchmarks/stablehlo_suite.py PATH [--jobs N] [--only REGEX] [--every N]

Each file's inputs become arguments, so that nothing is folded away. Its checks judge the results.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import ml_dtypes
import numpy as np
from iree.compiler import ir

import eqsat
from eqsat.checking.compare import compare

OUTCOMES = ("run", "rounded", "refused", "wrong", "crashed")
"""`rounded` misses the file's own check, but is within the tolerance of `eqsat run --check`."""
CLOSE_ULPS, ALMOST = 3, 1e-3
"""What `check.expect_close` and `check.expect_almost_eq` allow."""
BATCH = 20
"""The files that one task takes."""


def numpy_type(element):
    named = {"i1": bool, "bf16": ml_dtypes.bfloat16, "complex<f32>": "c8", "complex<f64>": "c16"}
    if found := re.fullmatch(r"(u|)([if])(8|16|32|64)", element):
        return np.dtype(f"{found[1] or found[2]}{int(found[3]) // 8}")
    if element not in named:
        raise eqsat.Error(f"numpy has no {element}")
    return np.dtype(named[element])


def array_of(constant):
    """Decoded here, so that neither the inputs nor the expected values pass through eqsat."""
    shape, printed = constant.result.type.shape, constant.get_asm(use_local_scope=True)
    dtype = numpy_type(str(constant.result.type.element_type))
    text = printed.partition("dense<")[2].rpartition("> : ")[0]
    if text.startswith('"'):
        flat = np.frombuffer(bytes.fromhex(text[3:-1]), np.uint8)
        if dtype.kind == "b" and flat.size < np.prod(shape):
            flat = np.unpackbits(flat, bitorder="little")[: np.prod(shape)]
        flat = flat != 0 if dtype.kind == "b" else flat.view(dtype)
    else:
        part = np.empty(0, dtype).real.dtype if dtype.kind == "c" else dtype
        flat = np.array([number(w, part) for w in re.findall(r"[^\[\](), ]+", text)], part)
        flat = flat.view(dtype)
    return (np.full(shape, flat[0]) if flat.size == 1 else flat.reshape(shape)).copy()


def number(word, dtype):
    if word.startswith("0x"):
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)[()]
    return word == "true" if dtype.kind == "b" else int(word) if dtype.kind in "iu" else float(word)


def prepared(text):
    """A program of the inputs that returns what is checked, its arguments, and the checks."""
    with ir.Context(load_on_create_dialects=[]) as context, ir.Location.unknown():
        context.enable_multithreading(False)
        module = ir.Module.parse(text)
        functions = {f.attributes["sym_name"].value: f for f in module.body.operations}
        block, arrays, arguments, checks = functions["main"].regions[0].blocks[0], {}, [], []
        *ops, ending = (view.operation for view in block.operations)
        results, spent = [], []
        for op in ops:
            callee = op.attributes["callee"].value if op.name == "func.call" else ""
            if callee in ("inputs", "expected"):
                returned = list(functions[callee].regions[0].blocks[0].operations)[-1].operands
                for value, constant in zip(op.results, returned):
                    arrays[value] = array_of(constant.owner)
                    if callee == "inputs":
                        arguments.append(arrays[value])
                        value.replace_all_uses_with(block.add_argument(value.type, op.location))
                spent += [functions[callee], op]
            elif op.name == "stablehlo.custom_call" and "check." in str(op):
                actual, expected = sorted(op.operands, key=arrays.__contains__)
                results.append(actual)
                checks.append((op.attributes["call_target_name"].value, arrays[expected]))
                spent.append(op)
        ending.erase()
        ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(block))
        for op in reversed(spent):
            op.erase()
        signature = ir.FunctionType.get(
            *([x.type for x in xs] for xs in (block.arguments, results))
        )
        functions["main"].attributes["function_type"] = ir.TypeAttr.get(signature)
        if "res_attrs" in functions["main"].attributes:
            del functions["main"].attributes["res_attrs"]
        return str(module), arguments, checks


def ulps(a, b):
    def rank(x):
        bits = x.view(f"i{x.itemsize}").astype(object)
        return np.where(bits < 0, -(1 << 8 * x.itemsize - 1) - bits, bits)

    return abs(rank(a) - rank(b))


def reals(x):
    return x.flatten().view(x.real.dtype) if x.dtype.kind == "c" else x.flatten()


def fault(check, actual, expected):
    """What is wrong with a result, or nothing."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
    actual, expected = reals(actual), reals(expected)
    is_right = actual == expected
    if actual.dtype.kind not in "biu":
        a, b = actual.astype(float), expected.astype(float)
        is_right |= np.isnan(a) & np.isnan(b)
        if check == "check.expect_close":
            is_right |= np.isfinite(a) & np.isfinite(b) & (ulps(actual, expected) <= CLOSE_ULPS)
        elif check == "check.expect_almost_eq":
            is_right |= abs(a - b) <= ALMOST
    if is_right.all():
        return ""
    k = np.argmin(is_right)
    return (
        f"{check}: {(~is_right).sum()} of {actual.size} differ, as {actual[k]} from {expected[k]}"
    )


def outcome(path):
    try:
        text, arguments, checks = prepared(path.read_text())
        results = eqsat.optimize(eqsat.parse(text)).compile(threads=1)(*arguments)
    except eqsat.Error as error:
        return "refused", str(error).splitlines()[0]
    except Exception:
        return "crashed", traceback.format_exc(-3)
    results = results if isinstance(results, tuple) else [results]
    with np.errstate(all="ignore"):
        faults = [fault(c, np.asarray(x), y) for (c, y), x in zip(checks, results, strict=True)]
    if not any(faults):
        return "run", ""
    is_near = all(compare(reals(x), reals(y)).agrees for (_, y), x in zip(checks, results))
    return "rounded" if is_near else "wrong", max(faults)


def outcomes(paths, jobs):
    """Each path with its outcome. Where a worker dies, the files at fault are found one by one."""
    context, done = multiprocessing.get_context("spawn"), 0
    careful_until = 0
    while done < len(paths):
        is_careful = done < careful_until
        todo = paths[done:careful_until] if is_careful else paths[done:]
        try:
            with ProcessPoolExecutor(1 if is_careful else jobs, context) as pool:
                for found in pool.map(outcome, todo, chunksize=1 if is_careful else BATCH):
                    yield paths[done], *found
                    done += 1
        except BrokenProcessPool:
            if is_careful:
                yield paths[done], "crashed", "the process died"
                done += 1
            else:
                careful_until = done + BATCH * (jobs + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="the folder stablehlo/testdata")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", metavar="REGEX", help="the names to run")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run one file in N")
    options = parser.parse_args()
    paths = [p for p in sorted(options.path.glob("*.mlir")) if re.search(options.only, p.name)]
    if not paths:
        parser.error(f"no .mlir file in {options.path} matches")
    counts = {"real": Counter(), "complex": Counter()}
    with tempfile.TemporaryDirectory() as os.environ["EQSAT_CACHE_DIR"]:
        for path, result, detail in outcomes(paths[:: options.every], options.jobs):
            counts["complex" if "complex<" in path.read_text() else "real"][result] += 1
            if result != "run":
                print(f"{result:8}{path.stem}: {detail[-400:]}", flush=True)
    print("\n| Types | Files |", " | ".join(OUTCOMES), "| Share run |\n" + "|---" * 8 + "|")
    for kind, count in counts.items():
        if count:
            cells = [kind, count.total(), *(count[name] for name in OUTCOMES)]
            print("|", " | ".join(map(str, cells)), f"| {count['run'] / count.total():.1%} |")
    return any(count["wrong"] or count["crashed"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main())
