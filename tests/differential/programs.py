"""Draws a whole program, step by step."""

from contextlib import suppress

import numpy as np

from . import chains
from .builder import Builder, Retry
from .extensions import EXTENSIONS
from .flows import imperative
from .named import NAMED_HEAVY, NAMED_LIGHT
from .steps import HEAVY, LIGHT
from .structure import FLOWS, OPAQUE, STRUCTURE, signedness


def build(random, profile):
    """A builder, and the values for its function to return."""
    b = Builder(random, profile)
    steps = LIGHT + NAMED_LIGHT + EXTENSIONS + STRUCTURE + (HEAVY + NAMED_HEAVY) * profile.heavy
    # An opaque op keeps the whole program from every back end, so few programs have any.
    opaque_share = 0.4 if b.chance(0.12) else 0
    steps += [imperative, imperative, *FLOWS]
    made = []
    with np.errstate(all="ignore"):
        b.argument(b.shape(), b.dtype())
        if profile.first_step:
            if b.chance(0.25):
                signedness(b)
            with suppress(Retry):
                {**vars(chains), "imperative": imperative}[profile.first_step](b)
                made.append(b.values[-1])
        for _ in range(b.between(0 if profile.first_step else 1, profile.steps)):
            step = b.choice(OPAQUE if b.chance(opaque_share) else steps)
            for _ in range(3):
                before = len(b.values)
                with suppress(Retry):
                    step(b)
                    made.append(b.values[-1])
                    break
                del b.values[before:]
    results = [b.values[-1], *(b.choice(b.values) for _ in range(b.choice([0, 0, 1, 2])))]
    for x in reversed(made):
        if len(results) < 4 and x.name.partition("#")[0] not in b.needed_by(results):
            results.append(x)
    return b, results + b.outputs
