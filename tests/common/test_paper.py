"""What goes from a report into a paper: error bars, figure files and the methods."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from neurolingua.common.evaluation.evidence import Null, Scores, weigh
from neurolingua.common.evaluation.report.figures import as_svg, plot_subjects
from neurolingua.common.statistics import t_interval


def evidence_of(subjects, n_trials=6):
    rng, n = np.random.default_rng(0), len(subjects) * n_trials
    items = pd.DataFrame({"subject": np.repeat(subjects, n_trials), "item": range(n)})
    items = items.assign(condition="", fold=0, recording="r", seconds=1.0)
    items = items.assign(is_new=False, is_headline=True)
    null = Null("time", rng.normal(size=(n, 99)), np.zeros(n), np.zeros(n))
    scores = Scores("test/r", "r", rng.normal(1, 1, n), rng.normal(size=n), [null])
    return scores, weigh(scores, items, {"trials": items["item"]})


def test_a_subjects_error_bar_is_students_interval_over_its_trials():
    scores, evidence = evidence_of(["a", "b"])
    expected = stats.ttest_1samp(scores.model[6:], 0).confidence_interval()
    metrics = evidence.metrics()
    assert (metrics["test/r_low/subject/b"], metrics["test/r_high/subject/b"]) == pytest.approx(
        tuple(expected)
    )


def test_repeats_of_a_unit_do_not_narrow_an_interval():
    values = np.random.default_rng(0).normal(size=5)
    once, often = t_interval(values, range(5)), t_interval(values.repeat(9), np.arange(5).repeat(9))
    assert often.low == pytest.approx(once.low)


def test_one_subjects_dots_are_its_trials():
    scores, evidence = evidence_of(["a"])
    figure = plot_subjects(evidence, "Model")
    assert figure.axes[0].lines[0].get_ydata() == pytest.approx(scores.model)
    assert ">Simulated data</text>" in as_svg(figure, simulated=True)
