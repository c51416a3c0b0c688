"""Continues prompts with distilgpt2 under `torch.compile`, and checks against eager PyTorch.

    pip install ".[torch]" transformers
    python examples/generate.py ["A prompt" ...]

The first run downloads the model (350 MB). After the second prompt, nothing compiles again.
"""

import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
PROMPTS = [
    "A compiler is a program that",
    "On the first day of spring, the village",
    "The main difficulty in making software fast is that",
]
NEW_TOKENS = 32


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    model.forward = torch.compile(model.forward, backend="eqsat")

    def continued(prompt: str) -> tuple[Any, float]:
        given, started = tokenizer(prompt, return_tensors="pt"), time.perf_counter()
        tokens = model.generate(**given, max_new_tokens=NEW_TOKENS, pad_token_id=0)
        return tokens[0], time.perf_counter() - started

    for prompt in sys.argv[1:] or PROMPTS:
        tokens, seconds = continued(prompt)
        with torch.compiler.set_stance("force_eager"):
            expected, eager_seconds = continued(prompt)
        print(repr(tokenizer.decode(tokens)))
        same = "the same" if torch.equal(tokens, expected) else "other"
        print(f"  {seconds:.2f} s. Eager PyTorch takes {eager_seconds:.2f} s, for {same} tokens.")


if __name__ == "__main__":
    main()
