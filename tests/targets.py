"""Schedules as for another CPU. LLVM fits the vectors to this one, so each runs anywhere."""

from dataclasses import replace
from unittest.mock import patch

from eqsat.schedule import target


def on_target(**fields):
    other = replace(target._processor(), **fields)
    return patch.object(target, "_processor", lambda: other)


def vectors_of(bits):
    return on_target(vector_bits=bits, registers=16 if bits == 256 else 32)
