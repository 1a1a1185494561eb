"""Which trials `decode` answers, and how it names them."""

import mne
import numpy as np
import pandas as pd
import pytest

from neurolingua.benji import load
from tests.benji import people
from tests.benji.conftest import as_raw


@pytest.fixture(scope="module")
def decoder(run):
    return load(run)


@pytest.fixture(scope="module")
def recording():
    return people.run("01", "new")


def kept(ranked):
    return 1 - ranked["abstained"].mean()


SPOILT = {
    "white noise": lambda x, rng: (rng.normal(size=x.shape), 40),
    "drift": lambda x, rng: (rng.normal(size=x.shape).cumsum(axis=1), 40),
    "saturated": lambda x, rng: (np.sign(rng.normal(size=x.shape).cumsum(axis=1)), 40),
    "reversed channels": lambda x, rng: (x[::-1], 40),
    "half the rate": lambda x, rng: (x, 20),
    "twice the rate": lambda x, rng: (x, 80),
}


@pytest.mark.parametrize(
    ("kind", "subject"),
    # Six channels in another order can pass for a new person's.
    [(k, s) for k in SPOILT for s in ("01", None) if s or k != "reversed channels"],
)
def test_spoilt_signal_is_abstained_on(decoder, recording, kind, subject, caplog):
    signal, sfreq = SPOILT[kind](recording.signal.read(), np.random.default_rng(0))
    assert kept(decoder(signal, None, subject, events=recording.events, sfreq=sfreq)) < 0.1
    assert "unlike those of training" in caplog.text


def test_real_trials_are_kept_and_a_dead_one_among_them_is_not(decoder, recording):
    signal = recording.signal.read()
    signal[:, :80] = 0
    best = decoder(signal, None, "01", events=recording.events, sfreq=40, top=1)
    assert best["confidence"][0] == 0
    assert kept(best[best["probability"] >= 0.5]) > 0.9


def test_another_subjects_voxels_or_another_repetition_time_are_abstained_on(decoder, source):
    own, other = (source.with_name(f"p{person}r0_bold.nii") for person in (0, 1))
    assert kept(decoder(own, subject="01")) > 0.7
    assert kept(decoder(other, subject="01")) < 0.1
    assert kept(decoder(own, subject="01", sfreq=0.4)) == 0


def test_of_two_words_a_near_tie_is_abstained_on(decoder, recording):
    best = decoder(as_raw(recording), people.WORDS[20:22], "01", top=1)
    assert best["confidence"].between(0.5, 0.75).any()
    assert best["abstained"].tolist() == (best["confidence"] < 0.75).tolist()


@pytest.mark.parametrize("as_file", [True, False])
def test_a_trial_is_the_users_row(decoder, recording, as_file, tmp_path):
    raw = as_raw(recording)
    usual = decoder(raw, subject="01", top=1).set_index("onset")
    rows = [(9, "b"), (3.2, "BAD_blink"), (900, "late"), (2, "a"), (3, "hit"), (5, None), (7, "a")]
    events = table = pd.DataFrame(rows, columns=["onset", "text"]).assign(duration=0.1)
    if as_file:
        table.to_csv(events := tmp_path / "events.csv", index=False)
    best = decoder(raw, subject="01", events=events, top=1)
    assert best["trial"].tolist() == [0, 3, 5, 6]
    assert best["onset"].tolist() == [9, 2, 5, 7]
    np.testing.assert_allclose(best["probability"], usual["probability"][best["onset"]], atol=1e-4)
    pooled = decoder(raw, subject="01", events=events, top=1, average=True)
    assert pooled["trial"].tolist() == [0, 3, 5]


def test_a_trial_is_the_users_epoch_with_or_without_a_word(decoder, recording, tmp_path):
    raw, words = as_raw(recording), recording.events
    events = np.c_[np.rint(words["onset"] * 40).astype(int), np.tile([0, 1], (32, 1))]
    metadata = pd.DataFrame({"word": words["text"].mask(words.index.isin([0, 4]))})
    epochs = mne.Epochs(raw, events, None, -0.2, 0.9, None, metadata=metadata, verbose="error")
    epochs.load_data().drop([2], verbose="error").save(tmp_path / "a-epo.fif", verbose="error")
    usual = decoder(raw, subject="01", top=1).drop(index=2)
    for source in (epochs, tmp_path / "a-epo.fif"):
        best = decoder(source, subject="01", top=1)
        assert best["trial"].tolist() == [*range(31)]
        for column in ("onset", "probability"):
            np.testing.assert_allclose(best[column], usual[column], atol=1e-4)
