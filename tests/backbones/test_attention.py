import pytest
import torch
from tiny_checkpoints import build
from torch.nn import functional as F

from backbones.families.attention import PACKED, packed_attention
from backbones.placeholder.inputs import example


@pytest.mark.parametrize("lengths", [[5], [4, 4, 4], [6, 2, 6, 1]])
def test_each_run_of_tokens_sees_itself_alone(lengths):
    torch.manual_seed(0)
    packed = [torch.randn(1, 2, sum(lengths), 8, requires_grad=True) for _ in range(3)]
    bounds = torch.tensor([0, *lengths], dtype=torch.int32).cumsum(0, dtype=torch.int32)
    found, _ = packed_attention(
        None, *packed, cu_seq_lens_q=bounds, max_length_q=max(lengths), scaling=0.3
    )
    runs = zip(*(x.split(lengths, dim=2) for x in packed), strict=True)
    expected = torch.cat([F.scaled_dot_product_attention(*run, scale=0.3) for run in runs], dim=2)
    sides = found, expected.transpose(1, 2)
    torch.testing.assert_close(
        *([y, *torch.autograd.grad(y.square().sum(), packed)] for y in sides)
    )


@pytest.mark.parametrize("name", ["qwen3_vl_4b", "rex_omni_3b", "locate_anything_3b"])
def test_a_tower_gives_the_stock_taps_in_fewer_calls(name, entry, monkeypatch):
    backbone, calls, attend = build(*entry(name)), [], F.scaled_dot_product_attention
    monkeypatch.setattr(
        F, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or attend(*a, **k)
    )
    inputs = backbone.prepare(*example(2, (2, 140, 196), tokens=4))  # with uneven windows
    layers = [layer for layer in backbone.modules() if type(layer).__name__ in PACKED]
    found = backbone(inputs).states
    assert len(calls) == len(layers) + backbone.depth
    layers[0].config._attn_implementation = "sdpa"
    torch.testing.assert_close(found, backbone(inputs).states, rtol=1e-4, atol=1e-4)
    assert len(calls) >= 5 * len(layers) + 2 * backbone.depth
