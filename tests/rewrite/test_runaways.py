"""Rules that never saturate are stopped, cost the other rules nothing, and are named."""

import time
from collections import Counter

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.dsl import raw_rule, require, rule, where
from eqsat.rewrite import pacing
from tests.rewrite import explosive_rules
from tests.rewrite.explosive_rules import associate, commute, x, y
from tests.rewrite.test_engine import chain

RAW = "(birewrite (Generic_2 h a (Generic_2 h b c)) (Generic_2 h (Generic_2 h c a) b))"


@pytest.fixture(autouse=True)
def short_leash(monkeypatch):
    monkeypatch.setattr(pacing, "_LAST_FIRINGS", 100)


def ten_terms_and_row_sums(terms, p, q):
    return sum(terms[1:], terms[0]), (p @ q).sum(1)


@pytest.mark.parametrize("limit", [{}, {"node_limit": 1500}], ids=["no limit", "node limit"])
def test_what_the_other_rules_find_is_kept(limit):
    rng = np.random.default_rng(0)
    args = list(rng.integers(-9, 9, (10, 4))), *rng.integers(-9, 9, (2, 64, 64))
    rules = ["algebra", associate, commute]
    result = eqsat.jit(ten_terms_and_row_sums, rules=rules, **limit).optimize(*args)
    assert result.report.stop_reason == ("node_limit" if limit else "rule_budget")
    assert result.report.after.flops < 4 * 64 * 64  # The product alone takes 128 times 64 * 64.
    assert max(result.report.grown_by, key=lambda growth: growth.nodes).rule == "associate"
    for actual, wanted in zip(
        eqsat.evaluate(result.program, *args[0], *args[1:]), ten_terms_and_row_sums(*args)
    ):
        np.testing.assert_array_equal(actual, wanted)


def test_a_raw_rule_is_stopped_and_named_too():
    egraph = eqsat.saturate(chain(40), raw_rule("rotate", "Sums rotate.", RAW))
    assert egraph.stop_reason == "rule_budget" and "ran away" in egraph.statistics["rotate"].idle


def test_a_rule_that_was_held_back_may_still_saturate(monkeypatch):
    monkeypatch.setattr(pacing, "_RUNAWAY", 0.1)
    monkeypatch.setattr(pacing, "_FREE_GROWTH", 0)
    monkeypatch.setattr(pacing, "_LAST_FIRINGS", 10_000)
    egraph = eqsat.saturate(chain(4), [commute, associate])
    # A class for each multiset of {s0, a0, a0, a1, a1} but the empty one.
    assert (egraph.stop_reason, len(egraph.classes)) == ("saturated", 2 * 3 * 3 - 1)


@pytest.mark.parametrize("command", ["opt", "plan", "plan --json", "run", "explain", "saturate"])
def test_each_command_names_the_rules(command, tmp_path, capsys):
    (tmp_path / "p.mlir").write_text(chain(8).to_mlir())
    options = ["--rules", explosive_rules.__file__, "--node-limit", "40", "--extractor", "tree"]
    options += ["--skip-rules", "every_triple,every_triple_in_vain"]
    options += ["--backend", "numpy"] * (command == "run")
    assert main([*command.split(), str(tmp_path / "p.mlir"), *options]) == 0
    out, err = capsys.readouterr()
    text = out if command in ("plan", "run", "explain") else err
    assert "at the node limit. These rules grew" in text and "\n  associate " in text


def test_time_is_charged_to_the_rule_that_took_it(monkeypatch):
    """On a clock that only these two rules move."""
    taken = Counter()
    monkeypatch.setattr(time, "monotonic", taken.total)

    @rule(x + y)
    def slow_guard():
        require(taken.update(slow_guard=3), "it never applies")

    @rule(where(x + y, lambda op: taken.update(slow_test=1)))
    def slow_test(it):
        return it

    egraph = eqsat.saturate(chain(3), [slow_guard, slow_test, commute])
    seconds = {name: statistics.seconds for name, statistics in egraph.statistics.items()}
    assert len(taken) == 2 and seconds == pytest.approx({**taken, "commute": 0})
