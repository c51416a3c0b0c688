"""What users have stored opens whole, also after a spreadsheet has saved it again."""

import csv
import io
import json
import re
import shutil
import tomllib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.extraction import read_egraph
from eqsat_extract.experiment import grid, read_rows, run
from eqsat_extract.profile import read_profile
from eqsat_extract.timings import read_timings

STORED = Path(__file__).parents[1] / "stored"
RESULTS = (STORED / "results.csv").read_text()


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def stored(name):
    return json.loads(Path(name).read_text())


def test_a_profile():
    written, profile = tomllib.loads(Path("profile.toml").read_text()), read_profile("profile.toml")
    assert written.items() <= tomllib.loads(profile.to_toml()).items()
    assert written.pop("version") == 1 and written.items() <= asdict(profile).items()


def test_an_egraph():
    written, again = stored("egraph.json"), read_egraph("egraph.json").to_json()

    def by_class(data):
        nodes = data["nodes"]
        return {
            name: node | {"children": [nodes[child]["eclass"] for child in node["children"]]}
            for name, node in nodes.items()
        }

    assert by_class(again) == by_class(written) and len(written["nodes"]) == 13
    assert (again["version"], again["root_eclasses"]) == (1, written["root_eclasses"])


def test_choices(capsys):
    written, egraph = stored("choices.json"), read_egraph("egraph.json")
    again = egraph.describe(egraph.read_choices("choices.json"))
    assert (again["version"], again["choices"]) == (1, written["choices"])
    assert again["cost"] == pytest.approx(written["cost"])
    assert main(["opt", "program.mlir", "--rules", "slice", "--choices", "choices.json"]) == 0
    text, x = capsys.readouterr().out, np.arange(64, dtype="f4")
    assert text.index("extract_slice") < text.index("math.exp")
    np.testing.assert_allclose(eqsat.evaluate(eqsat.parse(text), x), np.exp(x[2:6]), 1e-6)


def test_a_plan_still_has_its_fields(capsys):
    def fields(value, path=""):
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else [("", x) for x in value[:1]]
            return {field for key, inner in items for field in fields(inner, f"{path}/{key}")}
        return {(path, type(value))}

    assert main(["plan", "program.mlir", "--rules", "slice", "--json"]) == 0
    today = json.loads(capsys.readouterr().out)
    assert today["version"] == 1 and fields(stored("plan.json")) <= fields(today)


def test_a_schedule():
    written, program = stored("scheduled_plan.json"), eqsat.load("softmax.mlir")
    result = eqsat.optimize(program, rules="none", schedule="scheduled_plan.json")
    assert result.schedule.to_json() == written["schedule"]
    x = np.random.default_rng(0).random((256, 512), "f4")
    np.testing.assert_allclose(result.compile()(x), np.exp(x) / np.exp(x).sum(1)[:, None], 1e-5)


def test_timings():
    again = [
        {"kind": t.kind, "seconds": t.seconds, "kernels": [work.to_json() for work in t.kernels]}
        for t in read_timings("timings.json")
    ]
    assert json.loads(json.dumps(again)) == stored("timings.json")["timings"]


def resume():
    """The rows of the two cells that succeeded, and the costs of those that had to run again."""
    cells = grid("program.mlir", "slice", ["flops", "profile.toml"], measure_seconds=0.01)
    ran = []
    return run(cells, "results.csv", on_row=lambda row: ran.append(row["cost"])), ran


def test_results():
    rows, ran = resume()
    assert not ran and Path("results.csv").read_text() == RESULTS
    assert [row["final_cost"] for row in rows] == [4, 1.0629801564659372e-06]


def saved(change=lambda cells: cells, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(map(change, csv.reader(io.StringIO(RESULTS))))
    return text.getvalue()


def with_commas(cells):
    return [re.sub(r"^(\d+)\.(\d)", r"\1,\2", cell) for cell in cells]


@pytest.mark.parametrize(
    "text",
    [
        "\n" + RESULTS,
        ";;;\n" + saved(delimiter=";"),
        "sep=;\n" + saved(with_commas, delimiter=";"),
        saved(with_commas, quoting=csv.QUOTE_ALL),
        saved(delimiter="\t"),
        saved(lambda cells: cells[::-1]),
        saved(lambda cells: [*cells, "", ""]),
        re.sub(",+\n", "\n", RESULTS),
        RESULTS + RESULTS,
    ],
    ids=range(9),
)
def test_results_that_were_saved_again(text):
    Path("results.csv").write_text(text, newline="")
    assert not resume()[1] and Path("results.csv").read_text() == RESULTS


def test_what_the_user_added_to_the_results_is_kept():
    header, first, *rest = RESULTS.splitlines()
    lines = ["My sweep", f"{header},note", f"{first},-5", *(f"{row}," for row in rest)]
    text = "\n".join([*lines, "Total" + "," * 29, ""])
    Path("results.csv").write_text(text)
    assert not resume()[1] and Path("results.csv").read_text() == text


@pytest.mark.parametrize("column", ["digest", "status", "final_cost", "flops", "measured_seconds"])
def test_a_row_with_a_cleared_cell_is_run_again(column):
    k = RESULTS.splitlines()[0].split(",").index(column)
    text = saved(lambda cells: [*cells[:k], "", *cells[k + 1 :]] if cells[6] == "flops" else cells)
    Path("results.csv").write_text(text)
    rows, ran = resume()
    assert ran == ["flops"] and rows[0][column]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",raw_cost", ",raw", "lacks the column raw_cost"),
        ("\n1,71", "\n2,71", "line 3 has version 2"),
        ("\n1,71", "\n,71", "line 3 has no version"),
        (",flop,4.0", ",flop,#VALUE!", "line 2 has '#VALUE!' for input_cost"),
        (",flop,4.0,4.0", ',flop,"1,234","4,5"', "may be 1.234 or 1234"),
        ("4.0,False,True", "4.0,False,WAHR", "line 2 has 'WAHR' for optimal"),
    ],
)
def test_results_that_cannot_be_read_are_explained_and_left_alone(old, new, message):
    Path("results.csv").write_text(text := RESULTS.replace(old, new))
    with pytest.raises(eqsat.Error, match=message):
        resume()
    assert Path("results.csv").read_text() == text


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1.mlir", "+a.mlir", "-a.mlir", "@a.mlir", " =a.mlir", "'=a.mlir"]
    run(grid(names), "new.csv")
    cells = [row["program"] for row in csv.DictReader(Path("new.csv").read_text().splitlines())]
    assert cells == [f"'{name}" for name in names]
    assert [row["program"] for row in read_rows("new.csv")] == names
