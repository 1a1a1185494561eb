"""One suite for SHINE, its ablations and the nine baselines."""

from functools import partial

import pytest
import torch

from neurolingua.common.network.layers import TimeConv
from neurolingua.shine import NETWORKS, Shine, load
from neurolingua.shine.network.loss import shine_loss
from tests.helpers import simulated_rows

# With 204 channels, as the authors' code has them.
COUNTS = {
    "shine": 671_745,
    "brainmagick": 90_635,
    "vlaai": 1_627_851,
    "happyquokka": 1_146_571,
    "convconcatnet": 300_235,
    "awavenet": 1_206_859,
    "cnn-lstm": 18_536,
    "dilatedconv": 50_891,
    "ssm2mel": 542_315,
    "dmf2mel": 422_699,
    "single_projection": 614_145,
    "no_gate": 664_065,
    "no_hierarchy": 634_881,
    "no_context,guidance": 439_913,
    "fixed_fusion,guidance": 670_612,
}


@pytest.fixture(params=list(COUNTS))
def name(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def build(name):
    return NETWORKS.get(name) or partial(Shine, ablations=name.split(","))


def test_no_network_is_left_out():
    assert NETWORKS.keys() <= COUNTS.keys()


def test_the_parameter_count_is_the_published_one(name, build):
    assert sum(parameter.numel() for parameter in build(204).parameters()) == COUNTS[name]


def test_any_length_comes_back_whole_whatever_the_batch_mates(build):
    network = build(3, 12).eval()
    for n_times in (1, 2, 7, 70):
        output = network(signal := torch.randn(2, 3, n_times)).fused
        assert output.shape == (2, 12, n_times)
        torch.testing.assert_close(network(signal[:1]).fused, output[:1], atol=1e-4, rtol=1e-4)


def test_its_settings_rebuild_it(build):
    network, signal = build(3).eval(), torch.randn(1, 3, 20)
    (copy := type(network)(**network.settings).eval()).load_state_dict(network.state_dict())
    torch.testing.assert_close(copy(signal).fused, network(signal).fused)


def test_it_learns_a_delayed_channel_with_all_of_its_parameters(build):
    network = build(2)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    for _ in range(150):
        signal = torch.randn(4, 2, 17)
        signal = signal[..., 1:] + signal[..., :-1]
        target = signal[:, :1].roll(-1, -1).expand(-1, 11, -1)
        loss = shine_loss(network(signal), target, auxiliary_weight=0.0, per_window=False)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if loss < 1.0:  # 2 is chance
            break
    assert loss < 1.0
    # Several processes would wait for the gradient of an unused parameter.
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize(("size", "dilation", "stride"), [(9, 1, 1), (3, 32, 1), (4, 1, 2)])
def test_the_time_major_convolution_equals_torchs(size, dilation, stride):
    convolution, x = TimeConv(3, 5, size, stride, dilation=dilation), torch.randn(2, 21, 3)
    padding = dilation * ((size - 1) // 2)
    expected = torch.conv1d(x.mT, convolution.weight, convolution.bias, stride, padding, dilation)
    torch.testing.assert_close(convolution(x), expected.mT)


@pytest.mark.parametrize(
    "option", [("--model.network", "cnn-lstm"), ("--model.ablations", "[no_context,guidance]")]
)
def test_a_network_is_chosen_by_name_and_its_run_decodes(fit, option):
    rows = simulated_rows(n_features=11)
    run, scores = fit(rows, *option, "--model.linear", "false")
    assert scores["test/envelope_r"] > 0.4
    decoder = load(run)
    assert decoder(rows[0]["recording"], 64).shape == (11, 768)
    assert decoder.linear is None
    assert getattr(decoder.network, "context_head", None) is None
