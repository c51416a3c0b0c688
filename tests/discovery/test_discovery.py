"""The search for cheaper forms, and the command that writes them as rules."""

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.discovery import finding
from eqsat.discovery.reading import read
from eqsat.discovery.search import Search
from eqsat.discovery.subgraphs import prospects
from eqsat.discovery.writing import Draft, drafts, rule_file
from eqsat.proving import Proof
from eqsat.rewrite.library import select_rules

N = 96


def arrays(shapes, dtype="f4"):
    rng = np.random.default_rng(0)
    return [
        rng.integers(-2, N + 2, N) if shape == "index" else rng.uniform(1, 3, shape).astype(dtype)
        for shape in shapes
    ]


def program_of(function, args):
    return eqsat.jit(function, rules="none").optimize(*args).egraph.program


def found_for(function, shapes, dtype="f4"):
    """The drafts for the whole of a function, lowest level first."""
    roots = program_of(function, arrays(shapes, dtype)).roots
    whole = max(prospects(roots, lambda: False), key=lambda subgraph: subgraph.ops)
    formula = read(whole)
    forms = Search(whole, formula, "fast").forms(6000, lambda: False) if formula else []
    return [drafts(formula, form)[0] for form in forms]


def kronecker(a, b, x):
    return (a[:, None, :, None] * b[None, :, None, :]).reshape(len(a) * len(b), -1) @ x


def one_hot(i, t):
    return (i[:, None] == np.arange(len(t))).astype(t.dtype) @ t


SQUARE, LINE = (N, N), (N,)
FORMULAS = {
    "diagonal": (lambda a, b: np.diag(a @ b), [SQUARE] * 2, "ij,ji", "fast"),
    "factor": (lambda a, b, c: a @ b - a @ c, [SQUARE] * 3, "ij,jk,jk", "fast"),
    "mean": (lambda x, w, b: (x @ w + b).mean(0), [SQUARE, SQUARE, LINE], "ij,jk,k", "fast"),
    "scaling": (lambda d, a: np.diag(d) @ a, [LINE, SQUARE], "i,ij", "fast"),
    "suffixes": (lambda x: x @ np.tri(x.shape[1], dtype=x.dtype), [SQUARE], "ij", "fast"),
    "before": (lambda x: np.tri(len(x), k=-1, dtype=x.dtype) @ x, [SQUARE], "ij", "real"),
    "lookup": (one_hot, ["index", SQUARE], "i:i64,(j+1)k", "fast"),
    "reshape": (kronecker, [(12, 10), (8, 9), (90,)], "ij,kl,(j*l)", "fast"),
    "maximum": (lambda x, y: (x[:, None] + y).max(1), [LINE] * 2, "i,j", "fast"),
    "ones": (lambda a, b: a @ b @ np.ones(b.shape[1], a.dtype), [SQUARE] * 2, "ij,jk", "fast"),
    "literal": (lambda x, y: (0.3 * np.outer(x, y)).sum(), [LINE] * 2, "i,j", "fast"),
    "squares": (lambda x, y: ((x[:, None] - y) ** 2).sum(1), [LINE] * 2, "i,j", "real"),
    "norm": (lambda u, v: ((u @ v.T) ** 2).sum(), [(N, 4)] * 2, "ij,kj", "real"),
    "centred": (lambda x, y, v: (x[:, None] - y) @ v, [LINE] * 3, "i,j,j", "real"),
    "exp": (lambda x, y: np.exp(x[:, None] + y).sum(1), [LINE] * 2, "i,j", "real"),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_form_is_found_for_all_sizes_with_its_level(name):
    function, shapes, general, level = FORMULAS[name]
    draft = found_for(function, shapes)[0]
    assert (draft.shapes, draft.numerics) == (general, level)
    # Both sides are plain numpy, so numpy can run them at sizes that the search never saw.
    extents = {"i": 7, "j": 4, "k": 6, "l": 5}
    written = general.replace("(j+1)", "j").replace("(j*l)", "m").split(",")
    args = [
        np.arange(-1, 6)
        if ":" in axes
        else arrays([[extents.get(k, 20) for k in axes]], "f8")[0] + n
        for n, axes in enumerate(written)
    ]
    names = dict(zip(draft.arguments, args), np=np)
    for side in (draft.left, draft.right):
        np.testing.assert_allclose(eval(side, names), function(*args), 1e-6, 1e-12)


@pytest.mark.parametrize(("dtype", "level"), [("i4", "strict"), ("f8", "fast")])
def test_the_element_type_decides_the_level(dtype, level):
    [draft] = found_for(lambda a, b, v: a @ b @ v, [SQUARE, SQUARE, LINE], dtype)
    assert (draft.right, draft.numerics) == ("a @ (b @ c)", level)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.minimum(np.outer(x, y), 5000).sum(),
        lambda x, y: (x[:, None] / (np.outer(x, y) + 1e-12)).sum(1),
        lambda x, y: (np.outer(x, y) * np.tri(N, k=40, dtype="f4")).sum(),
        lambda x, y: np.abs(x[:, None] - y).sum(),
        lambda x, y: np.where(np.outer(x, y) == 12345, 0, np.outer(x, y)).sum(1),
        lambda x, y: (np.outer(x, y) != 0).astype(x.dtype) @ y,
        lambda x, y: np.maximum(1 - abs(x[:, None] + y - 777), 0).sum(1) + x,
        lambda x, y: np.exp(-((x[:, None] - y - 7777) ** 2)).sum(1) + x,
        lambda x, y: np.abs(x[:, None] - y).sum(1) * 1e-12 + x,
    ],
)
def test_what_holds_only_for_small_samples_is_not_found(function):
    assert not found_for(function, [LINE] * 2)


def test_a_lookup_that_the_samples_never_reach_is_not_taken_for_zero():
    def shifted(i, t, x):
        return (i[:, None] == np.arange(len(t)) + 1000).astype(t.dtype) @ t + x

    assert not found_for(shifted, ["index", SQUARE, SQUARE])


def test_one_law_at_two_types_has_two_names():
    [whole], [real] = (
        found_for(lambda a, b, v: a @ b @ v, [SQUARE, SQUARE, LINE], t) for t in ("i4", "f4")
    )
    assert whole.right == real.right and whole.name != real.name


@pytest.fixture
def chain(tmp_path):
    args = arrays([SQUARE, SQUARE, LINE])
    (file := tmp_path / "chain.mlir").write_text(
        program_of(lambda a, b, v: a @ b @ v, args).to_mlir()
    )
    return file, args


@pytest.fixture
def brief_checks(monkeypatch):
    check = finding.check_rule
    monkeypatch.setattr(finding, "check_rule", lambda *a, **k: check(*a, **k, instances=10))


def with_no_other_rule(program, rules, level, limit):
    return eqsat.optimize(program, rules, level, time_limit=limit)


def discover(file, *options):
    out = file.with_suffix(".py")
    assert main(["rules", "discover", str(file), "-o", str(out), *options]) == 0
    return out


def test_the_command_writes_a_rule_that_pays(chain, capsys, brief_checks):
    file, args = chain
    out = discover(file, "--rules", "none")
    told = capsys.readouterr()
    assert "Nothing is left" in told.out and "--numerics fast" in told.out
    assert "subgraphs searched" in told.err
    text, [rule] = out.read_text(), select_rules(out)
    assert "return a @ (b @ c)" in text and "# Numerics: fast" in text and "# Proof: " in text
    result = eqsat.optimize(eqsat.load(file), rule, "fast")
    saved = 1 - result.report.after.cost / result.report.before.cost
    assert saved > 0.5 and rule.doc.startswith(f"Saves {saved:.1%}")
    a, b, v = args
    np.testing.assert_allclose(eqsat.evaluate(result.program, *args), a @ b @ v, 1e-5)
    again = ["rules", "discover", str(file), "--rules", str(out), "--numerics", "fast", "-o"]
    assert main([*again, str(out)]) == 2 and out.read_text() == text
    assert main([*again, "-"]) == 0 and capsys.readouterr().out == rule_file([])


def test_a_cost_models_unit_stays_text():
    draft = Draft("twice", ("a",), "i", "a + a", "2 * a", "strict", "integer")
    names = {"numpy_rule": lambda *_, **__: lambda function: function}
    exec(draft.text(doc := 'Saves 1 """\\ us"'), names)
    assert names["twice"].__doc__ == doc


def test_what_the_rules_in_use_reach_is_not_written(chain, capsys):
    out = discover(chain[0], "--rules", "algebra", "--numerics", "fast", "-v")
    assert "the rules in use do as well" in capsys.readouterr().err
    assert out.read_text() == rule_file([]) and select_rules("none", out) == []


def test_a_refuted_rule_is_dropped(chain, monkeypatch, brief_checks):
    program = eqsat.load(chain[0])

    def findings(verdict):
        proof = Proof("", "", verdict, 'a "reason"\nof two lines')
        monkeypatch.setattr(finding, "prove_rule", lambda rule, time_limit: proof)
        return list(finding.Discovery(program, with_no_other_rule, "fast").findings())

    assert findings("refuted") == []
    assert '# Proof: unknown. A "reason" of two lines\n' in findings("unknown")[0].text


def test_a_false_rule_is_checked_once_for_each_list_of_types(monkeypatch):
    check, checked = finding.check_rule, []
    monkeypatch.setattr(finding, "check_rule", lambda r, **k: checked.append(r) or check(r, **k))

    def twice(x, y):
        return (x[:, None] + y).max(1), (y[:, None] + x).max(1)

    program = program_of(twice, arrays([(900,), (999,)], "i8"))
    discovery = finding.Discovery(program, with_no_other_rule)
    assert list(discovery.findings()) == [] and len(checked) == 2
    assert [reason.partition(":")[0] for _, reason in discovery.rejected] == [
        "it fails for integer",
        "it fails for i64",
    ]


@pytest.mark.parametrize("hurried", ["the rules in use", "the new rule"])
def test_a_price_that_the_time_limit_cut_short_decides_nothing(chain, hurried):
    def optimize(program, rules, level, limit):
        is_hurried = bool(rules) == (hurried == "the new rule")
        return with_no_other_rule(program, [*rules, "slice"], level, 0 if is_hurried else limit)

    discovery = finding.Discovery(eqsat.load(chain[0]), optimize, "fast")
    assert list(discovery.findings()) == [] and not discovery.is_complete
    assert all("too little time" in reason for _, reason in discovery.rejected)


def test_an_interrupt_loses_no_rule_on_standard_output(chain, capsys, monkeypatch, brief_checks):
    findings = finding.Discovery.findings

    def interrupted(discovery):
        yield next(findings(discovery))
        raise KeyboardInterrupt

    monkeypatch.setattr(finding.Discovery, "findings", interrupted)
    assert main(["rules", "discover", str(chain[0]), "--rules", "none"]) == 130
    assert "return a @ (b @ c)" in capsys.readouterr().out


def test_no_time_finds_nothing(chain, capsys):
    assert discover(chain[0], "--time-limit", "0").read_text() == rule_file([])
    told = capsys.readouterr().out
    assert "The time limit ended it" in told and "chain.py, with no rule" in told


def test_the_output_is_a_file_of_rules_and_none_that_the_run_reads(chain, capsys):
    model = chain[0].with_name("model.py")
    model.write_text(text := "# Mine\n")
    for options, message in [
        (["-o", chain[0].with_suffix(".txt")], "End the name in .py"),
        (["-o", model, "--cost", model], "which -o would replace"),
        (["-o", model, "--extractor", model], "which -o would replace"),
    ]:
        assert main(["rules", "discover", str(chain[0]), *map(str, options)]) == 2
        assert message in capsys.readouterr().err and model.read_text() == text


@pytest.mark.parametrize(
    "options",
    [
        ["--time-limit", "-1"],
        ["--rules", "nothing"],
        ["--prefer", "distribute"],
        ["--cost", "nothing", "--time-limit", "0"],
    ],
)
def test_bad_options_leave_the_output_alone(chain, options):
    (out := chain[0].with_suffix(".py")).write_text("mine")
    assert main(["rules", "discover", str(chain[0]), "-o", str(out), *options]) == 2
    assert out.read_text() == "mine"
