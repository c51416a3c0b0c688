"""The Python in docs/using.md runs."""

import re
from pathlib import Path

import pytest

GUIDE = (Path(__file__).parents[1] / "docs/using.md").read_text("utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


@pytest.mark.parametrize("extra", [None, "jax", "torch"])
def test_the_examples_run(extra):
    if extra:
        pytest.importorskip({"torch": "torch_mlir"}.get(extra, extra))
    needs = [next((name for name in ("jax", "torch") if name in b), None) for b in BLOCKS]
    assert extra in needs
    scope = {"__name__": "guide"}
    for block, need in zip(BLOCKS, needs):
        if need == extra or block is BLOCKS[0]:
            exec(block, scope)
