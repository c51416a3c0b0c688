"""A training step of a two-layer transformer: eager PyTorch, Inductor and eqsat, on two threads.

    python benchmarks/training.py [--dropout 0.1] [--numerics fast] [--batch 8] [--length 128]

A step is the loss, its gradients and an update by SGD, which is eager's in all three. They take
turns, and a time is the median of its turns.
"""

import argparse
import copy
import statistics
import time
from typing import Any

import torch
from torch import nn

VOCABULARY, WIDTH, HEADS, LAYERS = 1000, 256, 4, 2
TURNS, STEPS = 8, 4


class Transformer(nn.Module):
    def __init__(self, length: int, dropout: float) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(length, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout, "gelu", batch_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids: Any, targets: Any) -> Any:
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        future = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        for layer in self.layers:
            x = layer(x, future, is_causal=True)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), targets.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dropout", type=float, default=0)
    parser.add_argument("--numerics", default="strict")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    options = parser.parse_args()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    model = Transformer(options.length, options.dropout)
    batch = torch.randint(VOCABULARY, (2, options.batch, options.length)).unbind()
    models = {name: copy.deepcopy(model) for name in ("eager", "inductor", "eqsat")}
    models["inductor"].compile()
    models["eqsat"].compile(backend="eqsat", options={"threads": 2, "numerics": options.numerics})
    optimizers = {name: torch.optim.SGD(x.parameters(), 1e-3) for name, x in models.items()}

    def step(name: str) -> float:
        started = time.perf_counter()
        optimizers[name].zero_grad()
        models[name](*batch).backward()
        optimizers[name].step()
        return time.perf_counter() - started

    for name, contestant in models.items():
        torch.manual_seed(1)
        seconds = step(name)
        pairs = zip(contestant.parameters(), models["eager"].parameters())
        error = max((a.grad - b.grad).norm() / b.grad.norm() for a, b in pairs)
        print(f"{name:9}first step {seconds:4.1f} s; each gradient within {error:.1e} of eager's")
    times: dict[str, list[float]] = {name: [] for name in models}
    for name in list(models) * TURNS:
        times[name] += [step(name) for _ in range(1 + STEPS)][1:]  # The first warms the caches.
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        ratio = seconds / medians["eqsat"]
        print(f"{name:9}{seconds * 1e3:6.1f} ms a step; eqsat runs at {ratio:.2f}x of that speed")


if __name__ == "__main__":
    main()
