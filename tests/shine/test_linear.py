import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate, csd

from neurolingua.common.linear import spectra
from neurolingua.common.linear.baseline import RidgeBaseline
from neurolingua.common.linear.ridge import Moments
from neurolingua.neurodata import ArraySignal, InputError
from neurolingua.neurodata.preprocessing.scaling import Scaled
from neurolingua.neurodata.recordings import signals
from neurolingua.shine import ShineDataModule, ShineModule, load
from neurolingua.shine.decoding.blend import Blend, Outputs
from neurolingua.shine.decoding.linear import LinearPath
from tests.helpers import simulated_rows, write_manifest
from tests.toy import Toy


def pairs(toy, subjects, stories):
    recordings = {s: [toy.recording(s, story) for story in stories] for s in subjects}
    return {
        str(subject): [(Scaled(r.signal), Scaled(r.stimulus.pick([0]))) for r in own]
        for subject, own in recordings.items()
    }


def mean_r(predict, test):
    scores = [
        np.corrcoef(predict(signal, subject)[0], target.read()[0])[0, 1]
        for subject, own in test.items()
        for signal, target in own
    ]
    return np.mean(scores)


@given(st.integers(1, 400), st.integers(4, 21))
def test_filtering_and_cross_correlation_equal_scipys_across_blocks(n_times, reach):
    rng = np.random.default_rng(0)
    x, y, h = (
        rng.standard_normal(s, "f4") for s in [(2, n_times), (1, n_times), (1, 2, 2 * reach)]
    )
    padded = np.pad(x, [(0, 0), (reach, reach - 1)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signals, "BLOCK_VALUES", 400)
        filtered = spectra.apply_filters(h, ArraySignal(x))
        cross = spectra.cross_correlate(ArraySignal(x), ArraySignal(y), reach)
    np.testing.assert_allclose(filtered, correlate(padded, h[0], "valid"), atol=1e-4)
    np.testing.assert_allclose(cross[0], correlate(padded, y, "valid") / n_times, atol=1e-5)


def test_the_covariance_by_frequency_is_welchs():
    noise = np.random.default_rng(0).standard_normal((2, 64_000))
    x = np.stack([noise[0], np.roll(noise[0], 3) + noise[1]])
    welch = csd(
        x[1], x[0], window="cosine", nperseg=64, nfft=128, return_onesided=False, detrend=False
    )
    covariance = spectra.covariance_by_frequency(ArraySignal(x), 64, 41)
    np.testing.assert_allclose(covariance[:, 0, 1], welch[1][:41], atol=0.08)


@pytest.mark.parametrize(("subjects", "duration"), [([0], 8), ([0], 120), ([0, 1, 2, 3], 20)])
def test_it_does_not_lose_to_ridge_on_any_amount_of_data(subjects, duration):
    toy = Toy(duration=duration)
    train, val = pairs(toy, subjects, [0, 1]), pairs(toy, subjects, [2])
    path, ridge = LinearPath.fit(train, val, 64), RidgeBaseline.fit(train, val, 64)
    for tested in (subjects, [9]):
        test = pairs(Toy(duration=60), tested, [3, 4])
        baseline = mean_r(lambda *args: ridge.predict(*args)[ridge.best], test)
        assert mean_r(path.predict, test) > max(0.1, baseline - 0.01)


def test_many_channels_are_reduced_and_a_stored_path_decodes_alike(monkeypatch):
    monkeypatch.setattr("neurolingua.shine.decoding.linear.MAX_CHANNELS", 6)
    toy = Toy(snr=0.3)
    path = LinearPath.fit(pairs(toy, [0, 1], [0]), pairs(toy, [0, 1], [1]), 64)
    assert path.basis.shape == (16, 6)
    assert mean_r(path.predict, test := pairs(toy, [1], [2])) > 0.8
    restored, signal = LinearPath.from_dict(path.to_dict()), test["1"][0][0]
    for subject in ("1", None):
        expected = path.predict(signal, subject)
        np.testing.assert_allclose(restored.predict(signal, subject), expected, atol=1e-5)


@pytest.mark.parametrize(("noises", "share"), [((9, 1), 0.05), ((1, 1), 0.5), ((0.1, 9), 1.0)])
def test_the_blend_follows_the_better_path_whatever_their_units(noises, share):
    rng = np.random.default_rng(0)
    target = rng.standard_normal((1, 20_000))
    network, linear = (target + noise * rng.standard_normal(target.shape) for noise in noises)
    blend = Blend.choose([Outputs("a", [1e3 * network, linear], target)], ["envelope"])
    assert blend.share == pytest.approx(share, abs=0.11)


@pytest.mark.parametrize(("n_sounds", "is_trusted"), [(1, False), (60, True)])
def test_strangers_get_the_network_only_if_its_gain_holds_over_many_sounds(
    run, n_sounds, is_trusted
):
    rng, module = np.random.default_rng(0), ShineModule()
    module.decoder, sounds = load(run), rng.standard_normal((n_sounds, 11, 512))
    segments = [
        Outputs("01", list(sound + 7 * rng.standard_normal((2, 11, 512))), sound)
        for sound in np.resize(sounds, (60, 11, 512))
    ]
    own, generic = Blend.choose(segments, ["envelope"]), module._choose_generic_blend(segments)
    assert (own.share, generic.share) == (0.5, 0.5 if is_trusted else 0.05)
    assert module._choose_generic_blend([s._replace(subject="new") for s in segments]) is None


def test_a_stored_run_blends_for_strangers_as_it_chose_for_them(run):
    decoder, signal = load(run), Scaled(Toy(n_chans=4).recording(0, 99).signal)
    assert decoder.generic_blend.weights
    decoder = replace(decoder, blend=Blend([[1], [0]]), generic_blend=Blend([[0], [1]]))
    np.testing.assert_array_equal(decoder.reconstruct(signal, "01"), decoder.apply_network(signal))
    expected = decoder.linear.predict(signal, None)
    np.testing.assert_array_equal(decoder.reconstruct(signal, "stranger"), expected)


def test_a_listener_has_their_own_filter_and_a_stranger_the_generic_one(run):
    decoder, signal = load(run), Toy(n_chans=4, snr=0.3).recording(0, 99).signal.read()
    generic = decoder(signal, 64)
    assert not np.allclose(decoder(signal, 64, subject="01"), generic)
    with pytest.raises(InputError, match="no subject '1', only '01', '08'"):
        decoder(signal, 64, subject="1")


def test_fine_tuning_adds_a_listener_and_keeps_the_others_filters(shine, run, tmp_path):
    rows = simulated_rows(["new"], n_stories=9, n_features=11)[4:]
    for row in rows:  # a cap unlike anyone's
        row["recording"] = row["recording"][::-1] * [[1], [-1], [1], [-1]]
    data = "--data.source", write_manifest(tmp_path / "data", rows), "--json"
    before = json.loads(shine("test", run, *data).out)
    options = "--out", tmp_path / "tuned", "--trainer.max_epochs", 1
    after = json.loads(shine("fit", "--from", run, *data, *options).out)
    assert after["test/envelope_r"] > max(0.6, before["test/envelope_r"] + 0.2)
    for subject in ("01", None):
        outputs = [load(r)(rows[0]["recording"], 64, subject=subject) for r in (run, options[1])]
        np.testing.assert_array_equal(*outputs)


def test_a_refit_equals_a_fit_to_all_the_data_at_the_chosen_settings():
    toy = Toy(duration=8, n_chans=4)
    train, val, both = (pairs(toy, [0, 1], stories) for stories in ([0], [1], [0, 1]))
    path, signal = LinearPath.fit(train, val, 64), toy.recording(0, 2).signal
    whole = LinearPath.fit(both, {}, 64, settings=path.everyone[1])
    ridge = RidgeBaseline.fit(train, val, 64)
    for subject in ("0", None):
        refitted = path.refit(val, 64).predict(signal, subject)
        np.testing.assert_allclose(refitted, whole.predict(signal, subject), atol=1e-4)
    expected = Moments.measure(both["1"], 33).solve(ridge.penalties["subject"])
    np.testing.assert_allclose(
        ridge.refit(val).decoders["subject"][2].weights, expected.weights, atol=1e-5
    )


@pytest.mark.parametrize("fold", [0, 2, 4])
def test_no_signal_near_a_test_span_enters_the_refit(fold, tmp_path):
    source = write_manifest(tmp_path, simulated_rows(["01"], n_stories=1, duration=80))
    (data := ShineDataModule(source, folds=5, fold=fold, val_fraction=0.06)).setup()
    (val,), (test,), ((signal, _),) = data.split.val, data.split.test, data.refit_pairs()["01"]
    gap = round(test.recording.blur * 64)
    clear = [
        at for at in range(val.start, val.stop) if not test.start - gap <= at < test.stop + gap
    ]
    assert (len(clear) < val.n_times) == (fold > 0)
    expected = data.preprocessing.scale(val.recording.signal.crop(clear[0], clear[-1] + 1))
    np.testing.assert_array_equal(signal.read(), expected.read())


def test_a_linear_run_does_what_any_run_does(shine, tmp_path):
    rows, out = simulated_rows(n_stories=8), tmp_path / "run"
    data = "--data.source", write_manifest(tmp_path / "data", rows[:4]), "--data.detection=true"
    shine("fit", "--config", "linear", *data, "--out", out, "--skip_test")
    scores = json.loads(shine("fit", "--out", out, "--resume", "--json").out)
    assert scores["test/envelope_r"] > 0.6
    assert json.loads(shine("test", out, "--json").out) == pytest.approx(scores, nan_ok=True)
    decoder = load(out)
    assert not sum(parameter.numel() for parameter in decoder.network.parameters())
    assert decoder.linear.listeners["01"][0].n_times == 3 * 12 * 64  # with the validation story
    assert decoder.blend.threshold
    assert "linear path" in (out / "report.html").read_text(encoding="utf-8")
    new = write_manifest(tmp_path / "new", rows[-4:])
    shine("fit", "--from", out, "--data.source", new, "--out", tmp_path / "tuned")
    output = load(tmp_path / "tuned")(rows[8]["recording"], 64, subject="10")
    assert np.corrcoef(output[0], rows[8]["stimulus"][0])[0, 1] > 0.6


@pytest.mark.parametrize(("probation", "n_epochs"), [(1, 1), (1000, 2)])
def test_a_network_that_earns_no_share_stops(fit, shine, probation, n_epochs):
    options = "--model.lr", 1e-9, "--trainer.limit_train_batches", 4
    out, _ = fit(simulated_rows(["01"]), "--model.probation", probation, *options)
    (out / "metrics.json").unlink()
    shine("fit", "--out", out, "--resume")
    assert len((out / "history.csv").read_text().splitlines()) == 1 + n_epochs
