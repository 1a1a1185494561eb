"""The envelope and the Mel bands of real speech, against `gammatone` and librosa."""

from functools import partial

import librosa
import numpy as np
from gammatone import filters
from numpy.typing import NDArray
from scipy.signal import resample_poly

from experiments.benchmarks.timing import DATA, race
from neurolingua.neurodata.audio import read_audio
from neurolingua.neurodata.speech import envelope, mel_bands

RATE, SFREQ = 48_000, 64


def plain_envelope(audio: NDArray, rate: int, sfreq: int) -> NDArray:
    """Follow the recipe to the letter: filter at the audio's rate, compress, sum, resample."""
    bank = filters.make_erb_filters(rate, filters.erb_space(50, 5000, 28))
    return resample_poly((np.abs(filters.erb_filterbank(audio, bank)) ** 0.6).sum(0), sfreq, rate)


def plain_mel(audio: NDArray, rate: int, sfreq: int) -> NDArray:
    """Return librosa's bands, whose hop must be a whole number of samples."""
    frames = {"n_fft": 2048, "win_length": rate // 40, "hop_length": rate // sfreq}
    return librosa.feature.melspectrogram(y=audio, sr=rate, n_mels=10, fmax=5000, **frames)


def run() -> None:
    """Race on two lengths, and give the correlations."""
    clips, rates = zip(*map(read_audio, sorted(DATA.glob("speech/wavs/*.wav"))), strict=True)
    speech = resample_poly(np.concatenate(clips), RATE, int(rates[0]))
    for work, name, recipes, rounds in (
        ("Mel bands", "librosa", (plain_mel, mel_bands), 5),
        ("Envelope", "`gammatone`", (plain_envelope, envelope), 0),
    ):
        theirs, ours = (recipe(speech[: 5 * RATE], RATE, SFREQ) for recipe in recipes)
        r = np.corrcoef(theirs[..., : ours.shape[-1]].ravel(), ours.ravel())[0, 1]
        for seconds in 22, 222:
            audio = np.resize(speech, seconds * RATE)
            sides = (partial(recipe, audio, RATE, SFREQ) for recipe in recipes)
            race(f"{work}, {seconds} s at 48 kHz (r = {r:.5f})", name, *sides, rounds)
