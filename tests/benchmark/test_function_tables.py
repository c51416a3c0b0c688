"""The tables beside FUNCTIONS: expert forms, levels of numerics, tolerances and twins."""

import json
from pathlib import Path

import numpy as np
import pytest

from eqsat.benchmark import contestants, display
from eqsat.benchmark.cases import find_cases
from eqsat.benchmark.measure import verdict
from eqsat.benchmark.results import STATED, Entry, Race, Results, read_results
from eqsat.checking.compare import as_tuple
from eqsat.cli import main

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
# In f32, 2**24 + 1 is 2**24. So as written this gives [0, 4], and in f64 it gives [1, 4].
CANCELS = """
import numpy as np
FUNCTIONS = {"f": (lambda x, y: (x + y) - y, lambda rng: np.float32([[1, 4], [2**24, 0]]))}
"""


@pytest.fixture
def cases(tmp_path):
    def write(tables):
        (path := tmp_path / "cases.py").write_text(CANCELS + tables)
        return path

    return write


def bench(capsys, path, only):
    status = main(["bench", str(path), "--only", only, "--rounds", "0", "--json"])
    races = json.loads(capsys.readouterr().out)["races"]
    return status, [entry for race in races for entry in race["entries"]]


@pytest.mark.parametrize(
    ("tables", "status", "error"),
    [
        ("", "ok", None),
        ("F64_TOLERANCES = {'f': 0.3}", "ok", 0.25),
        ("F64_TOLERANCES = {'f': 0.2}", "wrong", 0.25),
        ("F64_TOLERANCES = {'f': 0}\nNUMPY = {'f': lambda x, y: x}", "ok", 0),
        ("F64_TOLERANCES = {'f': 1}\nNUMPY = {'f': lambda x, y: x * np.nan}", "wrong", None),
    ],
)
def test_a_tolerance_holds_a_function_to_f64(cases, capsys, tables, status, error):
    _, [entry] = bench(capsys, cases(tables), "numpy")
    assert (entry["status"], entry["error"]) == (status, error)


def test_an_expert_form_is_checked_against_the_plain_one(cases, capsys):
    path = cases("EXPERT = {'f': lambda x, y: x * 2}\nF64_TOLERANCES = {'f': 0.3}")
    status, [plain, expert] = bench(capsys, path, "eqsat:strict,eqsat:expert")
    assert (status, plain["status"], expert["status"], expert["error"]) == (1, "ok", "wrong", 1)
    assert plain["optimize_seconds"] is not None


@pytest.mark.parametrize(
    ("tables", "only", "runs"),
    [
        ("", ["eqsat"], set()),
        ("NUMERICS = {'f': 'fast'}\nEXPERT = {'f': max}", [], {"eqsat:expert"}),
        ("NUMERICS = {'f': 'real'}", ["eqsat"], {"eqsat:real"}),
        ("", ["eqsat:real", "eqsat:expert"], {"eqsat:real"}),
    ],
)
def test_real_and_expert_run_only_where_they_are_asked_for(cases, tables, only, runs):
    [(_, build)] = find_cases([cases(tables)], [])
    able = {c.name for c in contestants.select(only, []) if c.can_run(build())}
    assert able & {"eqsat:real", "eqsat:expert"} == runs


def test_inductor_compiles_a_numpy_function_whole_or_fails(cases):
    pytest.importorskip("torch")
    path = cases("""
def broken(x):
    print("no graph holds this")
    return x + 1

def draw(rng):
    return [rng.random(5, np.float32)]

FUNCTIONS = {"whole": (lambda x: np.tanh(x)[1:], draw), "broken": (broken, draw)}
""")
    main(["bench", str(path), "--only", "inductor", "--rounds", "0", "-o", f"{path}.json"])
    whole, broken = read_results([Path(f"{path}.json")]).entries
    assert (whole.status, broken.status) == ("ok", "failed")
    assert "print" in broken.note


@pytest.fixture
def results():
    def race(level, fast, real):
        plan = {"written_flops": 0, "bytes_moved": 0, "temporary_bytes": 2000}
        ours = {"eqsat:fast": fast, "eqsat:real": real, "eqsat:expert": 0.5}
        entries = [
            Entry(name, "ok", plan=plan, seconds=[seconds], error=3e-6, optimize_seconds=0.25)
            for name, seconds in ours.items()
        ]
        peers = [Entry("xla", "ok", seconds=[8.0]), Entry("inductor", "ok", seconds=[9.0])]
        return Race(f"needs_{level}", entries + peers, 0, numerics=level)

    return Results("a CPU", 2, {}, [race("fast", 1.0, 0.1), race("real", 7.0, 4.0)])


def test_each_case_counts_at_its_own_level(results):
    assert results.means(STATED)["fastest peer"].value == pytest.approx((8 / 1 * 8 / 4) ** 0.5)
    lines = [" ".join(line.split()) for line in display.tables(results).splitlines()]
    assert "needs_fast fast 1 s 2.00x 8.00x 0.25 s 2 kB ok 3.0e-06" in lines
    assert "needs_real real 4 s 8.00x 2.00x 0.25 s 2 kB ok 3.0e-06" in lines


def test_a_saved_run_reads_back_with_or_without_these_figures(results, tmp_path):
    (path := tmp_path / "run.json").write_text(results.to_json())
    assert read_results([path]) == results
    data = json.loads(path.read_text())
    for race in data["races"]:
        del race["numerics"]
        for entry in race["entries"]:
            del entry["error"], entry["optimize_seconds"], entry["over_expert"]
    path.write_text(json.dumps(data))
    text = display.tables(read_results([path]))
    assert "speed over xla" in text and STATED not in text


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("EXPERT = {'g': max}", "EXPERT has 'g', which is not in FUNCTIONS"),
        ("EXPERT = {'f': 1}", "EXPERT['f'] must be a function, not 1"),
        ("NUMERICS = 'fast'", "NUMERICS must be a dict"),
        ("NUMERICS = {'f': 'loose'}", "must be strict, fast or real, not 'loose'"),
        ("F64_TOLERANCES = {'f': -1}", "must be a number, 0 or more, not -1"),
    ],
)
def test_a_bad_table_is_named(cases, capsys, tables, message):
    assert main(["bench", str(cases(tables))]) == 2
    assert message in capsys.readouterr().err


def test_in_numpy_every_expert_form_agrees_with_its_formula():
    for name, build in find_cases([BENCHMARKS / "formulas.py"], []):
        case = build()
        assert verdict(as_tuple(case.expert()(*case.args)), case, exact=True) == ("ok", ""), name


def test_the_stability_data_tells_a_stable_variance_from_an_expanded_one():
    case = dict(find_cases([BENCHMARKS / "stability.py"], []))["variance"]()
    [x] = case.args
    assert verdict([np.var(x, 1)], case, exact=True)[0] == "ok"
    assert verdict([(x * x).mean(1) - x.mean(1) ** 2], case, exact=True)[0] == "wrong"
