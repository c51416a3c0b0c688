"""Times an LSTM by `lax.scan`, and one training step of an MLP, against `jax.jit`.

python benchmarks/jax_programs.py [--seconds S] [--plan]
"""

import argparse
import statistics
import time
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

import eqsat

rng = np.random.default_rng(0)


def draw(*shape):
    return (rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)


def lstm(params, xs):
    def cell(state, x):
        h, c = state
        i, f, g, o = jnp.split(x @ params["w"] + h @ params["u"] + params["b"], 4, axis=-1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((xs.shape[1], params["u"].shape[0]))
    return jax.lax.scan(cell, (zeros, zeros), xs)[1]


def training_step(layers, x, labels):
    def loss(layers):
        h = x
        for w, b in layers[:-1]:
            h = jax.nn.relu(h @ w + b)
        scores = jax.nn.log_softmax(h @ layers[-1][0] + layers[-1][1])
        return -jnp.take_along_axis(scores, labels[:, None], axis=1).mean()

    value, grads = jax.value_and_grad(loss)(layers)
    return value, jax.tree.map(lambda p, g: p - 0.01 * g, layers, grads)


def cases():
    for steps, batch, width in (100, 1, 128), (100, 32, 256):
        params = {"w": draw(width, 4 * width), "u": draw(width, 4 * width), "b": draw(4 * width)}
        name = f"LSTM, {steps} steps, batch {batch}, width {width}"
        yield name, lstm, (params, draw(steps, batch, width))
    widths = 784, 512, 256, 10
    layers = [(draw(m, n), draw(n)) for m, n in pairwise(widths)]
    labels = rng.integers(0, 10, 128).astype(np.int32)
    yield "MLP step, 784-512-256-10, batch 128", training_step, (layers, draw(128, 784), labels)


def medians(calls, seconds):
    """The calls take turns, so that a busy machine slows them alike."""
    times = [[] for _ in calls]
    for _ in range(5):
        for call, found in zip(calls, times):
            end = time.perf_counter() + seconds / 5
            while (start := time.perf_counter()) < end:
                call()
                found.append(time.perf_counter() - start)
    return map(statistics.median, times)


def row(name, function, args, options):
    ours, theirs, on_device = eqsat.jax_jit(function), jax.jit(function), jax.device_put(args)
    start = time.perf_counter()
    results = ours(*args)
    first = time.perf_counter() - start
    for a, b in zip(jax.tree.leaves(results), jax.tree.leaves(theirs(*on_device)), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5)
    if options.plan:
        print(eqsat.optimize(eqsat.from_jax(function, *args)).plan)
    calls = lambda: ours(*args), lambda: jax.block_until_ready(theirs(*on_device))
    a, b = medians(calls, options.seconds)
    return f"| {name} | {first:.1f} s | {a * 1e3:.2f} ms | {b * 1e3:.2f} ms | {b / a:.2f}x |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=3, help="how long each is timed")
    parser.add_argument("--plan", action="store_true", help="print eqsat's plans")
    options = parser.parse_args()
    print("| Program | First call | eqsat | jax.jit | Speed-up |\n|---|---|---|---|---|")
    for case in cases():
        print(row(*case, options), flush=True)


if __name__ == "__main__":
    main()
