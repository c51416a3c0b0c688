"""Backward graphs compile, and give eager's gradients."""

import copy

import pytest

from tests.frontends.test_torch_compile import compiled, nn, optimized, torch  # noqa: F401

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error:eqsat leaves")


def same_training(model, batches, dynamic=None):
    torch.compiler.reset()
    twin = copy.deepcopy(model)
    run = compiled(twin, dynamic)
    for x in batches:
        losses = []
        for forward in run, model:
            torch.manual_seed(1)
            losses.append(forward(x).square().mean())
            losses[-1].backward()
        torch.testing.assert_close(*losses)
        torch.testing.assert_close(twin.state_dict(), model.state_dict())
        for ours, theirs in zip(twin.parameters(), model.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad, check_stride=True)


def test_a_transformer_with_dropout(optimized):  # noqa: F811
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0.2, "gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(11, 8, padding_idx=3), layer, nn.Linear(8, 5))
    same_training(model, torch.randint(11, (2, 3, 6)))
    assert len(optimized) == 2


class GroupedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 8 * 3)

    def forward(self, x):
        q, k, v = self.project(x).unflatten(-1, (8, 3)).transpose(1, 2).split([4, 2, 2], 1)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def test_attention_at_several_lengths(optimized):  # noqa: F811
    torch.manual_seed(0)
    same_training(GroupedAttention(), [torch.randn(2, 5, 4), torch.randn(3, 7, 4)], dynamic=True)
    assert len(optimized) == 2


def test_batch_norm_at_several_sizes():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
    same_training(model, [torch.randn(5, 4), torch.randn(7, 4)], dynamic=True)


def test_convolutions_pools_and_running_statistics():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), groups=2),
        nn.ConvTranspose2d(6, 4, 3, 2, 1, output_padding=1, groups=2),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1),
    )
    same_training(model, torch.randn(2, 3, 2, 12, 10))
