import functools
import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.dsl import Tensor, require, rule, var
from tests.rewrite.explosive_rules import (
    associate,
    commute,
    every_triple,
    every_triple_in_vain,
    x,
    y,
)

ARGS = np.random.default_rng(0).integers(-99, 99, (3, 4), np.int32)


def chain(length):
    """`a + b + c + b + c…`, whose answer is `chain_value`."""
    adds = [f"%s{k + 1} = arith.addi %s{k}, %a{k % 2} : T" for k in range(length)]
    lines = ["func.func @main(%s0: T, %a0: T, %a1: T) -> T {", *adds, f"return %s{length} : T", "}"]
    return eqsat.parse("\n".join(lines).replace("T", "tensor<4xi32>"))


def chain_value(length):
    return ARGS[0] + length // 2 * (ARGS[1] + ARGS[2])


def assert_extracts_right(egraph, length):
    result = eqsat.extract(egraph, extractor="greedy", time_limit=1, fallback=False)
    np.testing.assert_array_equal(eqsat.evaluate(result.program, *ARGS), chain_value(length))


def test_a_sum_of_three_terms_saturates_to_every_order():
    egraph = eqsat.saturate(chain(2), [commute, associate])
    # Three terms, three pairs in two orders each, and a term on either side of each pair.
    assert (len(egraph.classes), egraph.node_count) == (7, 3 + 6 + 6)
    assert egraph.stop_reason == "saturated"
    assert (egraph.growth[0], egraph.growth[-1]) == (5, 15)


@pytest.mark.parametrize("rules", [[commute, associate], [every_triple]], ids=["many", "one"])
def test_the_node_limit_holds_over_many_iterations_and_inside_one(rules):
    egraph = eqsat.saturate(chain(200), rules, node_limit=800)
    assert egraph.stop_reason == "node_limit"
    assert 800 < egraph.node_count <= 800 + 800 // 16 + 10
    assert_extracts_right(egraph, 200)


def test_matches_that_make_nothing_new_do_not_count_as_nodes():
    @rule(x + y, var("a", Tensor) + var("b", Tensor))
    def commute_in_pairs(x, y, a, b):
        return y + x, b + a

    limited = eqsat.saturate(chain(10), commute_in_pairs, node_limit=30)
    assert (limited.stop_reason, limited.node_count) == ("saturated", 3 + 2 * 10)


@pytest.mark.parametrize("explosive", [every_triple, every_triple_in_vain], ids=lambda r: r.name)
def test_the_time_limit_ends_an_iteration_of_millions_of_matches(explosive):
    egraph = eqsat.saturate(chain(200), explosive, time_limit=0.3)
    assert egraph.stop_reason == "time_limit"
    assert egraph.statistics[explosive.name].matches < 200**3 / 100
    assert_extracts_right(egraph, 200)


@pytest.mark.parametrize("limit", ["time_limit", "node_limit"])
def test_a_limit_of_zero_keeps_the_input(limit):
    result = eqsat.optimize(chain(4), [commute, associate], **{limit: 0})
    assert result.report.stop_reason == limit
    np.testing.assert_array_equal(eqsat.evaluate(result.program, *ARGS), chain_value(4))


@pytest.fixture
def ctrl_c_soon():
    """SIGINT arrives once the process has spent a little more CPU time."""
    handlers = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGVTALRM: lambda *_: signal.raise_signal(signal.SIGINT),
    }
    old = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    for number, handler in old.items():
        signal.signal(number, handler)


@rule(x + y)
def never_returns():
    while True:
        require(True, "")


@pytest.mark.parametrize("stuck", [every_triple_in_vain, never_returns], ids=lambda r: r.name)
def test_ctrl_c_ends_an_iteration(stuck, ctrl_c_soon):
    program = chain(300)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c_soon()
        eqsat.saturate(program, stuck)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_deep_program_loads():
    assert eqsat.saturate(chain(1500), commute).node_count == 3 + 2 * 1500


def test_every_egglog_version_gives_this_e_graph():
    egraph = eqsat.saturate(chain(4), [commute, associate])
    # A class for each multiset of {s0, a0, a0, a1, a1} but the empty one.
    assert len(egraph.classes) == 2 * 3 * 3 - 1
    nodes = [(n.eclass, n.head.label, n.children) for members in egraph.classes for n in members]
    firings = [(f.rule, f.eclass, f.holes) for f in egraph.firings]
    assert hashlib.sha256(repr([nodes, firings]).encode()).hexdigest()[:16] == "ef8b6813f1613511"


def test_each_firing_follows_what_it_matched():
    egraph = eqsat.saturate(chain(4), [commute, associate])
    reached = set(egraph.original.values())
    for firing in egraph.firings:
        assert reached.issuperset(firing.matched)
        reached.update(firing.made)
    assert len(reached) == egraph.node_count


def test_a_rival_that_made_the_same_inner_op_gets_no_credit():
    @rule(x + y)
    def first(x, y):
        return x - (x - x - y)

    @rule(x + y)
    def second(x, y):
        return y - (x - x - x)

    egraph = eqsat.saturate(chain(1), [first, second])
    for firing in egraph.firings:
        assert egraph.derivation(firing.made) == [firing]


def test_a_rule_that_only_joins_two_parts_of_the_input_is_credited():
    text = """func.func @main(%a: T, %b: T) -> T {
      %p = arith.addi %a, %b : T
      %q = arith.addi %b, %a : T
      %r = arith.muli %p, %q : T
      return %r : T
    }"""
    result = eqsat.optimize(eqsat.parse(text.replace("T", "tensor<4xi32>")), commute, cost="ops")
    assert result.report.rules_used == {"commute": 1}


def test_egglog_may_ask_from_several_threads():
    """egglog 13 matches in parallel under RAYON_NUM_THREADS, which people set for other tools."""
    script = """
import os, threading, time, eqsat
from eqsat.rewrite.oracle import Oracle
from tests.rewrite.test_engine import associate, chain, commute

recipe_for, inside, seen = Oracle.recipe_for, [], []

def watched(oracle, question):
    if threading.current_thread() is not threading.main_thread():
        inside.append(question)
        time.sleep(0.001)
        seen.append(len(inside))
        inside.pop()
        if len(seen) >= 500:
            os._exit(max(seen) - 1)
    return recipe_for(oracle, question)

Oracle.recipe_for = watched
eqsat.saturate(chain(12), [commute, associate])
"""
    subprocess.check_call(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"RAYON_NUM_THREADS": "4"},
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_saturate():
    script = """
import os, signal, eqsat
from tests.rewrite.test_engine import chain, commute

eqsat.saturate(chain(2), commute)
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(eqsat.saturate(chain(3), commute).node_count)
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3 + 2 * 3
"""
    subprocess.check_call([sys.executable, "-c", script], cwd=Path(__file__).parents[2])


def test_a_large_program_saturates_alike_with_no_folder_for_temporary_files(tmp_path, monkeypatch):
    def chain(x):
        return functools.reduce(lambda y, _: np.exp(y.T), range(60), x)[:1]

    program = eqsat.jit(chain, rules="none").optimize(np.ones((4, 4), "f4")).program
    usual = eqsat.saturate(program)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert eqsat.saturate(program).classes == usual.classes and usual.node_count > 300
