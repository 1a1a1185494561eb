import gzip
import io
import math
import subprocess
import sys
import tracemalloc

import librosa
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import ShortTimeFFT, resample_poly

from experiments.benchmarks.envelope import plain_envelope
from neurolingua.neurodata.audio import audio_duration, is_audio, read_audio
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.speech import (
    envelope,
    mel_bands,
    speech_features,
    speech_labels,
    speech_labels_from_audio,
)

RATE = 22050


@pytest.fixture(scope="module")
def clip(real_data):
    audio, rate = read_audio(real_data / "speech/wavs/LJ001-0004.wav")
    assert rate == RATE
    return audio


def noise(n_samples, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, n_samples).astype(np.float32)


def tone(seconds, rate, frequency=440):
    return 0.5 * np.sin(2 * np.pi * frequency * np.arange(round(seconds * rate)) / rate)


def correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


def save_archive(path, **arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    is_gzipped = path.suffix.lower() == ".gz"
    path.write_bytes(gzip.compress(buffer.getvalue()) if is_gzipped else buffer.getvalue())
    return path


FORMATS = ["wav", "WAV", "w64", "rf64", "flac", "mp3", "ogg", "aiff", "au", "caf"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_formats_are_read_whole_and_refused_when_cut(tmp_path, suffix):
    path, sound = tmp_path / f"story.{suffix}", tone(20, 16000)
    soundfile.write(path, sound, 16000)
    audio, rate = read_audio(path)
    assert is_audio(path)
    assert (audio.dtype, rate, audio_duration(path)) == (np.float32, 16000, 20)
    assert correlation(audio, sound) > 0.999
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=r"story.*again"):
        read_audio(path)


def test_a_wav_written_to_a_pipe_is_not_taken_for_truncated(tmp_path):
    path = tmp_path / "piped.wav"
    soundfile.write(path, tone(1, 8000), 8000)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert len(read_audio(path)[0]) == 8000


def test_an_mp3_without_a_length_is_never_silently_shortened(tmp_path, clip):
    path = tmp_path / "story.mp3"

    def write_without_first_frame(**options):
        soundfile.write(path, np.concatenate([noise(RATE), clip]), 24000, **options)
        data = path.read_bytes()
        path.write_bytes(data[data.index(data[:2], 100) :])

    write_without_first_frame(bitrate_mode="CONSTANT", compression_level=0.5)
    assert len(read_audio(path)[0]) == pytest.approx(RATE + len(clip), abs=2400)
    write_without_first_frame(bitrate_mode="VARIABLE", compression_level=0.5)
    with pytest.raises(InputError, match="true length"):
        read_audio(path)


def test_channels_are_averaged_but_do_not_cancel(tmp_path, caplog):
    path, left, right = tmp_path / "stereo.wav", noise(8000), noise(8000, seed=1)
    soundfile.write(path, np.c_[left, right, 0 * left], 8000, subtype="FLOAT")
    np.testing.assert_allclose(read_audio(path, "mix")[0], (left + right) / 3, atol=1e-6)
    assert not caplog.text
    soundfile.write(path, np.c_[left, -0.9 * left], 8000, subtype="FLOAT")
    np.testing.assert_allclose(read_audio(path)[0], 0.95 * left, atol=1e-6)
    assert "opposite phase" in caplog.text


@pytest.mark.parametrize("name", ["story.npz", "story.npz.gz", "STORY.NPZ.GZ"])
def test_archives(tmp_path, name):
    sound = noise(4000)
    pair = np.c_[sound, sound]
    for stored in (sound, pair, pair.T, np.rint(sound * 2**15).astype(np.int16)):
        path = save_archive(tmp_path / name, audio=stored, fs=8000)
        audio, rate = read_audio(path)
        np.testing.assert_allclose(audio, sound, atol=2**-15)
        assert (is_audio(path), rate, audio_duration(path)) == (True, 8000, 0.5)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=name):
        read_audio(path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"eeg": [1.0]}, "found eeg"),
        ({"audio": np.array([{}]), "fs": 8000}, "allow_pickle"),
        ({"audio": ["a"], "fs": 8000}, "Save floats"),
        ({"audio": [], "fs": 8000}, "no sound"),
        ({"audio": [0.1], "fs": 0}, "fs = 0"),
        ({"audio": [0, 0, 0, np.inf], "fs": 2}, "infinite samples at 1.50 s"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    with pytest.raises(InputError, match=f"bad.npz.*{message}"):
        read_audio(save_archive(tmp_path / "bad.npz", **arrays))


def test_bad_sound_files(tmp_path):
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    soundfile.write(tmp_path / "nan.wav", np.r_[np.zeros(4000), np.nan], 8000, subtype="FLOAT")
    (tmp_path / "text.wav").write_text("<html>Not found</html>")
    causes = {"empty": "no sound", "nan": "0.50 s", "text": "not recognised", "gone": "not exist"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.wav.*{cause}"):
            read_audio(tmp_path / f"{name}.wav")
    assert not any(is_audio(tmp_path / name) for name in ("a.npy", "a.tsv.gz", "wav"))


def test_importing_audio_loads_nothing_slow():
    code = "import sys, neurolingua.neurodata.audio; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "pandas", "soundfile", "mne"} & {*loaded}


@pytest.mark.parametrize(("rate", "sfreq"), [(RATE, 64), (48000, 64), (16000, 100), (RATE, 250)])
def test_envelope_equals_the_gammatone_package(clip, rate, sfreq):
    audio = resample_poly(clip, rate, RATE)
    ours, theirs = envelope(audio, rate, sfreq), plain_envelope(audio, rate, sfreq)
    assert correlation(ours, theirs) > 0.9999
    np.testing.assert_allclose(ours, theirs, atol=0.02 * theirs.max())


def test_envelope_of_a_steady_tone_has_no_seams():
    levels = envelope(tone(7, RATE), RATE, 200)[40:-40]
    assert np.ptp(levels) < 0.005 * levels.mean()


def test_mel_bands_equal_librosas_filters(clip):
    audio = resample_poly(clip, 48000, RATE) + 0.1
    # SciPy's STFT stands in for librosa's, which is slow to compile on first import.
    stft = ShortTimeFFT.from_window("hann", 48000, nperseg=1200, noverlap=450, mfft=2048)
    power = stft.spectrogram(audio - audio.mean(), p0=0, p1=math.ceil(len(audio) / 750))
    theirs = librosa.filters.mel(sr=48000, n_fft=2048, n_mels=10, fmax=5000) @ power
    np.testing.assert_allclose(mel_bands(audio, 48000, 64), theirs, rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 48000, 96000])
def test_features_do_not_depend_on_the_audio_rate(clip, rate):
    sound = resample_poly(clip, 7000, RATE)  # nothing above what 8 kHz can hold
    expected, features = (
        speech_features(resample_poly(sound, r, 7000), r, 64) for r in (RATE, rate)
    )
    errors = np.linalg.norm(features - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < 0.02


@pytest.mark.parametrize(("rate", "sfreq"), [(RATE, 64), (24414.0625, 100 / 3)])
def test_nothing_drifts(rate, sfreq):
    audio, burst = np.zeros(round(130 * rate), np.float32), noise(200) * np.hanning(200)
    early, late = round(3 * sfreq), round(126 * sfreq)
    for sample in (early, late):
        audio[round(sample / sfreq * rate) - 100 :][:200] = burst
    features = speech_features(audio, rate, sfreq)
    assert (features[:, : late // 2].argmax(axis=1) == early).all()
    first, last = (features[:, sample - 3 : sample + 4] for sample in (early, late))
    assert (abs(first - last).max(axis=1) < 0.02 * first.max(axis=1)).all()


@given(
    n_samples=st.integers(1, 60000),
    rate=st.sampled_from([1000, 8000, 11025, RATE, 24414.0625, 96000]),
    sfreq=st.floats(1e-6, 5000),
)
def test_shape_at_any_length_and_rates(n_samples, rate, sfreq):
    audio = noise(n_samples)
    features = speech_features(audio, rate, sfreq)
    assert features.shape == (11, math.ceil(n_samples * sfreq / rate))
    assert features.dtype == np.float32
    assert np.isfinite(features).all()
    np.testing.assert_array_equal(features[0], envelope(audio, rate, sfreq))


@pytest.mark.filterwarnings("error")
def test_silence_gives_zeros():
    assert not speech_features(np.zeros(8000), 8000, 64).any()
    assert not speech_labels_from_audio(np.zeros(8000), 8000, 64).any()


def test_memory_grows_less_than_the_audio():
    audio, peaks = noise(240 * 48000), []
    for seconds in (120, 240):
        tracemalloc.start()
        speech_features(audio[: seconds * 48000], 48000, 64)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < audio.nbytes / 2


@pytest.mark.parametrize(
    "arguments", [(np.ones((9, 2)), 8000, 64), (np.ones(0), 8000, 64), (np.ones(9), 8000, 0)]
)
def test_bad_arguments(arguments):
    with pytest.raises(InputError, match="must be"):
        speech_features(*arguments)


def test_labels_from_words():
    spans = [(-0.5, 0.6), (0.1, 0.2), (0.55, 0.2), (0.6, 0.1), (0.9, 5), (-3, 1), (7, 1)]
    events = make_events([(*span, "a", "word") for span in spans] + [(0, 1, "a a", "sentence")])
    assert speech_labels(events, 10, 10).tolist() == [1, 1, 1, 0, 0, 0, 1, 1, 0, 1]
    with pytest.raises(InputError, match="with a duration"):
        speech_labels(make_events([(1, 0, "a", "word")]), 10, 20)


@pytest.mark.parametrize(("gain", "hiss"), [(1, 0), (1e-4, 0), (1, 0.05)])
def test_labels_from_audio_find_planted_pauses(gain, hiss):
    seconds = np.arange(5 * RATE) / RATE
    is_on = ((seconds > 1) & (seconds < 2)) | ((seconds > 2.1) & (seconds < 3)) | (seconds > 4)
    audio = gain * (tone(5, RATE) * is_on + hiss * noise(len(seconds)))
    expected = np.repeat([0, 1, 1, 0, 1], 64)
    assert (speech_labels_from_audio(audio, RATE, 64) != expected).sum() <= 3
    assert speech_labels_from_audio(audio, RATE, 64, min_pause=0)[131] == 0


def test_labels_from_real_speech(clip):
    pause = 0.002 * noise(2 * RATE)
    labels = speech_labels_from_audio(np.concatenate([pause, clip, pause]), RATE, 50)
    assert labels[100:-100].mean() > 0.85
    assert labels[:98].sum() == labels[-98:].sum() == 0
