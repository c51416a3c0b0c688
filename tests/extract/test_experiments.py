"""`eqsat experiment`, and the Python calls behind it."""

import csv
import json
import os
import shutil
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import eqsat
from eqsat.cli import main
from eqsat_extract import experiment, views
from eqsat_extract.experiment import grid, read_rows, run


@pytest.fixture
def program(examples, tmp_path):
    return shutil.copy(examples / "dynamic_unit_dim.mlir", tmp_path)


@pytest.fixture
def cells(program):
    return grid(program, "unit_dims", ["ops", "bytes"], ["tree", "ilp"], measure_seconds=0)


def costs(rows):
    return [(row["cost"], row["extractor"], row["status"], row["final_cost"]) for row in rows]


def test_a_sweep_from_flags(program, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    output, image = tmp_path / "results.csv", tmp_path / "plot.svg"
    flags = "--cost roofline kernels nonsense --strategy none ordered saturation --measure 0.01"
    assert (
        main(["experiment", program, *flags.split(), "-o", str(output), "--plot", str(image)]) == 0
    )
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [row["status"] for row in rows] == ["ok", "ok", "failed"] * 3
    assert {row["version"] for row in rows} == {"1"}
    assert rows[1]["final_cost"] == "1.0" and float(rows[1]["measured_seconds"]) > 0
    assert "no cost called 'nonsense'" in rows[2]["error"]
    printed = capsys.readouterr()
    assert printed.out.count("failed") == 3 and "ordered kernels" in printed.out
    assert "nonsense" in printed.err
    assert all(label in image.read_text() for label in ("predicted, s", "peak temporaries"))


def test_an_interrupted_sweep_resumes(cells, tmp_path):
    def interrupt(row):
        if row["cost"] == "bytes":
            raise KeyboardInterrupt

    output, ran = tmp_path / "results.csv", []
    with pytest.raises(KeyboardInterrupt):
        run(cells, output, on_row=interrupt)
    assert len(read_rows(output)) == 3
    # As a spreadsheet saves it.
    saved = output.read_text().replace("True", "TRUE") + "," * (len(experiment.COLUMNS) - 1)
    output.write_text(saved, "utf-8-sig", newline="\r\n")
    rows = run(cells, output, on_row=ran.append)
    assert ran == rows[3:] and costs(rows) == costs(run(cells)) == costs(read_rows(output))
    assert rows[1]["optimal"] is True


def test_failed_cells_and_changed_files_are_run_again(program, tmp_path):
    model, output = tmp_path / "mine.py", tmp_path / "results.csv"
    cells = grid(program, "none", str(model), measure_seconds=0)
    assert "no such file" in run(cells, output)[0]["error"]
    for weight in (2, 3):
        model.write_text(f"from eqsat_extract.counts import Kernels\ncost = {weight} * Kernels()")
        assert run(cells, output)[0]["final_cost"] == weight


@pytest.mark.parametrize("text", ["name,age\nAda,36\n", ",".join(experiment.COLUMNS) + "\n1,abc\n"])
def test_a_file_that_is_not_ours_is_left_alone(cells, tmp_path, text):
    (tmp_path / "other.csv").write_text(text)
    with pytest.raises(eqsat.Error, match="cannot resume from"):
        run(cells, tmp_path / "other.csv")
    assert (tmp_path / "other.csv").read_text() == text


def test_a_lost_worker_fails_only_its_cell(cells):
    class Unreliable(ThreadPoolExecutor):
        def submit(self, function, batch):
            if batch != [cells[1]]:
                return super().submit(function, batch)
            lost = Future()
            lost.set_exception(ConnectionError("the worker died"))
            return lost

    with Unreliable(1) as executor:
        rows = run(cells, executor=executor)
    assert [row["error"] for row in rows] == [None, "ConnectionError: the worker died", None, None]
    assert views.table(rows).count("failed") == 1


@pytest.fixture
def fatal(tmp_path):
    (tmp_path / "fatal.py").write_text("import os\nos._exit(9)")
    return str(tmp_path / "fatal.py")


def test_a_dying_worker_spares_the_cells_that_were_timed_with_its_own(program, fatal, tmp_path):
    output = tmp_path / "results.csv"
    flags = ["--rules", "none", "--jobs", "2", "--measure", "0.001", "-o", str(output)]
    assert main(["experiment", program, "--cost", "ops", fatal, "bytes", *flags]) == 0
    errors = {row["cost"]: row["error"] for row in read_rows(output)}
    assert "worker process died" in errors.pop(fatal) and errors == {"ops": None, "bytes": None}


def test_a_sweep_outlives_the_callers_broken_pool(program):
    cells = grid(program, "none", "ops", measure_seconds=0)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(os._exit, 9).exception()
        assert [row["status"] for row in run(cells, executor=pool)] == ["ok"]


@pytest.mark.parametrize("folder", ["c++ work", "old, unused", "a*b", "roofline:x"])
def test_an_edit_is_noticed_whatever_the_path(program, tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    Path(folder).mkdir()
    for setting, spelled in [
        ("rules", "pad, {}.py,slice"),
        ("cost", "{}.TOML"),
        ("cost", "bytes + 1e+2*{}.py + ops"),
        ("cost", "2 * measured:{}.toml"),
        ("extractor", "{}.py"),
    ]:
        path = Path(folder, "q" + spelled.partition("{}")[2].split()[0].split(",")[0])
        cell = experiment.Cell(program, **{setting: spelled.format(f"{folder}/q")})
        path.write_text("old")
        before = cell.digest()
        path.write_text("new")
        assert cell.digest() != before, spelled


def test_binding_weights_says_when_it_cannot(examples, program, caplog, capsys):
    flags = ["experiment", program, "--rules", "none", "--measure", "0", "--bind-weights"]
    assert main(flags) == 2
    assert "there is no " + program.replace(".mlir", ".json") in capsys.readouterr().err
    shutil.copy(examples / "dynamic_unit_dim.json", Path(program).parent)
    assert main(flags) == 0 and "has no weights_from" in caplog.text


def test_a_sweep_on_a_dask_cluster(cells, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 1, "threads_per_worker": 1, "local_directory": str(tmp_path)}
    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**settings, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        rows = run(cells, tmp_path / "results.csv", client.get_executor(pure=False))
    assert costs(rows) == costs(run(cells))
    assert [row["status"] for row in read_rows(tmp_path / "results.csv")] == ["ok"] * 4


def test_a_sweep_in_which_nothing_works_is_an_error(tmp_path, capsys):
    assert main(["experiment", str(tmp_path / "missing.mlir")]) == 2
    assert "missing.mlir" in capsys.readouterr().err


@pytest.mark.parametrize("first", [-1, 3, "1"])
def test_weights_from_must_be_the_position_of_an_argument(examples, program, first):
    spec = json.loads((examples / "dynamic_unit_dim.json").read_text())
    Path(program).with_suffix(".json").write_text(json.dumps(spec | {"weights_from": first}))
    with pytest.raises(eqsat.Error, match="weights_from must be from 0 to 2"):
        experiment.load_case(program, bind_weights=True)
