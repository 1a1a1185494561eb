import json
import sys

import h5py
import mne
import nibabel
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from scipy import ndimage, stats

from neurolingua import benji as package
from neurolingua.benji.cli import main
from neurolingua.benji.data import lexicon
from neurolingua.benji.stories import fitting, scoring
from neurolingua.benji.stories.borrowing import principal_courses
from neurolingua.neurodata import InputError, read_vectors
from tests.helpers import call, write_manifest
from tests.neurodata.readers.bursts import place

TR, N_VOLUMES, SHAPE = 2.0, 200, (3, 2, 2)
RNG = np.random.default_rng(0)
WORDS = [f"word{a}{b}" for a in "abcde" for b in "abcdef"]
VECTORS = dict(zip(WORDS, stats.zscore(RNG.normal(size=(30, 6))), strict=True))
TUNING = RNG.normal(size=(12, 6))


def tell(seed, seconds=N_VOLUMES * TR):
    rng = np.random.default_rng(seed)
    onsets = (0.2 + rng.exponential(0.2, 2000)).cumsum()
    events = pd.DataFrame({"onset": onsets, "duration": 0.2, "text": rng.choice([*VECTORS], 2000)})
    return events[events["onset"] < seconds]


def respond(events, times, tuning=TUNING):
    waves = stats.gamma.pdf(times[:, None] - events["onset"].to_numpy(), 6)
    return tuning @ (waves @ np.array([VECTORS[word] for word in events["text"]])).T


def hear(subject, story=0, noise=1.0, tuning=TUNING, onset=0.0):
    clean = respond(events := tell(story), TR * np.arange(N_VOLUMES) - onset, tuning)
    rng = np.random.default_rng([story, round(onset) % 99, *subject.encode()])
    signal = clean + noise * clean.std() * rng.normal(size=clean.shape)
    return {"recording": signal, "subject": subject, "tr": TR, "events": events, "onset": onset}


def fit(rows, **options):
    return package.fit(pd.DataFrame(rows), vectors=VECTORS, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A default run on three listeners, whose scans began at different points of one story."""
    folder, rows = tmp_path_factory.mktemp("stories"), []
    lines = (f"{word} {' '.join(map(str, vector))}\n" for word, vector in VECTORS.items())
    (folder / "vectors.txt").write_text("".join(lines))
    tell(0).to_csv(folder / "story.tsv", sep="\t", index=False)
    for subject, onset in {"a": 0, "b/c": -21, "d": 6}.items():
        row, name = hear(subject, onset=onset), f"{subject[0]}.nii"
        image = nibabel.Nifti1Image(row["recording"].reshape(*SHAPE, -1), np.diag([3, 3, 3, 1]))
        image.header["pixdim"][4] = TR
        nibabel.save(image, folder / name)
        rows.append(row | {"recording": name, "events": "story.tsv"})
    data = "--data.source", write_manifest(folder, rows), "--data.vectors", folder / "vectors.txt"
    assert call(main, "fit", *data, "--data.test_fraction", 0.3, "--out", folder / "run") == 0
    return folder


def test_a_default_fit_finds_the_response_and_scores_by_the_protocol(folder, benji):
    metrics = json.loads((folder / "run/metrics.json").read_text())
    assert metrics["above_chance"]
    assert metrics["test/passage_accuracy"] > 0.95
    assert metrics["test/meaning_gain"] > 0.5
    assert abs(metrics["test/encoding_r_null"]) < 0.02
    with np.load(folder / "run/predictions.npz") as saved:
        pairs = [(saved[f"measured_{n}"], saved[f"predicted_{n}"]) for n in range(3)]
    r = [stats.pearsonr(a.astype(float), b.astype(float)).statistic for a, b in pairs]
    assert metrics["test/encoding_r"] == pytest.approx(np.mean(r), abs=1e-3)
    assert np.mean(r) == pytest.approx(0.66, abs=0.05)  # signal and noise have equal power
    assert metrics["test/noise_ceiling"] == pytest.approx(np.mean(r), abs=0.07)
    image = nibabel.load(folder / "run/maps/sub-a_encoding_r.nii.gz")
    assert image.get_fdata().ravel() == pytest.approx(r[0], abs=1e-3)
    assert (folder / "run/maps/sub-b%2Fc_noise_ceiling.nii.gz").exists()
    assert json.loads(benji("test", folder / "run", "--json").out) == pytest.approx(metrics)
    assert "encoding_r" in benji("compare", folder / "run", "--out", folder / "page.html").out


def test_generate_and_decode_take_a_new_story(folder, benji, tmp_path):
    run, names = folder / "run", [tmp_path / f"{seed}.tsv" for seed in (5, 6, 7)]
    for name in names:
        tell(int(name.stem), 40).to_csv(name, sep="\t", index=False)
    benji("generate", run, names[1], "--subject", "a", "--out", tmp_path / "made.nii.gz")
    made = nibabel.load(tmp_path / "made.nii.gz")
    assert made.header.get_zooms() == (3, 3, 3, TR)
    true = respond(tell(6, 40), TR * np.arange(made.shape[3]))[:, 4:20]
    assert stats.pearsonr(made.get_fdata().reshape(12, -1)[:, 4:20].ravel(), true.ravel())[0] > 0.85

    np.savetxt(tmp_path / "new.txt", hear("a", story=7, onset=30)["recording"].T)
    given = run, tmp_path / "new.txt", "--subject", "a", "--tr", TR, "--passages", *names
    benji("decode", *given, "--onsets", 30, "--out", tmp_path / "ranked.csv")
    best = pd.read_csv(tmp_path / "ranked.csv").iloc[0]
    assert (best["passage"], best["onset"], best["abstained"]) == (str(names[2]), 30, False)
    late = benji("decode", *given, "--onsets", 900, "--out", tmp_path / "x.csv", status=2)
    assert "no good signal" in late.err
    lacking = benji(
        "generate", run, "no.tsv", "--subject", "a", "--out", tmp_path / "x.nii", status=2
    )
    assert "no.tsv" in lacking.err
    benji("generate", run, WORDS[0], "--subject", "a", "--out", tmp_path / "word.nii")
    tuned = benji(
        "fit", "--from", run, "--data.continuous=false", "--out", tmp_path / "x", status=2
    )
    assert "not fine-tuned" in tuned.err


def test_noise_shuffled_voxels_and_a_wrong_rate_get_no_confidence(folder, caplog):
    decoder, real = package.load(folder / "run"), hear("a", story=7, onset=30)["recording"]
    asked = {"subject": "a", "passages": [tell(seed, 40) for seed in (5, 6, 7)], "onsets": [30]}
    assert not decoder(real, sfreq=1 / TR, **asked)["abstained"].any()
    assert "unlike" not in caplog.text
    noise = np.random.default_rng(0).normal(size=real.shape)
    smooth = ndimage.gaussian_filter1d(noise, 1)
    for signal, tr in ((noise, TR), (smooth, TR), (real[::-1], TR), (real, TR / 2)):
        ranked = decoder(signal, sfreq=1 / tr, **asked)
        assert ranked["abstained"].all()
        assert not ranked["confidence"].any()


def test_passages_too_unlikely_for_a_probability_are_still_in_order(folder, monkeypatch):
    decoder, logits = package.load(folder / "run"), torch.tensor([[-400.0, -200, 0, -500, -300]])
    monkeypatch.setattr(type(decoder), "_match_passages", lambda *_: logits)
    passages = dict.fromkeys("dbaec", tell(7))
    ranked = decoder(hear("a")["recording"], subject="a", sfreq=1 / TR, passages=passages)
    assert "".join(ranked["passage"]) == "abcde"
    assert ranked["probability"].tolist() == [1, 0, 0, 0, 0]


def test_the_empty_space_around_a_brain_changes_no_time_course():
    signal = torch.randn(400, 960, generator=torch.Generator().manual_seed(0))
    signal[:, is_empty := torch.arange(960) % 8 < 5] = 0
    found, expected = (principal_courses(x, 3) for x in (signal, signal[:, ~is_empty]))
    torch.testing.assert_close(found, expected)
    assert principal_courses(0 * signal, 3).shape == (400, 0)


def test_words_before_second_0_are_only_context(folder):
    passages = [own.assign(onset=own["onset"] - 100) for own in (tell(6, 130), tell(7, 130))]
    signal = hear("a", story=7)["recording"]
    signal[:, :45] = hear("a", story=6)["recording"][:, :45]
    decoder = package.load(folder / "run")
    ranked = decoder(signal, subject="a", sfreq=1 / TR, passages=passages, onsets=[100])
    assert ranked["passage"][0] == "1"


def test_drift_is_not_predicted_from_vectors_that_change_slowly():
    rng, events = np.random.default_rng(0), tell(0)
    events = events.assign(text=[f"w{n}" for n in range(len(events))])
    slow = stats.zscore(ndimage.gaussian_filter1d(rng.normal(size=(len(events), 30)), 100, axis=0))
    vectors = dict(zip(events["text"], slow + rng.normal(size=slow.shape), strict=True))
    signal = rng.normal(size=(300, N_VOLUMES))
    signal += stats.zscore(ndimage.gaussian_filter1d(rng.normal(size=signal.shape), 25), axis=1)
    rows = pd.DataFrame([hear("a") | {"recording": signal, "events": events}])
    metrics = package.fit(rows, vectors=vectors, folds=5, fold=2).metrics
    assert abs(metrics["test/encoding_r"]) < 0.025


def test_the_config_huth_needs_no_text_encoder(tmp_path, monkeypatch, caplog):
    for story in range(3):
        events, times = tell(story, 190), TR * np.arange(80) + 10  # the files lack the first 10 s
        with h5py.File(
            place(tmp_path / f"derivative/preprocessed_data/S/{story}.hf5"), "w"
        ) as file:
            file["data"] = respond(events, times).T
        lines = [
            '"Praat chronological TextGrid text file"',
            "0 200",
            "1",
            '"IntervalTier" "word" 0 200',
        ]
        lines += [f'1 {at} {at + 0.2}\n"{word.upper()}"' for at, _, word in events.to_numpy()]
        place(tmp_path / f"derivative/TextGrids/{story}.TextGrid").write_text("\n".join(lines))
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr(
        lexicon, "read_vectors", lambda name, cache: {"glove.6B.300d": read_vectors(VECTORS)}[name]
    )
    result = package.fit(tmp_path, config="huth")
    assert "glove.6B.300d instead" in caplog.text
    assert result.scores["recording"].nunique() == 1
    assert result.metrics["test/encoding_r"] > 0.9


def test_words_are_ranked_from_their_onsets_alone(folder):
    row = hear("a", story=8, noise=0.3)
    onsets = row["events"][["onset"]]
    ranked = package.load(folder / "run")(
        row["recording"], subject="a", events=onsets, sfreq=1 / TR
    )
    right = ranked[ranked["word"] == row["events"]["text"].to_numpy()[ranked["trial"]]]
    assert right["rank"].mean() < 13  # of 30


def test_the_test_span_and_its_margins_do_not_reach_the_model():
    def weights(change):
        rows = [hear(subject) for subject in "ab"]
        # The changes have no mean and no trend, which detrending would spread.
        for row in rows:
            row["recording"][:, [72, 73, 126, 127]] += change * np.array([1, -1, -1, 1])
            row["recording"][:, [90, 91, 100, 101]] += change * np.array([1, -1, -1, 1])
        return fit(rows, folds=5, fold=2).decoder.generate(tell(3, 30), "a").to_numpy()

    assert weights(50) == pytest.approx(weights(0), abs=0.02)


def test_listeners_lend_each_other_their_response_even_in_other_voxels():
    def tuning(seed):
        return np.random.default_rng(seed).normal(size=(40 + seed, 2)) @ TUNING[:2]

    result = fit([hear(f"{n}", noise=5, tuning=tuning(n)) for n in range(6)], test_fraction=0.4)
    assert min(own.mixing[2] for own in result.decoder.model.listeners.values()) >= 0.5
    assert result.metrics["better_than_ridge"]
    assert "test/noise_ceiling" not in result.metrics


def test_running_speech_in_eeg_holds_out_whole_stories():
    rows, times = [], np.arange(64 * 60) / 64
    for story in range(3):
        events = tell(story, 59)
        waves = stats.norm.pdf(times[:, None] - events["onset"].to_numpy(), 0.4, 0.07)
        clean = TUNING @ (waves @ np.array([VECTORS[word] for word in events["text"]])).T
        signal = clean + clean.std() * np.random.default_rng(story).normal(size=clean.shape)
        info = mne.create_info(12, 64, "eeg")
        raw = mne.io.RawArray(1e-6 * signal, info, verbose="error")
        rows.append({"recording": raw, "subject": "a", "events": events})
    result = fit(rows, config="stories", preprocessing={"sfreq": 64, "highpass": 1, "clean": False})
    assert result.metrics["above_chance"]
    assert result.scores["recording"].nunique() == 1
    assert result.decoder.generate(tell(9, 10)).info["sfreq"] == 32
    with pytest.raises(InputError, match="in seconds"):
        result.decoder.generate(tell(9, 10).assign(duration=1e300))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_subjects": ["b"]}, "fitted to each subject"),
        ({"test_fraction": 0.8}, "s of training data"),
        ({"delays": [-1]}, "delays must be"),
    ],
)
def test_what_a_story_model_cannot_do_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit([hear(subject) for subject in "ab"], config="stories", **options)


def test_a_story_in_training_and_in_test_is_refused():
    rows = [hear("a") | {"split": "train"}, hear("a", onset=-10) | {"split": "test"}]
    with pytest.raises(InputError, match="share a stimulus"):
        fit(rows, config="stories")


def test_a_response_to_sound_alone_is_predicted_but_not_called_meaning(tmp_path):
    rng, times = np.random.default_rng(1), TR * np.arange(N_VOLUMES)
    loudness = rng.uniform(0.02, 0.3, round(N_VOLUMES * TR))  # for each second
    audio = loudness.repeat(8000) * rng.uniform(-1, 1, 8000 * len(loudness))
    soundfile.write(tmp_path / "story.wav", audio, 8000)
    heard = stats.gamma.pdf(times[:, None] - 0.5 - np.arange(len(loudness)), 6) @ loudness
    signal = stats.zscore(heard) + rng.normal(size=(12, N_VOLUMES))
    result = fit([hear("a") | {"recording": signal, "stimulus": tmp_path / "story.wav"}], folds=3)
    assert result.metrics["test/encoding_r/rate_and_sound"] > 0.5
    assert result.metrics["test/encoding_r_p"] < 0.025
    assert not result.metrics["above_chance"]
    assert "meaning adds no more" in repr(result)
    assert np.isfinite(result.decoder.generate(tell(3, 30)).to_numpy()).all()  # without audio


def test_repeats_give_a_noise_ceiling():
    rows = [hear("a", onset=onset, noise=2) for onset in (0, -2, -4)]
    metrics = fit(rows, test_fraction=0.4).metrics
    assert metrics["test/noise_ceiling"] == pytest.approx(5**-0.5, abs=0.06)


def test_many_voxels_are_fitted_in_blocks_and_all_are_scored(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    tuning, pattern = rng.normal(size=(2100, 6)), rng.normal(size=(2100, 1))
    rows = [hear(subject, noise=2, tuning=tuning) for subject in "ab"]
    for row in rows:
        row["recording"] += row["recording"].std() * pattern * rng.normal(size=N_VOLUMES)
        row["recording"][:700] = 0  # a whole block lies outside the head
    whole = fit(rows, test_fraction=0.3)
    monkeypatch.setattr(fitting, "_BLOCK_VALUES", 1)
    monkeypatch.setattr(scoring, "_MAX_KEPT", 100_000)
    parted = fit(rows, test_fraction=0.3, out=tmp_path / "run")

    for key in ("encoding_r", "encoding_r_ridge", "meaning_gain", "noise_ceiling"):
        assert parted.metrics[f"test/{key}"] == pytest.approx(whole.metrics[f"test/{key}"], 0.03)
    one, other = (result.decoder.listener("a") for result in (whole, parted))
    assert abs(one.noise_axes[:, 0] @ other.noise_axes[:, 0]) > 0.99
    assert float(other.noise_gains[0] / one.noise_gains[0]) == pytest.approx(1, abs=0.05)
    assert other.noise_level == pytest.approx(one.noise_level, rel=0.05)
    r = pd.read_csv(tmp_path / "run/maps/sub-a.csv")["encoding_r"]
    with np.load(tmp_path / "run/predictions.npz") as saved:
        assert saved["step"] == 3
        kept = (saved[f"{name}_0"][:, 234:].astype(float) for name in ("measured", "predicted"))
        assert stats.pearsonr(*kept).statistic == pytest.approx(r[702::3].to_numpy(), abs=2e-3)
