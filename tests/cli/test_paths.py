"""Every option that takes a path or writes one."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.extraction import cost_model, write_atomically
from eqsat.rewrite.library import select_rules
from eqsat.support import disk_cache

STORED = Path(__file__).parents[1] / "stored"
WRITERS = {
    "opt missing.mlir -o": ".mlir",
    "run missing.mlir -o": ".npz",
    "explain missing.mlir -o": ".html",
    "saturate missing.mlir -o": ".json",
    "rules check -o": ".py",
    "calibrate -o": ".toml",
    "experiment missing.mlir -o": ".csv",
    "experiment missing.mlir --plot": ".svg",
    "bench missing.mlir -o": ".json",
    "bench missing.mlir --plot": ".svg",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "program.mlir", "p.mlir")


@pytest.mark.parametrize("command", WRITERS)
def test_a_bad_output_is_refused_before_any_work(command, capsys):
    if "--plot" in command:
        pytest.importorskip("matplotlib")
    kept = Path("kept" + WRITERS[command])
    kept.write_text("old")
    kept.chmod(0o444)
    os.symlink("loop", "loop")
    for path, message in [
        ("y.tflite", "y.tflite: "),
        ("x.GRAPHML", "x.GRAPHML: "),
        (f"{kept}.gz", ".gz: "),
        (str(kept), "read-only"),
        (f"nowhere/{kept}", "there is no folder"),
        ("new/", "names a folder"),
        (".", "names a folder"),
        ("", "name is empty"),
        ("loop", "symbolic links"),
        ("/dev/fd/987", "Bad file descriptor"),
    ]:
        assert main([*command.split(), path]) == 2
        printed = capsys.readouterr()
        assert message in printed.err and not printed.out
    assert kept.read_text() == "old" and sorted(os.listdir()) == [kept.name, "loop", "p.mlir"]


def test_a_plot_needs_times_and_a_file_of_its_own(capsys):
    pytest.importorskip("matplotlib")
    assert main(["experiment", "missing.mlir", "--plot", "p.svg", "--measure", "0"]) == 2
    assert "--measure must be above 0" in capsys.readouterr().err
    assert main(["experiment", "missing.mlir", "--plot", "both", "-o", "./both"]) == 2
    assert "cannot both go to" in capsys.readouterr().err


def test_a_benchmark_does_not_save_over_the_spec_that_it_reads(capsys):
    Path("p.json").write_text("{}")
    assert main(["bench", "p.mlir", "-o", "p.json"]) == 2
    assert "the arguments of p.mlir are read from it" in capsys.readouterr().err


def test_a_plot_shows_names_as_they_are():
    pytest.importorskip("matplotlib")
    shutil.copy(STORED / "profile.toml", name := "_a$^$.toml")
    assert main(["experiment", "p.mlir", "--cost", name, "--measure", ".01", "--plot=p.SVG"]) == 0
    assert name in Path("p.SVG").read_text()


@pytest.mark.parametrize("name", ["out", "out.txt", "OUT.MLIR", "model.onnx.mlir", "v1.2", "onnx"])
def test_a_name_that_says_no_other_format_will_do(name):
    assert main(["opt", "p.mlir", "--rules", "none", "-o", name]) == 0
    assert "math.exp" in Path(name).read_text()


@pytest.mark.parametrize(
    ("command", "start"),
    [
        ("explain p.mlir", b"<!doctype html>"),
        ("experiment p.mlir --cost ops flops --measure 0", b"version,digest,"),
        ("run p.mlir --backend numpy --check", b"PK"),
    ],
)
def test_a_dash_is_standard_output_and_the_report_makes_way(command, start, capsysbinary):
    assert main([*command.split(), "--rules", "none", "-o", "-"]) == 0
    written, report = capsysbinary.readouterr()
    assert written.startswith(start) and report and os.listdir() == ["p.mlir"]
    if start == b"PK":
        assert list(np.load(io.BytesIO(written))) == ["out0"]
    else:
        assert written.count(start) == 1


@pytest.mark.parametrize("mode", ["a", "w"])
def test_an_open_file_is_written_where_it_stands(mode):
    Path("log").write_text("old\n")
    with open("log", mode, buffering=1) as log:
        log.write("before\n")
        os.symlink(f"/dev/fd/{log.fileno()}", "link")
        write_atomically("link", "ours\n")
        log.write("after\n")
    assert Path("log").read_text() == "old\n" * (mode == "a") + "before\nours\nafter\n"


def test_a_pipe_is_written_through():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert main(["opt", "p.mlir", "--rules", "none", "-o", "pipe"]) == 0
        assert b"math.exp" in pipe.read() and Path("pipe").is_fifo()


def in_a_shell(script):
    function = f'eqsat() {{ "{sys.executable}" -m eqsat "$@"; }}\n'
    return subprocess.run(["bash", "-c", function + script], capture_output=True, text=True)


def test_standard_output_by_name_adds_to_a_log():
    in_a_shell("echo old > log; eqsat opt p.mlir --rules none -o /dev/fd/1 >> log")
    assert Path("log").read_text().startswith("old\n#map")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("ulimit -f 0; eqsat --help > full", "cannot write to standard output: File too large"),
        ("ulimit -f 1; PYTHONUNBUFFERED=1 eqsat run --help > full", "File too large"),
        ("eqsat --version >&-", "cannot write to standard output"),
        ("eqsat extract - <&-", "cannot read standard input"),
    ],
)
def test_a_standard_stream_that_fails_is_explained(script, message):
    done = in_a_shell(script)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and message in line


def test_a_reader_that_leaves_does_not_change_the_status(examples):
    done = in_a_shell(f'set -o pipefail; eqsat rules check "{examples}/unsound_rule.py" | true')
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize("place", ["c++ work", "old, unused", "2*a", "roofline:x", " a"])
def test_a_path_is_not_cut_where_it_names_a_file(place, examples):
    Path(place).mkdir()
    rules = shutil.copy(examples / "custom_rule.py", f"{place}/r.PY")
    profile = shutil.copy(STORED / "profile.toml", f"{place}/p.TOML")
    extractor = shutil.copy(examples / "extractor.py", f"{place}/e.PY")
    Path(model := f"{place}/m.py").write_text("from eqsat_extract.counts import Ops as cost")
    names = [rule.name for rule in select_rules(f"none,{rules},slice_of_generic")]
    assert names == ["slice_of_generic", "sum_before_product"]
    for spelled in (profile, Path(profile), f"measured:{profile}"):
        assert cost_model(spelled).profile.overlap == 0.5935
    terms = cost_model(f"bytes+2*{profile}+1e+1*{model}+roofline:{profile}+ops").terms
    kinds = [(weight, type(term).__name__) for weight, term in terms]
    assert kinds == [(1, "Bytes"), (2, "Roofline"), (10, "Ops"), (1, "Roofline"), (1, "Ops")]
    assert eqsat.optimize(eqsat.load("p.mlir"), "none", extractor=Path(extractor)).plan.kernels


def test_a_name_wins_over_a_file_that_only_looks_like_it():
    for name in ("bytes", "flops+bytes", "pad,slice"):
        Path(name).touch()
    assert type(cost_model("bytes")).__name__ == "Bytes" and cost_model("flops+bytes").terms
    assert select_rules("pad,slice") == select_rules(["pad", "slice"])
    assert cost_model(shutil.copy(STORED / "profile.toml", "laptop")).profile.overlap == 0.5935


def test_a_missing_file_is_named_whole():
    with pytest.raises(eqsat.Error, match=r"no file 'old, unused/r\.py'"):
        select_rules("old, unused/r.py")
    with pytest.raises(eqsat.Error, match=r"no file 'c\+\+ work/q\.toml'"):
        cost_model("c++ work/q.toml")


def test_no_home_folder_costs_only_the_cache(monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    for name in ("HOME", "XDG_CACHE_HOME", "EQSAT_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    assert [disk_cache.cached(["key"], lambda k=k: k) for k in (b"a", b"b")] == [b"a", b"b"]
    monkeypatch.setenv("EQSAT_CACHE_DIR", "cache")
    assert [disk_cache.cached(["key"], lambda k=k: k) for k in (b"a", b"b")] == [b"a", b"a"]


def test_a_program_runs_with_no_home_folder():
    Path("sitecustomize.py").write_text("import pwd\npwd.getpwuid = {}.__getitem__")
    done = in_a_shell("unset HOME XDG_CACHE_HOME; PYTHONPATH=. eqsat run p.mlir --check")
    assert (done.returncode, done.stderr) == (0, "")
