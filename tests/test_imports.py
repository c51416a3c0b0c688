"""Imports follow the pipeline one way, and starting up loads nothing heavy."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    ["errors", "lifetime"],
    ["files", "output"],
    ["plots", "plugins"],
    ["cache", "ir"],
    ["compare", "inputs", "mlir", "planner", "rewrite"],
    ["backends", "dsl", "loading"],
    ["selection"],
    ["extraction", "report"],
    ["memo", "result"],
    ["api"],
    ["checking", "frontends"],
    ["explanation"],
    ["benchmark"],
    ["cli"],
    ["__init__", "__main__"],
]
"""A part of eqsat imports only from the layers above its own."""
LAYER = {part: k for k, parts in enumerate(LAYERS) for part in parts}
CONVENIENCES = {("ir", "mlir"), ("loading", "frontends"), ("result", "explanation")}
"""`to_mlir`, `load("x.onnx")` and `Result.explain` reach ahead, from inside the function."""


def imports(path):
    """Each dotted name that a file imports, and whether it does so as it loads."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            assert node.level == 1 and path.parent.name != "eqsat", f"{path} hides an import"
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module}.{a.name}", node in tree.body) for a in node.names)
        elif isinstance(node, ast.Import):
            yield from ((a.name, node in tree.body) for a in node.names)


def parts_used(path):
    for name, is_eager in imports(path):
        package, _, rest = name.partition(".")
        if package == "eqsat" and rest.partition(".")[0] in LAYER:
            yield rest.partition(".")[0], is_eager


def test_imports_follow_the_pipeline():
    backward = []
    for path in (ROOT / "eqsat").rglob("*.py"):
        own = path.relative_to(ROOT / "eqsat").parts[0].removesuffix(".py")
        for part, is_eager in parts_used(path):
            is_allowed = part == own or (not is_eager and (own, part) in CONVENIENCES)
            if LAYER[part] >= LAYER[own] and not is_allowed:
                backward.append(f"{path.relative_to(ROOT)} imports {part}")
    assert not backward


def test_the_core_finds_its_plugins_only_through_entry_points():
    names = {name for path in (ROOT / "eqsat").rglob("*.py") for name, _ in imports(path)}
    assert "eqsat.support.errors.Error" in names
    assert not {name for name in names if name.startswith(("eqsat_rules", "eqsat_extract"))}


@pytest.mark.parametrize("folder", ["rules", "extract"])
def test_plugins_use_only_the_public_api(folder):
    used = {part for path in (ROOT / folder).rglob("*.py") for part, _ in parts_used(path)}
    assert used and used <= {"dsl", "extraction"}


def test_help_loads_only_the_standard_library():
    script = """
import sys
before = set(sys.modules)
import eqsat.cli
try:
    eqsat.cli.main(["--help"])
finally:
    loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
    print(*sorted(loaded - sys.stdlib_module_names), file=sys.stderr)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "saturate" in done.stdout and done.stderr.split() == ["eqsat"]


def test_only_bf16_loads_ml_dtypes(examples):
    script = f"""
import sys, eqsat
from eqsat.formats.arguments import draw_from_spec

eqsat.optimize(eqsat.load({str(examples / "slice_of_generic.mlir")!r})).compile()
assert "ml_dtypes" not in sys.modules
[x] = draw_from_spec([dict(shape=[2], dtype="bfloat16", fill=dict(ones=True))])
assert (x.dtype.name, x.tolist()) == ("bfloat16", [1, 1])
"""
    subprocess.check_call([sys.executable, "-c", script])
