import pytest
import torch

from policy.heads.dropout import Dropout, draw_keys, give_keys


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.9])
def test_each_value_is_dropped_at_the_rate_and_apart_from_other_samples(rate):
    torch.manual_seed(0)
    x, layer = torch.ones(32, 20_000, requires_grad=True), Dropout(rate)
    (y := layer(x)).sum().backward()
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (y == 0).float().mean(dim=1).tolist() == pytest.approx([rate] * 32, abs=0.012)
    assert (torch.corrcoef(y.detach()) - torch.eye(32)).abs().max() < 0.05
    assert torch.equal(x.grad, y)
    assert not torch.equal(layer(x), y) and layer.eval()(x) is x


def test_a_sample_keeps_its_mask_in_any_batch():
    keys, layer = draw_keys(5), Dropout(0.5)

    def masks(chosen):
        torch.manual_seed(0)
        give_keys(layer, keys[chosen])
        return layer(torch.ones(2 * len(chosen), 50)).view(len(chosen), -1)  # two repeats each

    assert torch.equal(masks([0, 1, 2, 3, 4])[3:], masks([3, 4]))
