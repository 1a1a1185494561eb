import pytest
import torch

from experiments.plain_shine import PlainShine, plain_loss, to_tuned
from neurolingua.shine import Shine
from neurolingua.shine.data.batches import mix_windows
from neurolingua.shine.network.loss import shine_loss
from neurolingua.shine.network.shine import Reconstruction


@pytest.mark.parametrize("network", [Shine, PlainShine])
@pytest.mark.parametrize(("n_chans", "count"), [(57, 629_409), (64, 631_425), (204, 671_745)])
def test_parameter_counts_are_the_published_ones(network, n_chans, count):
    assert sum(parameter.numel() for parameter in network(n_chans).parameters()) == count


@pytest.mark.parametrize("n_times", [13, 128, 701])
def test_outputs_loss_and_gradients_equal_the_plain_implementation(n_times):
    torch.manual_seed(0)
    plain, tuned = PlainShine(5).double().eval(), Shine(5).double().eval()
    for parameter in plain.parameters():  # so that no zero bias or unit gain hides a mistake
        parameter.data += 0.02 * torch.randn_like(parameter)
    tuned.load_state_dict(to_tuned(plain.state_dict()))
    signal, target = torch.randn(2, 5, n_times).double(), torch.randn(2, 11, n_times).double()

    expected, output = plain(signal), tuned(signal)
    torch.testing.assert_close(tuple(output), expected)
    losses = plain_loss(expected, target), shine_loss(output, target)
    assert losses[1].item() == pytest.approx(losses[0].item(), abs=1e-5)
    sum(losses).backward()
    gradients = [{name: p.grad for name, p in net.named_parameters()} for net in (plain, tuned)]
    torch.testing.assert_close(gradients[1], to_tuned(gradients[0]), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_the_kernels_for_lower_precisions_give_the_plain_gradients(dtype, error):
    torch.manual_seed(0)
    plain, tuned = PlainShine(5).double().eval(), Shine(5).eval()
    tuned.load_state_dict(to_tuned(plain.state_dict()))
    signal, target = torch.randn(2, 5, 128), torch.randn(2, 11, 128)
    plain_loss(plain(signal.double()), target.double()).backward()
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        loss = shine_loss(tuned(signal), target)
    loss.backward()
    by_name = to_tuned({name: p.grad for name, p in plain.named_parameters()})
    expected = torch.cat([by_name[name].flatten() for name, _ in tuned.named_parameters()])
    found = torch.cat([p.grad.flatten() for p in tuned.parameters()])
    assert (found - expected).norm() < error * expected.norm()


def test_weights_start_from_the_plain_implementations_distributions():
    torch.manual_seed(0)
    plain = to_tuned(PlainShine(64).state_dict())
    for name, weights in Shine(64).state_dict().items():
        if weights.numel() > 90:
            assert weights.std().item() == pytest.approx(plain[name].std().item(), rel=0.2), name


def test_a_window_does_not_depend_on_its_batch_mates():
    network, signal = Shine(3, width=8).eval(), torch.randn(4, 3, 50)
    torch.testing.assert_close(network(signal).fused[:1], network(signal[:1]).fused)


@pytest.mark.parametrize(("n_outputs", "worst"), [(1, 2.4), (11, 4.8)])
def test_the_loss_runs_from_zero_to_its_worst_and_survives_silence(n_outputs, worst):
    target = torch.randn(2, n_outputs, 40)
    assert shine_loss(Reconstruction(*[3 * target + 1] * 3), target) == pytest.approx(0, abs=1e-5)
    assert shine_loss(Reconstruction(*[-target] * 3), target) == pytest.approx(worst)
    output = torch.zeros_like(target, requires_grad=True)
    shine_loss(Reconstruction(*[output] * 3), target * 0).backward()
    assert output.grad.isfinite().all()


def test_mixing_keeps_a_linear_relation_and_the_power():
    torch.manual_seed(0)
    signal = torch.randn(64, 2, 500)
    mixed, target = mix_windows(signal, signal[:, :1] - signal[:, 1:], 0.5)
    torch.testing.assert_close(target, mixed[:, :1] - mixed[:, 1:])
    assert mixed.std() == pytest.approx(1, abs=0.02)
    assert (mixed - signal).std() > 0.2


def test_only_the_loss_per_window_rewards_an_output_that_ignores_the_signal():
    sawtooth = torch.exp(-torch.arange(256.0) / 40).repeat(2)  # abrupt onsets that fade
    windows = sawtooth.unfold(0, 128, 1)[:256, None]
    ramp = Reconstruction(torch.linspace(1, 0, 128).expand_as(windows))
    assert shine_loss(ramp, windows, per_window=True) < 0.8
    assert shine_loss(ramp, windows, per_window=False) == pytest.approx(1, abs=1e-4)
