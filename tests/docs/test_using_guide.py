"""The Python in the guides runs."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def extra_needed(block):
    return next((name for name in ("jax", "torch") if f"{name}." in block), None)


@pytest.mark.parametrize(
    ("page", "extra"),
    [
        ("using", None),
        ("using", "jax"),
        ("jit", None),
        ("frameworks", "jax"),
        ("frameworks", "torch"),
    ],
)
def test_the_examples_run(page, extra):
    if extra:
        pytest.importorskip({"torch": "torch_mlir"}.get(extra, extra))
    text = (DOCS / f"{page}.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert extra in map(extra_needed, blocks)
    scope = {"__name__": "guide"}
    for block in blocks:
        if extra_needed(block) in (None, extra):
            exec(block, scope)
