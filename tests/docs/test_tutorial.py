import re


def test_the_tutorial_runs(examples, monkeypatch, capsys):
    """Its blocks hold their own assertions."""
    monkeypatch.chdir(examples.parent)
    page = (examples.parent / "docs" / "writing-rules.md").read_text()
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert names["better"].report.rules_used["sum_before_product"] == 1
    assert "but should be" in capsys.readouterr().out


def test_the_page_on_ops_runs(examples):
    names = {}
    page = (examples.parent / "docs" / "ops.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert [names[op].lowering for op in ("Square", "RowPeak", "Sorted")] == [
        "ops",
        "loops",
        "host",
    ]
