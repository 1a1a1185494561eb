import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from neurolingua.common.network.layers import DepthwiseConv, Dropout, Pointwise, pool_time


@given(st.integers(1, 70), st.sampled_from([1, 3, 9]), st.sampled_from([1, 2, 5, 128]))
def test_depthwise_convolution_equals_conv1d(n_times, kernel_size, dilation):
    layer, x = DepthwiseConv(4, kernel_size, dilation), torch.randn(2, n_times, 4)
    expected = F.conv1d(x.mT, layer.weight[:, None], layer.bias, 1, "same", dilation, groups=4)
    torch.testing.assert_close(layer(x), expected.mT)


@pytest.mark.parametrize("has_avx512", [False, True])
def test_a_pointwise_layer_equals_a_linear_one_on_any_processor(has_avx512, monkeypatch):
    monkeypatch.setattr("neurolingua.common.network.layers._HAS_AVX512", has_avx512)
    layer, x = Pointwise(4, 6), torch.randn(2, 7, 4)
    torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)


def test_pooling_keeps_a_partial_last_bin():
    assert pool_time(torch.arange(5.0).view(1, 5, 1), 2).flatten().tolist() == [0.5, 2.5, 4]


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_in_every_lane_and_keeps_the_mean(p):
    torch.manual_seed(0)
    x = torch.ones(400_003, requires_grad=True)
    (y := Dropout(p)(x)).sum().backward()
    shares = (y[3:].view(-1, 4) == 0).float().mean(0)
    torch.testing.assert_close(shares, torch.full((4,), p), atol=0.006, rtol=0)
    assert y.mean().item() == pytest.approx(1, abs=0.006)
    assert torch.equal(x.grad, y)
    assert torch.equal(Dropout(p).eval()(x), x)
