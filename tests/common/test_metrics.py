import jiwer
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn.metrics import top_k_accuracy_score

from neurolingua.common.metrics import CharErrorRate, PearsonR, TopK, WordErrorRate

RNG = np.random.default_rng(0)
X = RNG.standard_normal((5, 2, 50)) + RNG.standard_normal((5, 2, 1))
Y = X + RNG.standard_normal((5, 2, 50))
SUBJECTS = ["a", "a", "a", "a", "b"]
EACH = pearsonr(X, Y, axis=-1).statistic
EXPECTED_R = {
    "pooled": pearsonr(np.hstack(X), np.hstack(Y), axis=-1).statistic,
    "recording": EACH.mean(axis=0),
    "subject": (EACH[:4].mean(axis=0) + EACH[4]) / 2,
}
GUESSES = ["the cat", "a dog ran", "x", "so it goes", "hello"]
TRUTHS = ["the hat", "a dog", "a b c", "so it goes", "hello there"]


def result(metric, *arguments):
    metric.update(*arguments)
    return metric.compute().numpy()


@given(st.sampled_from(list(EXPECTED_R)), st.integers(0, 50), st.sampled_from([1, 1e-13]))
def test_pearson_equals_scipy_however_it_is_fed(average, cut, unit):
    metric = PearsonR([*SUBJECTS, "never seen"], 2, average)
    for times in (slice(cut), slice(cut, None)):
        metric.update(torch.tensor(X[..., times] * unit), torch.tensor(Y[..., times]), range(5))
    np.testing.assert_allclose(metric.compute(), EXPECTED_R[average], atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_pearson_in_half_precision(dtype):
    x, y = (0.5 + 0.004 * torch.arange(8)).to(dtype), torch.arange(8).to(dtype)
    with torch.autocast("cpu", dtype):
        r = result(torch.nn.ModuleList([PearsonR()]).to(dtype)[0], x[None, None], y[None, None])
    assert r == pytest.approx(pearsonr(x.double(), y.double()).statistic, abs=1e-10)


def test_a_constant_scores_zero_and_a_nan_is_not_hidden():
    target = torch.tensor(Y[:1, :1])
    assert result(PearsonR(), torch.full_like(target, 0.1), target) == 0
    assert np.isnan(result(PearsonR(), target * np.nan, target))
    with pytest.raises(ValueError, match="must both be"):
        PearsonR().update(target[0], target[0])


@pytest.mark.parametrize("k", [1, 3])
def test_top_k_equals_sklearn_and_ties_give_chance(k):
    scores, target = RNG.standard_normal((200, 8)), RNG.integers(8, size=200)
    expected = top_k_accuracy_score(target, scores, k=k)
    scores, target = torch.tensor(scores), torch.tensor(target)
    assert result(TopK(k), scores, target) == pytest.approx(expected)
    assert result(TopK(k), torch.ones(200, 8, dtype=torch.bfloat16), target) == k / 8
    assert result(TopK(k), scores * np.nan, target) == 0


sentences = st.lists(st.text("abé", min_size=1, max_size=3), min_size=1, max_size=5).map(" ".join)


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5))
def test_error_rates_equal_jiwer(pairs):
    guesses, truths = map(list, zip(*pairs, strict=True))
    for metric, oracle in ((CharErrorRate, jiwer.cer), (WordErrorRate, jiwer.wer)):
        assert result(metric(), guesses, truths) == pytest.approx(oracle(truths, guesses))
        each = np.mean(list(map(oracle, truths, guesses)))
        assert result(metric("sentence"), guesses, truths) == pytest.approx(each)


def test_error_rates_at_the_edges():
    assert result(WordErrorRate(), "a b c", "x") == 3
    assert result(WordErrorRate(), "a b", "") == 2
    assert result(CharErrorRate("sentence"), [""], [""]) == 0
    with pytest.raises(ValueError, match="2 predictions for 1 references"):
        WordErrorRate().update(["a", "b"], ["a"])


def test_all_published_brain2qwerty_rows_recompute(real_data):
    table = pd.read_csv(real_data / "brain2qwerty-predictions/best_complete_predictions.csv")
    assert len(table) == 843
    for row in table.itertuples():
        for metric, published in ((CharErrorRate, row.llm_cer), (WordErrorRate, row.llm_wer)):
            assert result(metric(), row.llm_pred, row.true_text) == pytest.approx(
                published, abs=6e-5
            )
    texts = table["llm_pred"].tolist(), table["true_text"].tolist()
    assert result(WordErrorRate(), *texts) == pytest.approx(0.261773, abs=1e-6)
    by_subject = result(WordErrorRate("sentence", 3), *texts, table["subject"].factorize()[0])
    assert by_subject == pytest.approx((0.221833 + 0.299904 + 0.270983) / 3, abs=1e-5)


def score_items(items):
    x, y = torch.tensor(X[items]).bfloat16(), torch.tensor(Y[items]).bfloat16()
    texts = [GUESSES[i] for i in items], [TRUTHS[i] for i in items]
    return np.hstack(
        [
            *(result(PearsonR(SUBJECTS, 2, average), x, y, items) for average in EXPECTED_R),
            result(TopK(20), x[:, 0], torch.tensor(items)),
            result(CharErrorRate(), *texts),
            result(WordErrorRate("sentence"), *texts),
        ]
    )


def score_share(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    np.save(folder / f"{rank}.npy", score_items(list(range(5))[rank::2]))
    torch.distributed.destroy_process_group()


def test_two_processes_with_unequal_shares_give_the_scores_of_one(tmp_path):
    torch.multiprocessing.spawn(score_share, (tmp_path,), nprocs=2)
    for rank in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), score_items(list(range(5))))
