import numpy as np
import pytest

from neurolingua.common.statistics import bootstrap, calibration_error, p_value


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


def test_ties_and_gaps_count_against_a_score():
    assert p_value(0.1 + 0.2, np.array([0.3, 0.0, np.nan])) == 0.75
    assert p_value(np.nan, np.zeros(9)) == 1


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    assert calibration_error([0.25] * 4 + [1.0], [1, 0, 0, 0, 0]) == pytest.approx(0.2)
