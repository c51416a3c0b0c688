"""A schedule is a value: it prints, is edited, goes back in, and never changes a result."""

import json
import pickle
from dataclasses import FrozenInstanceError, replace
from random import Random

import numpy as np
import pytest

import eqsat
from eqsat.backends.native.module import Module
from eqsat.cli import main
from eqsat.extraction import Target
from eqsat.extraction.candidate import lower_entry
from eqsat.schedule.proposals import Parts
from eqsat.schedule.schedule import CHOICES

from .programs import SHAPES, attention, check, distances, mlp, moments, residual, smooth, traced
from .random_schedules import rescheduled

each_function = pytest.mark.parametrize("function", SHAPES, ids=lambda f: f.__name__)


def named(schedule, op, place="stored"):
    """The values of this op that are placed so, in order."""
    values = schedule.values.items()
    return [n for n, c in values if c.place == place and schedule.labels.get(n, "").startswith(op)]


def under(function, schedule):
    return eqsat.extract(traced(function), schedule=schedule)


@each_function
@pytest.mark.parametrize("seed", range(3))
def test_any_schedule_is_right_on_any_threads_and_repeats_from_its_text(function, seed):
    result = rescheduled(eqsat.extract(traced(function)), Random(seed), steps=4)
    alone = check(function, result, threads=1, check_bounds=seed == 0)
    np.testing.assert_array_equal(check(function, result, threads=7, check_bounds=seed == 0), alone)
    assert str(under(function, json.loads(str(result.schedule))).plan) == str(result.plan)


def test_those_programs_meet_every_choice():
    each = (Parts(lower_entry(traced(function).program)) for function in SHAPES)
    assert {p.key for parts in each for p, _ in parts.proposals(CHOICES)} == set(CHOICES)


def test_a_schedule_and_a_plan_are_immutable_values():
    result = eqsat.extract(traced(attention))
    schedule = result.schedule
    assert eqsat.Schedule.from_json(schedule.to_json()) == schedule
    assert hash(pickle.loads(pickle.dumps(schedule))) == hash(schedule)
    name = named(schedule, "Contract")[0]
    assert schedule.edit(name, tile=(4, 1, 2)) != schedule == result.schedule
    for owner, field in [(schedule, "target"), (result.plan, "kernels")]:
        with pytest.raises(FrozenInstanceError):
            setattr(owner, field, None)
    with pytest.raises(TypeError):
        schedule.values[name] = None


def test_edits_are_carried_out():
    default = eqsat.extract(traced(attention))
    assert len(default.plan.kernels) == 1
    scores, result = named(default.schedule, "Generic")[0], [*default.schedule.values][-1]
    edited = under(attention, eqsat.Schedule().edit(result, joins="").edit(scores, tile=(4, 2, 3)))
    assert len(edited.plan.kernels) == 2
    assert edited.plan.kernels[0].nests[0].tile[:3] == (4, 2, 3)
    assert edited.schedule.values[scores].tile == (4, 2, 3)
    check(attention, edited)


@pytest.mark.parametrize("choice", [{"prefetch": 1 << 24}, {"streams": True}])
@pytest.mark.parametrize("function", [smooth, residual])
def test_hints_to_the_caches_reach_the_code_and_change_no_bit(function, choice):
    default = eqsat.extract(traced(function))
    hinted = under(function, default.schedule.edit(named(default.schedule, "Pad")[1], **choice))
    word = "nontemporal" if "streams" in choice else "llvm.prefetch"
    assert word in Module(hinted.plan).text and word not in Module(default.plan).text
    np.testing.assert_array_equal(check(function, hinted), check(function, default))


@pytest.mark.parametrize("tile", [(8, 2, 6), (4, 1, 7)])
def test_rows_that_read_the_same_vectors_may_share_a_tile_and_change_no_bit(tile):
    default = eqsat.extract(traced(distances))
    tall = under(distances, eqsat.Schedule().edit(default.plan.kernels[-1].name, tile=tile))
    [nest], cut = tall.plan.kernels[-1].nests, tall.plan.kernels[-1].cuts[-1]
    assert nest.tile[:4] == (*tile, (cut.loop,)) and cut.block % tile[2] == 0
    actual = check(distances, tall, check_bounds=True)
    np.testing.assert_array_equal(actual, check(distances, default))


def test_a_local_value_is_made_by_each_block_that_reads_it():
    default = eqsat.extract(traced(residual))
    schedule = eqsat.Schedule()
    for name in named(default.schedule, "Pad")[1:]:
        schedule = schedule.edit(name, place="local")
    local = under(residual, schedule)
    assert len(local.plan.kernels) < len(default.plan.kernels)
    assert local.plan.arena.size < default.plan.arena.size
    assert local.plan.work.contraction_flops > default.plan.work.contraction_flops
    check(residual, local, check_bounds=True)


def test_a_long_sum_is_split_as_the_schedule_says():
    default = eqsat.extract(traced(moments)).schedule
    name = [name for name, choices in default.values.items() if any(choices.splits or ())][-1]
    splits = default.values[name].splits
    whole = under(moments, eqsat.Schedule().edit(name, splits=[0] * len(splits)))
    assert len(whole.schedule.values) < len(default.values)
    check(moments, whole)


@pytest.mark.parametrize(("bits", "registers"), [(128, 16), (256, 16), (512, 32)])
def test_tiles_fit_the_registers_of_the_target(bits, registers):
    result = under(mlp, eqsat.Schedule(target=Target(vector_bits=bits, registers=registers)))
    tiles = [nest.tile for k in result.plan.kernels for nest in k.nests if nest.tile.dot]
    assert {tile.lanes for tile in tiles} == {bits // 32}
    assert all(registers // 2 <= tile.width * tile.height <= registers - 2 for tile in tiles)
    check(mlp, result)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.exp, [(1 << 22,)]),
        (np.transpose, [(2048, 2048)]),
        (np.sum, [(1 << 24,)]),
        (lambda x: x.sum(0), [(4096, 4096)]),
        (np.matmul, [(512, 512), (512, 512)]),
        (np.matmul, [(4, 2048), (2048, 8192)]),
        (attention, [(8, 512, 64)] * 3),
        (smooth, [(2048, 2048)]),
    ],
)
def test_a_large_kernel_has_cells_for_a_large_machine(function, shapes):
    arrays = [np.empty(shape, np.float32) for shape in shapes]
    kernels = eqsat.jit(lambda *xs: function(*xs), rules="none").optimize(*arrays).plan.kernels
    assert max(kernels, key=lambda kernel: kernel.work.bytes_moved).cells >= 64


def test_the_command_line_takes_back_what_it_printed(examples, tmp_path, capsys):
    def plan(*options):
        assert main(["plan", str(examples / "split_reduction.mlir"), *map(str, options)]) == 0
        return capsys.readouterr().out

    first = json.loads(text := plan("--json"))
    (path := tmp_path / "plan.json").write_text("\ufeff" + text.replace("\n", "\r\n"), newline="")
    again = json.loads(plan("--json", "--schedule", path))
    assert (again["schedule"], again["kernels"]) == (first["schedule"], first["kernels"])
    name = next(name for name, entry in first["schedule"]["values"].items() if entry.get("splits"))
    path.write_text(json.dumps({"version": 1, "values": {name: {"splits": [0]}}}))
    assert [plan("--loops", *more).count("kernel %") for more in ([], ["--schedule", path])] == [
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "must be a JSON object"),
        ({}, 'needs "version": 1'),
        ({"version": 2}, "version 1, not 2"),
        ({"version": 1, "kernels": []}, "the plan's `schedule` must be"),
        ({"version": 1, "value": {}}, "Did you mean 'values'"),
        ({"version": 1, "program": "0"}, "for another program"),
        ({"version": 1, "target": {"vector_bits": 100}}, "128, 256 or 512"),
        ({"version": 1, "target": {"cores": 0}}, "cores must be a whole number above 0"),
        ({"version": 1, "values": {"%999": {}}}, "names %999, but the program's values are"),
    ],
)
def test_a_bad_schedule_is_refused(data, message):
    with pytest.raises(eqsat.Error, match=message):
        under(attention, data)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"tiles": [8, 1, 1]}, "Did you mean 'tile'"),
        ({"tile": [8, 1]}, "`tile` of %.* must be three whole numbers"),
        ({"tile": [7, 1, 1]}, "needs lanes from"),
        ({"tile": [8, 1, 1000]}, "needs a height from 1 to"),
        ({"place": "fused"}, "cannot be fused, since it is a result"),
        ({"place": "local"}, "cannot be local, since it is a result"),
        ({"joins": "%0"}, "not stored before it"),
        ({"vector": "i9"}, "`vector` of"),
        ({"order": ["i0"]}, "`order` of"),
        ({"joins": "", "grid": {"i9": 4}}, "may cut each of"),
        ({"joins": "", "grid": {"i0": 0}}, "whole numbers above 0"),
        ({"overwrites": True}, "cannot be true, since"),
    ],
)
def test_a_choice_that_cannot_be_carried_out_says_why(choices, message):
    last = [*eqsat.extract(traced(attention)).schedule.values][-1]
    with pytest.raises(eqsat.Error, match=message):
        under(attention, eqsat.Schedule().edit(last, **choices))


def test_a_schedule_outlasts_a_change_of_weights():
    program = traced(mlp).program
    old, new = (program.bind({1: np.random.default_rng(k).random((40, 100), "f4")}) for k in (0, 1))
    schedule = replace(eqsat.optimize(old, "none").schedule, shares_arena=True)
    assert eqsat.optimize(new, "none", schedule=schedule).schedule == schedule
