"""Where numpy's meaning or a fresh contiguous result would differ from eager's, eqsat does not."""

import runpy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import eqsat
from tests.frontends.test_torch_compile import compiled, inference, nn, optimized, torch  # noqa: F401

F = nn.functional
NAN, INF = float("nan"), float("inf")


def grid():
    return torch.arange(-4.0, 8).reshape(3, 4)


def agrees(f, *args, dynamic=None):
    torch.manual_seed(1)
    expected = f(*args)
    torch.manual_seed(1)
    actual = compiled(f, dynamic)(*args)
    torch.testing.assert_close(actual, expected, equal_nan=True, check_stride=True)
    return actual, expected


@pytest.mark.parametrize(
    "name",
    [
        "abs_of_uint8_stays_unsigned",
        "result_of_transposed_input_keeps_its_strides",
    ],
)
def test_reported_scripts(shared, name):
    runpy.run_path(str(shared / "programs" / "scripts" / f"{name}.py"))


def test_unsigned_integers():
    def f(u, floats, wide):
        made = floats.to(torch.uint8).abs()
        order = u.amax(), u.argmin(), u > made, u == 300, u.clamp(5, 200)
        arithmetic = u // 3, u % 7, u >> 1, u * 0.5, u[None] @ made[:, None], u.cumsum(0)
        return made, torch.cat([-made, made]).sum(), order, arithmetic, wide.float(), wide.clone()

    u, floats = torch.tensor([44, 130, 255, 0], dtype=torch.uint8), torch.tensor([3.5, 250, 0, 128])
    agrees(f, u, floats, torch.tensor([40000, 1], dtype=torch.uint16))


def test_integer_ops_at_their_edges():
    def f(z):
        return (z * 2**59 + 1) // 3, z << 70, z >> 70, z.roll(-5)

    agrees(f, torch.tensor([-7, 7, 8, -1]))


def test_nan_is_kept():
    def f(a, b):
        clamps = a.clamp(0, 2), a.clamp(b, b + 1), F.relu6(a), a.maximum(b), a.minimum(b)
        places = a.argmax(1), a.argmin(), b.max(0).indices
        return clamps, places, a.isfinite(), a.isclose(a), F.normalize(a)

    a = torch.tensor([[1, NAN, 3, NAN], [-INF, -7, INF, 0.5]])
    agrees(f, a, torch.tensor([[NAN, 2, 1, NAN], [0, NAN, 1, -1]]))


def test_sums_of_exponentials_do_not_overflow():
    x = torch.tensor([[-1000.0, 1000, 999], [-INF, -INF, -1000]])
    agrees(lambda x: (x.logcumsumexp(1), x.logsumexp(1), x.logaddexp(x.flip(1))), x)


def put(x, index):
    y = x.clone()
    y[:, index] = 9
    return y


def test_negative_indices():
    def f(x, index):
        return put(x, [0, -1]), put(x, index), x.index_fill(1, index, 7), x[index]

    agrees(f, grid(), torch.tensor([-3, -1]))


@pytest.mark.parametrize(
    ("name", "f", "bad"),
    [
        ("index_put", put, [4, -5]),
        ("scatter", lambda x, index: x.scatter(1, index[None], 1.0), [4, -1]),
        ("one_hot", lambda x, index: F.one_hot(index, 4), [4, -1]),
    ],
)
def test_an_index_out_of_range_is_an_error(name, f, bad):
    run = compiled(f)
    torch.testing.assert_close(run(grid(), torch.tensor([0, 3])), f(grid(), torch.tensor([0, 3])))
    for index in bad:
        with pytest.raises(eqsat.Error, match=f"out of bounds in {name}"):
            run(grid(), torch.tensor([0, index]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_have_eagers_strides_and_aliases(dynamic):
    def f(x, width):
        y, bucket = x * 2, torch.div(x, width, rounding_mode="floor")
        return bucket, y, y[1], y.T, (x + 1)[1:, ::2], (x - 1)[0].expand(2, -1), x[1:]

    args = grid().T, torch.full((4, 3), 2.5)
    actual, expected = agrees(f, *args, dynamic=dynamic)
    for results in actual, expected:
        results[2].zero_()
    torch.testing.assert_close(actual, expected)
    assert actual[-1].data_ptr() == expected[-1].data_ptr()


def test_code_after_a_graph_break_sees_what_it_would_in_eager():
    def f(x):
        y = x * 2
        same = F.dropout(y, 0.5, training=False)
        torch._dynamo.graph_break()
        y.reshape(-1).zero_()  # It is a copy, since y is not contiguous.
        same[0] += 1
        return y

    agrees(f, grid().T)


def test_random_ops_draw_what_eager_draws():
    def f(x):
        y = F.dropout(x * 2, 0.3) + torch.rand(x.shape)
        torch._dynamo.graph_break()
        return y, torch.rand(x.shape) + 1, torch.randn_like(x) * x, torch.bernoulli(x.sigmoid())

    agrees(f, grid().T)


def test_draws_that_depend_on_data_keep_their_place_among_the_others():
    agrees(lambda x: (torch.multinomial(x.exp(), 2) + 1, torch.rand_like(x) * 2), grid())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_buffer_that_another_graph_updates_is_not_frozen(mode, optimized):  # noqa: F811
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))
            self.register_buffer("scale", torch.full((2,), 10.0))

        def forward(self, x):
            y = self.total * self.scale + x
            torch._dynamo.graph_break()
            self.total.data.add_(x)
            return y

    with mode():
        run = compiled(Counter(), freeze=True)
        assert [run(torch.ones(2))[0].item() for _ in range(4)] == [1, 11, 21, 31]
    assert len(optimized[-1].entry.inputs) == 2 and len(optimized) <= 3


def test_threads_that_make_the_first_call_compile_once(optimized):  # noqa: F811
    run, together = compiled(lambda x: (x * 3).tanh()), threading.Barrier(4)

    def call(x):
        together.wait()
        return run(x)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, [grid() + k for k in range(4)]))
    torch.testing.assert_close(results, [((grid() + k) * 3).tanh() for k in range(4)])
    assert len(optimized) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_to_arguments(dynamic):
    def f(a, b, gaps):
        old = a.clone()
        a.copy_(b)
        b.copy_(old.T.T + 1)
        gaps[1:].mul_(2)
        return a, old, b[0]

    def outcome(f):
        a, b, whole = grid().T, grid().T * 3, grid()
        results = f(a, b, whole[:, ::2])
        assert results[0] is a and results[2].data_ptr() == b.data_ptr()
        return results, a, b, whole

    torch.testing.assert_close(outcome(compiled(f, dynamic)), outcome(f), check_stride=True)


@pytest.mark.filterwarnings("error:eqsat leaves")
def test_positions_that_change(optimized):  # noqa: F811
    def f(cache, row, at):
        cache[at] = row
        return (cache * 2)[at:].sum(0)

    run, ours, theirs = compiled(f, dynamic=True), grid().T, grid().T
    for at in 2, 3, -2, -3:
        row = torch.randn(3)
        torch.testing.assert_close((run(ours, row, at), ours), (f(theirs, row, at), theirs))
    assert len(optimized) <= 2


def test_arguments_that_overlap():
    def f(a, b):
        a.add_(1)
        return a * b

    ours, theirs = grid(), grid()
    torch.testing.assert_close(compiled(f)(ours[:2], ours[1:]), f(theirs[:2], theirs[1:]))
    assert torch.equal(ours, theirs)


def test_views_that_their_schemas_do_not_declare():
    x = grid()
    assert agrees(lambda x: x.unsafe_chunk(2), x)[0][0].data_ptr() == x.data_ptr()


def test_strides_that_tracing_mispredicts():
    x, places = torch.randn(2, 3, 2, 2), torch.arange(4).expand(2, 3, 4).reshape(2, 3, 2, 2) * 3
    last = (y.contiguous(memory_format=torch.channels_last) for y in (x, places))
    agrees(lambda x, places: F.max_unpool2d(x, places, 2) + 1, *last)


@pytest.mark.filterwarnings("ignore:eqsat leaves")
def test_roundings_to_integers():
    def f(image, start):
        spaced = torch.linspace(start, 4.3, 50, dtype=torch.int64)
        powers = [torch.logspace(start, 15, 18, base, dtype=torch.int64) for base in (3, 7, 10)]
        return F.interpolate(image + 1, scale_factor=1.7, mode="bicubic") + 1, spaced, powers

    agrees(f, torch.randint(255, (2, 3, 9, 9), dtype=torch.uint8), torch.tensor(-2.7))


@pytest.mark.filterwarnings("error:eqsat leaves")
def test_gamma_functions():
    edges = torch.tensor([0, -0.0, -1, -7, 1, 2, 1e-30, -1e-30, 1e30, -1e30, INF, -INF, NAN])
    x = torch.cat([edges, torch.randn(200) * 8, torch.randn(50) * 1000])
    agrees(lambda x: (x.lgamma(), x.digamma(), x.double().lgamma(), x.double().digamma()), x)


@pytest.mark.filterwarnings("ignore:eqsat leaves")
def test_a_blank_tensor_whose_elements_overlap():
    run = compiled(lambda x, step: x.new_empty_strided((3, 4), (step, 1)), dynamic=True)
    assert run(grid(), 0).stride() == (0, 1)


def test_as_strided_sees_the_memory_outside_a_view():
    agrees(lambda x: (x * 2)[1:, 1:].as_strided((2, 3), (1, 2), 0) + 1, grid().T)


@pytest.mark.filterwarnings("ignore:eqsat leaves")
def test_topk_breaks_ties_as_eager_does():
    agrees(lambda x: tuple(x.topk(9)), torch.randint(3, (4, 30)))


@pytest.mark.filterwarnings("ignore:eqsat leaves")
def test_sizes_and_branches_that_depend_on_data():
    def f(x):
        kept = (x * 2)[x > 0] + 1
        return kept.cumsum(0), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 3,)) + 1

    run = torch.compile(f, backend="eqsat", fullgraph=True)
    for x in grid(), grid() - 5, grid() - 50:
        torch.testing.assert_close(run(x), f(x))


@pytest.mark.filterwarnings("ignore:eqsat leaves")
def test_tensors_that_are_no_arrays_of_ours():
    def f(x, elsewhere):
        return torch.fft.rfft(x * 2).abs() + 1, elsewhere * 2

    agrees(f, grid(), torch.empty(3, device="meta"))


@pytest.mark.parametrize("backend", ["numpy", "reference", "jax"])
def test_other_back_ends_take_symbolic_sizes(backend):
    def f(x, count):
        return x[1:].sum(0) + torch.arange(count).sum()

    pytest.importorskip("jax" if backend == "jax" else "numpy")
    run = compiled(f, True, backend=backend)
    for args in (grid(), 5), (torch.ones(6, 2), 9):
        torch.testing.assert_close(run(*args), f(*args))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_sample_of_pytorchs_own_tests(dynamic):
    pytest.importorskip("expecttest")
    from tests import opinfo

    names = ["div.trunc_rounding", "index_reduce.mean", "roll", "cummax"]
    names += ["linspace", "repeat", "scatter", "var_mean", "_unsafe_masked_index"]
    for name, op, arguments in opinfo.samples(dynamic, names, 1)[:10]:
        assert opinfo.verdict(op, arguments, dynamic) == ("compiled", ""), name
