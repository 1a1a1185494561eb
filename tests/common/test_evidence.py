import numpy as np
import pandas as pd
import pytest

from neurolingua.common.evaluation.evidence import Null, Scores, weigh
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.statistics import N_DRAWS

N = 60


def describe(**columns):
    items = {"subject": np.arange(N) % 6, "condition": "", "fold": 0, "recording": "r"}
    items |= {"item": range(N), "seconds": 1, "is_new": False, "is_headline": True}
    return pd.DataFrame(items | columns).astype({"subject": str})


def null(model, ridge=0.5, nuisance="time"):
    draws = model + np.random.default_rng(1).normal(0, 0.1, (N, N_DRAWS))
    return Null(nuisance, draws, np.full(N, model), np.full(N, ridge))


def judge(model, ridge, *nulls, items=None, higher_is_better=True):
    noise = np.random.default_rng(0).normal(0, 0.05, (2, N))
    noise -= noise.mean(axis=1, keepdims=True)
    scores = Scores("test/x", "X", model + noise[0], ridge + noise[1], nulls, higher_is_better)
    return Findings([weigh(scores, describe() if items is None else items, {})], {}, "", "", False)


def test_a_models_own_bias_does_not_make_it_better_than_ridge():
    biased = judge(0.70, 0.60, null(0.60, ridge=0.50)).metrics()
    assert (biased["above_chance"], biased["better_than_ridge"]) == (True, False)
    assert judge(0.70, 0.60, null(0.50, ridge=0.50)).metrics()["better_than_ridge"] is True
    at_chance = judge(0.615, 0.40, null(0.609, ridge=0.50))
    assert not at_chance.better_than_ridge
    assert at_chance.verdict == "Not distinguishable from chance."


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_a_score_must_beat_every_null_and_stands_beside_the_hardest(higher_is_better):
    easy = null(0.2 if higher_is_better else 1.0)
    findings = judge(0.6, 0.6, easy, null(0.6), higher_is_better=higher_is_better)
    assert findings.metrics()["test/x_null"] == pytest.approx(0.6)
    assert findings.metrics()["test/x_p"] == pytest.approx(0.5, abs=0.1)
    assert judge(0.6, 0.6, easy, higher_is_better=higher_is_better).above_chance


def test_folds_that_predict_each_other_are_not_independent_evidence():
    """A kernel ridge on noise, in which each pair of items counts once in either's fold."""
    rng, folds, p = np.random.default_rng(0), np.arange(N) % 5, []
    items = describe(fold=folds, subject=0)
    for _ in range(100):
        x, y = rng.standard_normal((N, 200)), rng.choice([-1.0, 1.0], N)
        guesses = (x @ x.T * (folds[:, None] != folds)) @ y
        flipped = Null("", guesses[:, None] * rng.choice([-1, 1], (N, N_DRAWS)), 0 * y, 0 * y)
        evidence = weigh(Scores("x", "X", guesses * y, y, [flipped]), items, {"": items["item"]})
        p.append(evidence.p_value)
    assert 0.12 < np.mean(np.abs(np.subtract(p, 0.5)) > 0.4) < 0.28  # 0.36 if they were


def test_conditions_and_items_are_listed():
    findings = judge(
        0.7 + 0.1 * (np.arange(N) < 30),
        0.6,
        null(0.5),
        items=describe(condition=["quiet"] * 30 + ["noisy"] * 30),
    )
    metrics, table = findings.metrics(), findings.scores()
    means = table.groupby("condition")["model"].mean()
    assert metrics["test/x/condition/quiet"] == pytest.approx(means["quiet"])
    assert means["quiet"] - means["noisy"] == pytest.approx(0.1, abs=0.04)
    assert table[["model", "ridge", "null"]].mean().tolist() == pytest.approx([0.75, 0.6, 0.5])
