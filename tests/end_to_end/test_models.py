"""Every shared model gives its framework's own answer on every back end."""

import json
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.formats.arguments import read_inputs

FOLDER = Path(__file__).resolve().parents[3] / "shared/programs/models"
NAMES = sorted(path.stem for path in FOLDER.glob("*.mlir")) or ["absent"]


def error(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return abs(np.asarray(actual) - expected).max() / abs(expected).max()


@pytest.fixture(scope="module", params=NAMES)
def model(request, shared):
    path = FOLDER / request.param
    program = eqsat.load(f"{path}.mlir")
    args = read_inputs(f"{path}.json", program)
    return eqsat.optimize(program), args, np.load(f"{path}.expected.npy")


@pytest.mark.parametrize("backend", ["native", "numpy", "jax"])
def test_model_agrees_with_its_framework(model, backend):
    if backend == "jax":
        pytest.importorskip("jax")
    result, args, expected = model
    assert error(result.compile(backend)(*args), expected) <= 5e-4


def test_one_compilation_of_bound_bert_serves_every_length(shared):
    path = FOLDER / "bert_dynamic"
    program = eqsat.load(f"{path}.mlir")
    args = read_inputs(f"{path}.json", program)
    first = json.loads(path.with_suffix(".json").read_text())["weights_from"]
    result = eqsat.optimize(program.bind(dict(enumerate(args[first:], first))))
    runs = [result.compile("native"), result.compile("numpy")]
    for length in 2, 37, 96, 512:
        ids = np.random.default_rng(length).integers(0, 30521, (1, length))
        mask = (np.arange(length) <= 0.8 * length).astype(np.int64)[None]
        expected = eqsat.evaluate(program, ids, mask, *args[first:])
        assert all(error(run(ids, mask), expected) <= 5e-4 for run in runs)
