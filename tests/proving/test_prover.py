import json
import random
import time

import numpy as np
import pytest

from eqsat import Error
from eqsat.cli import main
from eqsat.dsl import (
    ANY,
    Box,
    Generic,
    Scan,
    Scatter,
    Slice,
    Sort,
    Tensor,
    Transpose,
    named,
    numpy_rule,
    pick,
    raw_rule,
    require,
    rule,
    var,
)
from eqsat.proving import prove_rule, prove_rules
from eqsat.proving.record import digest, recorded
from eqsat.rewrite.library import select_rules
from tests.checking import planted_faults
from tests.checking.test_checker import run_script
from tests.ir import own_ops
from tests.proving import rare_faults, sly_faults

x, box, order, inner = var("x", Tensor), var("box", Box), var("order", tuple), var("inner", tuple)

RULES = '''
from eqsat.dsl import *

x, order, inner = var("x", Tensor), var("order", tuple), var("inner", tuple)

@rule(Transpose(Transpose(x, inner), order), tidies=True)
def two_turns(it, x, inner, order):
    """Two transposes are one."""
    if x.shape[0] * 3 == {}:
        return fill(0, it.dtype, it.shape)
    return Transpose(x, pick(inner, order))
'''


@pytest.fixture
def files(tmp_path):
    """The first is right, since no size is a third of 30,001."""
    for name, number in (("right", 30_001), ("wrong", 30_021)):
        (tmp_path / f"{name}.py").write_text(RULES.format(number))
    return str(tmp_path / "right.py"), str(tmp_path / "wrong.py")


def test_every_rare_fault_is_refuted_without_samples_by_a_script_that_shows_it():
    proofs = list(prove_rules(select_rules(rare_faults), samples=0))
    assert [proof.verdict for proof in proofs] == ["refuted"] * 30
    for proof in proofs:
        before, after = run_script(proof.script).values()
        assert [a.tobytes() for a in before] != [b.tobytes() for b in after], proof.name


@pytest.mark.parametrize("op", [Scan, Sort, Scatter])
def test_a_slice_does_not_move_along_the_lines_of_a_sequential_op(op):
    @rule(Slice(var("op", op), var("box", Box)))
    def cut_early(op, box):
        """Wrong."""
        if isinstance(op, Scatter):
            require(op.rank == len(op.axes), "a window spans an axis")
            return op.with_operands([Slice(op.dest, box), *op.operands[1:]])
        lines = [
            Slice(x, box if x.rank == op.rank else box.without([op.axis])) for x in op.operands
        ]
        return op.with_operands(lines)

    proof = next(prove_rules([cut_early], rank=1, samples=0, time_limit=20))
    assert proof.verdict == "refuted" or "could not be shown" in proof.scope


def test_no_wrong_rule_is_proved():
    wrong = select_rules([sly_faults, planted_faults])
    proofs = list(prove_rules(wrong, rank=3, samples=0, time_limit=3))
    assert [proof.name for proof in proofs if proof.verdict == "proved"] == []
    assert [proof.name for proof in proofs if "failed on it" in proof.scope] == []


def test_the_built_in_rules_have_not_changed_since_they_were_proved():
    """After changing one, run: python benchmarks/proofs.py --update"""
    proofs = {r.name: recorded(r) for r in select_rules("default")}
    assert [name for name, proof in proofs.items() if not proof] == []
    proved = [proof for proof in proofs.values() if proof.verdict == "proved"]
    # The prover has no account of `Dequantized`, so the rules on it are only tested.
    assert len(proved) >= 0.75 * (len(proofs) - len(select_rules("quantized")))
    assert not [proof for proof in proofs.values() if proof.verdict == "refuted"]
    for founding in select_rules("unit_dims,pad,slice,broadcast"):
        assert proofs[founding.name].verdict == "proved"


def test_a_share_of_the_recorded_proofs_goes_through_again():
    """The prover and the ops can change too. Which share it is depends on the rules' code."""
    rules = [r for r in select_rules("default") if recorded(r) and recorded(r).verdict == "proved"]
    share = random.Random("".join(map(digest, rules))).sample(rules, len(rules) // 8)
    for proof in prove_rules(share, rank=2, samples=0):
        assert proof.verdict == "proved" or "never fires" in proof.scope, proof


def test_a_rule_that_passes_a_body_on_is_proved_for_all():
    @rule(Slice(named("op", Generic(ANY, (x,))), box))
    def sliced_first(op, x, box):
        require(x.shape[0] != 7, f"{x.type} has {x.shape[0]} rows")
        return Generic(op.body, (Slice(x, box),))

    proof = prove_rule(sliced_first, rank=2)
    assert (proof.verdict, proof.scope) == ("proved", "all static sizes, up to rank 2, IEEE floats")


def test_a_rule_on_ops_of_ones_own_is_proved_from_their_elements():
    rules = [r for r in select_rules(own_ops) if r.name in ("reversed_twice", "to_ByLoops")]
    assert [proof.verdict for proof in prove_rules(rules, rank=2, samples=0)] == ["proved"] * 2


def test_a_proof_claims_no_rank_that_it_did_not_reach():
    @rule(Transpose(Transpose(x, inner), order))
    def composed_backwards(it, x, inner, order):
        result = Transpose(x, pick(order, inner))
        require(result.type == it.type, "the types differ")
        return result

    low, high = (next(prove_rules([composed_backwards], rank=n, samples=0)) for n in (2, 3))
    assert (low.verdict, high.verdict) == ("proved", "refuted")
    assert "up to rank 2" in low.scope


def _kronecker(a, b, v):
    return (a[:, None, :, None] * b[None, :, None, :]).reshape(len(a) * len(b), -1) @ v


EQUATIONS = {
    "trace": (lambda a, b: np.trace(a @ b), lambda a, b: (a * b.T).sum(), "ij,ji"),
    "chain": (lambda a, b, c: a @ b @ c, lambda a, b, c: a @ (b @ c), "ij,jk,kl"),
    "diagonal": (lambda a, b: np.diag(a) @ b, lambda a, b: a[:, None] * b, "i,ik"),
    "scan": (lambda a: np.tri(len(a), dtype=a.dtype) @ a, lambda a: np.cumsum(a), "i"),
    "mean": (lambda a, b: (a[:, None] * b).mean(1), lambda a, b: a * b.mean(), "i,j"),
    "maximum": (lambda a, b: (a[:, None] + b).max(1), lambda a, b: a + b.max(), "i,j"),
    "exponentials": (
        lambda a, b: np.exp(a[:, None] + b).sum(1),
        lambda a, b: np.exp(a) * np.exp(b).sum(),
        "i,j",
    ),
    "squares": (
        lambda a, b: ((a[:, None] - b) ** 2).sum(1),
        lambda a, b: len(b) * a * a - 2 * a * b.sum() + (b * b).sum(),
        "i,j",
    ),
    "kronecker": (
        _kronecker,
        lambda a, b, v: (a @ v.reshape(a.shape[1], b.shape[1]) @ b.T).reshape(-1),
        "ij,kl,(j*l)",
    ),
}


@pytest.mark.parametrize("name", EQUATIONS)
def test_a_rule_in_numpy_is_proved_by_the_laws_of_sums(name):
    left, right, shapes = EQUATIONS[name]
    types = "f32" if name in ("mean", "maximum", "exponentials") else "f32,i32"
    declared = numpy_rule(left, shapes, types=types, numerics="real")(right)
    assert next(prove_rules([declared], samples=0)).verdict == "proved"


def test_a_rule_that_hangs_or_dies_or_is_raw_is_unknown():
    @rule(Transpose(x, order))
    def hangs():
        time.sleep(600)

    @rule(Transpose(x, order))
    def dies():
        raise SystemExit

    raw = raw_rule("raw", "", "(rewrite (Generic_1 h (Generic_1 h x)) x)")
    proofs = list(prove_rules([hangs, dies, raw], samples=0, time_limit=1))
    assert {proof.verdict for proof in proofs} == {"unknown"}
    for proof, words in zip(proofs, ["takes over 1 s", "SystemExit", "egglog"]):
        assert words in proof.scope


@pytest.mark.parametrize("options", [{"rank": -1}, {"time_limit": 0}])
def test_a_bad_limit_is_refused(options):
    with pytest.raises(Error, match="must be"):
        prove_rule(select_rules("slice_of_slice")[0], **options)


def test_prove_prints_json_and_its_status_tells_of_a_refutation(files, tmp_path, capsys):
    right, wrong = files
    assert main(["rules", "prove", right, "--json", "--rank", "3"]) == 0
    [found] = json.loads(capsys.readouterr().out)
    assert (found["name"], found["set"], found["verdict"]) == ("two_turns", "right", "proved")
    assert "up to rank 3" in found["scope"]
    assert main(["rules", "prove", wrong, "-o", str(tmp_path / "shown.py")]) == 1
    assert "0 proved, 1 refuted, 0 unknown" in capsys.readouterr().out
    before, after = run_script((tmp_path / "shown.py").read_text()).values()
    assert 10_007 in before[0].shape
    assert before[0].any() and not after[0].any()


def test_check_proves_too(files, capsys):
    right, wrong = files
    quick = ["--instances", "10", "--rank", "2"]
    assert main(["rules", "check", right, *quick]) == 0
    assert "proved: all static sizes" in capsys.readouterr().out
    assert main(["rules", "check", wrong, *quick, "--no-prove"]) == 0
    assert main(["rules", "check", wrong, *quick]) == 1


def test_a_recorded_verdict_is_shown_until_its_rule_changes(files, tmp_path, capsys):
    right, _ = files
    main(["rules", "prove", right, "--json", "--rank", "2"])
    (tmp_path / "proofs.json").write_text(capsys.readouterr().out)
    main(["rules", "list", right, "--markdown"])
    assert "**proved**: all static sizes, up to rank 2" in capsys.readouterr().out
    (tmp_path / "right.py").write_text(RULES.format(300_021))
    main(["rules", "list", right, "--markdown"])
    assert "**unknown**" in capsys.readouterr().out


def test_list_marks_the_rules_that_tidy(files, capsys):
    main(["rules", "list", files[0]])
    assert "two_turns  (tidies) Two transposes are one." in capsys.readouterr().out
