import pickle
import sys

import mtrf.model
import numpy as np
import pytest
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from neurolingua.neurodata import InputError
from neurolingua.shine import TRF, LinearDecoder
from tests.helpers import run_process
from tests.toy import Toy

RECORDINGS = [Toy(duration=12, n_chans=4, snr=0.3).recording(0, story) for story in range(5)]
EEG = np.stack([recording.signal.read() for recording in RECORDINGS]).astype(float)
FEATURES = np.stack([recording.stimulus.read()[:2] for recording in RECORDINGS]).astype(float)

both = pytest.mark.parametrize(
    ("model", "X", "y"),
    [(LinearDecoder(64), EEG, FEATURES[:, 0]), (TRF(64, -0.1, 0.4), FEATURES[:, 0], EEG)],
    ids=["decoder", "trf"],
)


def ragged(trials):
    return [trial[..., : 500 + 50 * number] for number, trial in enumerate(trials)]


@pytest.mark.parametrize(("tmin", "tmax"), [(-0.1, 0.4), (0.05, 0.2), (-0.3, -0.1)])
def test_a_trf_has_the_weights_and_predictions_of_mtrfpy(tmin, tmax):
    X, y, peer = ragged(FEATURES), ragged(EEG + 5), mtrf.model.TRF()
    peer.train([x.T for x in X], [signal.T for signal in y], 64, tmin, tmax, 0.7)
    trf = TRF(64, tmin, tmax, penalty=0.7).fit(X, y)
    np.testing.assert_allclose(trf.coef_, peer.weights.transpose(2, 0, 1), atol=1e-8)
    np.testing.assert_allclose(trf.times_, peer.times)
    predicted, r = peer.predict([x.T for x in X], [signal.T for signal in y])
    np.testing.assert_allclose(trf.predict(X)[1], predicted[1].T, atol=1e-8)
    assert trf.score(X, y) == pytest.approx(r)


@pytest.mark.parametrize("noise", [0, 3, 10])
def test_a_trf_tunes_as_well_as_a_grid_search(noise):
    y = EEG + noise * EEG.std() * np.random.default_rng(0).standard_normal(EEG.shape)
    tuned = TRF(64, 0, 0.3).fit(FEATURES, y).penalty_
    grid = {"penalty": tuned * np.logspace(-2, 2, 5)}
    scores = GridSearchCV(TRF(64, 0, 0.3), grid).fit(FEATURES, y).cv_results_["mean_test_score"]
    assert scores[2] > scores.max() - 1e-3


@both
def test_trials_are_dealt_out_by_scikit_learn(model, X, y):
    assert cross_val_score(model, ragged(X), ragged(y), cv=2).min() > 0.3
    assert clone(model).fit(X[:1], y[:1]).score(X[1:], y[1:]) > 0.3
    pipeline = make_pipeline(FunctionTransformer(lambda trials: 1e-6 * trials), model)
    assert clone(pipeline).fit(X, y).score(X, y) == pytest.approx(
        clone(model).fit(X, y).score(X, y), abs=1e-3
    )
    search = GridSearchCV(model, {"penalty": [0.1, 10]}, cv=2).fit(X, y)
    assert search.best_estimator_.penalty_ == pytest.approx(search.best_params_["penalty"])
    assert search.predict(X).shape == y.shape


@both
def test_noise_scores_nothing(model, X, y):
    draws = np.random.default_rng(0).standard_normal((12, *X.shape))  # one scatters by 0.06
    assert abs(np.mean([cross_val_score(model, noise, y, cv=2) for noise in draws])) < 0.05


@both
def test_the_conventions_hold(model, X, y):
    for check in (
        *("estimator_cloneable", "estimator_repr", "no_attributes_set_in_init", "set_params"),
        *("get_params_invariance", "valid_tag_types", "mixin_order"),
        "do_not_raise_errors_in_init_or_set_params",
    ):
        getattr(estimator_checks, f"check_{check}")(type(model).__name__, model)
    with pytest.raises(NotFittedError):
        model.predict(X)
    fitted = clone(model).fit(X[:2] ** 2, y[:2]).fit(X, y)
    assert is_regressor(model)
    assert fitted.get_params() == model.get_params()
    expected = clone(model).fit(X, y).predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(list(X)), expected)


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (LinearDecoder(64), EEG.mT, FEATURES.mT, "transpose any that are times x channels"),
        (TRF(64, 0, 0.2), FEATURES.mT, EEG[:, :2].mT, "transpose"),
        (LinearDecoder(64), EEG[0], FEATURES[0], "X has 4 trials, and y has 2"),
        (LinearDecoder(64), EEG[0], FEATURES[0, 0], "y does not hold trials"),
        (LinearDecoder(64), [EEG[0], EEG[1, :3]], FEATURES[:2], "Trial 1 of X has shape"),
        (LinearDecoder(64), EEG * np.nan, FEATURES, "NaN"),
        (LinearDecoder(64), EEG, 0 * FEATURES, "y is constant"),
        (LinearDecoder(64, penalty=0), EEG, FEATURES, "penalty must be"),
        (TRF(64, -100, 400), FEATURES, EEG, "in seconds"),
    ],
)
def test_bad_input_is_named(model, X, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, y)


def test_estimators_need_no_lightning_and_commands_no_scikit_learn():
    code = (
        "import sys, neurolingua.shine.cli; from neurolingua.shine import load;"
        "print('sklearn' in sys.modules); from neurolingua.shine import TRF, LinearDecoder;"
        "print('lightning' in sys.modules)"
    )
    assert run_process(sys.executable, "-c", code).split() == ["False", "False"]
