"""`torch.compile` with eqsat agrees with eager PyTorch."""

import pytest

import eqsat
from eqsat.optimizer import api

torch = pytest.importorskip("torch")
nn = torch.nn
EagerWarning = pytest.importorskip("eqsat.frontends.pytorch.backend").EagerWarning


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def optimized(monkeypatch):
    """The programs that reach the optimizer."""
    programs, saturate = [], api.saturate
    monkeypatch.setattr(
        api, "saturate", lambda p, *a, **k: programs.append(p) or saturate(p, *a, **k)
    )
    return programs


def compiled(model, dynamic=None, **options):
    return torch.compile(model, backend="eqsat", dynamic=dynamic, options=options or None)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 3)).eval()


def test_transformers_model_at_several_lengths(optimized):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model = transformers.BertModel(config).eval()
    run = compiled(model, dynamic=True, freeze=True)
    for batch, length in (1, 7), (1, 12), (2, 9):
        ids = torch.randint(50, (batch, length))
        mask = (torch.arange(length) < 5).long().repeat(batch, 1)
        torch.testing.assert_close(run(ids, mask).to_tuple(), model(ids, mask).to_tuple())
        # PyTorch has a graph of its own for a batch of 1.
        assert len(optimized) == batch


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_shortcuts_of_attention_layers(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, activation, 1e-3, True, norm_first).eval()
    for weight in layer.parameters():
        weight.normal_(std=0.5)
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def f(x):
        y = layer(x, future) if norm_first else layer(x, src_key_padding_mask=padding)
        return layer.self_attn(y, y, y)

    x = torch.randn(2, 5, 8)
    torch.testing.assert_close(compiled(f)(x), f(x))


def test_new_weights_are_used_unless_frozen(optimized):
    model, x = mlp(), torch.randn(4, 8)
    run = compiled(model, numerics="fast")
    run(x)
    model[0].weight.mul_(2)
    torch.testing.assert_close(run(x), model(x))
    assert len(optimized) == 1


def test_each_frozen_model_keeps_its_own_weights(optimized):
    x = torch.randn(4, 8)
    for model in mlp(), mlp():
        torch.testing.assert_close(compiled(model, freeze=True)(x), model(x))
    assert [len(program.entry.inputs) for program in optimized] == [1, 1]


def test_one_compilation_serves_every_batch_size(optimized):
    model = mlp()
    run = compiled(model, dynamic=True)
    for batch in 5, 2, 33:
        x = torch.randn(batch, 8)
        torch.testing.assert_close(run(x), model(x))
    assert len(optimized) == 1


def test_python_numbers_that_change_and_sizes_that_are_returned():
    def f(x, count, scale):
        return x[:count].T * scale, len(x) * 2

    run = compiled(f)
    for args in (
        (torch.randn(5, 3), 2, 0.5),
        (torch.randn(6, 3), 3, 1.5),
        (torch.randn(7, 3), 4, 2.5),
    ):
        torch.testing.assert_close(run(*args), f(*args))


@pytest.mark.filterwarnings("error:eqsat leaves")
def test_lengths_that_are_scaled_by_a_float(optimized):
    model = nn.Sequential(nn.GroupNorm(2, 4), nn.Upsample(scale_factor=1.5), nn.AvgPool1d(2))
    run = compiled(model, dynamic=True)
    for length in 7, 12:
        x = torch.randn(2, 4, length)
        torch.testing.assert_close(run(x), model(x))
    assert len(optimized) == 1


def test_a_buffer_that_the_model_updates_is_not_frozen():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total.add_(x * torch.tensor([1.0, 2.0]))
            return self.total * 10

    run = compiled(Counter(), freeze=True)
    assert [run(torch.ones(2)).tolist() for _ in range(2)] == [[10, 20], [20, 40]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64])
def test_other_dtypes(dtype):
    def f(x):
        return x * 3 + 1, x > 2, x.sum()

    x = torch.arange(6).reshape(2, 3).to(dtype).T
    with torch.inference_mode():
        torch.testing.assert_close(compiled(f)(x), f(x))


def test_an_unknown_option_is_named():
    with pytest.raises(eqsat.Error, match="no option 'frozen'"):
        compiled(mlp(), frozen=True)(torch.randn(4, 8))


def test_an_op_that_we_lack_runs_in_eager_between_two_programs(optimized):
    def f(x):
        y = x.exp()
        return torch.i0(torch.i0(y.T / 9) + 1).T * y

    x = torch.randn(2, 3)
    with pytest.warns(EagerWarning, match="aten.i0") as caught:
        torch.testing.assert_close(compiled(f)(x), f(x))
    assert [w.category for w in caught].count(EagerWarning) == 1 and len(optimized) == 3
