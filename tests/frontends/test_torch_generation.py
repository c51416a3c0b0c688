"""Caches, and the other state that a compiled model keeps between calls."""

import tracemalloc

import numpy as np
import pytest

from tests.frontends.test_torch_compile import compiled, inference, nn, optimized, torch  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error:eqsat leaves")


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_three_programs_serve_every_prompt(cache, optimized):  # noqa: F811
    transformers = pytest.importorskip("transformers")
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 50, "initializer_range": 0.5}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    model.forward = compiled(model.forward)
    options = {"max_new_tokens": 4, "cache_implementation": cache, "pad_token_id": 0}
    for length in 5, 7, 3, 11:
        ids = torch.randint(1, 50, (1, length))
        tokens = model.generate(ids, **options)
        with torch.compiler.set_stance("force_eager"):
            assert tokens.tolist() == model.generate(ids, **options).tolist()
    assert len(optimized) == 3


def allocated_by(call):
    """numpy tells `tracemalloc` of its arrays."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_cache_is_updated_in_place():
    def step(cache, at, row):
        cache[:, at] = row
        return cache.sum(1)

    run, caches = compiled(step), torch.zeros(2, 4, 1000, 64).unbind()
    args = torch.tensor([7]), torch.randn(4, 1, 64)
    torch.testing.assert_close(run(caches[0], *args), step(caches[1], *args))
    assert torch.equal(*caches)
    assert allocated_by(lambda: run(caches[0], *args)) < caches[0].nbytes // 10


def test_weights_that_a_file_leaves_unaligned_are_not_copied():
    x, weights = torch.randn(1, 256), torch.randn(256, 1001)
    stored = bytearray(b"\0" + weights.numpy().tobytes())
    mapped = torch.frombuffer(stored, dtype=torch.float32, offset=1).view(weights.shape)
    run = compiled(lambda x, w: x @ w)
    torch.testing.assert_close(run(x, mapped), x @ weights, atol=1e-4, rtol=0)
    assert allocated_by(lambda: run(x, mapped)) < weights.nbytes // 10


def test_frozen_weights_are_held_once_for_all_graphs():
    model = nn.Linear(512, 512)
    run = compiled(model, dynamic=False, freeze=True)
    run(torch.randn(40, 512))
    tracemalloc.start()
    try:
        for rows in 1, 50, 60:
            x = torch.randn(rows, 512)
            torch.testing.assert_close(run(x), model(x))
        numpys = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        held = tracemalloc.take_snapshot().filter_traces([numpys]).traces
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in held) < model.weight.nbytes
