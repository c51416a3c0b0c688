"""A user's back end, from a file, an object or an entry point."""

from importlib.metadata import EntryPoint

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.support import plugins

PROGRAM = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.mulf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""
BACKEND = """from eqsat.backends import Backend, walk
from eqsat.dsl import ProgramError, compute

class Mine(Backend):
    def compile(self, job):
        def body(sizes, arrays):
            given = dict(zip(job.computation.parameters, arrays))
            return compute(job.computation.results, given, sizes)
        return job.function(body)

    def source(self, job):
        return " ".join(type(x).__name__ for x in walk(job.computation.results))

backend = Mine
"""
RESULTS = "return compute(job.computation.results, given, sizes)"
X = np.float32([1, -2, 3])


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "square.mlir").write_text(PROGRAM)
    (tmp_path / "mine.py").write_text(BACKEND)
    return eqsat.optimize(eqsat.parse(PROGRAM), rules="none")


def test_a_file_compiles_under_the_calling_convention(result, tmp_path):
    for path in ("mine.py", tmp_path / "mine.py"):
        run = result.compile(path)
        assert run(X).tolist() == [1, 4, 9]
        with pytest.raises(eqsat.Error, match=r"argument 0 .* must be tensor<\?xf32>"):
            run(np.ones(3))


def test_a_file_serves_run_and_emit(result, capsys):
    assert main(["run", "square.mlir", "--backend", "mine.py", "--check"]) == 0
    assert "out0 agrees with the reference" in capsys.readouterr().out
    assert main(["plan", "square.mlir", "--emit", "mine.py"]) == 0
    assert capsys.readouterr().out == "Parameter Generic"


def test_a_result_never_aliases_an_argument(result, tmp_path):
    (tmp_path / "mine.py").write_text(BACKEND.replace(RESULTS, "return arrays"))
    assert not np.shares_memory(result.compile("mine.py")(X), X)


def test_an_entry_point_is_found_and_a_broken_one_hides_no_other(result, monkeypatch, capsys):
    monkeypatch.syspath_prepend(".")
    points = {
        name: EntryPoint(name, value, "eqsat.backends")
        for name, value in [("broken", "no_such_module:X"), ("mine", "mine:Mine")]
    }
    installed, points = plugins.installed, points | plugins.installed("backends")
    monkeypatch.setattr(plugins, "installed", lambda g: points if g == "backends" else installed(g))
    assert result.compile("mine")(X).tolist() == [1, 4, 9]
    assert main(["plan", "square.mlir", "--emit", "llvm"]) == 0
    assert "fmul" in capsys.readouterr().out
    with pytest.raises(eqsat.Error, match=r"the plug-in broken .* did not load"):
        result.compile("broken")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("backend = Mine", "", "mine.py: the file must define `backend`"),
        ("backend = Mine", "backend = 3", "mine.py: a back end must be an eqsat.backends.Backend"),
        ("def compile", "def __init__", "mine.py:5: __init__: TypeError"),
        ("def compile", "def other", r"Mine must define compile\(self, job\)"),
        ("return job.function(body)", "1 / 0", "mine.py:9: compile: ZeroDivisionError"),
        ("return job.function(body)", "pass", "Mine.compile must return a function, not NoneType"),
        (RESULTS, "1 / 0", "mine.py:8: body: ZeroDivisionError"),
        (RESULTS, "return [[1.0]]", r"must give \[float32\[3\]\], not \[float64\[1\]\]"),
        (RESULTS, "raise ProgramError('a bad index')", "@main failed: a bad index"),
    ],
)
def test_a_faulty_back_end_is_named(result, tmp_path, old, new, message):
    (tmp_path / "mine.py").write_text(BACKEND.replace(old, new))
    with pytest.raises(eqsat.Error, match=message):
        result.compile("mine.py")(X)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run missing.mlir --backend gpu", "there is no back end called 'gpu'"),
        ("run missing.mlir --backend llvm", "one of: jax, native, numpy, reference"),
        ("plan missing.mlir --emit gone.py", "gone.py: there is no such file"),
        ("plan missing.mlir --emit=", "there is no back end called ''"),
        ("plan square.mlir --emit reference", "Reference has no source"),
    ],
)
def test_a_bad_name_is_refused_before_the_work(result, capsys, command, message):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
