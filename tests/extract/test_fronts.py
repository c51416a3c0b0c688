"""`eqsat experiment --frontier`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import eqsat
from eqsat.cli import main
from eqsat.dsl import Contract, DType, Einsum, Parameter, TensorType, elementwise, fill
from eqsat.extraction import Plot, cost_model, program_of
from eqsat_extract import views
from eqsat_extract.experiment import Cell, grid, read_rows
from eqsat_extract.fronts import Front, Point, fronts


@pytest.fixture
def program(tmp_path):
    """Two layers, whose hidden one takes less memory in more blocks."""
    x, v, w = (
        Parameter(f"arg{k}", TensorType(shape, DType.f32))
        for k, shape in enumerate([(256, 64), (64, 1024), (1024, 64)])
    )

    def layer(a, b):
        return Contract(a, b, fill(0, DType.f32, (256, b.shape[1])), Einsum("ik", "kj", "ij"))

    path = tmp_path / "_a$^$.mlir"
    path.write_text(program_of(layer(elementwise("tanh", layer(x, v)), w)).to_mlir())
    return str(path)


def test_there_is_a_front_for_each_setting_but_the_cost(program):
    costs = ["roofline", "memory"]
    cells = grid([program, "missing.mlir"], "none", ["ops", "bytes"], measure_seconds=0)
    found, failed = fronts(cells, costs)
    results = eqsat.frontier(eqsat.saturate(eqsat.load(program), "none"), costs)
    expected = [tuple(cost_model(cost).plan_cost(r.plan) for cost in costs) for r in results]
    assert [point.costs for point in found.points] == expected and len(expected) > 1
    assert found.units == ("s", "B") and "missing.mlir" in failed.error
    with ThreadPoolExecutor(1) as executor:
        assert fronts(cells, costs, executor) == [found, failed]


def test_a_plot_draws_each_programs_front(tmp_path):
    pytest.importorskip("matplotlib")
    points = (Point((1.0, 8.0), 2, 8, 0.002), Point((3.0, 4.0), 1, 4, None))
    front = Front(Cell("a.mlir"), ("roofline", "ops"), ("s", ""), points)
    others = [Cell("a.mlir", numerics="fast"), Cell("b.mlir")]
    image = Plot(tmp_path / "p.svg")
    views.plot([], image, [front, *(front._replace(cell=cell) for cell in others)])
    a, b = image.figure.axes
    assert (a.get_title(), a.get_xlabel(), a.get_ylabel()) == (
        "Pareto front of a",
        "roofline, s",
        "ops",
    )
    assert [line.get_label() for line in a.lines] == ["strict", "fast"]
    assert [line.get_xydata().tolist() for line in b.lines] == [[[1, 8], [3, 4]]]
    assert [text.get_text() for text in b.texts] == ["2 ms"]


@pytest.mark.parametrize(
    ("flags", "columns"),
    [
        ("--measure 0.01 --frontier", ["roofline, s", "memory, B"]),
        ("--measure 0 --cost flops memory --frontier", ["flops, flop", "memory, B"]),
        ("--measure 0 --frontier kernels bytes", ["kernels", "bytes, B"]),
    ],
)
def test_fronts_from_flags(program, tmp_path, capsys, flags, columns):
    pytest.importorskip("matplotlib")
    image, output = tmp_path / "p.svg", tmp_path / "results.csv"
    assert (
        main(["experiment", program, "--plot", str(image), "-o", str(output), *flags.split()]) == 0
    )
    table = capsys.readouterr().out.split("\n\n")[1].splitlines()
    header, _, first, *_ = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    assert header[1:3] == columns and bool(first[-1]) == ("0.01" in flags)
    assert "Pareto front of" in image.read_text()
    assert ("predicted, s" in image.read_text()) == ("0.01" in flags)
    assert {row["status"] for row in read_rows(output)} == {"ok"}


@pytest.mark.parametrize(
    ("costs", "message"),
    [("memory", "takes two costs"), ("memory speed", "no cost called 'speed'")],
)
def test_bad_costs_are_refused_before_the_sweep(capsys, costs, message):
    assert main(["experiment", "missing.mlir", "--frontier", *costs.split()]) == 2
    assert message in capsys.readouterr().err
