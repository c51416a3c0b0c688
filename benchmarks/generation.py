"""Greedy `generate` on distilgpt2: eager PyTorch, Inductor and eqsat, on two threads.

    python benchmarks/generation.py [--cache dynamic|static] [--freeze] [--peers [inductor]]

Each compiled model is first run at ten prompt lengths. Then the contestants take turns, and a rate
is the best of its turns, prompt included. The first call is cold only if the caches on disk are.
"""

import argparse
import copy
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TEXT = (
    "The best way to learn how a compiler works is to write a small one, and then to read the code "
    "that it makes for the programs that you care about, one line at a time"
)
LENGTHS = 8, 11, 5, 14, 17, 9, 20, 24, 12, 28
NEW_TOKENS, TURNS = 64, 5


def compiled(model: Any, backend: str, options: dict[str, Any] | None) -> Any:
    """A twin that shares the weights."""
    twin = copy.copy(model)
    twin.forward = torch.compile(twin.forward, backend=backend, options=options)
    return twin


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cache", choices=["dynamic", "static"], default="dynamic")
    parser.add_argument("--freeze", action="store_true")
    parser.add_argument("--peers", nargs="*", choices=["inductor"], default=["inductor"])
    options = parser.parse_args()
    torch.set_num_threads(2)
    torch._dynamo.config.recompile_limit = 16  # The contestants share one frame.
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    ids = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids

    def generate(contestant: Any, length: int) -> tuple[Any, float]:
        prompt, started = ids[:, :length], time.perf_counter()
        tokens = contestant.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            eos_token_id=None,
            pad_token_id=0,
            cache_implementation=options.cache,
        )
        return tokens, time.perf_counter() - started

    settings = {"eqsat": {"threads": 2, "freeze": options.freeze}, **dict.fromkeys(options.peers)}
    contestants = {name: compiled(model, name, given) for name, given in settings.items()}
    expected = [generate(model, length)[0] for length in LENGTHS]
    for name, contestant in contestants.items():
        torch._dynamo.pgo.reset_code_state()  # Neither learns from the other which sizes change.
        counts = torch._dynamo.utils.counters["aot_autograd"]
        counts.clear()
        runs = [generate(contestant, length) for length in LENGTHS]
        same = sum(torch.equal(tokens, wanted) for (tokens, _), wanted in zip(runs, expected))
        print(
            f"{name}: first call {runs[0][1]:.1f} s, {counts['total']} compiles, "
            f"eager's tokens at {same} of {len(LENGTHS)} prompt lengths",
            flush=True,
        )
    contestants["eager"] = model
    turns = [{name: generate(x, 16)[1] for name, x in contestants.items()} for _ in range(TURNS)]
    rates = {name: NEW_TOKENS / min(turn[name] for turn in turns) for name in contestants}
    for name, rate in rates.items():
        print(f"{name:9}{rate:6.1f} tokens/s; eqsat runs at {rates['eqsat'] / rate:.2f}x of that")


if __name__ == "__main__":
    main()
