"""An op that a user defines works in every stage, and its faults are named."""

import runpy

import numpy as np
import pytest

import eqsat
from eqsat import cli
from eqsat.backends.registry import emit
from eqsat.checking import check_rule
from eqsat.checking.blame import blame
from eqsat.dsl import (
    Concat,
    Contract,
    DType,
    Einsum,
    IndexMap,
    Iota,
    Parameter,
    ProgramError,
    Read,
    Reshape,
    Tensor,
    TensorType,
    Transpose,
    View,
    any_of,
    element,
    elementwise,
    fill,
    generic,
    raw_rule,
    reduce,
    require,
    rule,
    scalar,
    sizes,
    var,
)
from eqsat.extraction import serialize, solve
from eqsat.ir.program import Function, Port, Program
from tests.ir import own_ops
from tests.ir.own_ops import (
    ByHost,
    ByHostOrOps,
    ByLoops,
    ByOps,
    Doubled,
    Gram,
    Horner,
    Moment,
    Ramp,
    Range,
    Reversed,
    Shifted,
    Sorted,
    Take,
    rules_for,
)

BACKENDS = ["native", "numpy", "jax", "reference"]
X = np.random.default_rng(0).integers(-9, 9, (5, 12)).astype(np.float32)
N = np.arange(-7, 53, dtype=np.int64).reshape(5, 12) * 3**30
each_backend = pytest.mark.parametrize("backend", BACKENDS)
static_or_not = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def program_of(build, example=X, dynamic=False):
    shape = [sizes.symbol(f"x.{k}").expr for k in range(example.ndim)] if dynamic else example.shape
    x = Parameter("x", TensorType(tuple(shape), DType.of(example.dtype)))
    result = build(x)
    return Program((Function("main", (Port(x.type),), (Port(result.type),), (x,), (result,)),))


def compiled(result, backend):
    if backend == "jax":
        pytest.importorskip("jax")
    if backend == "mlir":
        return lambda *args: eqsat.evaluate(eqsat.parse(result.program.to_mlir()), *args)
    if backend == "source":
        exec(emit(result.program, result.plan, "numpy"), scope := {})
        return scope["main"]
    return result.compile(backend, check_bounds=backend == "native")


def same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def negated(x):
    return elementwise("negf", x)


def row_sums(x):
    return reduce("add", x, (1,), fill(0, x.dtype, x.shape[:1]))


def shifted(a, by):
    return np.concatenate([np.full((by, a.shape[1]), 7, a.dtype), a])[: len(a)]


def last_rows(x):
    return Take(x, Iota(IndexMap((3,), (sizes.positions((3,))[0] * 4 + 1,))))


USES = {
    "ops": (lambda x: ByOps(ByOps(x)) * x, lambda a: 4 * a * a),
    "loops": (lambda x: negated(ByLoops(negated(x))), lambda a: 2 * a),
    "host or ops": (lambda x: ByHostOrOps(negated(x)) - x, lambda a: -3 * a),
    "view": (lambda x: Reversed(negated(x), 1) + Reversed(x), lambda a: a[::-1] - a[:, ::-1]),
    "guard": (lambda x: Shifted(negated(x), 2, 7.0), lambda a: shifted(-a, 2)),
    "size": (lambda x: Shifted(x, x.shape[1] // 4, 7.0), lambda a: shifted(a, a.shape[1] // 4)),
    "two folds": (lambda x: Range(negated(x)), lambda a: np.ptp(a, 1)),
    "in order": (Horner, lambda a: np.polyval(a.T, np.float32(0.5))),
    "step": (
        lambda x: Moment(x, row_sums(x)),
        lambda a: (a - a.sum(1)[:, None]) @ np.arange(a.shape[1], dtype="f4"),
    ),
    "dot": (lambda x: Gram(x, negated(x)), lambda a: a @ -a.T),
    "look-up": (lambda x: last_rows(negated(x)), lambda a: -a[np.array([1, 5, 9]) % len(a)]),
    "source": (
        lambda x: Ramp(x.type) + x,
        lambda a: np.arange(a.size, dtype="f4").reshape(a.shape) + a,
    ),
}
CALLS = {
    "alone": (Sorted, np.sort),
    "between kernels": (
        lambda x: Sorted(Transpose(x + x, (1, 0)), "down") - Transpose(x, (1, 0)),
        lambda a: np.sort(2 * a.T)[:, ::-1] - a.T,
    ),
    "in a row": (lambda x: ByHost(Sorted(ByOps(x))), lambda a: 4 * np.sort(a)),
    "of a fill": (lambda x: ByHost(fill(3, x.dtype, x.shape)) + x, lambda a: a + 6),
}


@static_or_not
@pytest.mark.parametrize("name", USES)
def test_an_op_runs_everywhere_and_is_written(name, dynamic):
    build, expected = USES[name]
    result = eqsat.optimize(program_of(build, X, dynamic))
    for backend in ["mlir", "source", *BACKENDS]:
        run = compiled(result, backend)
        for a in [X, X[:1, :1], X.T[:, :3]] if dynamic else [X]:
            same(run(a), expected(a))


@static_or_not
@each_backend
@pytest.mark.parametrize("name", CALLS)
def test_a_plan_calls_the_host(name, backend, dynamic):
    build, expected = CALLS[name]
    run = compiled(eqsat.optimize(program_of(build, N, dynamic)), backend)
    large = np.random.default_rng(0).integers(-99, 99, (700, 500))
    for a in [N, N[:0], large, N[:1, :1]] if dynamic else [N, -N]:
        same(run(a), expected(a))


@each_backend
@pytest.mark.parametrize("dtype", [DType.i1, DType.i8, DType.bf16, DType.f64], ids=str)
def test_every_type_reaches_the_host(dtype, backend):
    a = (X / 3).astype(dtype.numpy)
    same(compiled(eqsat.optimize(program_of(Sorted, a)), backend)(a), np.sort(a))


def test_jax_transforms_a_call():
    jax = pytest.importorskip("jax")
    run = eqsat.optimize(program_of(Sorted)).compile("jax")
    same(jax.jit(jax.vmap(run))(np.stack([X, -X])), np.sort([X, -X]))


@pytest.mark.parametrize("form", ["mlir", "source"])
def test_a_call_alone_cannot_be_written(form):
    with pytest.raises(
        eqsat.Error, match="Sorted calls a Python function, which cannot be written"
    ):
        compiled(eqsat.optimize(program_of(Sorted)), form)(X)


def test_a_plan_prefers_the_call():
    assert [k.kind for k in eqsat.optimize(program_of(ByHostOrOps)).plan.kernels] == ["call"]


@static_or_not
@pytest.mark.parametrize("extractor", ["auto", "greedy", "ilp"])
@pytest.mark.parametrize("op", [ByOps, ByLoops, ByHost])
def test_rules_introduce_and_match_it(op, extractor, dynamic):
    def dear(x):
        body = scalar.apply("ipowi", element(x), scalar.const(1, x.dtype))
        return generic(body, x.shape) + x

    a = np.tile(N, (20, 20))
    program = program_of(lambda x: dear(x) - dear(x * x), a, dynamic)
    result = eqsat.optimize(program, rules_for(op), cost="flops", extractor=extractor)
    assert result.report.rules_used[f"difference_of_{op.__name__}"] == 1
    assert result.report.after.cost < result.report.before.cost
    assert f"-> {op.__name__}(x0)" in result.explain()
    assert f">{op.__name__}</text>" in result.to_html() and 'id="After0"' in result.to_html()
    same(result.compile()(a), 2 * (a - a * a))


def test_an_op_is_priced_as_what_it_lowers_to():
    def work(build):
        work = eqsat.optimize(program_of(build), "none").plan.work
        return work.flops, work.contraction_flops

    assert work(ByOps) == work(ByLoops) == work(ByHost) == (X.size, 0)
    assert (
        Gram(*[program_of(ByOps).entry.parameters[0]] * 2).work().contraction_flops == 2 * 25 * 12
    )

    class Product(Gram):
        def expand(self):
            zeros = fill(0, self.dtype, self.shape)
            return Contract(self.x, self.y, zeros, Einsum("ik", "jk", "ij"))

    def cheapest(build):
        egraph = eqsat.saturate(program_of(lambda x: build(negated(x), x)), "none")
        problem = serialize(egraph, "bytes").problem
        return problem.cost(solve(problem, "ilp").choices)

    assert cheapest(Product) == cheapest(Gram) == cheapest(lambda x, y: Product(x, y).expand())


@each_backend
def test_the_example(examples, backend):
    assert len((examples / "custom_op.py").read_text().splitlines()) <= 40
    result = eqsat.optimize(eqsat.load(examples / "fifth_power.mlir"), examples / "custom_op.py")
    assert result.report.rules_used == {"power_by_squaring": 1}
    a = np.arange(-384, 384, dtype=np.int32).reshape(3, 256)
    same(compiled(result, backend)(a), a * a * a * a * a)


def test_rule_files_with_ops_pass_the_checker(examples, capsys):
    files = [own_ops.__file__, str(examples / "custom_op.py")]
    assert cli.main(["rules", "check", *files, "--instances", "20", "--rank", "1"]) == 0
    assert "10 passed" in capsys.readouterr().out


@pytest.mark.parametrize("op", [Range, Horner, Moment, Gram, Take])
def test_the_checker_draws_any_op(op):
    @rule(any_of(op))
    def by_way_of_a_view(it):
        return Reversed(Reversed(it))

    verdict = check_rule(by_way_of_a_view, instances=10)
    assert verdict.instances >= 5 and verdict.passed, verdict.problem


class WrongOps(Doubled):
    def expand(self):
        return self.x * self.x


class WrongLoops(Doubled):
    def element(self, loops, x):
        return x


class WrongHost(Doubled):
    def call(self, sizes, x):
        return x


@pytest.mark.parametrize(
    ("op", "method"), [(WrongOps, "expand"), (WrongLoops, "element"), (WrongHost, "call")]
)
def test_the_checker_compares_a_lowering_with_the_meaning(op, method):
    verdict = check_rule(rules_for(op)[0], instances=20)
    assert f"{op.__name__}.{method} differs from its evaluate" in verdict.problem


def test_the_checker_finds_a_read_that_leaves_its_operand():
    class Astray(ByLoops):
        def reads(self, at):
            return [Read(tuple(i + (i + 1) // n for i, n in zip(at, self.shape)))]

    @rule(Reversed(var("x", Tensor)) + Reversed(var("x", Tensor)))
    def astray(x):
        require(x.type.is_static and x.type.size and 1 not in x.shape, "it is a corner")
        return Reversed(Astray(x))

    assert "index out of bounds" in check_rule(astray, instances=20).problem


def test_a_counterexample_with_an_op_runs(tmp_path, capsys):
    @rule(Sorted(var("x", Tensor), "down"))
    def wrong(x):
        return Sorted(x, "up")

    script = tmp_path / "script.py"
    script.write_text(check_rule(wrong).counterexample.script())
    runpy.run_path(str(script))
    before, after = capsys.readouterr().out.split("after:")
    assert before.removeprefix("before:") != after


def test_a_run_that_differs_blames_the_op():
    assert "WrongOps.expand differs" in blame(eqsat.optimize(program_of(WrongOps)), [X])


def defined(name="Mine", base=Tensor, without=(), **members):
    parts = {"infer": Doubled.infer, "evaluate": Doubled.evaluate} | members
    fields = {"x": Tensor} if base is Tensor else {}
    kept = {key: value for key, value in parts.items() if key not in without}
    return type(Tensor)(name, (base,), {"__annotations__": fields} | kept)


def introducing(op):
    x = var("x", Tensor)

    @rule(x + x)
    def introduce(x):
        return op(x)

    return introduce


def reading(*at, **options):
    return {"reads": lambda self, _: [Read(at, **options)], "element": ByLoops.element}


def summed(self, loops, x):
    return loops.fold("addf", x, x)


FAULTS = {
    "has no type: define infer": {"without": ["infer"], "expand": ByOps.expand},
    "has no meaning in numpy: define evaluate": {"without": ["evaluate"], "expand": ByOps.expand},
    "has no lowering: define expand": {},
    "has no lowering.*source_index": {"base": View},
    "has no work: define work": {"call": ByHost.call},
    "must give a Work, not int": {"call": ByHost.call, "work": lambda self: 5},
    "infer must give a TensorType": {"infer": lambda self: self.x.shape},
    "test_own_ops.py:.*IndexError": {"infer": lambda self: self.x.shape[9]},
    "must give a tensor of type 5x12xf32, not 60xf32": {"expand": lambda s: Reshape(s.x, (60,))},
    "must give a tensor of type 5x12xf32, not NoneType": {"expand": lambda self: None},
    "made up the tensor": {"expand": lambda self: Parameter("p", self.type)},
    "expands to itself": {"expand": lambda self: negated(self)},
    "must give a f32 Scalar, not f64": {"element": lambda s, _, x: scalar.convert(x, DType.f64)},
    "must give a f32 Scalar, not int": {"element": lambda *_: 2},
    "needs 2 indices": reading(0),
    "leaves its 5x12xf32, at 12": reading(0, 12),
    "needs the property fold_shape": {
        "element": lambda s, loops, x: loops.fold("addf", x, scalar.const(1, x.dtype))
    },
    "needs each_step=True": reading(0, 0) | {"element": summed, "fold_shape": (2,)},
    "divsi may fail: use loops.call": {
        "element": lambda s, loops, x: scalar.convert(
            scalar.apply("divsi", *map(loops.index, loops.at)), x.dtype
        )
    },
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_missing_or_wrong_part_is_named(message):
    introduce = introducing(defined(**FAULTS[message]))
    with pytest.raises(eqsat.Error, match=f"Mine.*{message}"):
        eqsat.optimize(program_of(lambda x: x + x), introduce)


def overwrite(self, sizes, x):
    x *= 2
    return x


@each_backend
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda *_: 1 // 0, r"test_own_ops.py:\d+: .*ZeroDivisionError"),
        (lambda s, _, x: x[0], r"must give float32\[5, 12\], not float32\[12\]"),
        (lambda s, _, x: x.astype("f8"), r"must give float32\[5, 12\], not float64"),
        (overwrite, "read-only"),
    ],
    ids=["raises", "shape", "dtype", "writes"],
)
def test_a_function_that_fails_is_named(function, message, backend, capfd):
    failing = [True]

    def call(self, sizes, x):
        return function(self, sizes, x) if failing else 2 * x

    op = defined(evaluate=call, call=call, work=Doubled.work)
    run = compiled(eqsat.optimize(program_of(lambda x: negated(op(x)))), backend)
    for _ in range(2):
        with pytest.raises(eqsat.Error, match=f"the op Mine: .*{message}"):
            run(X.copy())
    failing.clear()
    same(run(X), -2 * X)
    assert not capfd.readouterr().err


@each_backend
def test_a_call_may_fail_the_program(backend):
    def call(self, sizes, x):
        raise ProgramError("it is singular")

    op = defined(evaluate=call, call=call, work=Doubled.work)
    with pytest.raises(eqsat.Error, match="@main failed: it is singular"):
        compiled(eqsat.optimize(program_of(op)), backend)(X)


def test_fields_that_cannot_work_are_refused():
    x = program_of(ByOps).entry.parameters[0]
    with pytest.raises(eqsat.Error, match=r"Mine.steps would hide Tensor.steps"):
        defined(__annotations__={"steps": int})
    with pytest.raises(eqsat.Error, match=r"Mine.xs is an operand, so annotate it"):
        defined(__annotations__={"xs": list[Tensor]})([x])
    with pytest.raises(eqsat.Error, match=r"Sorted.order must be hashable"):
        Sorted(x, X)


@each_backend
def test_attributes_that_compare_equal_stay_apart(backend):
    def borders(x):
        return Concat((Shifted(x, 5, 0.0), Shifted(x, 5, -0.0)), 0)

    signs = np.signbit(compiled(eqsat.optimize(program_of(borders)), backend)(X))
    same(signs[:, 0], np.arange(10) >= 5)


@pytest.mark.parametrize(
    "name", ["Reshape", "Input", "Map", "Matched", "abs", "Größe", "Generic_1"]
)
def test_an_op_may_have_any_name(name):
    first, second = defined(name, expand=ByOps.expand), defined(name, expand=ByOps.expand)

    @rule(first(var("x", Tensor)))
    def other(x):
        return second(x)

    result = eqsat.optimize(program_of(lambda x: Reshape(negated(first(x)), (60,))), other)
    assert result.egraph.statistics["other"].fired == 1
    same(result.compile("numpy")(X), -2 * X.ravel())


def test_a_raw_rule_names_the_op_that_was_defined_last():
    _stale, op = (
        defined("Same_op", evaluate=lambda s, _, x: x, expand=lambda s: s.x) for _ in "ab"
    )
    vanish = raw_rule("vanish", "", "(rewrite (Same_op h x) x)")
    assert len(eqsat.saturate(program_of(op), vanish).classes) == 1
    assert check_rule(vanish, instances=8).passed


@pytest.mark.parametrize("extractor", ["auto", "greedy", "tree", "ilp"])
def test_an_op_with_no_lowering_may_be_a_step_on_the_way(extractor):
    op = defined()

    @rule(op(var("x", Tensor)))
    def onward(x):
        return x - negated(x)

    program = program_of(lambda x: x + x)
    result = eqsat.optimize(program, [introducing(op), onward], extractor=extractor, fallback=False)
    assert result.egraph.statistics["onward"].fired == 1
    same(result.compile()(X), 2 * X)


@pytest.mark.parametrize("base", [Tensor, Transpose], ids=["new", "derived"])
def test_in_the_input_only_the_reference_runs_it(base):
    op = defined(base=base)
    result = eqsat.optimize(
        program_of(lambda x: op(x, (1, 0)) if base is Transpose else op(x)), "none"
    )
    same(result.compile("reference")(X), 2 * X)
    for attempt in result.compile, lambda: result.compile("numpy"), result.program.to_mlir:
        with pytest.raises(eqsat.Error, match="Mine has no lowering"):
            attempt()
