import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from torch import nn

from neurolingua.benji.decoding.ranking import best_words, ranks_of
from neurolingua.benji.network import loss
from neurolingua.benji.network.encoders import DEPTH, N_FILTERS, Benji, EEGNet, SubjectLinear
from neurolingua.benji.network.generators import Generators
from neurolingua.common.linear import pca
from neurolingua.neurodata import ArraySignal
from neurolingua.neurodata.recordings.recording import Grid


def shape(n_chans=5, n_times=45, sfreq=50.0, n_subjects=0):
    return {"n_chans": n_chans, "n_times": n_times, "sfreq": sfreq, "n_subjects": n_subjects}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("sfreq", [50.0, 55.0])
def test_mixing_sensors_first_equals_eegnets_order(sfreq):
    net, x = EEGNet(shape(sfreq=sfreq), 4, 0.0), 10 * torch.randn(6, 5, 45)
    spatial, maps = net.spatial.shared.view(-1, N_FILTERS * DEPTH, 1, 5, 1), []
    for taps, mixing in zip(net.temporal.taps, spatial, strict=True):
        filtered = F.conv2d(x[:, None], taps[:, None, None], padding="same")
        normalised = F.batch_norm(filtered, None, None, training=True)
        maps.append(F.conv2d(normalised, mixing, groups=N_FILTERS)[:, :, 0])
    plain, ours = net.rest(torch.hstack(maps)), net(x, torch.zeros(6, dtype=int))
    torch.testing.assert_close(ours, plain, atol=2e-3, rtol=0)
    weights, probe = [net.spatial.shared, *net.temporal.taps], torch.randn(6, 4)
    gradients = [torch.autograd.grad((y * probe).sum(), weights) for y in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("n_times", [1, 3])
def test_each_subject_has_a_layer_and_anyone_the_shared_one(n_times):
    layer, x = SubjectLinear(4, 3, 2), torch.randn(3, 4, n_times)
    nn.init.normal_(layer.own)
    maps = layer.shared + layer.own[1], layer.shared, layer.shared + layer.own[0]
    torch.testing.assert_close(layer(x, torch.tensor([2, 0, 1])), torch.stack(maps) @ x)


@pytest.mark.parametrize("n_times", [1, 7, 33, 64])
def test_any_window_passes_both_stages_and_generators_start_at_the_mean(n_times):
    shapes = {"meg": shape(n_times=n_times, n_subjects=2), "fmri": shape(n_times=1, n_subjects=3)}
    network, subjects = Benji(shapes, 6, 8), torch.tensor([1, 2])
    for name, own in shapes.items():
        x = torch.randn(2, 5, own["n_times"])
        with torch.autocast("cpu", torch.bfloat16):
            assert network(name, x, subjects).norm(dim=1).allclose(torch.ones(2))
        words = network.project(torch.randn(2, 6))
        assert Generators(network.settings)[name](words, subjects).equal(0 * x)
        # An adversary tells apart the people of its own modality, and no others.
        assert network.adversaries[name](words).shape == (2, own["n_subjects"])


def test_supcon_follows_its_definition_and_skips_lone_anchors():
    logits, words, kinds = torch.randn(5, 5), np.array([0, 0, 1, 0, 2]), np.array([0, 1, 0, 1, 1])
    is_match, is_rival = words[:, None] == words, kinds[:, None] != kinds
    terms = [
        -logits[i, is_rival[i]].log_softmax(0)[is_match[i][is_rival[i]]].mean() for i in (0, 1, 3)
    ]
    masks = torch.tensor(is_match), torch.tensor(is_rival)
    torch.testing.assert_close(loss.supervised_contrastive(logits, *masks), sum(terms) / 3)
    assert loss.supervised_contrastive(logits, masks[0], masks[1] & False) == 0


def test_the_adversary_learns_while_its_gradient_returns_reversed():
    adversary, x, who = nn.Linear(3, 2), torch.randn(4, 3, requires_grad=True), torch.arange(4) % 2
    plain = torch.autograd.grad(F.cross_entropy(adversary(x), who), [x, adversary.weight])
    ours = torch.autograd.grad(loss.adversarial(adversary, x, who, 0.3), [x, adversary.weight])
    torch.testing.assert_close(ours, (-0.3 * plain[0], plain[1]))


def test_only_the_papers_band_loss_rewards_power_in_the_wrong_phase():
    target = torch.randn(8, 3, 64)
    losses = {
        kind: [float(loss.band_loss(y, target, 64, kind)) for y in (target, 0 * target, -target)]
        for kind in ("error", "power")
    }
    assert losses["error"] == pytest.approx([0, 1, 4])
    assert losses["power"][2] == losses["power"][0] == 0 < losses["power"][1]


def test_band_powers_are_those_of_an_fft_at_any_precision():
    x, frequencies = torch.randn(2, 3, 230), np.fft.rfftfreq(230, 1 / 256)
    powers = np.abs(np.fft.rfft(x.numpy(), norm="ortho")) ** 2
    bands = [powers[..., (a <= frequencies) & (frequencies < b)].mean(2) for a, b in loss.BANDS]
    with torch.autocast("cpu", torch.bfloat16):
        ours = loss.band_loss(x, 0 * x, 256, "power")
    assert float(ours) == pytest.approx(np.square(bands).mean(), rel=1e-4)


def test_smoothness_is_that_of_voxels_not_of_components():
    rng = np.random.default_rng(0)
    grid = Grid(rng.random((4, 4, 3)) < 0.7, np.diag([3.0, 4.0, 6.0, 1.0]))
    axes, components = rng.normal(size=(grid.mask.sum(), 5)), rng.normal(size=5)
    pairs = itertools.combinations(zip(np.argwhere(grid.mask), axes @ components, strict=True), 2)
    steps = [(a - b) ** 2 for (p, a), (q, b) in pairs if np.linalg.norm((p - q) * [3, 4, 6]) <= 6]
    form = loss.roughness_form(grid, axes)
    assert components @ form @ components == pytest.approx(np.mean(steps))


class InBlocks(ArraySignal):
    block_length = 2

    def _read(self, start, stop):
        assert stop - start <= 16
        return super()._read(start, stop)


@pytest.mark.parametrize(("n_trials", "n_voxels"), [(20, 90), (150, 12), (150, 200), (190, 200)])
def test_streamed_pca_is_scikit_learns(n_trials, n_voxels):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_trials, n_voxels)) * 0.8 ** np.arange(n_voxels)
    matrix, reference = InBlocks((x - x.mean(0)).T), PCA(6, svd_solver="full").fit(x)
    axes = pca.decompose(matrix, 6).axes(matrix)
    np.testing.assert_allclose(np.abs(reference.components_ @ axes), np.eye(6), atol=2e-3)


@pytest.mark.parametrize("n_voxels", [10, 80])
def test_ridge_from_the_spectrum_is_scikit_learns(n_voxels):
    x, y = np.split(np.random.default_rng(0).normal(size=(40, n_voxels + 3)), [-3], axis=1)
    matrix = InBlocks(x.T)
    reference = Ridge(0.1 * n_voxels, fit_intercept=False).fit(x, y).coef_.T
    _, weights = pca.decompose(matrix, 1000).solve(matrix, y, [9, 0.1])
    np.testing.assert_allclose(weights, reference, atol=1e-4)


@pytest.mark.parametrize("top", [1, 9, 50])
def test_ranking_in_blocks_is_one_softmax_and_one_sort(top):
    trials, words = np.split(5 * np.random.default_rng(0).standard_normal((56, 4), "f4"), [6])
    order = np.argsort(-trials @ words.T)
    best, probabilities = best_words(trials, np.array_split(words, 7), top)
    np.testing.assert_array_equal(best, order[:, :top])
    expected = np.take_along_axis(softmax(trials @ words.T, axis=1), best, 1)
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    assert (ranks_of(trials, words, order) == np.arange(1, 51)).all()
    assert (ranks_of(trials, words, order[:, [top - 1]]) == top).all()
    assert (ranks_of(0 * trials, words, order[:, :1]) == 1 + order[:, :1]).all()


def test_many_trials_rank_as_few_do():
    trials, words = np.split(np.random.default_rng(0).standard_normal((2500, 4), "f4"), [1000])
    best, probabilities = best_words(trials, np.array_split(words, 2), 3)
    expected = softmax(trials @ words.T, axis=1)
    np.testing.assert_allclose(probabilities, np.sort(expected)[:, :-4:-1], atol=1e-5)
    np.testing.assert_allclose(probabilities, np.take_along_axis(expected, best, 1), atol=1e-5)
