import numpy as np
import pytest
from scipy.stats import pearsonr

from neurolingua.common.statistics import (
    N_SHIFTS,
    bootstrap,
    calibration_error,
    shift_null,
    shifted_correlations,
)
from tests.helpers import envelope


@pytest.mark.parametrize("n_units", [5, 12])
def test_intervals_cover_the_truth_when_items_of_a_unit_agree(n_units):
    rng, units = np.random.default_rng(0), np.arange(n_units).repeat(10)
    draws = [
        rng.standard_normal(n_units)[units] + rng.normal(0, 0.1, len(units)) for _ in range(400)
    ]
    intervals = [bootstrap(values, units) for values in draws]
    assert 0.9 < np.mean([interval.low < 0 < interval.high for interval in intervals]) < 0.99


def test_the_estimate_is_the_weighted_mean():
    assert bootstrap([1, 3, 10], ["a", "a", "b"], [1, 1, 2]).value == 6
    with pytest.raises(ValueError, match="two independent units"):
        bootstrap([1, 3], ["a", "a"])


def test_shifted_correlations_equal_scipy():
    x, y = np.random.default_rng(0).standard_normal((2, 3 * (1 + N_SHIFTS)))
    expected = [pearsonr(x, np.roll(y, 3 * k)).statistic for k in (0, 1, 500)]
    np.testing.assert_allclose(shifted_correlations(x, y)[[0, 1, 500]], expected, atol=1e-12)


def null_of(predictions, targets, stimuli):
    scores = shifted_correlations(np.array(predictions), np.array(targets))
    return shift_null(scores, stimuli, np.ones(len(scores)))


def test_p_values_are_valid_when_listeners_of_one_stimulus_err_alike():
    target = envelope(0, 10)[0]
    unrelated = [envelope(story, 10)[0] for story in range(1, 401)]
    p = np.array([null_of([x] * 5, [target] * 5, [0] * 5).p_value for x in unrelated])
    assert 0.02 < np.mean(p < 0.05) < 0.08
    assert np.mean(p < 0.01) < 0.025
    null = null_of([target + unrelated[0]], [target], [0])
    assert null.p_value < 0.01
    assert len(null.scores) >= 100
    assert abs(null.mean) < 0.02


def test_many_short_stimuli_add_up_to_strong_evidence():
    targets = [envelope(story, 2)[0] for story in range(50)]
    assert null_of(np.roll(targets, 3, axis=1), targets, range(50)).p_value == 0.001


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    assert calibration_error([0.25] * 4 + [1.0], [1, 0, 0, 0, 0]) == pytest.approx(0.2)
