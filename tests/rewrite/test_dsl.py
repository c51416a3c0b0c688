import re
import sys
import textwrap
from importlib.metadata import EntryPoint

import numpy as np
import pytest

import eqsat
from eqsat.checking import check_rule
from eqsat.cli import main
from eqsat.dsl import (
    ANY,
    Concat,
    Contract,
    Generic,
    Slice,
    Tensor,
    any_of,
    each,
    elementwise,
    fill,
    raw_rule,
    require,
    rule,
    some,
    var,
)
from eqsat.rewrite.library import rule_sets, select_rules
from eqsat.support import plugins

x, y, z = (var(name, Tensor) for name in "xyz")
A, B, C = np.arange(12, dtype=np.int32).reshape(3, 4) ** 2 - 20


def program(*lines, results="%r", dtype="i32"):
    """A function of three vectors. `T` stands for their type."""
    types = ", ".join("T" for _ in results.split(","))
    text = f"func.func @main(%a: T, %b: T, %c: T) -> ({types}) {{\n"
    text += "\n".join([*lines, f"return {results} : {types}", "}"])
    return eqsat.parse(text.replace("T", f"tensor<4x{dtype}>"))


EXPANDED = (
    "%p = arith.muli %a, %b : T",
    "%q = arith.muli %c, %a : T",
    "%r = arith.addi %p, %q : T",
)
FACTORED = ("%s = arith.addi %b, %c : T", "%r = arith.muli %a, %s : T")


@rule(x * y + x * z)
def distribute(it, x, y, z):
    """Integer products distribute."""
    require(not it.dtype.is_float, "floats round")
    return x * (y + z)


@distribute.also(x * (y + z))
def _(it, x, y, z):
    require(not it.dtype.is_float, "floats round")
    return x * y + x * z


def root_ops(egraph):
    return {node.head.body.results[0].op for node in egraph.classes[egraph.roots[0]]}


@pytest.mark.parametrize("lines", [EXPANDED, FACTORED])
def test_a_two_way_rule_reaches_each_side_from_the_other(lines):
    egraph = eqsat.saturate(program(*lines), distribute)
    assert root_ops(egraph) == {"addi", "muli"}
    assert egraph.stop_reason == "saturated"


def test_a_scalar_pattern_matches_commuted_operands_and_saves_work():
    result = eqsat.optimize(program(*EXPANDED), distribute, cost="flops")
    assert result.report.rules_used == {"distribute": 1}
    assert (result.report.before.flops, result.report.after.flops) == (12, 8)
    np.testing.assert_array_equal(eqsat.evaluate(result.program, A, B, C), A * B + C * A)


def test_a_repeated_variable_needs_the_same_tensor():
    unshared = program(EXPANDED[0], "%q = arith.muli %c, %c : T", EXPANDED[2])
    assert root_ops(eqsat.saturate(unshared, distribute)) == {"addi"}


def test_a_named_op_may_be_mentioned_twice():
    product = var("product", Generic)
    cancel = rule(product - product)(lambda it: fill(0, it.dtype, it.shape))
    same = program("%p = arith.muli %a, %b : T", "%r = arith.subi %p, %p : T")
    other = program(*EXPANDED[:2], "%r = arith.subi %p, %q : T")
    assert [len(eqsat.saturate(p, cancel).firings) for p in (same, other)] == [1, 0]


@pytest.mark.parametrize(("factor", "firings"), [("2.0", 1), ("3.0", 0)])
def test_a_number_in_a_pattern_matches_that_literal(factor, firings):
    @rule(2 * x)
    def doubled(x):
        return x + x

    text = f"""#id = affine_map<(i) -> (i)>
    func.func @main(%a: T) -> T {{
      %c = arith.constant {factor} : f32
      %r = linalg.generic {{indexing_maps = [#id, #id], iterator_types = ["parallel"]}}
          ins(%a : T) outs(%a : T) {{
      ^bb0(%x: f32, %out: f32):
        %y = arith.mulf %x, %c : f32
        linalg.yield %y : f32
      }} -> T
      return %r : T
    }}"""
    scaled = eqsat.parse(text.replace("T", "tensor<4xf32>"))
    assert len(eqsat.saturate(scaled, doubled).firings) == firings
    assert check_rule(doubled, instances=10).passed


def test_a_fast_rule_runs_only_when_allowed():
    cancel = rule((x + y) - y, numerics="fast")(lambda x: x)
    floats = program("%s = arith.addf %a, %b : T", "%r = arith.subf %s, %b : T", dtype="f32")
    fired = [len(eqsat.saturate(floats, cancel, level).firings) for level in ("strict", "fast")]
    assert fired == [0, 1]


def test_several_patterns_match_at_once():
    @rule(x - y, y - x)
    def opposite(it, x, y):
        return it, (x - x) - it

    both = program("%p = arith.subi %a, %b : T", "%q = arith.subi %b, %a : T", results="%p, %q")
    one = program("%p = arith.subi %a, %b : T", "%q = arith.subi %b, %c : T", results="%p, %q")
    egraph = eqsat.saturate(both, opposite, node_limit=20)
    assert all(len(egraph.classes[root]) > 1 for root in egraph.roots)
    assert not eqsat.saturate(one, opposite).firings


def test_each_and_some_differ_on_mixed_operands():
    mixed = program("%p = arith.muli %a, %b : T", "%r = arith.addi %p, %c : T")
    seen = []

    def note(name):
        return lambda it: seen.append(name) or it

    for name, quantifier in [("each", each), ("some", some)]:
        eqsat.saturate(mixed, rule(Generic(ANY, quantifier(x * y)))(note(name)))
    assert set(seen) == {"some"}


def test_each_with_alternatives_copes_with_many_operands():
    slices = [
        f"%s{k} = tensor.extract_slice %a[{k}] [1] [1] : tensor<40xi32> to tensor<1xi32>"
        for k in range(40)
    ]
    names, types = ", ".join(f"%s{k}" for k in range(40)), ", ".join(["tensor<1xi32>"] * 40)
    wide = eqsat.parse(
        "func.func @main(%a: tensor<40xi32>) -> tensor<40xi32> {\n"
        + "\n".join(slices)
        + f"\n%r = tensor.concat dim(0) {names} : ({types}) -> tensor<40xi32>"
        + "\nreturn %r : tensor<40xi32>\n}"
    )
    matched = rule(Concat(each(any_of(Slice, Concat, Contract)), ANY))(lambda it: it)
    assert eqsat.saturate(wide, matched).statistics[matched.name].matches == 1


def test_raw_egglog_rewrites_the_program():
    twice = raw_rule(
        "twice",
        "Two negations cancel.",
        '(rule ((= e (Generic_1 h (Generic_1 h x))) (Label h "{negf(x0)}")) ((union e x)))',
    )
    negated = program("%n = arith.negf %a : T", "%r = arith.negf %n : T", dtype="f32")
    result = eqsat.optimize(negated, twice, cost="flops")
    assert result.program.entry.results == negated.entry.parameters[:1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("(rewrite (Generic_2 h a b)", "test_dsl.py:.*rule bad"),
        ("(rewrite (Generic_2 h a b) c)", "(?s)test_dsl.py:.*rule bad.*[Uu]nbound"),
        ("(rewrite (Missing h a) a)", "(?s)test_dsl.py:.*rule bad.*Missing"),
        ('(rule ((Generic_2 h a b)) ((panic "stop here")))', "(?s)rule bad.*stop here"),
        ('(rewrite (Generic_2 h a b) (Slice "mine" a))', "made up the head 'mine'"),
        ("(rewrite (Generic_2 h a b) (Slice h a))", "a raw rule made"),
    ],
)
def test_a_mistake_in_raw_egglog_is_an_error(source, message):
    with pytest.raises(eqsat.Error, match=message):
        eqsat.saturate(program(*FACTORED), raw_rule("bad", "Bad.", source))


def names(*args):
    return {r.name for r in select_rules(*args)}


def test_sets_compose():
    assert names("pad, broadcast") == names("pad") | names("broadcast")
    assert names(["pad", [distribute]]) == names("pad") | {"distribute"}
    assert names("none", "pad", "pad_of_pad") == names("pad") - {"pad_of_pad"}
    assert names("none") == set()


def test_rules_load_from_a_module_or_a_path(examples):
    assert names(sys.modules[__name__]) == {"distribute"}
    assert names(examples / "custom_rule.py") == {"sum_before_product"}
    assert names("none", str(examples / "custom_rule.py"), "sum_before_product") == set()


def test_the_custom_example_makes_its_program_cheaper(examples):
    given = eqsat.load(examples / "sum_of_matmul.mlir")
    plain = eqsat.optimize(given, "none")
    result = eqsat.optimize(given, examples / "custom_rule.py")
    assert result.report.after.cost < plain.report.after.cost / 4
    a, b = np.random.default_rng(0).integers(-9999, 9999, (2, 256, 256), np.int32)
    np.testing.assert_array_equal(result.compile("numpy")(a, b), (a @ b).sum(1, dtype=np.int32))


@pytest.fixture
def install(monkeypatch):
    """Pretend that a package declares a rule set."""

    def declare(name, target):
        point = EntryPoint(name, target, "eqsat.rules")
        monkeypatch.setitem(plugins.installed("rules"), name, point)
        rule_sets.cache_clear()

    yield declare
    rule_sets.cache_clear()


def test_rules_load_from_an_entry_point(install):
    install("mine", __name__)
    assert names("mine") == {"distribute"}
    assert distribute in select_rules("default")


def test_a_broken_entry_point_is_named(install):
    install("mine", "no_such_module")
    with pytest.raises(eqsat.Error, match=r"mine.*no_such_module"):
        names("default")


def test_a_misspelled_name_gets_a_suggestion():
    with pytest.raises(eqsat.Error, match="Did you mean slice_of_pad"):
        names("slice_of_pads")


def test_a_users_rule_takes_the_name_of_a_built_in_one_but_not_of_another_users():
    @rule(elementwise("negf", x))
    def pad_of_pad(x):
        return x

    first = pad_of_pad

    @rule(elementwise("absf", x))
    def pad_of_pad(x):
        return x

    assert first in select_rules(["pad", first])
    assert len(select_rules(["pad", first])) == len(select_rules("pad"))
    with pytest.raises(eqsat.Error, match="two rules are called pad_of_pad"):
        names(["pad", first, pad_of_pad])


MISTAKES = {
    "which its pattern does not bind": """
        @rule(x + y)  # here
        def r(x, w): return x""",
    "takes a Box, but the variable y is a Tensor": """
        @rule(Slice(x, y))  # here
        def r(x): return x""",
    "missing a required argument": """
        @rule(Slice(x))  # here
        def r(x): return x""",
    "no scalar op called 'plus'": """
        @rule(elementwise("plus", x, y))  # here
        def r(x): return x""",
    "must be an op with variables": """
        @rule(x)  # here
        def r(x): return x""",
    "write @rule(PATTERN)": """
        @rule  # here
        def r(x): return x""",
    "ZeroDivisionError": """
        def helper(n):
            return n // 0  # here
        @rule(x + y)
        def r(x): return helper(x.rank)""",
    "but gave a": """
        @rule(x + y)  # here
        def r(x): return Reshape(x, (1, *x.shape))""",
    "not a permutation": """
        @rule(x + y)
        def r(x):
            return Transpose(x, (7,))  # here""",
    "not NoneType": """
        @rule(x + y)  # here
        def r(x): pass""",
    "Is a variable missing from its arguments?": """
        @rule(x + y)  # here
        def r(x): return y + x""",
    "made up the tensor": """
        @rule(x + y)  # here
        def r(x): return x + Parameter("w", x.type)""",
    "numerics is strict, fast or real": """
        @rule(x + y, numerics="loose")  # here
        def r(x): return x""",
    "the variable x is both": """
        @rule(Slice(x, var("x", Box)))  # here
        def r(x): return x""",
    "a sort is a class": """
        w = var("w", "Tensor")  # here""",
    "NameError": """
        @rule(x + w)  # here
        def r(x): return x""",
    "SyntaxError": """
        def r(x:  # here""",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_at_the_authors_line(message, tmp_path, capsys):
    text = "from eqsat.dsl import *\nx, y = var('x', Tensor), var('y', Tensor)"
    text += textwrap.dedent(MISTAKES[message])
    line = next(k for k, line in enumerate(text.splitlines(), 1) if "# here" in line)
    rules, source = tmp_path / "my rules.py", tmp_path / "p.mlir"
    rules.write_text(text)
    source.write_text(program(*FACTORED).to_mlir())
    assert main(["opt", str(source), "--rules", str(rules)]) == 2
    assert re.search(f"my rules.py:{line}: .*{re.escape(message)}", capsys.readouterr().err)


def test_a_rule_file_may_be_saved_on_windows(examples, tmp_path):
    text = (examples / "custom_rule.py").read_text() + "# größer\n"
    (tmp_path / "r.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert names(tmp_path / "r.py") == {"sum_before_product"}
