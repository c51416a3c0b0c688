"""How the optimizer's time and memory grow with the program: `python benchmarks/scaling.py`.

It needs `pip install memray`. README.md in this folder has the method.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeVar
from unittest.mock import patch

import memray
import numpy as np

import eqsat
from eqsat.dsl import *  # noqa: F403
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.sizes import Size
from eqsat.ir.tensor import walk

# ruff: noqa: F405
TOKENS, WIDTH, HEADS = 128, 256, 4
ROUNDS = 3
T = TypeVar("T")
Build = Callable[[int], Program]


def given(name: str, *shape: Size) -> Tensor:
    return Parameter(f"main/{name}", TensorType(shape, DType.f32))


def einsum(spec: str, a: Tensor, b: Tensor) -> Tensor:
    loops = Einsum(*spec.replace("->", ",").split(","))
    return Contract(a, b, fill(0, a.dtype, loops.extents(a.shape, b.shape)[: loops.rank]), loops)


def across(op: str, x: Tensor, start: float) -> Tensor:
    """A reduction of the last axis, broadcast back along it."""
    reduced = reduce(op, x, (x.rank - 1,), fill(start, x.dtype, x.shape[:-1]))
    return place(reduced, range(x.rank - 1), x.shape)


def linear(name: str, x: Tensor, width: int) -> Tensor:
    rows = Reshape(x, (TOKENS, x.type.size // TOKENS))
    product = einsum("tk,kn->tn", rows, Transpose(given(name, width, rows.shape[1]), (1, 0)))
    biased = product + place(given(f"{name}_bias", width), (1,), product.shape)
    return Reshape(biased, (1, TOKENS, width))


def norm(name: str, x: Tensor) -> Tensor:
    count = fill(WIDTH, x.dtype, x.shape)
    centred = x - across("add", x, 0) / count
    scale = elementwise("rsqrt", across("add", centred * centred, 0) / count)
    return centred * scale * place(given(name, WIDTH), (2,), x.shape)


def feed_forward(name: str, x: Tensor) -> Tensor:
    hidden = elementwise("tanh", linear(f"{name}_up", norm(f"{name}_norm", x), 4 * WIDTH))
    return x + linear(f"{name}_down", hidden, WIDTH)


def attention(name: str, x: Tensor) -> Tensor:
    normed, heads = norm(f"{name}_norm", x), (TOKENS, HEADS, WIDTH // HEADS)
    q, k, v = (
        Transpose(Reshape(linear(f"{name}_{part}", normed, WIDTH), heads), (1, 0, 2))
        for part in "qkv"
    )
    scores = einsum("htd,hsd->hts", q, k)
    weights = elementwise("exp", scores - across("maximumf", scores, -np.inf))
    mixed = einsum("hts,hsd->htd", weights / across("add", weights, 0), v)
    return x + linear(f"{name}_out", Transpose(mixed, (1, 0, 2)), WIDTH)


def last_token(x: Tensor) -> Program:
    result = Slice(x, Box.whole(x.shape).replace(x.rank - 2, Span(TOKENS - 1, 1)))
    parameters = tuple(t for t in walk([result]) if isinstance(t, Parameter))
    inputs = tuple(Port(t.type) for t in parameters)
    return Program((Function("main", inputs, (Port(result.type),), parameters, (result,)),))


def elementwise_chain(ops: int) -> Program:
    x = skip = given("x", TOKENS, WIDTH)
    for _ in range(ops // 2):
        x = elementwise("tanh", x) + skip
    return last_token(x)


def feed_forward_stack(layers: int) -> Program:
    x = given("x", 1, TOKENS, WIDTH)
    for k in range(layers):
        x = feed_forward(f"ff{k}", x)
    return last_token(x)


def transformer(layers: int) -> Program:
    """Attention needs every token's keys, so here the slice stops within the last layer."""
    x = given("x", 1, TOKENS, WIDTH)
    for k in range(layers):
        x = feed_forward(f"ff{k}", attention(f"attention{k}", x))
    return last_token(x)


class Run(NamedTuple):
    ops: int
    nodes: int
    saturation: float
    extraction: float
    whole_ops: int
    """How many ops of the result still compute every token."""


def optimized(program: Program) -> Run:
    started = time.process_time()
    egraph = eqsat.saturate(program, time_limit=np.inf)
    saturated = time.process_time()
    result = eqsat.extract(egraph, time_limit=np.inf)
    finished = time.process_time()
    computing = (x for x in walk(result.program.roots) if isinstance(x, Generic | Contract))
    return Run(
        len(walk(program.roots)),
        egraph.node_count,
        saturated - started,
        finished - saturated,
        sum(TOKENS in x.shape for x in computing),
    )


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most that the allocations which `work` makes hold at once, in any language."""
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder, "capture")
        form = memray.FileFormat.AGGREGATED_ALLOCATIONS
        with memray.Tracker(capture, file_format=form):
            work()
        held = memray.FileReader(capture).get_high_watermark_allocation_records()
        # Thread stacks are mapped whole and hardly touched, which would pad both sizes alike.
        return sum(r.size for r in held if r.allocator != memray.AllocatorType.MMAP) / 1e6


def warmed_up(build: Build, size: int) -> Program:
    """Imports and other one-off work would count for both sizes, and so hide growth."""
    eqsat.optimize(transformer(1), cache=False)
    return build(size)


def timed(build: Build, size: int) -> Run:
    return optimized(warmed_up(build, size))


def traced(build: Build, size: int) -> float:
    program = warmed_up(build, size)
    return peak_megabytes(lambda: optimized(program))


def in_new_process(function: Callable[[Build, int], T], build: Build, size: int) -> T:
    # Python's own allocator takes memory by the megabyte, and reuses what the warm-up freed.
    environment = {"PYTHONMALLOC": "malloc"} if function.__name__ == "traced" else {}
    with (
        patch.dict(os.environ, environment, PYTHONHASHSEED="0"),
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        return pool.submit(function, build, size).result()


def report(build: Build, sizes: Sequence[int]) -> None:
    columns = "".join(f"{name:>12}" for name in (*Run._fields, "megabytes"))
    print(f"{build.__name__}\n{'':6}{columns}", flush=True)
    rounds = [[in_new_process(timed, build, size) for size in sizes] for _ in range(ROUNDS)]
    runs = [Run(*map(statistics.median, zip(*each))) for each in zip(*rounds)]
    peaks = [in_new_process(traced, build, size) for size in sizes]
    for size, run, peak in zip(sizes, runs, peaks):
        print(f"{size:6}" + "".join(f"{round(value, 2):12}" for value in (*run, peak)))
    small, *_, large = runs
    slower = (large.saturation + large.extraction) / (small.saturation + small.extraction)
    # A cost that every run pays lowers those ratios, but not these slopes.
    slopes = (
        f"{1000 * (high - low) / (b.ops - a.ops):.1f} kB"
        for (a, low), (b, high) in pairwise(zip(runs, peaks))
    )
    print(
        f"{large.ops / small.ops:.1f}x the ops: {slower:.1f}x the time, "
        f"{peaks[-1] / peaks[0]:.1f}x the memory. Each further op takes {', then '.join(slopes)}\n",
        flush=True,
    )


if __name__ == "__main__":
    report(elementwise_chain, [400, 1600, 4000])
    report(feed_forward_stack, [2, 8, 24])
    report(transformer, [2, 8, 24])
