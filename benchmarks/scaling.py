"""How the optimizer's time and memory grow with the program: `python benchmarks/scaling.py`.

Each program keeps one row of its result, and is optimized in a process of its own, after a small
one has paid for the imports. Time is CPU time. Memory is the growth of the peak resident size, so
a small program, which fits in what the process already holds, is counted as 1 MB.
"""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np

import eqsat
from eqsat.dsl import *  # noqa: F403
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.tensor import walk

# ruff: noqa: F405
TOKENS, WIDTH, HEADS = 128, 256, 4


def given(name: str, *shape: int) -> Tensor:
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


class Measurement(NamedTuple):
    ops: int
    nodes: int
    saturation: float
    extraction: float
    megabytes: float
    whole_ops: int
    """How many ops of the result still compute every token."""


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(build: Callable[[int], Program], size: int) -> Measurement:
    eqsat.optimize(feed_forward_stack(1))
    program, held, started = build(size), peak_megabytes(), time.process_time()
    egraph = eqsat.saturate(program, time_limit=np.inf)
    saturated = time.process_time()
    result = eqsat.extract(egraph, time_limit=np.inf)
    finished = time.process_time()
    computing = (x for x in walk(result.program.roots) if isinstance(x, Generic | Contract))
    return Measurement(
        len(walk(program.roots)),
        egraph.node_count,
        saturated - started,
        finished - saturated,
        max(peak_megabytes() - held, 1),
        sum(TOKENS in x.shape for x in computing),
    )


def main() -> None:
    pairs = [(elementwise_chain, 400, 4000), (feed_forward_stack, 2, 24), (transformer, 2, 24)]
    for build, *lengths in pairs:
        print(f"{build.__name__}\n{'':6}" + "".join(f"{name:>12}" for name in Measurement._fields))
        found = []
        for length in lengths:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                found.append(pool.submit(measure, build, length).result())
            print(f"{length:6}" + "".join(f"{round(value, 2):12}" for value in found[-1]))
        small, large = found
        slower = (large.saturation + large.extraction) / (small.saturation + small.extraction)
        print(
            f"{large.ops / small.ops:.1f}x the ops: {slower:.1f}x the time, "
            f"{large.megabytes / small.megabytes:.1f}x the memory\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
