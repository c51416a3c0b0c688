"""Small programs of the kinds that public bug reports describe, on every way to run them."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.checking.compare import as_tuple

FOLDER = Path(__file__).parents[1] / "reported"
CASES = json.loads((FOLDER / "cases.json").read_text())
MISSED = [name for name, case in CASES.items() if "ideal_kernels" in case]


@cache
def optimized(name):
    return eqsat.optimize(eqsat.load(FOLDER / f"{name}.mlir"))


def interpreted(program):
    return lambda *args: eqsat.evaluate(program, *args)


WAYS = {
    "reference": lambda name: interpreted(eqsat.load(FOLDER / f"{name}.mlir")),
    "numpy": lambda name: optimized(name).compile("numpy"),
    "native": lambda name: optimized(name).compile("native"),
    "round trip": lambda name: interpreted(eqsat.parse(optimized(name).program.to_mlir())),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_recorded_results(name, way):
    arrays = dict(np.load(FOLDER / f"{name}.npz"))
    args, expected = (
        [arrays[f"{prefix}{k}"] for k in range(sum(key.startswith(prefix) for key in arrays))]
        for prefix in ("arg", "out")
    )
    for result, wanted in zip(as_tuple(WAYS[way](name)(*args)), expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if CASES[name]["exact"]:
            np.testing.assert_array_equal(result, wanted)
            is_number = wanted == wanted
            assert result[is_number].tobytes() == wanted[is_number].tobytes()
        else:
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_it_saturates(name):
    assert optimized(name).report.stop_reason == "saturated"


def test_eight_of_the_nine_missed_optimizations_reach_their_ideal():
    short = [n for n in MISSED if len(optimized(n).plan.kernels) > CASES[n]["ideal_kernels"]]
    assert len(MISSED) == 9 and short in ([], ["concat_beside_cast"])
