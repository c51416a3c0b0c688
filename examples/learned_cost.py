"""A cost model that is learned from timings, with numpy alone.

A kernel's time is a sum over the counts in its `Work`. The price of each count is a learned
function of the kernel: of its ops, their shapes and their element types. So no work is priced
at zero or less, however far it lies from the training data.

Try it with: eqsat plan examples/split_reduction.mlir --cost examples/learned_cost.py
Train it for your machine with:
    eqsat calibrate --save train.json
    eqsat calibrate --check machine.toml --save test.json
    python examples/learned_cost.py train.json test.json
"""

import argparse
import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eqsat import Error
from eqsat.extraction import CostModel, Plan, Work, write_atomically
from eqsat_extract.calibration import accuracy_table
from eqsat_extract.timings import Timing, read_timings

WEIGHTS = Path(__file__).with_suffix(".weights.json")
FIRST_PRICES = {
    "launches": 1e-6,
    "weighted_flops": 5e-12,
    "math_flops": 5e-12,
    "accesses": 5e-12,
    "gathered": 2e-10,
    "runs": 5e-10,
    "idle_lanes": 5e-12,
    "contraction_flops": 5e-12,
    "idle_contraction_flops": 5e-12,
    "contraction_outputs": 2e-11,
    "packed": 5e-11,
    "bytes_read": 5e-12,
    "bytes_written": 5e-12,
    "strided_bytes": 5e-12,
}
"""The counts, and the seconds for each from which training starts."""
HIDDEN, STEPS, DECAY = 16, 2000, 2e-3


def features(work: Work) -> dict[str, float]:
    """Named, so that the training data decides which ops and types the model knows."""
    size = math.log2(1 + work.bytes_moved)
    found: Counter[str] = Counter()
    found.update({f"over 2^{n} bytes": min(1, max(0, size - n)) for n in (18, 21, 23, 24, 25)})
    found["one cell"] = work.cells == 1
    found["scratch"] = work.local_bytes > 0
    for op in work.tensor_ops:
        for name in (f"op {op.kind}", f"type {op.dtype.name}", *op.scalar_ops):
            found[name] = 1
        lengths = {"row": op.shape[-1:], "column": op.shape[-2:-1], "fold": op.fold_shape}
        for name, shape in lengths.items():
            found[name] = max(found[name], math.log2(1 + math.prod(shape)) / 8)
    return dict(found)


class Learned(CostModel):
    unit = "s"
    doubt = 0.25  # A smaller gain may be its own error.
    patience = 1.0  # It minds only time, so it wants no schedules that save memory.

    def __init__(self, names: Sequence[str], weights: dict[str, Any]) -> None:
        self.names = list(names)
        self.weights = {key: np.array(value, float) for key, value in weights.items()}

    def inputs(self, kernels: Sequence[Work]) -> tuple[Any, Any]:
        """A row of counts and a row of features for each kernel."""
        counts = [[getattr(k, key) * price for key, price in FIRST_PRICES.items()] for k in kernels]
        rows = [[found.get(name, 0) for name in self.names] for found in map(features, kernels)]
        return np.reshape(counts, (-1, len(FIRST_PRICES))), np.reshape(rows, (-1, len(self.names)))

    def forward(self, counts: Any, rows: Any) -> tuple[Any, Any]:
        """The hidden layer, and the seconds that each count takes."""
        hidden = np.tanh((rows - self.weights["mean"]) @ self.weights["in"])
        return hidden, counts * np.exp(hidden @ self.weights["out"] + self.weights["base"])

    def cost(self, work: Work) -> float:
        counts, rows = self.inputs([work])
        # Extraction asks about an op's share of a kernel that is not planned yet: an average one.
        return float(self.forward(counts, rows if work.cells else self.weights["mean"])[1].sum())

    def call_cost(self, kernels: Sequence[Work]) -> float:
        return sum(map(self.cost, kernels)) + math.exp(self.weights["call"])

    def plan_cost(self, plan: Plan) -> float:
        return self.call_cost([kernel.work for kernel in plan.kernels])

    def to_json(self) -> str:
        weights = {key: value.round(4).tolist() for key, value in self.weights.items()}
        return json.dumps({"names": self.names, "weights": weights}) + "\n"


def train(timings: Sequence[Timing]) -> Learned:
    """Adam, on the error in the logarithm of each plan's time."""
    kernels = [work for timing in timings for work in timing.kernels]
    owner = np.array([k for k, timing in enumerate(timings) for _ in timing.kernels], int)
    seconds = np.array([timing.seconds for timing in timings])
    names = sorted({name for work in kernels for name in features(work)})
    start = {
        "in": np.random.default_rng(0).normal(0, 0.1, (len(names), HIDDEN)),
        "out": np.zeros((HIDDEN, len(FIRST_PRICES))),
        "base": np.zeros(len(FIRST_PRICES)),
        "call": math.log(1e-6),
    }
    model = Learned(names, start)
    weights, (counts, rows) = model.weights, model.inputs(kernels)
    weights["mean"] = rows.mean(0)
    pace, spread = dict.fromkeys(start, 0.0), dict.fromkeys(start, 0.0)
    for step in range(STEPS):
        hidden, parts = model.forward(counts, rows)
        predicted = np.bincount(owner, parts.sum(1), len(timings)) + np.exp(weights["call"])
        error = np.log(predicted / seconds)
        pull = error / np.hypot(error, 0.1) / predicted / len(timings)  # Outliers pull no harder.
        on_prices = pull[owner, None] * parts
        on_hidden = on_prices @ weights["out"].T * (1 - hidden**2)
        gradients = {
            "in": (rows - weights["mean"]).T @ on_hidden + DECAY * weights["in"],
            "out": hidden.T @ on_prices + DECAY * weights["out"],
            "base": on_prices.sum(0) + DECAY * (weights["base"] - weights["base"].mean()),
            "call": pull.sum() * np.exp(weights["call"]),
        }
        for key, gradient in gradients.items():
            pace[key] = 0.9 * pace[key] + 0.1 * gradient
            spread[key] = 0.99 * spread[key] + 0.01 * gradient**2
            weights[key] -= 0.02 * (1 - step / STEPS) * pace[key] / (np.sqrt(spread[key]) + 1e-9)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Train the model, and write {WEIGHTS.name}.")
    parser.add_argument("train", help="timings from `eqsat calibrate --save`")
    parser.add_argument("test", nargs="?", help="other timings, on which to report the error")
    options = parser.parse_args()
    try:
        tests = read_timings(options.test) if options.test else []
        model = train(read_timings(options.train))
        write_atomically(WEIGHTS, model.to_json())
    except Error as error:
        parser.error(str(error))
    if tests:
        print(accuracy_table(tests, [model.call_cost(timing.kernels) for timing in tests]))


if __name__ == "__main__":
    main()
else:
    cost = Learned(**json.loads(WEIGHTS.read_text()))
