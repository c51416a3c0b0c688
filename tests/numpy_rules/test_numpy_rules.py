"""Rules whose sides are numpy functions."""

import numpy as np
import pytest

import eqsat
from eqsat.checking import check_rule
from eqsat.dsl import (
    Contract,
    DType,
    Einsum,
    Parameter,
    Reshape,
    compute,
    element,
    generic,
    iota,
    numpy_rule,
    scalar,
    sizes,
)
from eqsat.ir.tensor import walk
from eqsat.numpy_rules.fixed import fixed_value
from eqsat.rewrite.library import select_rules


@numpy_rule(lambda a, b: np.trace(a @ b), "ij,ji", numerics="fast")
def trace_of_product(a, b):
    """Only the diagonal of the product is needed."""
    return (a * b.T).sum()


@numpy_rule(lambda x, w, b: (x @ w + b).mean(-2), "...ij,jk,k", numerics="fast")
def mean_first(x, w, b):
    return x.mean(-2) @ w + b


@numpy_rule(lambda x, y: ((x[:, None] + y) ** 2).sum(1), "n,m", numerics="real")
def pairwise_squares(x, y):
    return len(y) * x**2 + 2 * x * y.sum() + (y**2).sum()


@numpy_rule(lambda x: np.tri(len(x), dtype=x.dtype) @ x, "nk", numerics="fast")
def running_sum(x):
    return np.cumsum(x, 0)


@numpy_rule(lambda u, v, x: (u @ v.T - x) @ v, "ik,jk,ij", numerics="fast")
def gradient(u, v, x):
    return u @ (v.T @ v) - x @ v


def kronecker(a, b, x):
    return (a[:, None, :, None] * b[None, :, None, :]).reshape(len(a) * len(b), -1) @ x


@numpy_rule(kronecker, "ij,kl,(j*l)", numerics="fast")
def kronecker_by_parts(a, b, x):
    return (a @ x.reshape(a.shape[1], -1) @ b.T).ravel()


def one_hot(i, t):
    return (i[:, None] % len(t) == np.arange(len(t))).astype(t.dtype) @ t


@numpy_rule(one_hot, "n:i64,vk", numerics="fast")
def lookup(i, t):
    return t[i % len(t)]


@numpy_rule(lambda x: np.concatenate([x, x[::-1]]).max(), "(n+1)")
def mirrored_maximum(x):
    return x.max()


def arrays(*shapes, dtype="f4"):
    rng = np.random.default_rng(0)
    return [rng.integers(1, 9, shape).astype(dtype) for shape in shapes]


def program_of(function, args):
    return eqsat.jit(function, rules="none").optimize(*args).egraph.program


def fires(rule, function, args, numerics="real", others="none", program=None):
    """Whether it does. Every form that it gives the result must have numpy's value."""
    egraph = eqsat.saturate(program or program_of(function, args), [rule, others], numerics)
    values, given = egraph.representatives(), dict(zip(egraph.program.entry.parameters, args))
    for node in egraph.classes[egraph.roots[0]] if others == "none" else ():
        form = node.head.with_operands(values[k] for k in node.children)
        np.testing.assert_allclose(compute([form], given)[0], function(*args), rtol=1e-5)
    return egraph.statistics[rule.name].fired > 0


@pytest.mark.parametrize(
    "spelling",
    [
        lambda a, b: np.trace(a @ b),
        lambda a, b: np.trace(b @ a),
        lambda a, b: np.trace((a @ b).T),
        lambda a, b: np.trace(b.T @ a.T),
        lambda a, b: np.diag(a @ b).sum(),
        lambda a, b: np.einsum("ij,ji", a, b),
        lambda a, b: np.einsum("ii", np.einsum("ij,jk->ki", a, b)),
        lambda a, b: np.einsum("ij,ji->i", a, b).sum(),
        lambda a, b: np.trace((a[:, :, None] * b[None]).sum(1)),
        lambda a, b: np.diagonal((b.T[None] * a[:, None]).sum(2)).sum(),
    ],
)
def test_it_matches_other_spellings(spelling):
    assert fires(trace_of_product, spelling, arrays((4, 6), (6, 4)), "fast")


@pytest.mark.parametrize(
    "other",
    [
        lambda a, b: (a @ b).sum(),
        lambda a, b: np.trace(a @ b, 1),
        lambda a, b: np.trace((a @ b)[::-1]),
        lambda a, b: np.diag(a @ b).max(),
        lambda a, b: np.diag(a @ b).sum(initial=1),
        lambda a, b: np.trace((a[:, :, None] + b[None]).sum(1)),
        lambda a, b: np.trace((2 * a[:, :, None] * b[None]).max(1)),
    ],
)
def test_it_matches_no_other_formula(other):
    assert not fires(trace_of_product, other, arrays((4, 4), (4, 4)))


@pytest.mark.parametrize(
    ("rule", "function", "shapes"),
    [
        (trace_of_product, lambda a, b: np.trace(a @ b.T), [(5, 5), (5, 5)]),
        (mean_first, lambda x, w, b: (b + x @ w).mean(0), [(6, 4), (4, 3), (3,)]),
        (mean_first, lambda x, w, b: (x @ w + b).sum(1) / 7, [(2, 7, 4), (4, 3), (3,)]),
        (pairwise_squares, lambda x, y: np.square(y[:, None] + x).sum(0), [(5,), (5,)]),
        (running_sum, lambda x: np.tril(np.ones((90, 90), "f4")) @ x, [(90, 3)]),
        (running_sum, lambda x: x @ np.triu(np.ones((9, 9), "f4")), [(3, 9)]),
        (gradient, lambda u, v, x: (u @ v - x) @ v.T, [(4, 4), (4, 4), (4, 4)]),
        (kronecker_by_parts, kronecker, [(2, 3), (4, 5), (15,)]),
        (mirrored_maximum, lambda x: np.concatenate([x, x[::-1]]).max(), [(7,)]),
    ],
)
def test_sizes_literals_and_constants_follow_the_match(rule, function, shapes):
    assert fires(rule, function, arrays(*shapes))


def test_it_matches_what_tidying_leaves():
    args = arrays((6, 4), (4, 3), (3,))
    assert fires(mean_first, lambda x, w, b: (x @ w + b).mean(0), args, others="simplify")


@pytest.mark.parametrize(
    ("rule", "function", "shapes"),
    [
        (mean_first, lambda x, w, b: (x @ w + b).sum(0) / 4, [(6, 4), (4, 3), (3,)]),
        (running_sum, lambda x: np.tri(90, k=1, dtype="f4") @ x, [(90, 3)]),
        (gradient, lambda u, v, x: (u @ v.T - x) @ v.T, [(4, 4), (4, 4), (4, 4)]),
        (gradient, lambda u, v, x: (u @ v.T - x) @ u, [(4, 4), (4, 4), (4, 4)]),
        (mirrored_maximum, lambda x: np.concatenate([x[1:], x[1:]]).max(), [(7,)]),
    ],
)
def test_a_near_miss_is_no_match(rule, function, shapes):
    assert not fires(rule, function, arrays(*shapes))


def test_an_argument_may_have_a_type_of_its_own():
    assert fires(lookup, one_hot, [np.array([3, -1, 12]), *arrays((5, 2))])


TRACE = """
func.func @main(%a: tensor<?x?xi32>, %b: tensor<?x?xi32>) -> tensor<i32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %t = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j, i)>,
                     affine_map<(i, j) -> ()>],
    iterator_types = ["reduction", "reduction"]
  } ins(%a, %b : tensor<?x?xi32>, tensor<?x?xi32>) outs(%zero : tensor<i32>) {
  ^bb0(%x: i32, %y: i32, %s: i32):
    %p = arith.muli %x, %y : i32
    %n = arith.addi %p, %s : i32
    linalg.yield %n : i32
  } -> tensor<i32>
  return %t : tensor<i32>
}"""


def test_it_matches_mlir_of_dynamic_sizes_and_is_strict_on_integers():
    assert eqsat.saturate(eqsat.parse(TRACE), [trace_of_product]).firings
    floats = program_of(lambda a, b: np.trace(a @ b), arrays((3, 3), (3, 3)))
    assert not eqsat.saturate(floats, [trace_of_product]).firings


def test_a_mask_may_be_a_test_of_positions_in_the_body():
    @numpy_rule(lambda x: np.tril(x).sum(1), "ii", types="float")
    def turned(x):
        return np.triu(x.T).sum(0)

    def function(x):
        return np.tril(x).sum(1)

    program = program_of(function, args := arrays((5, 5)))
    [root], [x] = program.roots, program.entry.parameters
    below = scalar.apply("cmpi.sge", *(element(iota(x.shape, axis)) for axis in (0, 1)))
    kept = generic(scalar.apply("select", below, element(x), scalar.const(0, x.dtype)), x.shape)
    program = program.with_roots([root.with_operands([kept, root.inits[0]])])
    assert fires(turned, function, args, "strict", program=program)


def test_an_initial_value_is_an_addend():
    @numpy_rule(lambda a, b, c: (a @ b + c).sum(1), "ij,jk,ik", numerics="fast")
    def sums_first(a, b, c):
        return a @ b.sum(1) + c.sum(1)

    def function(a, b, c):
        return (a @ b + c).sum(1)

    args = arrays((3, 3), (3, 3), (3, 3))
    program = program_of(function, args)
    [root], start = program.roots, Contract(*program.entry.parameters, Einsum("ij", "jk", "ik"))
    program = program.with_roots([root.with_operands([start, root.inits[0]])])
    assert fires(sums_first, function, args, program=program)


def test_equal_fixed_values_have_one_fact_in_whichever_order_they_meet():
    counts = iota((6,), 0)
    round_trip = Reshape(Reshape(counts, (2, 3)), (6,))
    assert fixed_value(round_trip) is counts
    assert fixed_value.meet(counts + 0, counts) is fixed_value.meet(counts, counts + 0) is counts


def test_a_strict_rule_on_floats_matches_only_what_rounds_alike():
    @numpy_rule(lambda a, b, c: -(a * b * c), "n,n,n", types="float")
    def negation_first(a, b, c):
        return -a * b * c

    def regrouped(a, b, c):
        return -((a[:, None] * b).sum(1) * c)

    args = arrays((3,), (3,), (3,))
    assert fires(negation_first, lambda a, b, c: -(c * (b * a)), args, "strict")
    assert not fires(negation_first, regrouped, args, "strict")
    assert check_rule(negation_first, instances=12).passed


@pytest.mark.parametrize("skipped", [(), "algebra"])
def test_it_pays_beside_the_built_in_rules(skipped):
    @numpy_rule(lambda a, b: (a @ b).sum(), "ij,jk", numerics="fast")
    def sums_first(a, b):
        return a.sum(0) @ b.sum(1)

    args = arrays((200, 200), (200, 200))
    program = program_of(lambda a, b: np.einsum("ij,kj->ik", a, b).sum(), args)
    result = eqsat.optimize(program, select_rules("default", sums_first, skipped), "fast")
    assert result.report.after.cost < result.report.before.cost / 5
    assert np.isclose(eqsat.evaluate(result.program, *args), (args[0] @ args[1].T).sum())


@pytest.mark.parametrize(
    "rule", [trace_of_product, mean_first, running_sum, kronecker_by_parts, lookup], ids=str
)
def test_the_checker_passes_a_true_rule(rule):
    verdict = check_rule(rule, instances=12)
    assert verdict.passed, verdict.problem


def test_the_checker_refutes_a_false_one():
    @numpy_rule(lambda a, b: np.trace(a @ b), "ii,ii", numerics="fast")
    def no_transpose(a, b):
        return (a * b).sum()

    @numpy_rule(lambda x, c: (x + c).max(), "(n+1),", numerics="fast")
    def wraps_on_integers(x, c):
        return x.max() + c

    assert "but should be" in check_rule(no_transpose).problem
    found = check_rule(wraps_on_integers).counterexample
    assert {x.dtype.is_float for x in found.inputs} == {False}


def test_its_equations_are_over_symbols_for_each_type_and_rank():
    pairs = kronecker_by_parts.equations()
    assert {left.dtype for left, _ in pairs} == set(DType) - {DType.i1, DType.index}
    i, j, k, m = (sizes.symbol(name).expr for name in "ijkl")
    for left, right in pairs:
        shapes = {x.name: x.shape for x in walk([right]) if isinstance(x, Parameter)}
        assert shapes == {"a": (i, j), "b": (k, m), "x": (j * m,)} and left.shape == (i * k,)
    assert {(x.dtype.is_float, x.rank) for x, _ in mean_first.equations()} == {
        (True, rank) for rank in (1, 2, 3)
    }
    assert all(x.is_core for pair in running_sum.equations() for x in walk(pair))
    assert select_rules("slice_of_slice")[0].equations() == []


@pytest.mark.parametrize(
    ("left", "shapes", "right", "line", "message"),
    [
        ("a, b: a @ b", '"ij,jk"', "a, b): return (a @ b).T", 3, r"differ: \(i\)x\(k\)xf32 and"),
        ("a, b: a @ b", '"ij,kj"', "a, b): return a @ b", 3, "cannot multiply matrices"),
        ("a: -a", '"i"', "a): return a if a[0] else -a", 4, "a branch on a traced value"),
        ("a: -a", '"i"', "a): return np.unwrap(a) * missing", 4, "np.unwrap cannot be traced"),
        ("a: -a", '"i"', "a): return a * missing", 4, "NameError"),
        ("a: -a", '"i"', "a): return a, a", 3, "one array, not tuple"),
        ("a: -a", '"i"', "a, b): return b", 3, "only the right side takes b"),
        ("a, b: -a", '"i,i"', "a, b): return b", 3, "only the right side of wrong uses b"),
        ("a: a", '"i"', "a): return -a", 3, "must compute something"),
        ("a: a[: len(a) // 2]", '"i"', "a): return a", 3, "not do the same at every size"),
        ("a: -a", '"i"', "a): return -a if len(a) < 99 else a", 3, "not do the same at every"),
        ("a: np.cumsum(a)", '"i"', "a): return a", 3, "only on the right side"),
        ("a, b: a + b", '"i"', "a): return a", 3, "1 shapes, for 2 arguments"),
        ("a: -a", '"i->j"', "a): return a", 3, "is not a shape"),
        ("a: -a", '"(i/2)"', "a): return a", 3, "is not a size"),
        ("a: -a", '"i", types="complex"', "a): return a", 3, "types is a list of"),
        ("a: -a", '"i", numerics="quick"', "a): return -a", 3, "numerics is strict"),
    ],
)
def test_a_mistake_is_reported_at_its_line(tmp_path, left, shapes, right, line, message):
    file = tmp_path / "mine.py"
    file.write_text(
        "import numpy as np\nfrom eqsat.dsl import numpy_rule\n"
        f"@numpy_rule(lambda {left}, {shapes})\ndef wrong({right}\n"
    )
    with pytest.raises(eqsat.Error, match=rf"^{file}:{line}: .*{message}"):
        select_rules(str(file))
