"""The Python in the guides runs."""

import re
from pathlib import Path

import pytest

from tests.numpy_functions.loops import executed

DOCS = Path(__file__).parents[2] / "docs"


def extra_needed(block):
    return next((name for name in ("jax", "torch") if f"{name}." in block), None)


@pytest.mark.parametrize(
    ("page", "extra"),
    [
        ("using", None),
        ("using", "jax"),
        ("jit", None),
        ("numpy", None),
        ("control-flow", None),
        ("algebra", None),
        ("explaining", None),
        ("schedules", None),
        ("deploying", None),
        ("jax", "jax"),
        ("pytorch", "torch"),
    ],
)
def test_the_examples_run(page, extra, tmp_path, monkeypatch):
    if page == "deploying":  # It writes a file.
        monkeypatch.chdir(tmp_path)
    if extra:
        pytest.importorskip(extra)
    text = (DOCS / f"{page}.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert extra in map(extra_needed, blocks)
    scope = {"__name__": "guide"}
    for block in blocks:
        if extra_needed(block) in (None, extra):
            executed(block, scope)


def test_the_architecture_page_shows_what_is_printed(capsys):
    text, scope = (DOCS / "architecture.md").read_text("utf-8"), {"__name__": "guide"}
    pairs = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", text, re.DOTALL)
    assert len(pairs) == text.count("```python") > 0
    for code, printed in pairs:
        exec(code, scope)
        assert capsys.readouterr().out == printed
