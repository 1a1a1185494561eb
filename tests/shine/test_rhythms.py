import numpy as np
import pytest
from scipy.signal import lfilter

from neurolingua.common.linear.rhythms import Rhythms
from neurolingua.common.linear.wiener import Settings
from neurolingua.common.statistics import standardise
from neurolingua.neurodata import ArraySignal
from neurolingua.shine import LinearDecoder
from neurolingua.shine.decoding.cues import match, sound_cues
from neurolingua.shine.decoding.linear import LinearPath
from neurolingua.shine.evaluation.matching import accuracy
from neurolingua.shine.upgrade import upgrade_checkpoint
from tests.helpers import envelope

BASIS = np.eye(8, dtype=np.float32)


def listening(story, depth=0.0, evoked=0.0, duration=60, listener=0, memory=0.0):
    """The first source's power falls by ``depth`` during speech; the second follows it."""
    heard = envelope(story, duration=duration)[:1]
    late = np.roll(standardise(np.sqrt(heard[0] - heard.min())), 12)
    sources = np.random.default_rng(story).standard_normal((8, heard.size))
    sources = standardise(lfilter([1], [1, -memory], sources))
    sources[0] *= np.exp(-depth * late)
    sources[1] += evoked * late
    mixing = np.eye(8) + 0.1 * np.random.default_rng(listener).standard_normal((8, 8))
    return tuple(ArraySignal(standardise(x).astype("f4")) for x in (mixing @ sources, heard))


def fit(settings=None, **options):
    train, val = [listening(story, **options) for story in (1, 2, 3)], [listening(4, **options)]
    return LinearPath.fit({"a": train}, {"a": val}, 64, settings=settings).refit({"a": val}, 64)


def score(path, signal, heard):
    return np.corrcoef(path.predict(signal, None)[0], heard.read()[0])[0, 1]


def test_a_fall_in_power_is_decoded_in_a_new_listener_and_survives_storage():
    path, test = fit(depth=0.4), listening(5, depth=0.4, listener=1)
    assert score(path, *test) > 0.3
    assert abs(score(fit(Settings(), depth=0.4), *test)) < 0.1  # a filter alone cannot
    assert score(LinearPath.from_dict(path.to_dict()), *test) == pytest.approx(score(path, *test))


def test_rhythms_that_say_nothing_add_almost_nothing():
    def spread(depth):
        rhythms = Rhythms.measure({"a": [listening(s, depth) for s in range(4)]}, BASIS, 64)
        return rhythms.predict(listening(5, depth)[0], BASIS).std()

    assert spread(0) < 0.1 * spread(0.4)


@pytest.mark.parametrize("sfreq", [8, 30, 64, 100])
@pytest.mark.parametrize("n_times", [1, 7, 4001])
@pytest.mark.parametrize("gain", [0, 1])
def test_rhythms_take_any_rate_and_length_and_a_flat_signal(sfreq, n_times, gain):
    signal, heard = listening(1, 0.4, duration=70)
    signal = ArraySignal(gain * signal.read(0, n_times))
    rhythms = Rhythms.measure({"a": [(signal, heard.crop(0, n_times))]}, BASIS, sfreq)
    output = rhythms.predict(signal, BASIS)
    assert output.shape == (n_times,)
    assert np.isfinite(output).all()


def test_a_forward_model_denoises_a_response_that_follows_the_sound():
    test = listening(5, evoked=0.15, duration=300)
    plain, causal = (
        score(fit(Settings(span=1, shrinkage=0, causality=c), evoked=0.15, duration=15), *test)
        for c in (0, 1)
    )
    assert causal > plain + 0.01


def test_cues_match_better_than_the_envelope_whatever_the_sounds_gain():
    options = {"evoked": 0.4, "memory": 0.95}  # as in EEG, the noise is mostly slow
    signal, heard = listening(5, duration=300, **options)
    decoded = np.vstack(fit(**options).read_out(signal, "a"))
    cues = sound_cues(heard.read()[0], 64)
    assert accuracy(decoded, cues, 128, 64) > accuracy(decoded[:1], cues[:1], 128, 64) + 0.02
    louder = sound_cues(40 * heard.read()[0] + 3, 64)
    assert match(decoded, louder) == pytest.approx(match(decoded, cues), abs=1e-4)
    assert match(-decoded, cues) == pytest.approx(-match(decoded, cues))


def test_a_path_of_format_3_decodes_as_before_and_can_be_fine_tuned():
    path, (signal, _) = fit(Settings(), evoked=0.3), listening(5, evoked=0.3)
    stored = path.to_dict()
    del stored["rhythms"]
    for statistics, settings in zip(stored["statistics"], stored["settings"], strict=True):
        del statistics["cues"], statistics["auto"]
        del settings["phase_seconds"], settings["causality"], settings["rhythms"]
    upgrade_checkpoint({"linear": stored, "decoder": {"name": None}})
    output, cues = (old := LinearPath.from_dict(stored)).read_out(signal, "a")
    np.testing.assert_allclose(output, path.predict(signal, "a"), atol=1e-5)
    assert not cues.any()
    train, val, test = (listening(story, evoked=0.3, duration=20) for story in (6, 7, 8))
    tuned = LinearPath.fit({"b": [train]}, {"b": [val]}, 64, earlier=old)
    np.testing.assert_array_equal(tuned.predict(signal, "a"), output)
    assert np.corrcoef(tuned.predict(test[0], "b")[0], test[1].read()[0])[0, 1] > 0.3


@pytest.mark.parametrize("gain", [np.linspace(0.3, 3, 1280), np.arange(1280) < 800])
def test_drift_and_padding_are_not_taken_for_a_response(gain):
    def trial(story):
        signal, heard = (series.read() for series in listening(story, duration=20))
        signal[: 8 if gain.dtype == bool else 1] *= gain
        return ArraySignal(signal), ArraySignal(((heard - heard.min()) * gain).astype("f4"))

    rhythms = Rhythms.measure({"a": [trial(story) for story in range(12)]}, BASIS, 64)
    assert rhythms.predict(trial(12)[0], BASIS).std() < 0.05


@pytest.mark.parametrize(("sfreq", "n_chans"), [(64, 1), (32, 3), (16, 3)])
def test_any_rate_and_length_is_decoded(sfreq, n_chans):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5, n_chans, 10 * sfreq))
    decoder = LinearDecoder(sfreq).fit(X, X[:, 0] + rng.normal(size=X[:, 0].shape))
    for n_times in 2, 5, sfreq // 2:
        assert np.isfinite(decoder.predict(X[:1, :, :n_times])).all()
