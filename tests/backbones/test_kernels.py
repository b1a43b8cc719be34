import torch
from torch.nn import functional as F

from backbones.kernels import TanhGelu, WideningLinear


def test_the_gelu_and_its_gradient_are_torchs():
    values = torch.cat([torch.linspace(-12, 12, 4801), torch.tensor([-1e6, -1e3, 1e3, 1e6])])
    x, exact = values.clone().requires_grad_(), values.double().requires_grad_()
    found, expected = TanhGelu()(x), F.gelu(exact, approximate="tanh")
    for y in (found, expected):
        y.backward(torch.full_like(y, 3))
    torch.testing.assert_close(found, expected.float(), rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(x.grad, exact.grad.float(), rtol=1e-5, atol=1e-5)
    assert TanhGelu()(values).equal(found) and x.equal(values)


def test_widening_in_pieces_gives_the_plain_product_and_gradients():
    torch.manual_seed(0)
    layer, x, slope = WideningLinear(24, 8), torch.randn(3, 700, 24).half(), torch.randn(3, 700, 8)
    found, expected = (
        [y, *torch.autograd.grad(y, list(layer.parameters()), slope)]
        for y in (layer(x), F.linear(x.float(), layer.weight, layer.bias))
    )
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)
