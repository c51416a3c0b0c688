"""Twins of the core programs in examples/, as a user would write them in numpy and in JAX.

Each does what its program says, with no optimization by hand. `xp` is numpy or jax.numpy.
"""

import re
from functools import cache, partial
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def dynamic_unit_dim(xp, image, batch):
    return 0.25 + 3.0 * image[: int(batch), :1, :61]


def pad_collapse(xp, x, squares, gamma, beta):
    inverse = 1 / xp.sqrt(squares / 1048576 + 1e-6)
    y = x * inverse[:, None, None, None] * gamma.reshape(32, 16, 1, 1) + beta.reshape(32, 16, 1, 1)
    silu = y / (1 + xp.exp(-y))
    return xp.pad(silu.reshape(512, 256, 256), [(0, 0), (1, 1), (1, 1)])


def slice_of_broadcast(xp, x, w):
    padded = xp.pad(x, [(0, 0), (36, 500)], constant_values=0.5)
    weights = xp.broadcast_to(w, (4, 256, 65536))
    tiles = [slice(16384 * k, 16384 * (k + 1)) for k in range(4)]
    sums = [(padded[:, tile] * weights[k, :, tile]).sum(axis=1) for k, tile in enumerate(tiles)]
    return xp.stack(sums, axis=1).sum(axis=1)


def slice_of_generic(xp, x, bias, skip, squares, gamma, beta, sums, row=0):
    gain = gamma / xp.sqrt(squares / 768 + 1e-12)[:, None]
    shift = beta - (sums / 768)[:, None] * gain
    i, j = xp.arange(512, dtype="uint32")[:, None], xp.arange(768, dtype="uint32")
    hashed = (j + (i + 12345) * 1103515245 + 12345) * 1103515245 + 12345
    keep = hashed.astype("float32") * 2.32830644e-10 >= 0.1
    return (((x + bias) * 1.11111116 * keep + skip) * gain + shift)[row]


def split_reduction(xp, x, mean):
    return 1e6 + ((x - mean) ** 2).sum()


@cache
def premultiplier():
    text = (EXAMPLES / "unit_dim_globals.mlir").read_text()
    digits = re.search(r'@premul = dense<"0x(\w+)">', text)[1]
    return np.frombuffer(bytes.fromhex(digits), np.float16).reshape(1, 1, 2560)


def unit_dim_globals(xp, x):
    if xp is np:
        from scipy.special import erf
    else:
        from jax.scipy.special import erf
    value, gate = (half.reshape(2, 4096, 1, 1, 2560) for half in xp.split(x, 2, axis=2))
    gelu = gate * ((erf(gate / 1.41421356).astype("float16") + 1) * 0.5)
    scaled = (value * gelu * premultiplier()).astype("float32") / 0.05
    return xp.clip(xp.round(scaled), -128, 127).astype("int8")


PROGRAMS = {
    "dynamic_unit_dim": dynamic_unit_dim,
    "pad_collapse": pad_collapse,
    "slice_of_broadcast": slice_of_broadcast,
    "slice_of_generic": slice_of_generic,
    "slice_of_generic_offset": partial(slice_of_generic, row=301),
    "split_reduction": split_reduction,
    "unit_dim_globals": unit_dim_globals,
    "unit_dim_globals_dump": unit_dim_globals,
}


def in_jax(twin, *args):
    import jax.numpy as jnp

    return twin(jnp, *args)


NUMPY = {name: partial(twin, np) for name, twin in PROGRAMS.items()}
JAX = {name: partial(in_jax, twin) for name, twin in PROGRAMS.items()}
