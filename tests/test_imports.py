"""Imports follow the stages one way, and starting up loads nothing heavy."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ORDER = [
    "support",
    "ir",
    "arrays",
    "formats",
    "rewrite",
    "facts",
    "numpy_rules",
    "dsl",
    "loops",
    "runtime",
    "schedule",
    "backends",
    "export",
    "extraction",
    "explanation",
    "optimizer",
    "frontends",
    "__init__",
    "checking",
    "proving",
    "discovery",
    "benchmark",
    "cli",
    "__main__",
]
"""A part of eqsat imports only from those before it."""
FOLDERS = {"eqsat": "eqsat", "eqsat_rules": "rules", "eqsat_extract": "extract"}


def import_graph(folders):
    """The modules of these packages that each of them imports, wherever in its text it does."""
    paths = {
        ".".join((package, *path.relative_to(folder).with_suffix("").parts)): path
        for package, folder in folders.items()
        for path in folder.rglob("*.py")
    }

    def names(importer):
        for node in ast.walk(ast.parse(paths[importer].read_text())):
            if isinstance(node, ast.ImportFrom):
                package = importer.split(".")[: -node.level] if node.level else []
                source = ".".join(filter(None, [*package, node.module]))
                yield from (f"{source}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)

    imported = {importer: set(names(importer)) for importer in paths}

    def exporter(name):
        """A package may export a function under the name of the module that defines it."""
        parent, _, last = name.rpartition(".")
        is_exported = f"{name}.{last}" in imported.get(f"{parent}.__init__", ())
        return module(parent if is_exported else name)

    def module(name):
        parent = name.rpartition(".")[0]
        if name in paths:
            return name
        return f"{name}.__init__" if f"{name}.__init__" in paths else parent and module(parent)

    return {a: set(filter(None, map(exporter, found))) for a, found in imported.items()}


def cycle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None


@pytest.fixture(scope="module")
def graph():
    return import_graph({package: ROOT / folder for package, folder in FOLDERS.items()})


def edges(graph, package):
    return [(a, b) for a in sorted(graph) if a.startswith(f"{package}.") for b in sorted(graph[a])]


def test_no_modules_import_each_other(graph):
    assert cycle_in(graph) is None


@pytest.mark.parametrize(
    "back",
    [
        "import p.a",
        "from p import name",
        "def f():\n    from . import a",
        "if TYPE_CHECKING:\n    from .a import A",
    ],
)
def test_a_cycle_is_found_however_it_is_spelled(tmp_path, back):
    for name, text in [("__init__", "from p.a import name"), ("a", "from p import b"), ("b", "")]:
        (tmp_path / f"{name}.py").write_text(text)
    assert cycle_in(import_graph({"p": tmp_path})) is None
    (tmp_path / "b.py").write_text(back)
    assert {"p.a", "p.b"} <= set(cycle_in(import_graph({"p": tmp_path})))


def test_packages_follow_the_stages(graph):
    def place(module):
        return ORDER.index(module.split(".")[1])

    assert not [(a, b) for a, b in edges(graph, "eqsat") if place(b) > place(a)]


def test_the_core_imports_none_of_its_plugins(graph):
    assert {b.partition(".")[0] for _, b in edges(graph, "eqsat")} == {"eqsat"}


@pytest.mark.parametrize("package", ["eqsat_rules", "eqsat_extract"])
def test_plugins_use_only_the_public_api(graph, package):
    public = {"eqsat.__init__", "eqsat.dsl", "eqsat.extraction.__init__", "eqsat.backends.__init__"}
    used = {b for _, b in edges(graph, package) if b.startswith("eqsat.")}
    assert used and used <= public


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
