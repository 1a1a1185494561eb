import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mtrf.model import TRF
from sklearn.linear_model import Ridge as SklearnRidge

from neurolingua.common.linear.baseline import RidgeBaseline
from neurolingua.common.linear.ridge import Moments
from neurolingua.common.linear.toeplitz import LaggedCovariance
from neurolingua.neurodata import ArraySignal, Preprocessing
from neurolingua.neurodata.recordings import signals
from tests.toy import Toy


def as_pairs(arrays):
    return [(ArraySignal(signal), ArraySignal(target)) for signal, target in arrays]


def lag_matrix(signal, n_lags):
    padded = np.pad(signal.astype(float), ((0, 0), (0, n_lags)))
    return np.vstack([padded[:, lag : lag + signal.shape[1]] for lag in range(n_lags)]).T


@given(
    lengths=st.lists(st.integers(2, 60), min_size=1, max_size=3),
    n_lags=st.integers(1, 7),
    penalty=st.sampled_from([1e-6, 1e-2, 10]),
)
def test_equals_sklearn_on_the_lagged_matrix(monkeypatch, lengths, n_lags, penalty):
    monkeypatch.setattr(signals, "BLOCK_VALUES", 50)
    rng = np.random.default_rng(0)
    arrays = [[rng.normal(1, 1, (rows, n)).astype("f4") for rows in (3, 2)] for n in lengths]
    x = np.vstack([lag_matrix(signal, n_lags) for signal, _ in arrays])
    y = np.hstack([target for _, target in arrays]).T.astype(float)
    oracle = SklearnRidge(alpha=penalty * len(x)).fit(x, y)

    pairs = as_pairs(arrays)
    ridge = Moments.mix([Moments.measure([pair], n_lags) for pair in pairs]).solve([penalty])
    np.testing.assert_allclose(ridge.weights.reshape(-1, 2), oracle.coef_.T, atol=1e-6)
    expected = oracle.predict(x[: lengths[0]]).T
    np.testing.assert_allclose(ridge.predict(pairs[0][0]), expected, atol=1e-6)


@given(
    lengths=st.lists(st.integers(2, 200), min_size=1, max_size=3),
    n_lags=st.integers(1, 9),
    penalty=st.sampled_from([1e-3, 1.0]),
)
def test_iterating_gives_what_factorising_does(monkeypatch, lengths, n_lags, penalty):
    rng = np.random.default_rng(0)
    arrays = [(rng.normal(0.1, 1, (4, n)).cumsum(1) / 9, rng.normal(size=(3, n))) for n in lengths]
    moments = Moments.measure(as_pairs(arrays), n_lags)
    covariance = LaggedCovariance(moments.auto, moments.signal_mean, moments.heads)
    cross = moments.cross * [1, 1e-9, 0]
    expected = covariance.factorise(cross, penalty)
    with monkeypatch.context() as patch:
        patch.delattr(LaggedCovariance, "factorise")
        error = np.abs(covariance.iterate(cross, penalty) - expected).max(axis=(0, 1))
    assert (error <= 1e-3 * np.abs(expected).max(axis=(0, 1))).all()


def test_has_the_weights_of_mtrfpy():
    recordings = [Toy(n_chans=8).recording(0, story) for story in range(3)]
    scale = Preprocessing().scale
    arrays = [(scale(r.signal).read(), scale(r.stimulus).read()[:2]) for r in recordings]
    responses, stimuli = ([a.T.astype(float) for a in side] for side in zip(*arrays, strict=True))
    peer = TRF(direction=-1)
    peer.train(stimuli, responses, 64, 0, 0.5, regularization=0.1 * len(stimuli[0]) / 64)
    ridge = Moments.measure(as_pairs(arrays), 33).solve([0.1])
    np.testing.assert_allclose(ridge.weights, peer.weights.transpose(1, 0, 2)[::-1] / 64, atol=1e-7)


def delayed(seed, sign=1):
    """A white-noise envelope and, at 100 Hz, a signal that follows it by 100 ms."""
    target, noise = np.random.default_rng(seed).standard_normal((2, 1, 2000))
    return as_pairs([(np.vstack([sign * np.roll(target, 10), noise]), target)])


@pytest.mark.parametrize("tuned", [False, True])
def test_weights_peak_at_the_delay(tuned):
    if tuned:
        ridge = RidgeBaseline.fit({"s": delayed(0)}, {"s": delayed(1)}, 100).decoders["pooled"][0]
    else:
        ridge = Moments.measure(delayed(0), 51).solve([0.01])
    ((signal, target),) = delayed(2)
    assert np.abs(ridge.weights[:, 0, 0]).argmax() == 10
    assert np.corrcoef(ridge.predict(signal), target.read())[0, 1] > 0.98


def test_validation_picks_own_decoders_where_subjects_differ(tmp_path):
    train, val = ({"a": delayed(seed), "b": delayed(seed + 1, sign=-1)} for seed in (0, 2))
    RidgeBaseline.fit(train, val, 100).save(tmp_path / "ridge.npz")
    baseline = RidgeBaseline.load(tmp_path / "ridge.npz")
    ((signal, target),) = delayed(4, sign=-1)
    own, stranger = (baseline.predict(signal, subject) for subject in ("b", "stranger"))
    assert baseline.best == "subject"
    assert np.corrcoef(own["subject"], target.read())[0, 1] > 0.98
    assert np.corrcoef(own["pooled"], target.read())[0, 1] < 0.5
    np.testing.assert_array_equal(stranger["subject"], own["pooled"])


def test_principal_components_lose_nothing_of_a_low_rank_signal(monkeypatch):
    ((signal, target),) = delayed(0)
    wide = ArraySignal(np.random.default_rng(0).standard_normal((6, 2)) @ signal.read())
    moments = Moments.measure([(wide, target)], 12)
    expected = moments.solve([0.1]).weights
    monkeypatch.setattr("neurolingua.common.linear.ridge.MAX_CHANNELS", 3)
    np.testing.assert_allclose(moments.solve([0.1]).weights, expected, atol=1e-6)
