"""The roofline's rates, their fit, saved timings, and the model that is learned from those."""

import json
import math
import runpy
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.dsl import DType
from eqsat.extraction import Work, cost_model
from eqsat.ir.work import OpSummary
from eqsat_extract import calibration
from eqsat_extract.profile import Profile, read_profile
from eqsat_extract.roofline import Roofline
from eqsat_extract.timings import Sample, Timing, read_timings, to_json
from eqsat_extract.workloads import workloads

STORED = Path(__file__).parents[1] / "stored"
COUNTS = [field.name for field in fields(Work) if field.name != "tensor_ops"]
SCHEDULED = COUNTS[COUNTS.index("scattered") + 1 : COUNTS.index("spared_flops")]
KERNEL = Work(
    launches=1, weighted_flops=10**7, accesses=10**8, bytes_read=10**8, local_bytes=10**7, cells=64
)


@pytest.fixture(scope="module")
def plans():
    return [
        eqsat.optimize(w.program, "none", extractor="tree", fallback=False).plan
        for w in islice(workloads(0), 84)
    ]


@pytest.fixture(scope="module")
def learned(examples):
    return SimpleNamespace(**runpy.run_path(str(examples / "learned_cost.py")))


@pytest.mark.parametrize("key", SCHEDULED)
def test_a_schedules_work_is_priced_but_not_by_an_older_profile(key):
    other = replace(KERNEL, **{key: 3 if key == "cells" else 2 * 10**7})
    old, new = Roofline(STORED / "profile.toml"), Roofline(replace(read_profile("cpu"), hoisting=1))
    assert old.cost(other) == old.cost(KERNEL)
    assert np.sign(new.cost(other) - new.cost(KERNEL)) == (-1 if key == "hoisted" else 1)


def test_flops_that_narrow_types_spare_take_no_time():
    model = Roofline()
    narrow = model.cost(Work(contraction_flops=4000, spared_flops=3000))
    assert narrow == model.cost(Work(contraction_flops=1000)) > 0


def test_cores_take_cells_in_rounds():
    model = Roofline(Profile(1, 1, 1, cores=4, sharing_seconds=100))
    costs = [model.cost(Work(weighted_flops=10, cells=cells)) for cells in (0, 1, 2, 4, 5)]
    assert costs == [10, 40, 120, 110, 116]


def test_fitting_recovers_a_known_machine_despite_outliers(plans):
    start = read_profile("cpu")
    truth = replace(
        start,
        ops_per_second=start.ops_per_second / 3,
        contraction_flops_per_second=start.contraction_flops_per_second * 4,
        cache_bytes_per_second=start.cache_bytes_per_second / 2,
        gathered_per_second=start.gathered_per_second / 3,
    )
    times = [Roofline(truth).plan_cost(plan) for plan in plans]
    disturbed = [seconds * (5 if k % 11 == 0 else 1) for k, seconds in enumerate(times[:56])]
    fitted = calibration.fit([Sample("", *s) for s in zip(plans, disturbed)], start)

    def error(profile):
        predicted = [Roofline(profile).plan_cost(plan) for plan in plans[56:]]
        return calibration.accuracy(predicted, times[56:]).median_error

    assert error(fitted) < 0.05 < 0.3 < error(start)


def test_fitting_leaves_free_work_free(plans):
    samples = [Sample("", plan, Roofline().plan_cost(plan)) for plan in plans[:14]]
    fitted = calibration.fit(samples, Profile(1e10, 1e10, 1e10))
    assert fitted.contraction_flops_per_second > 5e10
    assert (fitted.packed_per_second, fitted.launch_seconds) == (math.inf, 0)


def test_slow_spells_do_not_move_a_time(monkeypatch):
    turns = count()
    monkeypatch.setattr(calibration, "_turn", lambda _: 1.0 if next(turns) % 20 < 8 else 3.0)
    assert [sample.seconds for sample in calibration.measure(0, 2)] == [1.0, 1.0]


def test_accuracy_by_hand():
    # Ranks (1, 2.5, 2.5, 4) and (1, 2, 3, 4). Errors 0, 1/2, 0 and 1/4.
    spearman, error = calibration.accuracy([1, 3, 3, 5], [1, 2, 3, 4])
    assert (spearman, error) == (pytest.approx(4.5 / math.sqrt(4.5 * 5)), 0.125)
    timings = [Timing("a", (), 1.0), Timing("b", (), 2.0), Timing("b", (), 4.0)]
    assert [line.split() for line in calibration.accuracy_table(timings, [1.5, 1, 3]).split("\n")][
        1:
    ] == [
        ["a", "1", "nan", "50.0%", "+50.0%"],
        ["b", "2", "1.000", "37.5%", "-37.5%"],
        ["all", "3", "0.500", "50.0%", "-25.0%"],
    ]


def test_calibrate_writes_a_profile_that_is_used_only_where_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("FITTED_PLANS", "HELD_OUT_PLANS", "_ROUNDS"):
        monkeypatch.setattr(calibration, name, 3)
    assert main(["calibrate", "--save", "fit.json"]) == 0
    assert "--cost machine.toml" in capsys.readouterr().out
    assert cost_model("machine.toml").profile.name.endswith("3 samples")
    assert cost_model("roofline").profile.name == read_profile("cpu").name
    assert main(["calibrate", "--check", "machine.toml", "--save", "-"]) == 0
    printed = capsys.readouterr()
    assert printed.err.splitlines()[-1].split()[:2] == ["all", "3"]
    Path("test.json").write_text(printed.out)
    seen, held_out = ({t.kernels for t in read_timings(f)} for f in ("fit.json", "test.json"))
    assert len(seen) == len(held_out) == 3 and seen.isdisjoint(held_out)
    for flags in ("-o missing/machine.toml", "--save x.toml", "--check cpu p.mlir --save x.json"):
        assert main(["calibrate", *flags.split()]) == 2


def entry(**changes):
    return json.dumps(
        {"version": 1, "timings": [{"kind": "", "seconds": 1, "kernels": []} | changes]}
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[]", "no list of `timings`"),
        ('{"version": 2, "timings": []}', "version 1, not 2"),
        ('{"version": 1, "timings": []}', "is empty"),
        (entry(seconds="1"), "timing 1: it needs a `kind`"),
        (entry(seconds=0), "must be above 0"),
        (entry(kernels=[3]), "an object of counts"),
        (entry(kernels=[{"joules": 1}]), "no count called 'joules'"),
        (entry(kernels=[{"flops": -1}]), "`flops` must be a whole number"),
        (entry(kernels=[{"tensor_ops": [{"kind": "Pad"}]}]), "an op needs a valid kind"),
    ],
)
def test_bad_timings_are_refused(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(eqsat.Error, match=f"bad.json: .*{message}"):
        read_timings(tmp_path / "bad.json")


@pytest.mark.parametrize(
    "slow",
    [{"kind": "Sort"}, {"dtype": DType.f64}, {"shape": (64, 3)}, {"scalar_ops": ("remf",)}],
    ids=lambda slow: next(iter(slow)),
)
def test_the_learned_model_sees_what_no_count_tells(learned, slow):
    usual = OpSummary("Generic", DType.f32, (64, 4096), (), (), ("addf",))

    def timing(flops, op):
        work = Work(launches=1, weighted_flops=flops, cells=8, tensor_ops=(op,))
        return Timing("", (work,), flops * (1e-11 if op is usual else 3e-11))

    ops = [usual, usual._replace(**slow)]
    model = learned.train([timing(2**k, op) for k in range(22, 28) for op in ops])
    for unseen in (timing(10**8, op) for op in ops):
        assert model.call_cost(unseen.kernels) == pytest.approx(unseen.seconds, rel=0.1)


def test_the_learned_model_is_trained_from_a_file_and_then_used(plans, examples, tmp_path):
    script = shutil.copy(examples / "learned_cost.py", tmp_path)
    samples = [Sample("any", plan, 10 * Roofline().plan_cost(plan)) for plan in plans]
    (train := tmp_path / "train.json").write_text(to_json(samples[:70]))
    (test := tmp_path / "test.json").write_text(to_json(samples[70:]))
    table = subprocess.check_output([sys.executable, script, train, test], text=True)
    model = cost_model(script)
    predicted = [model.plan_cost(sample.plan) for sample in samples[70:]]
    error = calibration.accuracy(predicted, [s.seconds for s in samples[70:]]).median_error
    assert error < 0.15
    assert float(table.split()[-2].rstrip("%")) == pytest.approx(100 * error, abs=0.2)


def test_the_shipped_learned_model_chooses_a_right_program(examples):
    model = str(examples / "learned_cost.py")
    assert main(["run", str(examples / "sum_of_matmul.mlir"), "--cost", model, "--check"]) == 0
    program = eqsat.load(examples / "sum_of_matmul.mlir")
    report = eqsat.optimize(program, str(examples / "custom_rule.py"), cost=model).report
    assert report.cost_unit == "s" and report.after.flops < report.before.flops / 10
